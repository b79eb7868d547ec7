"""Puts a bundle together: graphs, masks and head, then the INT8 graphs, then the calibration."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.random import Generator
from numpy.typing import NDArray

from edge.bundle import COHORT_FILE, HEAD_FILE, MASK_FILE, RANGES_FILE, Bundle, encode_array
from edge.bundle.manifest import FORMAT, Calibration, DetectorSettings, Manifest, Precision, Shape, Stage
from edge.bundle.masks import BlockGeometry, MaskDictionary
from edge.bundle.patterns import CLEAR
from edge.vision.alignment import CROP
from edge.vision.finding import PROPOSED
from export.calibration import PATTERNS, calibrate
from export.covering import PatternCovers
from export.draft import Draft, analyzer_of, replacing_bundle
from export.engines.int8 import int8_ranges
from export.errors import ExportError
from export.faces import FaceSet, load_people, load_strangers
from export.graphs.networks import Network, import_landmarks, import_occlusion
from export.graphs.quantise import int8_graph
from export.graphs.rectifiers import without_prelu
from export.graphs.surgery import compact, float_graph
from export.graphs.trunk import Trunk
from export.whitening import whitened, whitening

CANVASES: list[Shape] = [(160, 160), (192, 320), (256, 320), (320, 256)]  # a close look, 16:9, 4:3 and upright
OWN_NETWORKS = Path(__file__).with_name("networks")
OWN_SOURCE, OWN_LICENCE = "facelatch", "facelatch's own; learned from FairFace (CC BY 4.0) and drawings"
MAX_BATCH = 16
MAX_FACES = 4000  # of each folder; more would add time, and little to the tail
SAMPLE_FACES = 256
LOWEST_INT8_COSINE = 0.99  # with float embeddings
UNCALIBRATED = Calibration(
    log_rates=[0], scores={CLEAR: [1]}, weak_below={CLEAR: 1}, pairs=0, lowest_rate=1, source="none"
)


@dataclass(frozen=True, eq=False)
class Parts:
    """What goes into a bundle. The detector defaults to the starter's, and the occlusion network to our own."""

    name: str
    trunk: Trunk
    keep: NDArray[np.bool_]
    fill: NDArray[np.float32] | None = None
    detector: tuple[Network, DetectorSettings] | None = None
    occlusion: Network | None = None
    sources: dict[str, str] = field(default_factory=dict)  # by stage
    licences: dict[str, str] = field(default_factory=dict)  # by stage
    commercial: bool = False  # the owner's word that every network that they brought is licensed for it
    trust_int8: bool = False  # no cosine can vouch for it: measure the loss on labelled people

    @property
    def networks(self) -> dict[str, Network]:
        networks = {"detector": self.detector[0]} if self.detector else {}
        if self.detector and self.detector[1].decoder != "cells":  # it has not learned where landmarks lie under a mask
            networks["landmarks"] = import_landmarks(OWN_NETWORKS / "landmarks.onnx")
        networks["occlusion"] = self.occlusion or import_occlusion(OWN_NETWORKS / "occlusion.onnx")
        return networks | {"trunk": Network(self.trunk.network, self.trunk.preprocessing)}


def build_bundle(
    parts: Parts,
    out: Path,
    strangers: Path,
    *,
    people: Path | None = None,
    int8: bool = True,
    whiten: bool = True,
    say: Callable[[str], None] = print,
) -> Bundle:
    """Calibrates on `strangers`. The faces of `people` join them in setting INT8's ranges and the whitening."""
    with replacing_bundle(out) as folder:
        analyzer = analyzer_of(bundle := draft(parts))
        say("reading faces")
        sets = [load_strangers(strangers, analyzer, MAX_FACES)]
        sets += [load_people(people, analyzer, MAX_FACES)] if people else []
        say(f"{sum(map(len, sets)):,} faces read, {sum(faces.skipped for faces in sets):,} photos skipped")
        name, rng = strangers.resolve().name, np.random.default_rng(0)
        finish(bundle, parts, sets, name, rng, int8=int8, whiten=whiten, say=say).write(folder)
    return Bundle(out)


def draft(parts: Parts) -> Draft:
    """A float bundle whose thresholds accept nobody."""
    if parts.commercial and not parts.detector:
        raise ExportError("the starter's detector is for evaluation only; with --commercial, pass --detector yunet")
    trunk, files, stages = parts.trunk, dict[str, bytes](), {}
    if parts.detector:
        detector = parts.detector[1]
    else:
        starter = Bundle()
        detector, stages["detector"] = starter.manifest.detector, starter.manifest.stages["detector"]
        files |= {file: starter.read(file) for file in stages["detector"].graphs.values()}
    for name, network in parts.networks.items():
        is_own = name == "landmarks" or (name == "occlusion" and not parts.occlusion)
        files[f"{name}.onnx"] = float_graph(without_prelu(network.model), network.preprocessing)
        stages[name] = Stage(
            graphs={"float": f"{name}.onnx"},
            inputs=CANVASES if name == "detector" else [(CROP, CROP)],
            max_batch=1 if name == "detector" else MAX_BATCH,
            source=OWN_SOURCE if is_own else parts.sources.get(name, "not stated"),
            licence=OWN_LICENCE if is_own else parts.licences.get(name, "not stated"),
        )
    files[HEAD_FILE] = encode_array(compact(trunk.head))
    files[MASK_FILE] = MaskDictionary(
        parts.keep, trunk.map_shape, BlockGeometry(), trunk.feature_space, parts.fill
    ).to_bytes()
    manifest = Manifest(
        format=FORMAT,
        name=parts.name,
        evaluation_only=not parts.commercial,
        feature_space=trunk.feature_space,
        map_shape=trunk.map_shape,
        embedding_size=trunk.head.shape[1],
        stages=stages,
        detector=replace(detector, min_score=PROPOSED) if "landmarks" in stages else detector,
        calibration=UNCALIBRATED,
        files={},
    )
    return Draft(manifest, files)


