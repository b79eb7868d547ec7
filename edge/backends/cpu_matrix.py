"""A search index's rows in host memory, in blocks, so that growing never copies more than one."""

import math
import platform
from functools import cache
from typing import Literal

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Kernel = Literal["onnxruntime", "numkong"]

BLOCK_ROWS = 16384
_TILE_ROWS = 256  # a tile's columns lie together, so the scan reads memory in order
# ONNX Runtime has a matrix-vector kernel on x86 alone; elsewhere it would repack the matrix at every call.
_NATIVE: Kernel = "onnxruntime" if platform.machine() in ("x86_64", "AMD64") else "numkong"
# The ONNX file of y = MatMulInteger(a: uint8, b: int8), opset 13, with free shapes.
_MATMUL = (
    b'\x08\x08:>\n\x18\n\x01a\n\x01b\x12\x01y"\rMatMulInteger\x12\x01gZ\t\n\x01a\x12\x04\n\x02\x08\x02'
    b"Z\t\n\x01b\x12\x04\n\x02\x08\x03b\t\n\x01y\x12\x04\n\x02\x08\x06B\x04\n\x00\x10\r"
)
_OFFSET = 64  # AVX2 adds pairs of uint8 x int8 products in 16 bits, which cannot saturate while uint8 <= 128


class CpuMatrix:
    """On x86, a vector within -64..64 takes one pass over the rows, and any other takes two."""

    def __init__(self, columns: int, kernel: Kernel = _NATIVE) -> None:
        self._columns = columns
        self._block = _ColumnBlock if kernel == "onnxruntime" else _RowBlock
        self._blocks: list[_ColumnBlock | _RowBlock] = []

    def write(self, start: int, rows: NDArray[np.int8]) -> None:
        if start < 0 or rows.dtype != np.int8 or rows.shape[1:] != (self._columns,):
            raise ValueError(f"expected int8 (N, {self._columns}) from row 0, got {rows.dtype} {rows.shape} at {start}")
        while len(rows):
            block, at = divmod(start, BLOCK_ROWS)
            part, rows = rows[: BLOCK_ROWS - at], rows[BLOCK_ROWS - at :]
            for earlier in range(max(len(self._blocks) - 1, 0), block):
                self._reserve(earlier, BLOCK_ROWS)
            self._reserve(block, at + len(part))
            self._blocks[block].write(at, part)
            start += len(part)

    def dot(self, vector: NDArray[np.int8], count: int) -> NDArray[np.float32]:
        if vector.dtype != np.int8 or vector.shape != (self._columns,):
            raise ValueError(f"expected an int8 vector of {self._columns}, got {vector.dtype} {vector.shape}")
        if not 0 <= count <= sum(map(len, self._blocks)):
            raise ValueError(f"cannot search {count} rows: fewer have been written")
        products = np.empty(count, np.float32)
        parts = [products[start : start + BLOCK_ROWS] for start in range(0, count, BLOCK_ROWS)]
        operand = self._block.operand(vector)
        for block, part in zip(self._blocks, parts, strict=False):
            block.dot(operand, part)
        return products

    def close(self) -> None:
        self._blocks.clear()

    def _reserve(self, block: int, rows: int) -> None:
        capacity = max(1 << (int(rows) - 1).bit_length(), _TILE_ROWS)
        if block == len(self._blocks):
            self._blocks.append(self._block(capacity, self._columns))
        elif rows > len(self._blocks[block]):
            larger = self._block(capacity, self._columns)
            larger.write(0, self._blocks[block].rows)
            self._blocks[block] = larger


class _RowBlock:
    def __init__(self, rows: int, columns: int) -> None:
        import numkong

        self._dot = numkong.dot
        self.rows = np.zeros((rows, columns), np.int8)

    def __len__(self) -> int:
        return len(self.rows)

    @staticmethod
    def operand(vector: NDArray[np.int8]) -> NDArray[np.integer]:
        return np.ascontiguousarray(vector)

    def write(self, start: int, rows: NDArray[np.int8]) -> None:
        self.rows[start : start + len(rows)] = rows

    def dot(self, operand: NDArray[np.integer], out: NDArray[np.float32]) -> None:
        out[:] = np.asarray(self._dot(self.rows[: len(out)], operand))


class _ColumnBlock:
    def __init__(self, rows: int, columns: int) -> None:
        self._run = _matmul().run
        self._tiles = np.zeros((rows // _TILE_ROWS, columns, _TILE_ROWS), np.int8)
        self._excess = np.zeros(rows, np.int32)  # what the operand's offset adds to each product

    def __len__(self) -> int:
        return len(self._excess)

    @property
    def rows(self) -> NDArray[np.int8]:
        return self._tiles.transpose(0, 2, 1).reshape(len(self), -1)

    @staticmethod
    def operand(vector: NDArray[np.int8]) -> NDArray[np.integer]:
        """One or two offset vectors within 0..128 that stand for the given one."""
        wide = vector.astype(np.int16)[None, None]
        if np.abs(wide).max() > _OFFSET:
            wide = np.concatenate([wide // 2, wide - wide // 2])
        return (wide + _OFFSET).astype(np.uint8)

    def write(self, start: int, rows: NDArray[np.int8]) -> None:
        tiles, places = np.divmod(np.arange(start, start + len(rows)), _TILE_ROWS)
        self._tiles[tiles, :, places] = rows
        self._excess[start : start + len(rows)] = rows.sum(axis=1, dtype=np.int32) * _OFFSET

    def dot(self, operand: NDArray[np.integer], out: NDArray[np.float32]) -> None:
        tiles, excess = self._tiles[: math.ceil(len(out) / _TILE_ROWS)], self._excess[: len(out)]
        passes = [self._run(["y"], {"a": part, "b": tiles})[0].ravel()[: len(out)] - excess for part in operand]
        out[:] = sum(passes[1:], passes[0])


@cache
def _matmul() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(_MATMUL, options, providers=["CPUExecutionProvider"])
