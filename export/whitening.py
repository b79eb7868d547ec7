"""Damps the directions of an embedding that many faces share.

Blur, pose, sex and origin each push different people the same way, and a mask leaves them a larger part. Damping them
narrows the gap between the impostors of one group and of all, and folded into the head it costs nothing at the door.
"""

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import CLEAR, MOUTH, NOSE
from edge.vision.embedding import MaskedHead

FACES_PER_DIMENSION = 3  # with fewer, the strong directions are mostly chance


def whitening(head: MaskedHead, maps: NDArray[np.float32]) -> NDArray[np.float32] | None:
    """A square matrix that cuts every direction stronger than the average down to it; None for too few faces."""
    embeddings = np.concatenate([head.embed(maps, pattern) for pattern in (CLEAR, NOSE | MOUTH)])
    if len(maps) < FACES_PER_DIMENSION * embeddings.shape[1]:
        return None
    energies, directions = np.linalg.eigh(embeddings.T @ embeddings)
    # Averaged over the directions in use: some trunks fill only a part of their embedding.
    average = energies.sum() / np.count_nonzero(np.cumsum(energies) > 0.001 * energies.sum())
    return ((directions / np.sqrt(np.maximum(energies / average, 1))) @ directions.T).astype(np.float32)


def whitened(head: NDArray[np.float32], matrix: NDArray[np.float32]) -> NDArray[np.float16]:
    """The head with the whitening folded in. A cosine ignores its scale, so it gets one that float16 holds well."""
    folded = head @ matrix
    return (folded / np.abs(folded).max()).astype(np.float16)
