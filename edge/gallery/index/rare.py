"""Searching under a pattern that has no index that is always kept."""

import itertools

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Backend, Scores
from edge.bundle import Bundle
from edge.gallery.index.embeddings import StoredEmbeddings
from edge.gallery.index.partition import Partition, RareRows, Rows, quantise
from edge.gallery.index.probe import Embedding
from edge.vision.embedding import unit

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

    def rows(self, partitions: dict[int, Partition], partition: Partition, pattern: int) -> Rows | None:
        """Work on the pattern's own index, and return it once it is complete."""
        self._searches += 1
        slots, at_once = len(partition.groups), min(SLICE, self._embeddings.batch)
        worthwhile = pattern in partition.rare or pattern in self._seen or slots <= at_once
        self._seen.add(pattern)
        if not worthwhile or not self._make_room(partitions, partition, pattern):
            return None
        if pattern not in partition.rare:
            partition.rare[pattern] = RareRows(self._backend, self._size, slots)
        rare = partition.rare[pattern]
        rare.last_search = self._searches
        if missing := np.flatnonzero(~rare.filled)[:at_once].tolist():
            if taken := [slot for slot in missing if partition.groups[slot]]:
                rare.write(taken, quantise(unit(self._embeddings.read([partition.groups[s] for s in taken], pattern))))
            if free := [slot for slot in missing if not partition.groups[slot]]:
                rare.write(free, partition.blank.repeat(len(free)))
            rare.filled[missing] = True
        return rare if rare.filled.all() else None

    def estimate(self, partition: Partition, pattern: int, probe: Embedding) -> Scores:
        """Scores that rank the partition roughly as the exact ones would.

        The head is linear, so the blend of common masks that is nearest to this mask blends their scores too.
        """
        key = (pattern, *partition.common)
        if key not in self._blends:
            masks = np.array([self._masks.compose(one) for one in key], np.float32)
            masks /= np.maximum(np.linalg.norm(masks, axis=1, keepdims=True), 1)
            overlaps = masks[1:] @ masks.T
            self._blends[key] = np.linalg.lstsq(overlaps[:, 1:], overlaps[:, 0], rcond=None)[0]
        weights = self._blends[key]
        worthwhile = np.abs(weights) >= _LEAST_WEIGHT * np.abs(weights).max()
        parts = itertools.compress(zip(partition.common.values(), weights.tolist(), strict=True), worthwhile.tolist())
        return partition.scores(list(parts), probe)

    def _make_room(self, partitions: dict[int, Partition], partition: Partition, pattern: int) -> bool:
        """Drop idle indexes until this one fits. One that has outgrown the cache is dropped itself."""
        others = [
            (owner, key) for owner in partitions.values() for key in owner.rare if (owner, key) != (partition, pattern)
        ]
        others.sort(key=lambda other: -other[0].rare[other[1]].last_search)
        while (len(partition.groups) + sum(len(owner.groups) for owner, _ in others)) * self._size > CACHE_BYTES:
            if not others or others[-1][0].rare[others[-1][1]].last_search > self._searches - _IDLE_SEARCHES:
                if pattern in partition.rare:
                    partition.rare.pop(pattern).close()
                return False
            owner, key = others.pop()
            owner.rare.pop(key).close()
        return True
