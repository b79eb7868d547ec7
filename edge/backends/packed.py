"""Matrices in NumKong's layout for this processor, which it multiplies about as fast as they can be read."""

from typing import Any

import numkong
import numpy as np
from numpy.typing import NDArray

# AMX works on 32 rows at a time, and we have one. NumKong also uses it where the kernel has refused its permission.
for _capability in numkong.get_capabilities():
    if _capability.endswith("amx"):
        numkong.disable_capability(_capability)

Packed = Any


def pack_int8(rows: NDArray[np.int8]) -> Packed:
    return numkong.dots_pack(np.ascontiguousarray(rows))


def int8_products(vectors: NDArray[np.int8], matrix: Packed) -> NDArray[np.int32]:
    """Exact, as (vectors, rows)."""
    return np.asarray(numkong.dots_packed(vectors, matrix))


def pack_bfloat16(rows: NDArray[np.float32]) -> Packed:
    return numkong.dots_pack(numkong.astype(np.ascontiguousarray(rows), "bfloat16"), dtype="bfloat16")


def bfloat16_products(vector: NDArray[np.float32], matrix: Packed) -> NDArray[np.float32]:
    """One for each row, summed in float32."""
    return np.frombuffer(numkong.dots_packed(numkong.astype(vector[None], "bfloat16"), matrix), np.float32)
