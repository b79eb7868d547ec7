"""From a trunk and a folder of faces to a calibrated bundle and its report."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import ModelProto

from edge.bundle import Bundle
from edge.bundle.patterns import CLEAR
from edge.vision.analyzer import Analyzer
from edge.vision.occlusion import covered_patterns
from export.adapt.centring import Centred, neutral_map, shifted
from export.adapt.pairs import maps_of
from export.adapt.presets import checked_trunk
from export.adapt.splits import Budget, split_people
from export.adapt.study import ALONE, SHIPPED, Study, study
from export.assembly import MAX_FACES, Parts, draft, finish
from export.draft import REPORT_FILE, analyzer_of, replacing_bundle
from export.faces import FaceSet, load_people, load_strangers
from export.report import Subject, write_report
from export.report.exams import Crowd, read_test_sets

FACES_READ = 3  # times the training faces, which is more than all the splits take


@dataclass(frozen=True)
class Settings:
    faces: Path
    strangers: Path
    tests: Path | None = None  # public sets, only ever reported on
    declared_preset: bool = False
    int8: bool = True
    effort: float = 1
    device: str = "auto"
    seed: int = 0


def adapt(parts: Parts, source: ModelProto, out: Path, settings: Settings, say: Callable[[str], None]) -> Bundle:
    rng, budget = np.random.default_rng(settings.seed), Budget().times(settings.effort)
    tests = read_test_sets(settings.tests)
    with replacing_bundle(out) as folder:
        analyzer = analyzer_of(draft(parts), "float")
        people = load_people(settings.faces, analyzer, FACES_READ * max(budget.training_faces, Budget.training_faces))
        splits = split_people(bare := _bare(people, analyzer), budget, rng)
        say(f"{len(bare):,} bare faces; {len(people) - len(bare):,} covered, {people.skipped:,} photos with no face")
        trunk, separations = checked_trunk(
            parts.trunk, source, splits.validation, declared=settings.declared_preset, say=say
        )
        if trunk is not parts.trunk:
            parts = replace(parts, trunk=trunk)
            analyzer = analyzer_of(draft(parts), "float")

        calibration = load_strangers(settings.strangers, analyzer, MAX_FACES)
        crowd = Crowd.of(settings.strangers, calibration)
        if tests.strangers:
            crowd = Crowd.of(tests.strangers, load_strangers(tests.strangers, analyzer, Crowd.LARGEST))

        maps = maps_of(analyzer, splits.training.crops, "Describing training faces")
        neutral = neutral_map(maps, trunk.head)
        maps -= neutral
        centred = replace(trunk, head=shifted(trunk.head, neutral))
        learned = study(Centred(analyzer, neutral), centred, splits, maps, budget, settings.device, settings.seed, say)
        say(_verdict(learned))
        parts = replace(
            parts, trunk=replace(trunk, head=shifted(learned.head, -neutral)), keep=learned.choice.keep, fill=neutral
        )
        name = settings.strangers.resolve().name
        finished = finish(draft(parts), parts, [calibration], name, rng, int8=settings.int8, whiten=False, say=say)
        bundle = finished.write(folder)
        subject = Subject(Centred(analyzer_of(bundle), neutral), centred, learned, separations, splits, crowd, tests)
        say(write_report(subject, folder / REPORT_FILE, rng))
    return Bundle(out)


def _bare(faces: FaceSet, analyzer: Analyzer) -> FaceSet:
    return faces[covered_patterns(analyzer.coverage(faces.crops)) == CLEAR]


def _verdict(learned: Study) -> str:
    choice, head = learned.choice, "refitted" if learned.refitted else "unchanged"
    if not any(choice.discard):
        return f"no masks did better than none on validation people, so these drop nothing; the head is {head}"
    ratios = ", ".join(f"{ratio:.1%}" for ratio in choice.discard)
    return (
        f'chose "{choice.method}" dropping {ratios} a block (eyes, nose, mouth), with the head {head}: false rejects '
        f"of validation faces fall from {learned.errors[ALONE]:.1%} to {learned.errors[SHIPPED]:.1%}"
    )
