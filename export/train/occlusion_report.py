"""Measures an occlusion network: how often real faces are flagged, and whether it finds the right blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text
from scipy.special import expit
from scipy.stats import binomtest

from edge.backends.cpu import open_session
from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import describe
from edge.errors import BackendError
from edge.vision.analyzer import Analyzer
from edge.vision.occlusion import COVERED_SHARE, block_coverage, covered_patterns
from edge.vision.pictures import load_picture
from export.errors import ExportError
from export.occluders import KINDS, Occluders, Split
from export.train.occlusion_faces import read_face, read_faces

Cover = Callable[[np.ndarray], np.ndarray]  # aligned uint8 RGB faces -> (N, 9) covered shares
Faces = Sequence[np.ndarray | None]  # None where the detector found nobody

_BATCH = 64
_FACES_A_KIND = 1000
_AR_SHOTS = {"neutral and expressions": (1, 2, 3, 4), "side light": (5, 6, 7)}
_AR_COVERED_SHOTS = {"sunglasses": (8, 9, 10), "scarf": (11, 12, 13)}


@dataclass(frozen=True)
class Rate:
    name: str
    hits: int
    total: int
    note: str = ""

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%. It takes trials as independent, which photos of one person are not quite."""
        if not self.total:
            return 0, 1
        low, high = binomtest(self.hits, self.total).proportion_ci(method="wilson")
        return float(low), float(high)


def bundle_coverage(analyzer: Analyzer) -> Cover:
    return lambda faces: analyzer.coverage(np.ascontiguousarray(faces[..., ::-1]))


def onnx_coverage(model: Path, geometry: BlockGeometry) -> Cover:
    try:
        session = open_session(model.read_bytes(), threads=1)
    except BackendError as error:
        raise ExportError(f"{model}: {error}") from error
    if [port.name for port in (*session.get_inputs(), *session.get_outputs())] != ["image", "logits"]:
        raise ExportError(f"{model} is not an occlusion network, which takes `image` and gives `logits`")

    def cover(faces: np.ndarray) -> np.ndarray:
        logits = session.run(None, {"image": faces.transpose(0, 3, 1, 2) / np.float32(127.5) - 1})[0]
        return block_coverage(expit(logits[:, 0]), geometry)

    return cover


