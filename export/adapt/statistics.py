"""What can be read straight from pairs of maps, with no training and no PyTorch."""

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import BLOCKS
from export.adapt.pairs import Pairs

MOST_PAIRS = 1000  # of a block
_TINY = 1e-12


def least_moved(pairs: Pairs) -> NDArray[np.float32]:
    """Mean masks from each element's variance among faces, as a share of that plus how far an occluder moves it."""
    signal, noise = pairs.bare.var(0), np.zeros((BLOCKS, pairs.bare.shape[1]), np.float32)
    for block in range(BLOCKS):
        rows = pairs.of_block(block)[:MOST_PAIRS]
        noise[block] = np.square(pairs.occluded[rows] - pairs.bare[pairs.sources[rows]]).sum(0) / max(len(rows), 1)
    return (signal + _TINY) / (signal + noise + _TINY)


def median_change(pairs: Pairs, block: int) -> NDArray[np.float32]:
    """The paper's MED: each element's median change, relative to its value in the bare face."""
    rows = pairs.of_block(block)
    bare = pairs.bare[pairs.sources[rows]]
    return np.median(np.abs(pairs.occluded[rows] - bare) / (np.abs(bare) + _TINY), axis=0)
