"""A search index's rows in host memory, in blocks that NumKong has packed for this processor."""

import math
from functools import reduce
from operator import iadd

import numpy as np
from numpy.typing import NDArray

from edge.backends.packed import Packed, int8_products, pack_int8

BLOCK_ROWS = 4096  # changing a row unpacks its block, which takes a few milliseconds
_STRIP = 128  # columns. NumKong reads eight rows at once, and on longer ones the processor no longer reads ahead
_LANES = 64  # NumKong is quickest on a multiple of this many rows


class CpuMatrix:
    """A block is held once: as plain rows from a write until the next search, and packed otherwise.

    The last is held both ways, as it is the one that grows.
    """

    def __init__(self, columns: int) -> None:
        self._columns, self._count = columns, 0
        self._strips = [slice(start, start + _STRIP) for start in range(0, columns, _STRIP)]
        self._packed: list[list[Packed]] = []  # by block and strip; a block is empty from a write to a search
        self._plain: dict[int, NDArray[np.int8]] = {}

    def write(self, start: int, rows: NDArray[np.int8]) -> None:
        if start < 0 or rows.dtype != np.int8 or rows.shape[1:] != (self._columns,):
            raise ValueError(f"expected int8 (N, {self._columns}) from row 0, got {rows.dtype} {rows.shape} at {start}")
        while len(rows):
            block, at = divmod(start, BLOCK_ROWS)
            part, rows = rows[: BLOCK_ROWS - at], rows[BLOCK_ROWS - at :]
            self._unpacked(block)[at : at + len(part)] = part
            start += len(part)
            self._count = max(self._count, start)

    def dot(self, vector: NDArray[np.int8], count: int) -> NDArray[np.int32]:
        if vector.dtype != np.int8 or vector.shape != (self._columns,):
            raise ValueError(f"expected an int8 vector of {self._columns}, got {vector.dtype} {vector.shape}")
        if not 0 <= count <= self._count:
            raise ValueError(f"cannot search {count} rows: fewer have been written")
        if not all(self._packed):
            self._pack()
        if not count:
            return np.zeros(0, np.int32)
        pieces = [vector[None, strip] for strip in self._strips]
        parts = [reduce(iadd, map(int8_products, pieces, block)) for block in self._packed]
        return np.concatenate(parts, axis=1)[0, :count]

    def close(self) -> None:
        self._packed, self._plain, self._count = [], {}, 0

    def _unpacked(self, block: int) -> NDArray[np.int8]:
        while len(self._packed) <= block:
            self._plain[len(self._packed)] = np.zeros((BLOCK_ROWS, self._columns), np.int8)
            self._packed.append([])
        if block not in self._plain:  # the packed layout is NumKong's own, so read it through a product
            identity = np.eye(self._columns, dtype=np.int8)
            columns = map(int8_products, (identity[strip, strip] for strip in self._strips), self._packed[block])
            self._plain[block] = np.ascontiguousarray(np.concatenate(list(columns)).astype(np.int8).T)
        self._packed[block] = []  # an erased face must not linger in it
        return self._plain[block]

    def _pack(self) -> None:
        end = math.ceil(self._count / _LANES) * _LANES
        for block in list(self._plain):
            rows = self._plain[block][: end - block * BLOCK_ROWS]
            self._packed[block] = [pack_int8(rows[:, strip]) for strip in self._strips]
            if block < len(self._packed) - 1:
                del self._plain[block]
