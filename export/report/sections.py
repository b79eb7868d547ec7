"""The report's sections: their words, and the numbers that go into their tables and plots."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge.bundle import Bundle
from edge.bundle.patterns import BLOCKS, describe
from edge.gallery.thresholds import Thresholds
from edge.samples import portraits
from edge.vision.analyzer import Analyzer
from edge.vision.occlusion import COVERED_SHARE
from export.adapt.choice import mean_error
from export.adapt.pairs import wear
from export.adapt.splits import Splits
from export.adapt.study import ALONE, SHIPPED, Study
from export.adapt.trials import UNCOVER
from export.dictionary import binarise
from export.evaluation.metrics import MISSED, Rate
from export.graphs.trunk import Trunk
from export.occluders import Occluders
from export.report import plots
from export.report.exams import ACCEPTS, BARE, KINDS, RANK_ONE, Figures, HeldOut
from export.report.page import Page

GALLERY_SIZE = 100
MOST_PATTERNS = 5
FEWEST_PAIRS = 20  # for a point on a curve
NOSE_BLOCK = 4

Scores = NDArray[np.float32]


def summary(page: Page, figures: Mapping[str, Figures], splits: Splits, distractors: int) -> None:
    counts = [len(np.unique(faces.people)) for faces in (splits.training, splits.validation, splits.report)]
    page.section(
        "Results",
        f"The masks were learned on {counts[0]:,} people, and every choice was made on {counts[1]:,} others. These "
        f"figures are from a further {counts[2]:,}, with drawn occluders, among {distractors:,} distractors; AR and "
        "MFR2, where given, have real ones. The bundle's FCN finds the covered blocks, and a face that is missed or "
        "told to uncover is an error. Both columns use the bundle's detector and mirrored enrolment. Per cent, with "
        "95% intervals that take pairs as independent, and so are too narrow.",
    )
    rows = [
        [condition, str(figures[ALONE][measure, condition]), str(rate), f"{rate.total:,}"]
        for (measure, condition), rate in figures[SHIPPED].items()
        if measure == ACCEPTS
    ]
    page.table([ACCEPTS, ALONE, SHIPPED, "genuine pairs"], rows)


def curves(page: Page, exam: HeldOut, scores: Mapping[str, Scores]) -> None:
    trial, ranked = exam.trial, {name: exam.ranks(values) for name, values in scores.items()}
    rates, ranks, edges = np.geomspace(1e-5, 1e-1, 41), np.geomspace(1, 1000, 40), np.linspace(0, 1, 11)

    def roc(name: str, kind: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        among, values = trial.counted & (exam.kinds == kind)[:, None], scores[name]
        impostors = values[among & ~trial.genuine & (values > MISSED)]
        thresholds = np.quantile(impostors, 1 - rates) if len(impostors) else np.ones_like(rates)
        return rates, (values[among & trial.genuine] > thresholds[:, None]).mean(1)

    def cmc(name: str, kind: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        rows, found = ranked[name]
        return ranks, (found[exam.kinds[rows] == kind] <= ranks[:, None]).mean(1)

    def by_area(name: str, kind: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        rows, found = ranked[name]
        bins = np.where(exam.kinds[rows] == kind, np.digitize(exam.areas[rows], edges), -1)
        full = [bins == at for at in range(1, len(edges) + 1) if (bins == at).sum() >= FEWEST_PAIRS]
        points = np.array([(100 * exam.areas[rows][at].mean(), (found[at] > 1).mean()) for at in full]).reshape(-1, 2)
        return points[:, 0], points[:, 1]

    page.section("ROC and CMC", "A rank sets one right photo against all the other people's, as MegaFace does.")
    for curve, across, up in ((roc, "false accept rate", "true accepts, %"), (cmc, "rank", "identified, %")):
        lines = {kind: {name: curve(name, kind) for name in scores} for kind in (BARE, *KINDS)}
        page.plot(plots.curves(lines, across, up), f"{up} against {across}")
    refused = Rate.of(trial.patterns[exam.kinds != BARE] == UNCOVER).share
    page.section("Error against occluded area", f"{refused:.1%} of the covered probes were told to uncover.")
    lines = {kind: {name: by_area(name, kind) for name in scores} for kind in KINDS}
    page.plot(
        plots.curves(lines, "covered share of the nine blocks, %", "rank-1 errors, %", log=False), "error by area"
    )


def distributions(page: Page, exam: HeldOut, scores: Scores, bundle: Bundle) -> None:
    trial, thresholds, panels = exam.trial, Thresholds(bundle.manifest.calibration), {}
    for pattern, _ in Counter(trial.patterns[trial.patterns != UNCOVER].tolist()).most_common(MOST_PATTERNS):
        among = trial.counted & (trial.patterns == pattern)[:, None]
        if (genuine := scores[among & trial.genuine]).size:
            bar = thresholds.calibrated(pattern, GALLERY_SIZE)
            panels[describe(pattern)] = genuine, scores[among & ~trial.genuine], bar
    page.section(
        "Scores by pattern",
        f"The commonest patterns, with the cosine that impostors reach among {GALLERY_SIZE} people. At the door, the "
        "threshold moves with how near each face lies to the cohort and the site.",
    )
    if panels:
        page.plot(plots.distributions(panels), "genuine and impostor scores by pattern")


def ablations(page: Page, figures: Mapping[str, Figures]) -> None:
    page.section(
        "Ablations",
        "Each method is at its own best ratio on validation people, before the head is refitted. The trunk is frozen, "
        "so augmentation refits only the head, on occluded faces. Soft masks are the mean masks themselves. Rank-1 "
        "under an object, among the distractors, is the counterpart of the paper's occluded MegaFace. AR's gallery has "
        "one neutral photo, or all the bare ones. Per cent.",
    )
    for measure in (ACCEPTS, RANK_ONE):
        conditions = [condition for kind, condition in figures[SHIPPED] if kind == measure]
        rows = [[name, *(f"{100 * row[measure, c].share:.1f}" for c in conditions)] for name, row in figures.items()]
        page.table([measure, *conditions], rows, marked=SHIPPED)


def choices(page: Page, study: Study, separations: Mapping[str, float], trunk: Trunk) -> None:
    choice, ratios = study.choice, ", ".join(f"{100 * ratio:g}%" for ratio in study.choice.discard)
    steps = ", ".join(f"{name} {error:.1%}" for name, error in study.errors.items())
    presets = ", ".join(f"{name} {value:.1f}" for name, value in separations.items())
    page.section(
        "What validation chose",
        "False rejects at FAR 1e-3 on validation people, over six patterns; the four worn ones count thrice in a mean. "
        f"The masks are “{choice.method}”, and blocks of the eyes, nose and mouth drop {ratios}. Neither the mean nor "
        "a worn pattern may lose by them.",
    )
    page.plot(plots.sweep(choice.sweep, mean_error(choice.chosen)), "false rejects against the discard ratio")
    rows = [[describe(p), f"{100 * choice.without[p]:.1f}", f"{100 * error:.1f}"] for p, error in choice.chosen.items()]
    page.table(["False rejects, %", "no masks", "shipped masks"], rows)
    head = "refitted under the masks" if study.refitted else "the trunk's own"
    page.paragraph(f"The head is {head}. Mean false rejects with bare faces too, a step at a time: {steps}.")
    page.paragraph(f"The preset is {trunk.preset}. Genuine and impostor scores lie apart, in deviations: {presets}.")


def masks(page: Page, study: Study, map_shape: tuple[int, int, int]) -> None:
    titles, choice = [f"block {block}" for block in range(BLOCKS)], study.choice
    dropped = {"shipped": ~choice.keep}
    dropped |= {m.replace(", ", ",\n"): ~binarise(means, choice.best_ratio(m)) for m, means in study.means.items()}
    shares = {name: 100 * drop.reshape(BLOCKS, *map_shape).mean(1) for name, drop in dropped.items()}
    page.section("Each block's mask", "Where on the map each mask drops channels. Blocks run by rows from the eyes.")
    page.plot(plots.grids(shares, titles, "dropped, %"), "each block's mask")

    change = study.median_change.reshape(BLOCKS, *map_shape)
    order = np.argsort(change[NOSE_BLOCK].mean((1, 2)))
    channels = order[np.linspace(0, len(order) - 1, BLOCKS).astype(int)]
    page.section(
        "Median difference",
        "The paper's MED: each element's median relative change when a block is covered. First, its median over the "
        "channels; then single channels with the nose covered, from the least changed to the most. Channels differ at "
        "one place, which is why a mask needs a value for every element.",
    )
    page.plot(plots.grids({"all channels": np.median(change, axis=1)}, titles, "MED"), "MED by block")
    single = {f"block {NOSE_BLOCK}": change[NOSE_BLOCK, channels]}
    page.plot(plots.grids(single, [f"channel {channel}" for channel in channels], "MED"), "MED by channel")


def overlays(page: Page, analyzer: Analyzer, rng: Generator) -> None:
    page.section(
        "What the FCN sees",
        "Pink is what it finds covered, and yellow blocks are masked. These are public-domain portraits: the report "
        "holds none of your faces.",
    )
    faces = [f for photo in portraits().values() for f in analyzer.describe(photo, analyzer.find_in_photo(photo)[:1])]
    if not faces:
        return page.paragraph("The detector found no face in them.")
    draw = Occluders().draw
    crops = np.stack([wear(f.crop, draw(k, rng)) if k else f.crop for f in faces for k in ("", *KINDS, "side")])
    covered, geometry = analyzer.coverage(crops) > COVERED_SHARE, analyzer.bundle.masks.geometry
    return page.plot(plots.overlays(crops, analyzer.segment(crops), covered, geometry, len(faces)), "FCN overlays")


def groups(page: Page, errors: Mapping[str, Mapping[str, Rate]] | None) -> None:
    heading = "Error by demographic group"
    if errors is None:
        return page.section(heading, "Not measured: it needs faces in groups, from --strangers or --tests.")
    page.section(
        heading,
        "False matches between two people of one group, at the threshold that gives 0.1% over all pairs. Each stranger "
        "has one photo, so false rejects by group are not measured. Some photos do show sunglasses or a hand.",
    )
    return page.plot(plots.groups(errors), "errors by group")


def bundle(page: Page, analyzer: Analyzer, trunk: Trunk) -> None:
    manifest = analyzer.bundle.manifest
    page.section(
        "The bundle",
        f"The trunk: {trunk.summary()}. Thresholds were calibrated on {manifest.calibration.pairs:,} impostor pairs, "
        f"which support {Thresholds(manifest.calibration).largest_gallery():,} people. Measured on "
        f"{analyzer.backend.description}.",
    )
    rows = [[name, ", ".join(stage.graphs), stage.source, stage.licence] for name, stage in manifest.stages.items()]
    page.table(["stage", "precisions", "source", "licence"], rows, words=True)
