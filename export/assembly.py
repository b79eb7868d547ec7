"""Puts a bundle together: graphs, masks and head, then the INT8 graphs, then the calibration."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.random import Generator
from numpy.typing import NDArray

from edge.backends import open_backend
from edge.bundle import HEAD_FILE, MANIFEST_FILE, MASK_FILE, RANGES_FILE, Bundle, encode_head, write_bundle
from edge.bundle.manifest import FORMAT, Calibration, DetectorSettings, Manifest, Precision, Shape, Stage
from edge.bundle.masks import BlockGeometry, MaskDictionary
from edge.bundle.patterns import CLEAR
from edge.vision.alignment import CROP
from edge.vision.analyzer import Analyzer
from export.calibration import PATTERNS, calibrate
from export.covering import PatternCovers
from export.engines.int8 import add_ranges
from export.errors import ExportError
from export.faces import FaceSet, load_people, load_strangers
from export.graphs.networks import Network
from export.graphs.quantise import int8_graph
from export.graphs.rectifiers import without_prelu
from export.graphs.surgery import compact, float_graph
from export.graphs.trunk import Trunk
from export.whitening import whitened, whitening

CANVASES: list[Shape] = [(160, 160), (192, 320), (256, 320), (320, 256)]  # a close look, 16:9, 4:3 and upright
REPORT_FILE = "report.html"
MAX_BATCH = 16
MAX_FACES = 4000  # of each folder; more would add time, and little to the tail
SAMPLE_FACES = 256
LOWEST_INT8_COSINE = 0.99  # with float embeddings
UNCALIBRATED = Calibration(
    log_rates=[0], scores={CLEAR: [1]}, weak_below={CLEAR: 1}, pairs=0, lowest_rate=1, source="none"
)


@dataclass(frozen=True, eq=False)
class Parts:
    """What goes into a bundle. A network that is left out is copied from the starter."""

    name: str
    trunk: Trunk
    keep: NDArray[np.bool_]
    fill: NDArray[np.float32] | None = None
    detector: tuple[Network, DetectorSettings] | None = None
    occlusion: Network | None = None
    sources: dict[str, str] = field(default_factory=dict)  # by stage
    licences: dict[str, str] = field(default_factory=dict)  # by stage
    commercial: bool = False  # the owner's word that every network that they brought is licensed for it
    trust_int8: bool = False  # no cosine can vouch for it: at 0.996 the starter loses 0.3 point, and SFace a whole one

    @property
    def networks(self) -> dict[str, Network]:
        given = {"detector": self.detector and self.detector[0], "occlusion": self.occlusion}
        trunk = Network(self.trunk.network, self.trunk.preprocessing)
        return {stage: network for stage, network in given.items() if network} | {"trunk": trunk}


def build_bundle(
    parts: Parts,
    out: Path,
    *,
    people: Path | None = None,
    strangers: Path | None = None,
    int8: bool = True,
    whiten: bool = True,
    say: Callable[[str], None] = print,
) -> Bundle:
    """Calibrates on `strangers` where they are given, else on `people`."""
    if not (source := strangers or people):
        raise ExportError("thresholds are calibrated on real faces: give --faces, --strangers or both")
    rng = np.random.default_rng(0)
    if whiten and not strangers:  # whitened on one kind of people, it lets in up to ten times more of the others
        say("the head stays as the trunk has it: whitening needs --strangers")
        whiten = False
    with replacing(out) as folder:
        bundle = draft(parts, folder)
        analyzer = analyzer_of(bundle)
        sets = [
            load(at, analyzer, MAX_FACES) for load, at in ((load_strangers, strangers), (load_people, people)) if at
        ]
        say(f"{sum(map(len, sets)):,} faces read, {sum(faces.skipped for faces in sets):,} photos skipped")
        finish(bundle, parts, sets, source.resolve().name, rng, int8=int8, whiten=whiten, say=say)
    return Bundle(out)


def draft(parts: Parts, folder: Path) -> Bundle:
    """A float bundle whose thresholds accept nobody."""
    trunk, files, stages = parts.trunk, {}, {}
    for name, network in parts.networks.items():
        files[f"{name}.onnx"] = float_graph(without_prelu(network.model), network.preprocessing)
        stages[name] = Stage(
            graphs={"float": f"{name}.onnx"},
            inputs=CANVASES if name == "detector" else [(CROP, CROP)],
            max_batch=1 if name == "detector" else MAX_BATCH,
            source=parts.sources.get(name, "not stated"),
            licence=parts.licences.get(name, "not stated"),
        )
    for name in (borrowed := sorted({"detector", "occlusion"} - stages.keys())):
        starter = Bundle()
        stages[name] = starter.manifest.stages[name]
        files |= {file: starter.read(file) for file in stages[name].graphs.values()}
    files[HEAD_FILE] = encode_head(compact(trunk.head))
    files[MASK_FILE] = MaskDictionary(
        parts.keep, trunk.map_shape, BlockGeometry(), trunk.feature_space, parts.fill
    ).to_bytes()
    manifest = Manifest(
        format=FORMAT,
        name=parts.name,
        evaluation_only=bool(borrowed) or not parts.commercial,
        feature_space=trunk.feature_space,
        map_shape=trunk.map_shape,
        embedding_size=trunk.head.shape[1],
        stages=stages,
        detector=parts.detector[1] if parts.detector else Bundle().manifest.detector,
        calibration=UNCALIBRATED,
        files={},
    )
    return write_bundle(folder, manifest, files)


def finish(
    bundle: Bundle,
    parts: Parts,
    sets: list[FaceSet],
    source: str,
    rng: Generator,
    *,
    int8: bool,
    whiten: bool,
    say: Callable[[str], None],
) -> Bundle:
    """Quantise, whiten and calibrate a draft. The first set is the one to calibrate on."""
    # Calibration takes its probes from the even faces, so everything else is fitted on the odd ones.
    spare = np.concatenate([faces.crops[1::2] for faces in sets])
    covers, sample = PatternCovers(PATTERNS, bundle.masks.geometry, rng), rng.permutation(spare)[:SAMPLE_FACES]
    sample[::4] = np.concatenate([covers.cover(crop[None], rng.choice(PATTERNS[1:5])) for crop in sample[::4]])
    if int8:
        bundle = _quantise(bundle, parts, sample, rng, say)
    analyzer = analyzer_of(bundle)
    if whiten and (matrix := whitening(analyzer.head, analyzer.maps(spare))) is not None:
        head_file = encode_head(whitened(bundle.head, matrix))
        bundle = write_bundle(bundle.folder, bundle.manifest, {HEAD_FILE: head_file})
        analyzer = analyzer_of(bundle)
    elif whiten:
        say("too few faces to whiten the head, so it stays as the trunk has it")
    calibration = calibrate(analyzer, sets[0], source, rng)
    if bundle.manifest.stages["trunk"].default_precision == "int8":
        calibration = _allow_for_float(calibration, bundle, sample)
    if int8:
        batches = np.array_split(sample, max(len(sample) // 4, 2))
        samples = {"detector": [_scene(batch, rng) for batch in batches], "trunk": batches}
        bundle = add_ranges(bundle, samples, LOWEST_INT8_COSINE, say)
    return write_bundle(bundle.folder, replace(bundle.manifest, calibration=calibration), {})


def analyzer_of(bundle: Bundle, precision: Precision | None = None) -> Analyzer:
    return Analyzer(bundle, open_backend(bundle, "cpu", precision=precision))


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """A folder to build in, which becomes `out` only if all goes well. Only a bundle is ever replaced."""
    if out.exists() and any(out.iterdir()):
        known = {MANIFEST_FILE, MASK_FILE, HEAD_FILE, RANGES_FILE, REPORT_FILE}
        foreign = [path.name for path in out.iterdir() if path.name not in known and path.suffix != ".onnx"]
        if foreign or not (out / MASK_FILE).exists():
            raise ExportError(f"{out} holds files that are not a bundle's; choose a new folder for --out")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".bundle-", dir=out.parent) as parent:
        yield (folder := Path(parent, "bundle"))
        shutil.copytree(folder, out, dirs_exist_ok=True)


def _quantise(
    bundle: Bundle, parts: Parts, sample: NDArray[np.uint8], rng: Generator, say: Callable[[str], None]
) -> Bundle:
    fitting, checking = np.array_split(sample, 2)
    stages, files = dict(bundle.manifest.stages), {}
    for name, network in parts.networks.items():
        if name == "occlusion":  # too small to gain from INT8, which now and then moves a block
            continue
        if name == "detector" and network.has_depthwise_layers:  # YuNet and SCRFD are as quick in float, or quicker
            continue
        batches = np.array_split(fitting, max(len(fitting) // 4, 1))
        batches = [_scene(batch, rng) for batch in batches] if name == "detector" else batches
        files[f"{name}.int8.onnx"] = int8_graph(network.model, network.preprocessing, batches)
        stages[name] = replace(stages[name], graphs={**stages[name].graphs, "int8": f"{name}.int8.onnx"})
    quantised = write_bundle(bundle.folder, replace(bundle.manifest, stages=stages), files)
    exact, quick = (_embed(quantised, precision, checking) for precision in ("float", "int8"))
    cosine = float((exact * quick).sum(1).mean())
    agreement = f"INT8 embeddings agree with float ones at cosine {cosine:.4f}"
    if cosine >= LOWEST_INT8_COSINE:
        say(agreement if parts.trust_int8 else f"{agreement}; the trunk runs in INT8 only with --precision int8")
        stages["trunk"] = replace(stages["trunk"], int8_on_request=not parts.trust_int8)
        return write_bundle(bundle.folder, replace(quantised.manifest, stages=stages), {})
    say(f"{agreement}, so the trunk stays in float")
    stages["trunk"] = bundle.manifest.stages["trunk"]
    del files["trunk.int8.onnx"]
    (bundle.folder / "trunk.int8.onnx").unlink()
    return write_bundle(bundle.folder, replace(bundle.manifest, stages=stages), files)


def _allow_for_float(calibration: Calibration, bundle: Bundle, sample: NDArray[np.uint8]) -> Calibration:
    """INT8's noise makes impostors a little less alike, and the thresholds must hold without it too."""
    exact, quick = (_embed(bundle, precision, sample) for precision in ("float", "int8"))
    pairs = np.triu_indices(len(sample), 1)
    gain = max(float((exact @ exact.T)[pairs].std() / (quick @ quick.T)[pairs].std()), 1)
    scores = {pattern: [min(round(s * gain, 4), 1) for s in tail] for pattern, tail in calibration.scores.items()}
    return replace(calibration, scores=scores)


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
