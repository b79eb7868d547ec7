"""What can be read straight from pairs of maps, with no training and no PyTorch."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import BLOCKS
from export.adapt.pairs import Pairs

_TINY = 1e-12


def least_moved(pairs: Pairs) -> NDArray[np.float32]:
    """Mean masks from each element's variance among faces, as a share of that plus how far an occluder moves it."""
    signal, noise = pairs.bare.var(0), np.zeros((BLOCKS, pairs.bare.shape[1]), np.float32)
    for block in range(BLOCKS):
        rows = pairs.of_block(block)
        noise[block] = np.square(pairs.occluded[rows] - pairs.bare[pairs.sources[rows]]).sum(0) / max(len(rows), 1)
    return (signal + _TINY) / (signal + noise + _TINY)


def median_change(pairs: Pairs, block: int) -> NDArray[np.float32]:
    """The paper's MED: each element's median change, relative to its value in the bare face."""
    rows = pairs.of_block(block)
    bare = pairs.bare[pairs.sources[rows]]
    return np.median(np.abs(pairs.occluded[rows] - bare) / (np.abs(bare) + _TINY), axis=0)


def refitted_heads(pairs: Pairs, head: NDArray[np.float32], ridges: Sequence[float]) -> Iterator[NDArray[np.float32]]:
    """Augmentation for a frozen trunk: heads that give an occluded face its bare embedding, and keep bare ones."""
    maps = np.concatenate([pairs.occluded, pairs.bare[: len(pairs.occluded) // 2]])
    wanted = np.zeros((len(maps), head.shape[1]), np.float32)
    wanted[: len(pairs.occluded)] = (pairs.bare @ head[:-1])[pairs.sources] - pairs.occluded @ head[:-1]
    centre, shift = maps.mean(0), wanted.mean(0)
    maps -= centre
    gram = (maps @ maps.T).astype(np.float64)
    for ridge in ridges:
        duals = np.linalg.solve(gram + ridge * gram.diagonal().mean() * np.eye(len(gram)), wanted - shift)
        change = maps.T @ duals.astype(np.float32)
        yield head + np.vstack([change, shift - centre @ change])
