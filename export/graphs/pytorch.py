"""Turns a PyTorch export into ONNX. Neither format is a sandbox, but no pickled object is ever built."""

import importlib.util
import os
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from onnx import ModelProto

from export.errors import ExportError
from export.graphs.surgery import OPSET, load_network

PYTORCH_SUFFIXES = (".pt2", ".pt", ".pth", ".ts", ".jit")
_OBJECTS = ("custom_obj_", "opaque_obj_", "aotinductor/")  # what a .pt2 would unpickle, or load as native code
_HOW = "save the trunk with torch.export.save or torch.jit.save, or export it as ONNX"


def load_pytorch(path: Path, sides: tuple[int, int]) -> ModelProto:
    """`sides` is for TorchScript, which does not record its input."""
    if not importlib.util.find_spec("torch"):
        raise ExportError(f'{path} is a PyTorch file, which needs the `train` extra: pip install ".[train]"')
    import torch

    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile as error:
        raise ExportError(f"{path} is not a whole PyTorch export; {_HOW}") from error
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the newer exporter, which they advise, starts at opset 18
        try:
            module, shape = _read(path, names, sides)
            onnx_file = Path(folder, "trunk.onnx")
            torch.onnx.export(module, (torch.zeros(shape),), str(onnx_file), opset_version=OPSET, dynamo=False)
        except ExportError:
            raise
        except Exception as error:  # its exceptions share no base class
            reason = str(error).strip().splitlines()[-1:]
            raise ExportError(f"PyTorch cannot convert {path}: {''.join(reason)}") from error
        return load_network(onnx_file)


def _read(path: Path, names: list[str], sides: tuple[int, int]) -> tuple[Any, tuple[int, ...]]:
    import torch

    if any(name.endswith("/constants.pkl") for name in names):
        return torch.jit.load(path, "cpu").eval(), (1, 3, *sides)  # type: ignore[no-untyped-call]
    if any(name.endswith("/data.pkl") for name in names):
        raise ExportError(f"{path} is a checkpoint or a pickled model, with no graph in it; {_HOW}")
    if any(part in name for name in names for part in _OBJECTS):
        raise ExportError(f"{path} holds pickled objects or compiled code, which are never loaded; export it as ONNX")
    with patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"), path.open("rb") as file:
        program = torch.export.load(file)
    (example, *_), _ = program.example_inputs
    module = program.module()
    module.train = lambda mode=True: module  # type: ignore[method-assign]  # fixed at export, and so refused
    return module, tuple(example.shape)
