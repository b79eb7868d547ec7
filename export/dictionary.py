"""Reads a dictionary of mean masks, and makes it binary."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.bundle.masks import BlockGeometry, MaskDictionary
from edge.bundle.patterns import BLOCKS
from export.errors import ExportError

AUTHORS_FILE = "mean_mask.txt"


def read_masks(
    path: Path, map_shape: tuple[int, int, int], feature_space: str, discard: float | Sequence[float]
) -> MaskDictionary:
    """Mean masks are binarised at `discard`; another bundle's mask file is binary already."""
    if path.suffix != ".bin":
        return MaskDictionary(
            binarise(read_mean_masks(path, map_shape), discard), map_shape, BlockGeometry(), feature_space
        )
    masks = MaskDictionary.from_bytes(path.read_bytes())
    if masks.trunk_hash != feature_space:
        raise ExportError(f"{path} was learned for another trunk, or with another --preset")
    return masks


def read_mean_masks(path: Path, map_shape: tuple[int, int, int]) -> NDArray[np.floating]:
    """(9, map elements), low where an element is corrupted. From .npy, or a folder in the PDSN authors' form."""
    elements = math.prod(map_shape)
    if path.is_dir():
        means = np.stack([_read_text(file, elements) for file in _authors_files(path)])
    elif path.suffix == ".txt":
        raise ExportError(f"{path} holds one block's mask; give the folder that holds all {BLOCKS}")
    else:
        try:
            with path.open("rb") as file:
                means = np.lib.format.read_array(file)
        except (ValueError, EOFError) as error:
            raise ExportError(f"{path} is not a whole NumPy .npy file: {error}") from error
    if means.shape not in ((BLOCKS, elements), (BLOCKS, *map_shape)):
        raise ExportError(f"{path} has shape {means.shape}; this trunk needs {BLOCKS} masks of {elements} elements")
    if not np.isfinite(means).all():
        raise ExportError(f"{path} holds a NaN or an infinity")
    return means.reshape(BLOCKS, elements).astype(np.float32)


def binarise(means: NDArray[np.floating], discard: float | Sequence[float]) -> NDArray[np.bool_]:
    """Drop the lowest share `discard` of each block's elements: one share for all blocks, or one for each."""
    ranks = np.argsort(np.argsort(means, axis=1, kind="stable"), axis=1)
    return ranks >= np.rint(np.reshape(discard, (-1, 1)) * means.shape[1])


def _authors_files(folder: Path) -> list[Path]:
    """They keep each block's file somewhere under a folder named for its number, such as d12."""
    found = sorted(folder.rglob(AUTHORS_FILE))
    numbered = {int(n[0]): file for file in found if (n := re.search(r"\d+", file.relative_to(folder).parts[0]))}
    if len(found) != BLOCKS or len(numbered) != BLOCKS:
        raise ExportError(
            f"{folder} has {len(found)} files named {AUTHORS_FILE} in {len(numbered)} numbered folders; "
            f"expected one in each of {BLOCKS}, numbered by rows"
        )
    return [numbered[number] for number in sorted(numbered)]


def _read_text(path: Path, elements: int) -> NDArray[np.float64]:
    try:
        values = np.array(path.read_text("utf-8-sig").split(), np.float64)
    except ValueError as error:
        raise ExportError(f"{path} is not a list of numbers: {error}") from error
    if len(values) != elements:
        raise ExportError(f"{path} has {len(values):,} values, and this trunk's map has {elements:,}")
    return values
