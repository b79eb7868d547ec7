"""Tries faces against real galleries at the shipped thresholds."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from edge.gallery.index import MaskedIndex
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery
from edge.gallery.thresholds import Thresholds
from edge.vision.analyzer import Analyzer
from export.evaluation.metrics import Rate
from export.evaluation.subjects import Subject


@dataclass(frozen=True)
class Attempt:
    condition: str
    person: str | None  # None for somebody who is in no gallery
    subject: Subject | None


@dataclass
class Tally:
    """Outcomes by condition. A missed face or a refused enrolment counts against the right people."""

    admitted: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    intruded: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))

    def rates(self) -> Iterator[tuple[str, str, Rate]]:
        for measure, outcomes in (("right people accepted", self.admitted), ("strangers accepted", self.intruded)):
            yield from ((measure, condition, Rate.of(values)) for condition, values in outcomes.items())


def try_gallery(
    analyzer: Analyzer, enrolled: Mapping[str, Template | None], attempts: Sequence[Attempt], tally: Tally
) -> None:
    calibration = analyzer.bundle.manifest.calibration
    thresholds = Thresholds(calibration)
    with _index_of(analyzer, enrolled) as (index, names):
        for attempt in attempts:
            accepted_as, subject = None, attempt.subject
            if subject and (pattern := calibration.widen(subject.pattern)) is not None:
                verdict = thresholds.judge(index.search(subject.map, pattern))
                accepted_as = names[verdict.person_id] if verdict.matched else None
            if attempt.person in enrolled:
                tally.admitted[attempt.condition].append(accepted_as == attempt.person)
            elif subject:  # a stranger who was never seen has not tested the threshold
                tally.intruded[attempt.condition].append(accepted_as is not None)


@contextmanager
def _index_of(
    analyzer: Analyzer, enrolled: Mapping[str, Template | None]
) -> Iterator[tuple[MaskedIndex, dict[str | None, str]]]:
    space, names = analyzer.bundle.manifest.feature_space, dict[str | None, str]()
    with (
        tempfile.TemporaryDirectory() as folder,
        Gallery.open_or_create(Path(folder, "gallery"), space, key_file=Path(folder, "key")) as gallery,
    ):
        with gallery.transaction():
            for name, template in enrolled.items():
                if template:
                    names[gallery.add_person(Person(name=str(len(names))), [template]).id] = name
        with closing(MaskedIndex(gallery, analyzer.bundle, analyzer.head, analyzer.backend)) as index:
            yield index, names
