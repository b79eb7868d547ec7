"""Exact embeddings of people, from their stored maps."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edge.gallery.index.means import Group, mean_embeddings
from edge.gallery.index.probe import Embedding, Project
from edge.gallery.records import TemplateEntry
from edge.gallery.store import Gallery
from edge.vision.embedding import MaskedHead

_BATCH_BYTES = 8 << 20  # of float maps
_REMEMBERED = 2048
_FEW_MAPS = 6  # BLAS repacks the weights for a matrix product, which costs about this many maps on their own


class StoredEmbeddings:
    """A group that has lost a template gives NaN, unless it is remembered: see `forget`."""

    def __init__(self, gallery: Gallery, head: MaskedHead, project_one: Project, map_elements: int, size: int) -> None:
        self._gallery, self._head, self._project_one = gallery, head, project_one
        self._elements, self._size = map_elements, size
        self.batch = min(max(_BATCH_BYTES // (4 * map_elements), 1), 256)
        self._recent: OrderedDict[tuple[str, int, int], Embedding] = OrderedDict()
        self.assumed: dict[str, NDArray[np.float32]] = {}  # of faces that are not stored, by a made-up template id

    def read(self, groups: Sequence[Group], pattern: int) -> NDArray[np.float32]:
        """(groups, embedding size), not normalised."""
        return mean_embeddings(groups, pattern, partial(self._project, pattern))

    def recall(self, groups: Sequence[Group], pattern: int) -> list[Embedding]:
        """Like `read`. A visit asks for the same few again, so they are remembered."""
        recent, keys = self._recent, [(group[0].id, len(group), pattern) for group in groups]
        if missing := {key: group for key, group in zip(keys, groups, strict=True) if key not in recent}:
            recent.update(zip(missing, map(Embedding, self.read(list(missing.values()), pattern)), strict=True))
        for key in keys:
            recent.move_to_end(key)
        embeddings = [recent[key] for key in keys]
        while len(recent) > _REMEMBERED:
            recent.popitem(last=False)
        return embeddings

    def forget(self) -> None:
        self._recent.clear()

    def _project(self, pattern: int, entries: Sequence[TemplateEntry]) -> NDArray[np.float32]:
        embeddings = np.full((len(entries), self._size), np.nan, np.float32)
        for start in range(0, len(entries), self.batch):
            wanted = [entry.id for entry in entries[start : start + self.batch]]
            for template_id in self.assumed.keys() & wanted:
                embeddings[start + wanted.index(template_id)] = self.assumed[template_id]
            if not (found := self._gallery.templates(wanted)):
                continue
            maps = np.empty((len(found), self._elements), np.float32)
            for row, template in zip(maps, found.values(), strict=True):
                np.multiply(template.values.ravel(), np.float32(template.scale), out=row)
            places = [start + at for at, template_id in enumerate(wanted) if template_id in found]
            if len(maps) > _FEW_MAPS:
                embeddings[places] = self._head.project(maps, pattern)
            else:
                for place, face_map in zip(places, maps, strict=True):
                    embeddings[place] = self._project_one(face_map, pattern)
        return embeddings
