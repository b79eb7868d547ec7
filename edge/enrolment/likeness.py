"""Whether a new face is somebody else's, and whether one person's photos agree."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge.bundle import Bundle
from edge.bundle.patterns import CLEAR
from edge.enrolment.records import Portrait
from edge.gallery.index import RUNNERS_UP as COHORT
from edge.gallery.index.partition import row_type
from edge.gallery.index.sketches import sketch_patterns, sketch_space
from edge.gallery.matches import Hit, Neighbours
from edge.gallery.records import Template, TemplateEntry
from edge.gallery.store import Gallery
from edge.gallery.thresholds import Thresholds
from edge.vision.embedding import MaskedHead, unit

# A small site's photos share a camera and a room, which makes its people more alike than the calibration's. So a
# duplicate is judged as if there were at least this many templates, and a weaker likeness is only a warning.
LEAST_TEMPLATES = 3000
ALIKE_LOG_RATE = -1.5  # photos of one person agree, on average, better than all but this share of strangers' pairs
SAME_LOG_RATE = -4.0  # and one pair this close is enough
_READ_AT_ONCE = 512
_SHORTLIST = 4 * COHORT  # templates, of which a person may have several


@dataclass(frozen=True)
class Lookalike:
    person_id: str
    is_duplicate: bool  # if not, the door might still confuse them


class _Owner(NamedTuple):
    person_id: str
    pattern: int
    length: float
    sketched: str | None = None  # the template's id, while the row is only its sketch and the length unknown


class Likeness:
    """An embedding of every template in the gallery, and of those that are yet to be committed or never will be.

    Rows come from the search index's cached sketches where there are any. A map is read once its row is the nearest.
    """

    def __init__(self, bundle: Bundle, head: MaskedHead) -> None:
        self.bundle = bundle
        self._head, self._calibration = head, bundle.manifest.calibration
        self._thresholds, self._space = Thresholds(self._calibration), sketch_space(bundle)
        self.map_elements = math.prod(bundle.manifest.map_shape)
        self._gallery: Gallery | None = None
        self._embeddings = np.zeros((0, bundle.manifest.embedding_size), np.float32)
        self._owners: list[_Owner | None] = []  # of each row; None once it is removed
        self._rows: dict[str, list[int]] = {}
        self._count = 0
        self.revision = 0  # of the gallery, when it was last read

    @classmethod
    def of(cls, bundle: Bundle) -> "Likeness":
        return cls(bundle, MaskedHead.of(bundle))

    def catch_up(self, gallery: Gallery) -> None:
        revision = gallery.revision()
        if revision == self.revision:
            return
        self._gallery, changes = gallery, gallery.changes(self.revision, self._space)
        self._reserve(0 if self._owners else gallery.template_count())
        while batch := {change.person_id: change for change in itertools.islice(changes, _READ_AT_ONCE)}:
            sketched: defaultdict[int, list[tuple[str, TemplateEntry]]] = defaultdict(list)
            unsketched: dict[str, str] = {}
            for person_id, change in batch.items():
                for row in self._rows.pop(person_id, ()):
                    self._embeddings[row], self._owners[row] = 0, None
                    self._count -= 1
                for entry in change.templates:
                    if entry.sketch and self._calibration.widen(entry.pattern) is not None:
                        sketched[entry.pattern].append((person_id, entry))
                    else:
                        unsketched[entry.id] = person_id
            for pattern, entries in sketched.items():
                self._add_sketches(pattern, entries)
            self._add_maps(gallery, unsketched)
        self.revision = revision

    def add(self, person_id: str, face: Portrait) -> None:
        self._append([_Owner(person_id, face.pattern, face.length)], face.embedding)

    def matches(self, face: Portrait, person_id: str) -> bool:
        """Whether the door would take this face for this person."""
        found = self.nearest_other(face, "")
        return found is not None and found.person_id == person_id and found.is_duplicate

    def any_same(self, first: Sequence[Portrait], second: Sequence[Portrait]) -> bool:
        return any(one.embedding @ other.embedding >= self.agreement[1] for one in first for other in second)

    def nearest_other(self, face: Portrait | Template, person_id: str) -> Lookalike | None:
        """The other person whom the door would take this face for."""
        if not self._count:
            return None
        embedding = self._embed([face])[0] if isinstance(face, Template) else face.embedding * face.length
        probe = unit(embedding)
        scores = self._embeddings[: len(self._owners)] @ probe
        scores[self._rows.get(person_id, [])] = -1
        while True:
            if not (best_rows := self._best_rows(scores, person_id)):
                return None
            row, *runners_up = best_rows
            owner = self._owners[row]
            assert owner is not None
            if owner.sketched is None:
                break
            self._read_map(row, owner)
            scores[row] = self._embeddings[row] @ probe
        pattern = max(self._widen(owner.pattern), self._widen(face.pattern), key=int.bit_count)
        hit = Hit(owner.person_id, float(scores[row]), pattern, float(np.linalg.norm(embedding)), owner.length)
        neighbours = Neighbours(hit, scores[runners_up[:COHORT]], self._count)
        confusable, duplicate = (
            self._thresholds.judge(neighbours, attempts).reason in ("match", "ambiguous")
            for attempts in (1, math.ceil(LEAST_TEMPLATES / self._count))
        )
        return Lookalike(owner.person_id, duplicate) if confusable else None

    def odd_ones(self, portraits: Sequence[Portrait], person_id: str) -> list[bool]:
        if not portraits:
            return []
        enrolled = self._embeddings[self._rows.get(person_id, [])]
        return odd_ones(np.stack([portrait.embedding for portrait in portraits]), enrolled, *self.agreement)

    @property
    def agreement(self) -> tuple[float, float]:
        """The cosines at which two faces are alike, and at which they are the same."""
        rarities = np.negative(self._calibration.log_rates)
        alike, same = np.interp([-ALIKE_LOG_RATE, -SAME_LOG_RATE], rarities, self._calibration.scores[CLEAR])
        return float(alike), float(same)

    def _best_rows(self, scores: NDArray[np.float32], person_id: str) -> list[int]:
        """One for each of the nearest other people, the nearest first."""
        nearest = np.argpartition(-scores, min(_SHORTLIST, len(scores) - 1))[:_SHORTLIST]
        best_rows: dict[str, int] = {}
        for row in nearest[np.argsort(-scores[nearest])].tolist():
            if (owner := self._owners[row]) and owner.person_id != person_id:
                best_rows.setdefault(owner.person_id, row)
        return list(best_rows.values())

    def _read_map(self, row: int, owner: _Owner) -> None:
        assert self._gallery and owner.sketched
        self._embeddings[row], self._owners[row] = 0, None
        for template in self._gallery.templates([owner.sketched]).values():  # none, if it has just been removed
            [embedding] = self._embed([template])
            self._embeddings[row] = unit(embedding)
            self._owners[row] = _Owner(owner.person_id, owner.pattern, float(np.linalg.norm(embedding)))

    def _add_sketches(self, pattern: int, entries: list[tuple[str, TemplateEntry]]) -> None:
        column = sketch_patterns(self._calibration, pattern).index(self._widen(pattern))
        sketches = b"".join(entry.sketch or b"" for _, entry in entries)
        rows = np.frombuffer(sketches, row_type(self._embeddings.shape[1])).reshape(len(entries), -1)[:, column]
        owners = [_Owner(person_id, pattern, math.nan, entry.id) for person_id, entry in entries]
        self._append(owners, rows["values"] * rows["scale"][:, None])

    def _add_maps(self, gallery: Gallery, owners: dict[str, str]) -> None:
        """`owners` are by template id."""
        ids = list(owners)
        for start in range(0, len(ids), _READ_AT_ONCE):
            templates = list(gallery.templates(ids[start : start + _READ_AT_ONCE]).values())
            embeddings = self._embed(templates)
            lengths = zip(templates, np.linalg.norm(embeddings, axis=1).tolist(), strict=True)
            self._append([_Owner(owners[one.id], one.pattern, length) for one, length in lengths], unit(embeddings))

    def _append(self, owners: list[_Owner], embeddings: NDArray[np.float32]) -> None:
        self._reserve(len(owners))
        first = len(self._owners)
        self._embeddings[first : first + len(owners)] = embeddings
        for row, owner in enumerate(owners, first):
            self._rows.setdefault(owner.person_id, []).append(row)
        self._owners += owners
        self._count += len(owners)

    def _embed(self, templates: Sequence[Template]) -> NDArray[np.float32]:
        embeddings = np.empty((len(templates), self._embeddings.shape[1]), np.float32)
        patterns = np.array([self._widen(template.pattern) for template in templates])
        for pattern in set(patterns.tolist()):
            rows = np.flatnonzero(patterns == pattern).tolist()
            embeddings[rows] = self._head.project(np.stack([templates[row].map.ravel() for row in rows]), pattern)
        return embeddings

    def _widen(self, pattern: int) -> int:
        return self._calibration.widen(pattern) or CLEAR

    def _reserve(self, more: int) -> None:
        used = len(self._owners)
        if used + more > len(self._embeddings):
            grown = np.zeros(((used + more) * 5 // 4 + 256, self._embeddings.shape[1]), np.float32)
            grown[:used] = self._embeddings[:used]
            self._embeddings = grown


def odd_ones(new: NDArray[np.float32], enrolled: NDArray[np.float32], alike: float, same: float) -> list[bool]:
    """Which new faces are not this person's: the one enrolled, else the one most photos show, else the first."""
    faces = np.concatenate([enrolled, new])
    scores = faces @ faces.T
    members = np.arange(len(faces)) < len(enrolled)
    if not members.any():
        # Close pairs count twice, so that a stranger who is faintly like everybody is not taken for the subject.
        members[((scores >= alike).sum(1) + (scores >= same).sum(1)).argmax()] = True
    # Growing the group until nobody else fits means that a second run refuses the same photos as the first.
    while (joining := ~members & ((scores[members].mean(0) >= alike) | (scores[members].max(0) >= same))).any():
        members |= joining
    return (~members[len(enrolled) :]).tolist()
