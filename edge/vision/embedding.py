"""Turns feature maps into embeddings, with the elements that an occlusion corrupts dropped."""

import numpy as np
from numpy.typing import NDArray

from edge.bundle import Bundle
from edge.bundle.masks import MaskDictionary
from edge.bundle.patterns import CLEAR


class MaskedHead:
    def __init__(self, head: NDArray[np.float32], masks: MaskDictionary) -> None:
        self._weights, self._bias, self._masks = head[:-1], head[-1], masks

    @classmethod
    def of(cls, bundle: Bundle) -> "MaskedHead":
        return cls(bundle.head, bundle.masks)

    def embed(self, maps: NDArray[np.float32], pattern: int) -> NDArray[np.float32]:
        """Map (..., map elements) to unit vectors (..., embedding size). A NaN or a zero gives NaN."""
        kept = maps if pattern == CLEAR else maps * self._masks.compose(pattern)
        embeddings = kept @ self._weights + self._bias
        with np.errstate(invalid="ignore", divide="ignore"):
            return embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True)
