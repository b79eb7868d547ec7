"""The binary mask file: for each face block, the elements of the trunk's map that survive its occlusion."""

import hashlib
import math
import struct
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import BLOCKS, blocks_of
from edge.errors import BundleError

MAGIC = b"FLMASKS\0"
VERSION = 1
# Magic, version, blocks, the map's channels, rows and columns, the geometry's left, top and side, the trunk hash.
HEADER = struct.Struct("<8s8H32s")
CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class BlockGeometry:
    """The 3x3 blocks, in pixels of the aligned face."""

    left: int = 23
    top: int = 39
    side: int = 22

    def box(self, block: int) -> tuple[int, int, int, int]:
        """Left, top, right, bottom."""
        row, column = divmod(block, 3)
        left, top = self.left + column * self.side, self.top + row * self.side
        return left, top, left + self.side, top + self.side


@dataclass(frozen=True, eq=False)
class MaskDictionary:
    keep: NDArray[np.bool_]  # (9, map elements) in channel, row, column order
    map_shape: tuple[int, int, int]
    geometry: BlockGeometry
    trunk_hash: str  # the feature space that these masks were learned in
    fill: NDArray[np.float32] | None = None  # (map elements,) what a dropped element becomes, if not zero

    def compose(self, pattern: int) -> NDArray[np.bool_]:
        """AND the masks of the covered blocks; with none covered, everything is kept."""
        return np.logical_and.reduce(self.keep[blocks_of(pattern)], axis=0)

    def to_bytes(self) -> bytes:
        trunk_hash = bytes.fromhex(self.trunk_hash)
        body = HEADER.pack(MAGIC, VERSION, BLOCKS, *self.map_shape, *astuple(self.geometry), trunk_hash)
        body += np.packbits(self.keep, axis=1).tobytes()
        body += b"" if self.fill is None else self.fill.astype("<f4").tobytes()
        return body + hashlib.sha256(body).digest()

    @classmethod
    def from_bytes(cls, data: bytes) -> "MaskDictionary":
        if not data.startswith(MAGIC):
            raise BundleError("not a mask file")
        body, checksum = data[:-CHECKSUM_BYTES], data[-CHECKSUM_BYTES:]
        if len(body) < HEADER.size or hashlib.sha256(body).digest() != checksum:
            raise BundleError("the mask file is cut off or damaged: its checksum is wrong")
        _, version, blocks, channels, rows, columns, left, top, side, trunk_hash = HEADER.unpack_from(body)
        if version != VERSION:
            raise BundleError(f"the mask file has format {version}, and this release reads format {VERSION}")
        elements = channels * rows * columns
        packed, rest = np.split(
            np.frombuffer(body, np.uint8, offset=HEADER.size), [size := BLOCKS * math.ceil(elements / 8)]
        )
        if blocks != BLOCKS or packed.size != size or rest.size not in (0, 4 * elements):
            raise BundleError(f"the mask file does not hold {BLOCKS} masks of {elements} elements")
        keep = np.unpackbits(packed.reshape(BLOCKS, -1), axis=1, count=elements).astype(bool)
        fill = np.frombuffer(rest.tobytes(), "<f4") if rest.size else None
        return cls(keep, (channels, rows, columns), BlockGeometry(left, top, side), trunk_hash.hex(), fill)
