"""The public API: a picture in, faces and matches out."""

import threading
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.backends import open_backend
from edge.bundle.manifest import Precision
from edge.bundle.patterns import blocks_of, describe, pattern_of
from edge.errors import GalleryError, PictureError
from edge.gallery.access import AccessCheck
from edge.gallery.bundles import bundle_for
from edge.gallery.index import MaskedIndex
from edge.gallery.index.probe import Probe
from edge.gallery.records import Person
from edge.gallery.store import Gallery
from edge.gallery.thresholds import DEFAULT_FALSE_ACCEPT_RATE, Thresholds, Verdict
from edge.vision.analyzer import Analyzer, Face
from edge.vision.pictures import Photo, as_picture


@dataclass(frozen=True, eq=False)
class Match:
    """What was decided about one face."""

    face: Face
    candidate: Person | None  # the nearest person, accepted or not
    score: float | None
    threshold: float | None
    reason: str  # "match", a reason of `Verdict`, or why a matched person is barred, such as "suspended"

    @property
    def accepted(self) -> bool:
        return self.reason == "match"

    def summary(self) -> str:
        """One line for people."""
        verdict = "accepted" if self.accepted else f"refused ({self.reason})"
        if self.candidate:
            relation = " as" if self.accepted else ", nearest"
            verdict += f"{relation} {self.candidate.name}: score {self.score:.2f}, needs {self.threshold:.2f}"
        return f"{verdict}; covered: {describe(self.face.pattern)}" if self.face.pattern else verdict

    def to_json(self) -> dict[str, Any]:
        detection = self.face.detection
        return {
            "box": detection.box.astype(float).round(1).tolist(),
            "landmarks": detection.landmarks.astype(float).round(1).tolist(),
            "occluded_blocks": blocks_of(self.face.pattern),
            "candidate": self.candidate.name if self.candidate else None,
            "candidate_id": self.candidate.id if self.candidate else None,
            "score": self.score,
            "threshold": self.threshold,
            "accepted": self.accepted,
            "reason": self.reason,
        }


@dataclass(frozen=True, eq=False)
class Comparison:
    """Whether two photos show one person."""

    faces: tuple[Face, Face]
    score: float | None  # None if too much of the two is covered
    threshold: float | None
    reason: str  # "match", "unknown" or "uncover"

    @property
    def accepted(self) -> bool:
        return self.reason == "match"


class Recognizer:
    """Searches a gallery for the faces in pictures. Threads may share one; their calls take turns."""

    def __init__(
        self,
        gallery: Path | str,
        *,
        bundle: Path | str | None = None,
        backend: str = "auto",
        key_file: Path | str | None = None,
        false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE,
        threads: int | None = None,
        precision: Precision | None = None,
    ) -> None:
        key_file = Path(key_file) if key_file else None
        self.bundle = bundle_for(gallery, bundle, key_file)
        self.thresholds = Thresholds(self.bundle.manifest.calibration, false_accept_rate)
        self.turn = threading.RLock()  # hold it to use `analyzer` or `backend` directly
        with ExitStack() as resources:
            space = self.bundle.manifest.feature_space
            self.gallery = resources.enter_context(Gallery.open(Path(gallery), key_file=key_file, feature_space=space))
            self._access = AccessCheck(self.gallery)
            self.backend = open_backend(self.bundle, backend, threads=threads, precision=precision)
            resources.callback(self.backend.close)
            self.analyzer = Analyzer(self.bundle, self.backend)
            self.index = MaskedIndex(self.gallery, self.bundle, self.analyzer.head, self.backend)
            resources.callback(self.index.close)
            self._resources = resources.pop_all()

    def identify(self, photo: Photo) -> list[Match]:
        """Every face in a still (a file, its bytes, a Pillow image or a BGR array), largest first."""
        picture = as_picture(photo)
        with self.turn, self.analyzer.holding(picture):
            return [self._match(face) for face in self.analyzer.describe(picture, self.analyzer.find_in_photo(picture))]

    def identify_frame(self, frame: NDArray[np.uint8]) -> list[Match]:
        """Like `identify`, with the single quick detection pass that suits a camera."""
        with self.turn, self.analyzer.holding(frame):
            return [self._match(face) for face in self.analyzer.describe(frame, self.analyzer.find_in_frame(frame))]

    def verify(self, photo: Photo, person_id: str) -> Match | None:
        """Whether the largest face is this person's, named by id or staff number; None if there is no face."""
        person = self.gallery.person(person_id) or self.gallery.person_by_external_id(person_id)
        if person is None:
            raise GalleryError(f"nobody has the id or staff number {person_id!r}; `facelatch gallery list` shows them")
        face = self._largest_face(photo)
        return self._match(face, person.id) if face else None

    def compare(self, first: Photo, second: Photo) -> Comparison:
        """The largest face of each, under the masks of both. Nobody in the gallery takes part."""
        one, other = self._largest_face(first), self._largest_face(second)
        if one is None or other is None:
            raise PictureError(f"no face was found in the {'second' if one else 'first'} picture")
        verdict = Verdict("uncover")
        if (pattern := self.bundle.manifest.calibration.widen(one.pattern | other.pattern)) is not None:
            enrolled, probe = sorted((one, other), key=lambda face: face.pattern.bit_count())
            with self.turn:
                verdict = self.thresholds.judge(self.index.compare(probe.map, enrolled.map, pattern))
        return Comparison((one, other), verdict.score, verdict.threshold, verdict.reason)

    def embedding(self, face: Face, blocks: Iterable[int] | None = None) -> NDArray[np.float32]:
        """A unit vector, masked for the face's own covered blocks or for these. Compare only those masked alike."""
        pattern = face.pattern if blocks is None else pattern_of(blocks)
        if (masked_as := self.bundle.manifest.calibration.widen(pattern)) is None:
            raise PictureError(f"too much of the face is covered to embed it: {describe(pattern)}")
        return self.analyzer.head.embed(face.map, masked_as)

    def judge(
        self, face: NDArray[np.float32] | Probe, pattern: int, *, attempts: float = 1, claimed: str | None = None
    ) -> Verdict:
        """Who a map or a probe belongs to, on likeness alone. `attempts` searches share one false-accept budget."""
        masked_as = self.bundle.manifest.calibration.widen(pattern)
        if masked_as is None:
            return Verdict("uncover")
        with self.turn:
            neighbours = self.index.search(face, masked_as, claimed)
        return self.thresholds.judge(neighbours, attempts, claimed=claimed is not None)

    def _largest_face(self, photo: Photo) -> Face | None:
        picture = as_picture(photo)
        with self.turn, self.analyzer.holding(picture):
            return next(iter(self.analyzer.describe(picture, self.analyzer.find_in_photo(picture)[:1])), None)

    def _match(self, face: Face, claimed: str | None = None) -> Match:
        verdict = self.judge(face.map, face.pattern, claimed=claimed)
        person = self.gallery.person(verdict.person_id) if verdict.person_id else None
        reason: str = verdict.reason
        if person is None and verdict.matched:  # erased since the search
            reason = "unknown"
        elif person and verdict.matched and (barred := self._access.why_barred(person)):
            reason = barred.value
        return Match(face, person, verdict.score, verdict.threshold, reason)

    def close(self) -> None:
        with self.turn:
            self._resources.close()

    def __enter__(self) -> "Recognizer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