def on_validation(data: Path, cover: Cover, fairface: Path | None, seed: int) -> list[Rate]:
    """The people, cut-outs and scenes of the training sets that training leaves out."""
    faces, rates = read_faces(data, "validation", fairface), []
    for sort, found in sorted(faces.items()):
        covered = sort in ("masked", "sunglasses")
        grey = [cv2.cvtColor(cv2.cvtColor(face, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB) for face in found]
        rates += [flag_rate(sort, found, cover, covered), flag_rate(f"{sort} in grey", grey, cover, covered)]
    return [*rates, *_unseen_occluders(data, faces["clear"] + faces.get("varied", []), "validation", cover, seed)]


def on_test(data: Path, cover: Cover, analyzer: Analyzer, seed: int) -> list[Rate]:
    def aligned(folder: str) -> list[np.ndarray]:
        return [read_face(path) for path in _pictures(data, f"{folder}/*.jpg")]

    def found(paths: Iterable[Path]) -> Faces:
        return [_central_face(path, analyzer) for path in paths]

    def ar(shots: Iterable[int]) -> Faces:
        return found(path for shot in shots for path in _pictures(data, f"ar/*/{shot:02}.jpg"))

    mfr2 = _mfr2_photos(data)
    groups = {folder.name: aligned(f"strangers/test/{folder.name}") for folder in _pictures(data, "strangers/test/*/")}
    strangers = [face for group in groups.values() for face in group]
    covered = {
        "real masks": aligned("real_masks/test/masked"),
        "MFR2 masks": found(mfr2[True]),
        **{f"AR {name}": ar(shots) for name, shots in _AR_COVERED_SHOTS.items()},
    }
    clear = {
        "real masks' bare faces": aligned("real_masks/test/bare"),
        "MFR2 bare": found(mfr2[False]),
        **{f"AR {name}": ar(shots) for name, shots in _AR_SHOTS.items()},
        "LFW": found(_pictures(data, "lfw/*/*.jpg")),
        "strangers": strangers,
        **{f"strangers, {name}": group for name, group in groups.items()},
    }
    return [
        *(flag_rate(name, faces, cover, covered=True) for name, faces in covered.items()),
        *(flag_rate(name, faces, cover, covered=False) for name, faces in clear.items()),
        *_unseen_occluders(data, strangers, "test", cover, seed),
    ]


def flag_rate(name: str, faces: Faces, cover: Cover, covered: bool) -> Rate:
    """A missed face is an error either way: unflagged if it is covered, and flagged if it is clear."""
    seen = [face for face in faces if face is not None]
    patterns, missed = covered_patterns(_in_batches(cover, seen)), len(faces) - len(seen)
    flagged, counts = np.unique(patterns[patterns > 0], return_counts=True)
    notes = [f"{describe(int(flagged[at]))}: {counts[at]}" for at in np.argsort(-counts, kind="stable")[:3] if covered]
    notes += [f"no face found: {missed}"] if missed else []
    return Rate(f"flagged: {name}", int(counts.sum()) + (0 if covered else missed), len(faces), "; ".join(notes))


def block_rates(name: str, said: np.ndarray, truth: np.ndarray) -> list[Rate]:
    """Precision and recall over boolean blocks."""
    right = int((said & truth).sum())
    return [Rate(f"precision: {name}", right, int(said.sum())), Rate(f"recall: {name}", right, int(truth.sum()))]


def show(rates: Iterable[Rate]) -> None:
    table = Table("", "count", "%", "95% interval", "commonest patterns", box=None)
    for rate in rates:
        low, high = rate.interval
        share = f"{100 * rate.hits / rate.total:.1f}" if rate.total else "none"
        table.add_row(
            Text(rate.name), f"{rate.hits}/{rate.total}", share, f"{100 * low:.1f}-{100 * high:.1f}", rate.note
        )
    Console().print(table)


def _unseen_occluders(data: Path, faces: Sequence[np.ndarray], split: Split, cover: Cover, seed: int) -> Iterator[Rate]:
    """Cut-outs only: drawn shapes come from the generator that training used, so they would prove little."""
    occluders, rng = Occluders(data / "occluders", split=split, cutout_share=1), np.random.default_rng(seed)
    said, truth = [], []
    for kind in (kind for kind in KINDS if occluders.has_cutouts(kind)):
        chosen = rng.permutation(len(faces))[:_FACES_A_KIND]
        covered, alphas = zip(*(occluders.cover(faces[at], kind, rng) for at in chosen), strict=True)
        said.append(_in_batches(cover, covered) > COVERED_SHARE)
        truth.append(block_coverage(np.stack(alphas), BlockGeometry()) > COVERED_SHARE)
        yield from block_rates(f"{kind} blocks", said[-1], truth[-1])
    yield from block_rates("all blocks", np.array([*map(np.ravel, said)]), np.array([*map(np.ravel, truth)]))


def _in_batches(cover: Cover, faces: Sequence[np.ndarray]) -> np.ndarray:
    batches = (cover(np.stack(faces[at : at + _BATCH])) for at in range(0, len(faces), _BATCH))
    return np.concatenate([np.empty((0, 9)), *batches])


def _central_face(path: Path, analyzer: Analyzer) -> np.ndarray | None:
    picture = load_picture(path)
    middle = np.array(picture.shape[1::-1]) / 2
    nearest = min(analyzer.find_in_photo(picture), key=lambda face: np.hypot(*face.centre - middle), default=None)
    return read_face(path, nearest.landmarks) if nearest else None


def _mfr2_photos(data: Path) -> dict[bool, list[Path]]:
    """By whether they are masked."""
    photos: dict[bool, list[Path]] = {True: [], False: []}
    for line in _pictures(data, "mfr2/mfr2_labels.txt")[0].read_text(encoding="utf-8").splitlines():
        name, number, worn = (field.strip() for field in line.split(","))
        photos[worn != "no-mask"].append(data / "mfr2" / name / f"{name}_{int(number):04}.jpg")
    return photos


def _pictures(data: Path, pattern: str) -> list[Path]:
    if not (paths := sorted(data.glob(pattern))):
        raise ExportError(f"{data} has no {pattern}")
    return paths
