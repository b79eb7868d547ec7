"""An adapted bundle beside the same trunk used the usual way, on AR, MFR2 and LFW, a change at a time.

python lab/benchmarks/adapt.py DATA BUNDLE --trunk TRUNK.onnx --yunet YUNET.onnx
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import cv2
import numpy as np
from numpy.typing import NDArray

from edge.bundle import Bundle
from edge.bundle.patterns import BLOCKS
from edge.cli.options import EXISTING_FILE, EXISTING_FOLDER, print_table
from edge.vision.analyzer import Analyzer, Face
from edge.vision.detection import Detection
from export.assembly import Parts, draft
from export.draft import analyzer_of
from export.evaluation.datasets import Labelled, read_ar, read_lfw, read_mfr2
from export.evaluation.metrics import MISSED, Rate, cross_validated_accuracy, true_accepts
from export.evaluation.subjects import Subjects
from export.graphs.trunk import import_trunk

YUNET_SCORE, MARGIN = 0.5, 0.25  # both kinder to covered faces in tight crops than OpenCV's defaults


class WithYuNet(Subjects):
    """OpenCV's own detector, with one look at each photo."""

    def __init__(self, analyzer: Analyzer, model: Path) -> None:
        super().__init__(analyzer)
        self._yunet = cv2.FaceDetectorYN.create(str(model), "", (320, 320), YUNET_SCORE)

    def face_in(self, picture: NDArray[np.uint8]) -> Face | None:
        pad = round(MARGIN * min(picture.shape[:2]))
        picture = np.pad(picture, ((pad, pad), (pad, pad), (0, 0)))
        self._yunet.setInputSize(picture.shape[1::-1])
        _, rows = self._yunet.detect(picture)
        found = [] if rows is None else [Detection(row[:4], row[4:14].reshape(5, 2), row[14]) for row in rows]
        return self.central_face(picture, found)


@dataclass(frozen=True)
class Way:
    subjects: Subjects
    mirrored: bool = False
    masks: bool = False

    def scores(
        self, probes: Sequence[Labelled], references: Sequence[Labelled]
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        enrol = self.subjects.references if self.mirrored else self.subjects.probes
        tried, enrolled = self.subjects.probes([p.path for p in probes]), enrol([p.path for p in references])
        genuine = np.equal.outer([p.person for p in probes], [p.person for p in references])
        return self.subjects.scores(tried, enrolled, masks=self.masks), genuine


def ways(plain: Analyzer, adapted: Analyzer, yunet: Path) -> dict[str, Way]:
    ours, theirs = Subjects(adapted), WithYuNet(adapted, yunet)
    return {
        "usual: YuNet, no masks": Way(WithYuNet(plain, yunet)),
        "our detector": Way(Subjects(plain)),
        "our detector, bundle without masks": Way(ours, mirrored=True),
        "our detector, bundle": Way(ours, mirrored=True, masks=True),
        "YuNet, bundle without masks": Way(theirs, mirrored=True),
        "YuNet, bundle": Way(theirs, mirrored=True, masks=True),
    }


def occluded(data: Path, all_ways: dict[str, Way]) -> None:
    ar, mfr2 = read_ar(data / "ar"), read_mfr2(data / "mfr2")
    sets = [(ar, "sunglasses"), (ar, "scarf"), (mfr2, "masked")]
    rows, usual = [], None
    for name, way in all_ways.items():
        scored = [way.scores(photos.probes[kind], photos.references) for photos, kind in sets]
        rates = [true_accepts(scores, genuine, 1e-3) for scores, genuine in scored]
        untried = sum(np.count_nonzero(scores[genuine] == MISSED) for scores, genuine in scored)
        pooled = Rate(sum(rate.total - rate.count for rate in rates), sum(rate.total for rate in rates))
        usual = usual or pooled
        ratio = f"{pooled.count / max(usual.count, 1):.2f}"
        counts = [*(rate.total - rate.count for rate in rates), pooled.count, untried]
        rows.append([name, *map(str, counts), str(pooled), ratio])
    headings = ["", "AR sunglasses", "AR scarf", "MFR2", "pooled", "untried", f"% of {pooled.total}", "times the usual"]
    print_table(headings, rows, "False rejects at FAR 1e-3; untried faces were missed or told to uncover")


def bare(data: Path, plain: Analyzer, adapted: Analyzer, yunet: Path) -> None:
    names = ["usual: YuNet, no masks", "our detector, bundle without masks", "our detector, bundle"]
    folds: dict[str, list[tuple[NDArray[np.float32], NDArray[np.bool_]]]] = {name: [] for name in names}
    for pairs in read_lfw(data / "lfw").folds:
        fresh = ways(plain, adapted, yunet)  # folds share no photo, and wide maps are too large to keep
        for name in names:
            scores, genuine = fresh[name].scores([second for _, second in pairs], [first for first, _ in pairs])
            folds[name].append((scores.diagonal(), genuine.diagonal()))
    print_table(["", "accuracy, %"], [[name, str(cross_validated_accuracy(folds[name]))] for name in names], "LFW")


@click.command(help=__doc__)
@click.argument("data", type=EXISTING_FOLDER)
@click.argument("bundle", type=EXISTING_FOLDER)
@click.option("--trunk", type=EXISTING_FILE, required=True, help="The file that the bundle was adapted from.")
@click.option("--preset", help="Its preset, if one was given.")
@click.option("--yunet", type=EXISTING_FILE, required=True)
@click.option("--lfw/--no-lfw", default=True)
def main(data: Path, bundle: Path, trunk: Path, preset: str | None, yunet: Path, lfw: bool) -> None:
    imported, adapted = import_trunk(trunk, preset), analyzer_of(Bundle(bundle))
    if imported.feature_space != adapted.bundle.manifest.feature_space:
        raise click.UsageError(f"{bundle} was not made from {trunk} with the preset {imported.preset}")
    plain = analyzer_of(draft(Parts("plain", imported, np.ones((BLOCKS, len(imported.head) - 1), bool))))
    click.echo(adapted.backend.description)
    occluded(data, ways(plain, adapted, yunet))
    if lfw:
        bare(data, plain, adapted, yunet)


if __name__ == "__main__":
    main()
