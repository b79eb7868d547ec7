"""Whether a new face is somebody's who is enrolled already, by the door's own search and thresholds."""

import math
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from edge.backends import open_backend
from edge.backends.base import Backend
from edge.bundle import Bundle
from edge.enrolment.records import Portrait
from edge.gallery.index import MaskedIndex
from edge.gallery.records import Template
from edge.gallery.store import Gallery
from edge.gallery.thresholds import Thresholds
from edge.vision.embedding import MaskedHead

# An import is many strangers' attempts in a row. So a duplicate is judged as if there were at least this many people,
# and a weaker likeness is only a warning.
LEAST_PEOPLE = 1000


@dataclass(frozen=True)
class Lookalike:
    person_id: str
    is_duplicate: bool  # if not, the door might still confuse them


class Lookalikes:
    """One thread at a time may use it. Its index opens on first use; close it before its gallery and its back end."""

    def __init__(self, gallery: Gallery | None, bundle: Bundle, head: MaskedHead, backend: Backend) -> None:
        self.bundle, self._calibration = bundle, bundle.manifest.calibration
        self._gallery, self._head, self._backend = gallery, head, backend
        self._thresholds, self._resources = Thresholds(self._calibration), ExitStack()

    @classmethod
    def on_cpu(cls, gallery: Gallery, bundle: Bundle) -> "Lookalikes":
        """For faces that are templates already, so that no network is loaded."""
        return cls(gallery, bundle, MaskedHead.of(bundle), open_backend(bundle, "cpu", threads=1))

    def refresh(self) -> None:
        """Take in all that is committed, and cache its rows for the door."""
        self._index.refresh()

    def add(self, person_id: str, faces: Iterable[Portrait]) -> None:
        """Faces that are yet to be committed, or in a dry run never will be."""
        self._index.assume(person_id, [(face.embedding * face.length, face.pattern) for face in faces])

    def nearest(self, face: Portrait | Template, *, without: str | None = None) -> Lookalike | None:
        """The person whom the door would take this face for."""
        if (pattern := self._calibration.widen(face.pattern)) is None:
            return None
        found = self._index.search(face.map, pattern, without=without)
        if found.best is None:
            return None
        confusable, duplicate = (
            self._thresholds.judge(found, attempts).reason in ("match", "ambiguous")
            for attempts in (1, math.ceil(LEAST_PEOPLE / found.people))
        )
        return Lookalike(found.best.person_id, duplicate) if confusable else None

    def close(self) -> None:
        """It forgets the faces that were added, and may be used again."""
        vars(self).pop("_index", None)
        self._resources.close()

    @cached_property
    def _index(self) -> MaskedIndex:
        index = MaskedIndex(self._gallery or self._empty_gallery(), self.bundle, self._head, self._backend)
        return self._resources.enter_context(closing(index))

    def _empty_gallery(self) -> Gallery:
        """For a dry run that has none yet."""
        folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
        gallery = Gallery.open_or_create(folder / "empty", self.bundle.manifest.feature_space, key_file=folder / "key")
        return self._resources.enter_context(gallery)
