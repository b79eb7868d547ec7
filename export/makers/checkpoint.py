"""Reads the weights in a PyTorch checkpoint of the kind from before 1.6, without running anything that it names."""

import io
import pickle
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from export.errors import ExportError

_STORAGES = {"FloatStorage": np.dtype("<f4"), "LongStorage": np.dtype("<i8")}
_PREAMBLE = 3  # pickles: a magic number, a version, and facts about the machine that wrote it


class _Tensor(NamedTuple):
    storage: str
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Reader(pickle.Unpickler):
    """Builds only dictionaries and descriptions of tensors."""

    def __init__(self, file: io.BytesIO, storages: dict[str, np.dtype[Any]]) -> None:
        super().__init__(file)
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *parts: _Tensor(*parts[:4])
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        raise ExportError(f"the checkpoint asks to run {module}.{name}; only plain weights are read")

    def persistent_load(self, saved: tuple[Any, ...]) -> str:
        _, self._storages[saved[2]], key = saved[:3]
        return key


def read_weights(data: bytes) -> dict[str, NDArray[Any]]:
    file, types = io.BytesIO(data), dict[str, np.dtype[Any]]()
    *_, tensors, order = (_Reader(file, types).load() for _ in range(_PREAMBLE + 2))
    storages = {}
    for key in order:
        count = int.from_bytes(file.read(8), "little")
        storages[key] = np.frombuffer(file.read(count * types[key].itemsize), types[key])
    return {name: _gather(storages[tensor.storage], tensor) for name, tensor in tensors.items()}


def _gather(storage: NDArray[Any], tensor: _Tensor) -> NDArray[Any]:
    places = np.tensordot(np.array(tensor.strides, int), np.indices(tensor.shape), 1)
    return storage[tensor.start + places]
