"""Turns feature maps into embeddings, with the elements that an occlusion corrupts dropped."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from edge.bundle import Bundle
from edge.bundle.masks import MaskDictionary
from edge.bundle.patterns import CLEAR

_CACHE_BYTES = 16 << 20
_FEW_MAPS = 3  # BLAS repacks the weights for a matrix product, which costs about three vector products


def unit(embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
    """A zero gives NaN."""
    if embeddings.ndim == 1:  # the door's case, at a third of the cost
        return embeddings * np.float32(1 / (math.sqrt(embeddings @ embeddings) or math.nan))
    with np.errstate(invalid="ignore", divide="ignore"):
        return embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True)


class MaskedHead:
    """Threads may share one."""

    def __init__(self, head: NDArray[np.float32], masks: MaskDictionary) -> None:
        # By columns, BLAS multiplies a vector nearly twice as fast.
        self._weights, self._masks = np.asfortranarray(head[:-1]), masks
        self._biases = {CLEAR: head[-1]}
        self._kept: OrderedDict[int, tuple[NDArray[np.intp], NDArray[np.float32]]] = OrderedDict()
        self._lock = threading.Lock()

    @classmethod
    def of(cls, bundle: Bundle) -> "MaskedHead":
        return cls(bundle.head, bundle.masks)

    def embed(self, maps: NDArray[np.float32], pattern: int) -> NDArray[np.float32]:
        """Map (..., map elements) to unit vectors (..., embedding size). A NaN in a kept element gives NaN."""
        return unit(self.project(maps, pattern))

    def project(self, maps: NDArray[np.float32], pattern: int) -> NDArray[np.float32]:
        """Embeddings before they are normalised. Their lengths say how much of an identity each face shows."""
        if maps.shape[-1] != len(self._weights):
            raise ValueError(f"expected maps of {len(self._weights)} elements, got shape {maps.shape}")
        kept, weights = (maps, self._weights) if pattern == CLEAR else self._masked(maps, pattern)
        with np.errstate(invalid="ignore"):
            if kept.ndim == 2 and 1 < len(kept) <= _FEW_MAPS:
                return np.stack([one @ weights for one in kept]) + self._bias(pattern)
            return kept @ weights + self._bias(pattern)

    def project_by(
        self, product: Callable[[NDArray[np.float32]], NDArray[np.float32]], face_map: NDArray[np.float32], pattern: int
    ) -> NDArray[np.float32]:
        """`project` for one map, with a device's `product` of a map and the weights."""
        return product(np.where(self._masks.compose(pattern), face_map, np.float32(0))) + self._bias(pattern)

    def _bias(self, pattern: int) -> NDArray[np.float32]:
        """What the dropped elements are filled with is the same for every face, so it joins the bias."""
        if self._masks.fill is None:
            return self._biases[CLEAR]
        if pattern not in self._biases:
            filled = np.where(self._masks.compose(pattern), np.float32(0), self._masks.fill)
            self._biases[pattern] = self._biases[CLEAR] + filled @ self._weights
        return self._biases[pattern]

    def _masked(self, maps: NDArray[np.float32], pattern: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """A product's cost is in reading the weights, so recent patterns keep a copy of the rows that they use."""
        with self._lock:
            if pattern not in self._kept:
                keep = self._masks.compose(pattern)
                elements = np.flatnonzero(keep)
                room = _CACHE_BYTES - len(elements) * self._weights[0].nbytes
                if room < _CACHE_BYTES // 2:  # copies this large would only push each other out
                    return np.where(keep, maps, np.float32(0)), self._weights
                while sum(weights.nbytes for _, weights in self._kept.values()) > room:
                    self._kept.popitem(last=False)
                self._kept[pattern] = elements, self._weights.T.take(elements, axis=1).T
            self._kept.move_to_end(pattern)
            elements, weights = self._kept[pattern]
        return maps.take(elements, axis=-1), weights