def finish(
    bundle: Draft,
    parts: Parts,
    sets: list[FaceSet],
    source: str,
    rng: Generator,
    *,
    int8: bool,
    whiten: bool,
    say: Callable[[str], None],
) -> Draft:
    """Quantise, whiten and calibrate a draft. The first set is the one to calibrate on."""
    # Calibration counts no pair of two odd faces, so everything else is fitted on those.
    spare = np.concatenate([faces.crops[1::2] for faces in sets])
    covers, sample = PatternCovers(PATTERNS, bundle.masks.geometry, rng), rng.permutation(spare)[:SAMPLE_FACES]
    sample[::4] = np.concatenate([covers.cover(crop[None], rng.choice(PATTERNS[1:5])) for crop in sample[::4]])
    if int8:
        say("quantising")
        bundle = _quantise(bundle, parts, sample, rng, say)
    if whiten and (matrix := whitening((analyzer := analyzer_of(bundle)).head, analyzer.maps(spare))) is not None:
        bundle = bundle.revised({HEAD_FILE: encode_array(whitened(bundle.head, matrix))})
    elif whiten:
        say("too few faces to whiten the head, so it stays as the trunk has it")
    if int8:
        batches = np.array_split(sample, max(len(sample) // 4, 2))
        samples = {"detector": [_scene(batch, rng) for batch in batches], "trunk": batches}
        bundle = bundle.revised({RANGES_FILE: int8_ranges(bundle, samples, LOWEST_INT8_COSINE, say).to_bytes()})
    return calibrated(bundle, sets[0], source, rng, say)


def calibrated(bundle: Draft, strangers: FaceSet, source: str, rng: Generator, say: Callable[[str], None]) -> Draft:
    """With a cohort and thresholds from these faces."""
    say(f"calibrating on {len(strangers):,} faces")
    calibration, cohort = calibrate(analyzer_of(bundle), strangers, source, rng)
    if bundle.manifest.stages["trunk"].default_precision == "int8":
        calibration = _allow_for_float(calibration, bundle, rng.permutation(strangers.crops)[:SAMPLE_FACES])
    return bundle.revised({COHORT_FILE: encode_array(cohort)}, format=FORMAT, calibration=calibration)


def _quantise(
    bundle: Draft, parts: Parts, sample: NDArray[np.uint8], rng: Generator, say: Callable[[str], None]
) -> Draft:
    fitting, checking = np.array_split(sample, 2)
    stages, files = dict(bundle.manifest.stages), {}
    for name, network in parts.networks.items():
        if name in ("occlusion", "landmarks"):  # too small to gain from INT8, which now and then moves a block
            continue
        if name == "detector" and network.has_depthwise_layers:  # YuNet and SCRFD are as quick in float, or quicker
            continue
        batches = np.array_split(fitting, max(len(fitting) // 4, 1))
        batches = [_scene(batch, rng) for batch in batches] if name == "detector" else batches
        files[f"{name}.int8.onnx"] = int8_graph(network.model, network.preprocessing, batches)
        stages[name] = replace(stages[name], graphs={**stages[name].graphs, "int8": f"{name}.int8.onnx"})
    exact, quick = (
        _embed(bundle.revised(files, stages=stages), precision, checking) for precision in ("float", "int8")
    )
    cosine = float((exact * quick).sum(1).mean())
    agreement = f"INT8 embeddings agree with float ones at cosine {cosine:.4f}"
    if cosine >= LOWEST_INT8_COSINE:
        say(agreement if parts.trust_int8 else f"{agreement}; the trunk runs in INT8 only with --precision int8")
        stages["trunk"] = replace(stages["trunk"], int8_on_request=not parts.trust_int8)
    else:
        say(f"{agreement}, so the trunk stays in float")
        stages["trunk"] = bundle.manifest.stages["trunk"]
    return bundle.revised(files, stages=stages)


def _allow_for_float(calibration: Calibration, bundle: Bundle, sample: NDArray[np.uint8]) -> Calibration:
    """INT8's noise makes impostors a little less alike, and the thresholds must hold without it too."""
    exact, quick = (_embed(bundle, precision, sample) for precision in ("float", "int8"))
    pairs = np.triu_indices(len(sample), 1)
    gain = max(float((exact @ exact.T)[pairs].std() / (quick @ quick.T)[pairs].std()), 1)

    def raised(tails: dict[int, list[float]]) -> dict[int, list[float]]:
        return {pattern: [min(round(score * gain, 4), 1) for score in tail] for pattern, tail in tails.items()}

    cohort = calibration.cohort and replace(calibration.cohort, scores=raised(calibration.cohort.scores))
    return replace(calibration, scores=raised(calibration.scores), cohort=cohort)


def _embed(bundle: Bundle, precision: Precision, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
    analyzer = analyzer_of(bundle, precision)
    return analyzer.head.embed(analyzer.maps(crops), CLEAR)


def _scene(crops: NDArray[np.uint8], rng: Generator) -> NDArray[np.uint8]:
    """A frame with faces of many sizes, to calibrate the detector's activations on."""
    height, width = CANVASES[2]
    scene = np.asarray(cv2.resize(crops[0, ::-1], (width, height)), np.uint8)
    for crop, side in zip(crops, np.sort(rng.integers(30, height, len(crops)))[::-1].tolist(), strict=True):
        top, left = rng.integers(height - side), rng.integers(width - side)
        scene[top : top + side, left : left + side] = cv2.resize(crop, (side, side), interpolation=cv2.INTER_AREA)
    return scene[None]
