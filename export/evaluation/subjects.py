"""Runs the networks once on each photo of a set, and scores faces against each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import CLEAR
from edge.enrolment.portraits import examine
from edge.enrolment.records import Portrait, Rules
from edge.gallery.records import Template
from edge.progress import track
from edge.vision.analyzer import Analyzer, Face
from edge.vision.detection import Detection
from edge.vision.pictures import load_picture
from export.evaluation.metrics import MISSED


@dataclass(frozen=True, eq=False)
class Subject:
    map: NDArray[np.float32]
    pattern: int


class Subjects:
    """The subject of a photo is its central face; None where none is found."""

    def __init__(self, analyzer: Analyzer) -> None:
        self.analyzer = analyzer
        self._faces: dict[Path, Face | None] = {}
        self._references: dict[Path, Subject | None] = {}
        self._templates: dict[Path, Template | None] = {}

    def faces(self, paths: Sequence[Path]) -> list[Face | None]:
        for path in track(sorted(set(paths) - self._faces.keys()), "Reading faces"):
            self._faces[path] = self.face_in(load_picture(path))
        return [self._faces[path] for path in paths]

    def face_in(self, picture: NDArray[np.uint8]) -> Face | None:
        return self.central_face(picture, self.analyzer.find_in_photo(picture))

    def central_face(self, picture: NDArray[np.uint8], found: Sequence[Detection]) -> Face | None:
        middle = np.array(picture.shape[1::-1]) / 2
        central = sorted(found, key=lambda face: float(np.abs(face.centre - middle).sum()) - face.side)[:1]
        return next(iter(self.analyzer.describe(picture, central)), None)

    def probes(self, paths: Sequence[Path]) -> list[Subject | None]:
        return [Subject(face.map, face.pattern) if face else None for face in self.faces(paths)]

    def references(self, paths: Sequence[Path]) -> list[Subject | None]:
        """With the maps that a gallery would store, whether or not enrolment would take the photo."""
        self.faces(paths)
        for path in track(sorted(set(paths) - self._references.keys()), "Describing references"):
            self._references[path] = None
            if face := self._faces[path]:
                self._references[path] = Subject(self.analyzer.enrolment_maps(face.crop[None])[0], face.pattern)
        return [self._references[path] for path in paths]

    def templates(self, paths: Sequence[Path]) -> list[Template | None]:
        """None where enrolment refuses the photo."""
        for path in track(sorted(set(paths) - self._templates.keys()), "Enrolling"):
            found = examine(self.analyzer, load_picture(path), Rules())
            self._templates[path] = (
                Template.from_map(found.map, pattern=found.pattern) if isinstance(found, Portrait) else None
            )
        return [self._templates[path] for path in paths]

    def scores(
        self, probes: Sequence[Subject | None], references: Sequence[Subject | None], *, masks: bool
    ) -> NDArray[np.float32]:
        """(probes, references) cosines, each under both faces' masks. Too covered a pair is MISSED."""
        widen, embed = self.analyzer.bundle.manifest.calibration.widen, self.analyzer.head.embed
        scores = np.full((len(probes), len(references)), MISSED, np.float32)
        columns_by_pattern = _by_pattern(references, masks)
        for probe_pattern, (rows, probe_maps) in _by_pattern(probes, masks).items():
            for reference_pattern, (columns, reference_maps) in columns_by_pattern.items():
                if (pattern := widen(probe_pattern | reference_pattern)) is not None:
                    scores[np.ix_(rows, columns)] = embed(probe_maps, pattern) @ embed(reference_maps, pattern).T
        return scores


def _by_pattern(subjects: Sequence[Subject | None], masks: bool) -> dict[int, tuple[list[int], NDArray[np.float32]]]:
    groups: dict[int, dict[int, NDArray[np.float32]]] = {}
    for place, subject in enumerate(subjects):
        if subject:
            groups.setdefault(subject.pattern if masks else CLEAR, {})[place] = subject.map
    return {pattern: (list(maps), np.stack(list(maps.values()))) for pattern, maps in groups.items()}
