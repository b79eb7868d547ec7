"""Turns feature maps into embeddings, with the elements that an occlusion corrupts dropped."""

from collections.abc import Callable
from functools import cache, cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from edge.backends.packed import Packed, bfloat16_products, pack_bfloat16
from edge.bundle import Bundle
from edge.bundle.masks import MaskDictionary
from edge.bundle.patterns import CLEAR

_COPIES, _MOST_COPIED = 6, 1 << 21  # of the weights that a mask keeps, and how many one may hold
_LANES = 32  # NumKong is quickest on a multiple of this


def unit(embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
    """A zero gives NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True)


class MaskedHead:
    """Threads may share one."""

    def __init__(self, head: NDArray[np.float32], masks: MaskDictionary) -> None:
        self._weights, self._clear_bias, self._masks = head[:-1], head[-1], masks
        self._keep, self._bias = cache(masks.compose), cache(self._find_bias)
        self._packed_for = lru_cache(_COPIES)(self._pack_for)

    @classmethod
    def of(cls, bundle: Bundle) -> "MaskedHead":
        return cls(bundle.head, bundle.masks)

    def embed(self, maps: NDArray[np.float32], pattern: int) -> NDArray[np.float32]:
        """Map (..., map elements) to unit vectors (..., embedding size). A NaN in a kept element gives NaN."""
        return unit(self.project(maps, pattern))

    def project(self, maps: NDArray[np.float32], pattern: int) -> NDArray[np.float32]:
        """Embeddings before they are normalised. Their lengths say how much of an identity each face shows."""
        self._check_size(maps)
        kept = slice(None) if pattern == CLEAR else np.flatnonzero(self._keep(pattern))
        with np.errstate(invalid="ignore"):
            return maps[..., kept] @ self._weights[kept] + self._bias(pattern)

    def project_one(self, face_map: NDArray[np.float32], pattern: int) -> NDArray[np.float32]:
        """`project` for one flat map. Its cost is in reading the weights, so it reads them as bfloat16.

        That moves a cosine by some 0.0002, which is less than a template's own rounding does.
        """
        self._check_size(face_map)
        elements, weights = self._packed_for(pattern)
        kept = self._zeroed(face_map, pattern) if elements is None else face_map.take(elements)
        return bfloat16_products(kept, weights) + self._bias(pattern)

    def project_by(
        self, product: Callable[[NDArray[np.float32]], NDArray[np.float32]], face_map: NDArray[np.float32], pattern: int
    ) -> NDArray[np.float32]:
        """`project_one`, with a device's `product` of a map and the weights."""
        return product(self._zeroed(face_map, pattern)) + self._bias(pattern)

    def _check_size(self, maps: NDArray[np.float32]) -> None:
        if maps.shape[-1] != len(self._weights):
            raise ValueError(f"expected maps of {len(self._weights)} elements, got shape {maps.shape}")

    def _zeroed(self, face_map: NDArray[np.float32], pattern: int) -> NDArray[np.float32]:
        return face_map if pattern == CLEAR else face_map * self._keep(pattern)

    def _find_bias(self, pattern: int) -> NDArray[np.float32]:
        """What the dropped elements are filled with is the same for every face, so it joins the bias."""
        if self._masks.fill is None or pattern == CLEAR:
            return self._clear_bias
        return self._clear_bias + np.where(self._keep(pattern), np.float32(0), self._masks.fill) @ self._weights

    def _pack_for(self, pattern: int) -> tuple[NDArray[np.intp] | None, Packed]:
        """The kept elements and their own copy of the weights, where that saves much; else None and all the weights."""
        elements = np.flatnonzero(self._keep(pattern))
        if len(elements) > min(0.7 * len(self._weights), _MOST_COPIED / self._weights.shape[1]):
            return None, self._all_packed
        padded = np.resize(elements, (len(elements) // _LANES + 1) * _LANES)
        weights = self._weights[padded]
        weights[len(elements) :] = 0
        return padded, pack_bfloat16(weights.T)

    @cached_property
    def _all_packed(self) -> Packed:
        return pack_bfloat16(self._weights.T)
