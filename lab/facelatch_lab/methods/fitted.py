"""The one file format of the companion methods: a dataclass of arrays and plain values. Nothing in it is ever run."""

import hashlib
import io
import struct
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

import msgspec
import numpy as np

from edge.errors import FacelatchError

MAGIC = b"FLFITTED"
VERSION = 2  # a dictionary of format 1 has no `damping`
HEADER = struct.Struct("<8sH16s")  # magic, version, kind; then MessagePack, then the SHA-256 of all before it
CHECKSUM_BYTES = 32
MAX_BYTES = 1 << 30


class FitError(FacelatchError):
    """A companion method cannot be fitted on these pictures, or its file cannot be used."""


class Fitted(Protocol):
    KIND: ClassVar[str]  # the `facelatch fit` command that makes it


Model = TypeVar("Model", bound=Fitted)


def encode(model: Fitted) -> bytes:
    data = HEADER.pack(MAGIC, VERSION, model.KIND.encode()) + msgspec.msgpack.encode(model, enc_hook=_pack)
    if len(data) + CHECKSUM_BYTES > MAX_BYTES:
        raise FitError(f"the model would take more than {MAX_BYTES >> 20} MiB; fit it on fewer pictures")
    return data + hashlib.sha256(data).digest()


def load(path: Path, *kinds: type[Model]) -> Model:
    """Read a model of one of these kinds."""
    with path.open("rb") as file:
        header = file.read(HEADER.size)
        if len(header) < HEADER.size or not header.startswith(MAGIC) or path.stat().st_size > MAX_BYTES:
            raise FitError(f"{path} is not a file that `facelatch fit` wrote")
        rest = memoryview(file.read())
    _, version, padded_kind = HEADER.unpack(header)
    if not 1 <= version <= VERSION:
        raise FitError(f"{path} has format {version}, and this release reads up to {VERSION}")
    body, checksum = rest[:-CHECKSUM_BYTES], rest[-CHECKSUM_BYTES:]
    if hashlib.sha256(header + body).digest() != checksum:
        raise FitError(f"{path} is cut off or damaged; fit it again")
    found, wanted = padded_kind.rstrip(b"\0").decode("ascii", "replace"), {kind.KIND: kind for kind in kinds}
    if found not in wanted:
        raise FitError(
            f"{path} holds a model of kind {found!r}; this needs one from `facelatch fit {'|'.join(wanted)}`"
        )
    try:
        return msgspec.msgpack.decode(body, type=wanted[found], dec_hook=_unpack)
    except msgspec.DecodeError as error:
        raise FitError(f"{path} is damaged: {error}") from error


def _pack(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _unpack(_: type, data: Any) -> np.ndarray:
    array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    if not np.isfinite(array).all():
        raise ValueError("an array holds a NaN or an infinity")
    return array
