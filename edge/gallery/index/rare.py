"""Searching under a pattern that has no standing index."""

import itertools

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Backend, Scores
from edge.bundle import Bundle
from edge.gallery.index.embeddings import StoredEmbeddings
from edge.gallery.index.shelf import ExtraRows, Rows, Shelf, quantise

CACHE_BYTES = 64 << 20
SLICE = 128  # rows that one search adds to an unfinished index
_LEAST_WEIGHT = 0.2  # of the heaviest; a lighter index is not worth its scan
_IDLE_SEARCHES = 2000  # an index used more recently than this keeps its room, so that patterns cannot thrash


class RarePatterns:
    """A pattern that comes again gets an index of its own, if there is room. Until then, its scores are estimated."""

    def __init__(self, bundle: Bundle, embeddings: StoredEmbeddings, backend: Backend) -> None:
        self._masks, self._size = bundle.masks, bundle.manifest.embedding_size
        self._embeddings, self._backend = embeddings, backend
        self._seen: set[int] = set()
        self._blends: dict[tuple[int, ...], NDArray[np.floating]] = {}
        self._searches = 0

    def rows(self, shelves: dict[int, Shelf], shelf: Shelf, pattern: int) -> Rows | None:
        """Work on the pattern's own index, and return it once it is complete."""
        self._searches += 1
        slots, at_once = len(shelf.template_ids), min(SLICE, self._embeddings.batch)
        worthwhile = pattern in shelf.extra or pattern in self._seen or slots <= at_once
        self._seen.add(pattern)
        if not worthwhile or not self._make_room(shelves, shelf, pattern):
            return None
        if pattern not in shelf.extra:
            shelf.extra[pattern] = ExtraRows(self._backend, self._size, slots)
        extra = shelf.extra[pattern]
        extra.last_search = self._searches
        if missing := np.flatnonzero(~extra.filled)[:at_once].tolist():
            embeddings = self._embeddings.read([shelf.template_ids[slot] for slot in missing], pattern)
            rows = quantise(embeddings)
            rows["scale"][np.isnan(embeddings[:, 0])] = np.nan  # a free slot is absent
            extra.write(missing, rows)
            extra.filled[missing] = True
        return extra if extra.filled.all() else None

    def estimate(self, shelf: Shelf, pattern: int, probe: NDArray[np.float32]) -> Scores:
        """Scores that rank the shelf roughly as the exact ones would.

        The head is linear, so the blend of standing masks that is nearest to this mask blends their scores too.
        """
        key = (pattern, *shelf.standing)
        if key not in self._blends:
            masks = np.array([self._masks.compose(one) for one in key], np.float32)
            masks /= np.maximum(np.linalg.norm(masks, axis=1, keepdims=True), 1)
            overlaps = masks[1:] @ masks.T
            self._blends[key] = np.linalg.lstsq(overlaps[:, 1:], overlaps[:, 0], rcond=None)[0]
        weights = self._blends[key]
        worthwhile = np.abs(weights) >= _LEAST_WEIGHT * np.abs(weights).max()
        parts = itertools.compress(zip(shelf.standing.values(), weights.tolist(), strict=True), worthwhile.tolist())
        return shelf.scores(list(parts), probe)

    def _make_room(self, shelves: dict[int, Shelf], shelf: Shelf, pattern: int) -> bool:
        """Drop idle indexes until this one fits. One that has outgrown the cache is dropped itself."""
        others = [(owner, key) for owner in shelves.values() for key in owner.extra if (owner, key) != (shelf, pattern)]
        others.sort(key=lambda other: -other[0].extra[other[1]].last_search)
        while (
            len(shelf.template_ids) + sum(len(owner.template_ids) for owner, _ in others)
        ) * self._size > CACHE_BYTES:
            if not others or others[-1][0].extra[others[-1][1]].last_search > self._searches - _IDLE_SEARCHES:
                if pattern in shelf.extra:
                    shelf.extra.pop(pattern).close()
                return False
            owner, key = others.pop()
            owner.extra.pop(key).close()
        return True
