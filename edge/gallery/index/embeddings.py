"""Exact embeddings of stored templates."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge.gallery.store import Gallery
from edge.vision.embedding import MaskedHead, unit

_BATCH_BYTES = 8 << 20  # of float maps
_REMEMBERED = 2048


class StoredEmbeddings:
    """A template that has left the gallery gives NaN, unless it is still remembered: see `forget`."""

    def __init__(self, gallery: Gallery, head: MaskedHead, map_elements: int, size: int) -> None:
        self._gallery, self._head, self._elements, self._size = gallery, head, map_elements, size
        self.batch = min(max(_BATCH_BYTES // (4 * map_elements), 1), 256)
        self._recent: OrderedDict[tuple[str, int], NDArray[np.float32]] = OrderedDict()

    def read(self, template_ids: Sequence[str], pattern: int) -> NDArray[np.float32]:
        """(templates, embedding size) unit vectors, from the maps on disk."""
        return unit(self._project(template_ids, pattern))

    def _project(self, template_ids: Sequence[str], pattern: int) -> NDArray[np.float32]:
        embeddings = np.full((len(template_ids), self._size), np.nan, np.float32)
        for start in range(0, len(template_ids), self.batch):
            wanted = template_ids[start : start + self.batch]
            found = self._gallery.templates(filter(None, wanted))
            if not found:
                continue
            maps = np.empty((len(found), self._elements), np.float32)
            for row, template in zip(maps, found.values(), strict=True):
                np.multiply(template.values.ravel(), np.float32(template.scale), out=row)
            places = [start + at for at, template_id in enumerate(wanted) if template_id in found]
            embeddings[places] = self._head.project(maps, pattern)
        return embeddings

    def recall(self, template_ids: Sequence[str], pattern: int) -> NDArray[np.float32]:
        """(templates, embedding size), not normalised. A visit asks for the same few again, so they are remembered."""
        recent = self._recent
        if missing := [name for name in template_ids if (name, pattern) not in recent]:
            for name, embedding in zip(missing, self._project(missing, pattern), strict=True):
                recent[name, pattern] = embedding.copy()
        for name in template_ids:
            recent.move_to_end((name, pattern))
        embeddings = np.array([recent[name, pattern] for name in template_ids])
        while len(recent) > _REMEMBERED:
            recent.popitem(last=False)
        return embeddings

    def forget(self) -> None:
        self._recent.clear()
