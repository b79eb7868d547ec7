"""Tries faces against real galleries at the shipped thresholds."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from edge.bundle.patterns import describe
from edge.gallery.index import MaskedIndex
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery
from edge.gallery.thresholds import Thresholds, Verdict
from edge.vision.analyzer import Analyzer
from export.evaluation.metrics import Rate
from export.evaluation.subjects import Subject


@dataclass(frozen=True)
class Attempt:
    condition: str
    person: str | None  # None for somebody who is in no gallery
    subject: Subject | None
    photo: Path | None = None


class Failure(NamedTuple):
    error: Literal["false reject", "false accept", "wrong person"]
    condition: str
    enrolled: int
    photo: str
    person: str | None
    reason: str  # a verdict's, or "no_face" or "enrolment_refused"
    nearest: str | None
    score: float | None
    threshold: float | None
    covered: str


@dataclass
class Tally:
    """Outcomes by condition. A missed face or a refused enrolment counts against the right people."""

    admitted: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    intruded: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    failures: list[Failure] = field(default_factory=list)

    def rates(self) -> Iterator[tuple[str, str, Rate]]:
        for measure, outcomes in (("right people accepted", self.admitted), ("strangers accepted", self.intruded)):
            yield from ((measure, condition, Rate.of(values)) for condition, values in outcomes.items())


def try_gallery(
    analyzer: Analyzer, enrolled: Mapping[str, Sequence[Template]], attempts: Sequence[Attempt], tally: Tally
) -> None:
    """Somebody whose photos were all refused is enrolled with no template."""
    calibration = analyzer.bundle.manifest.calibration
    thresholds = Thresholds(calibration)
    with _index_of(analyzer, enrolled) as (index, names):
        for attempt in attempts:
            verdict, subject, is_member = Verdict("uncover"), attempt.subject, attempt.person in enrolled
            if subject and (pattern := calibration.widen(subject.pattern)) is not None:
                verdict = thresholds.judge(index.search(subject.map, pattern))
            nearest = names.get(verdict.person_id)
            is_right = verdict.matched and nearest == attempt.person
            if is_member:
                tally.admitted[attempt.condition].append(is_right)
            elif subject:  # a stranger who was never seen has not tested the threshold
                tally.intruded[attempt.condition].append(verdict.matched)
            if not is_right and (is_member or verdict.matched):
                tally.failures.append(_failure(attempt, verdict, nearest, enrolled))


def _failure(attempt: Attempt, verdict: Verdict, nearest: str | None, enrolled: Mapping[str, Sized]) -> Failure:
    reason = verdict.reason if attempt.subject else "no_face"
    return Failure(
        error="false reject"
        if not verdict.matched
        else "wrong person"
        if attempt.person in enrolled
        else "false accept",
        condition=attempt.condition,
        enrolled=len(enrolled),
        photo=str(attempt.photo or ""),
        person=attempt.person,
        reason=reason if verdict.matched or enrolled[str(attempt.person)] else "enrolment_refused",
        nearest=nearest,
        score=verdict.score,
        threshold=verdict.threshold,
        covered=describe(attempt.subject.pattern) if attempt.subject else "",
    )


@contextmanager
def _index_of(
    analyzer: Analyzer, enrolled: Mapping[str, Sequence[Template]]
) -> Iterator[tuple[MaskedIndex, dict[str | None, str]]]:
    space, names = analyzer.bundle.manifest.feature_space, dict[str | None, str]()
    with (
        tempfile.TemporaryDirectory() as folder,
        Gallery.open_or_create(Path(folder, "gallery"), space, key_file=Path(folder, "key")) as gallery,
    ):
        with gallery.transaction():
            for name, templates in enrolled.items():
                names[gallery.add_person(Person(name=str(len(names))), templates).id] = name
        with closing(MaskedIndex(gallery, analyzer.bundle, analyzer.head, analyzer.backend)) as index:
            yield index, names
