"""Reads a dictionary of mean masks, and makes it binary."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import BLOCKS
from export.errors import ExportError


def read_mean_masks(path: Path, map_shape: tuple[int, int, int]) -> NDArray[np.floating]:
    """(9, map elements), low where an element is corrupted."""
    try:
        means = np.load(path)
    except (ValueError, EOFError) as error:
        raise ExportError(f"{path} is not a whole NumPy .npy file: {error}") from error
    elements = math.prod(map_shape)
    if means.shape not in ((BLOCKS, elements), (BLOCKS, *map_shape)):
        raise ExportError(f"{path} has shape {means.shape}; this trunk needs {BLOCKS} masks of {elements} elements")
    if not np.isfinite(means).all():
        raise ExportError(f"{path} holds a NaN or an infinity")
    return means.reshape(BLOCKS, elements).astype(np.float32)


def binarise(means: NDArray[np.floating], discard: float) -> NDArray[np.bool_]:
    """Drop the lowest share `discard` of each block's elements."""
    ranks = np.argsort(np.argsort(means, axis=1, kind="stable"), axis=1)
    return ranks >= round(discard * means.shape[1])
