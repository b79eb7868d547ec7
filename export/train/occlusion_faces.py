"""The real faces that the occlusion network learns from, split by person and sorted by what covers them."""

import csv
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from edge.backends import open_backend
from edge.bundle import Bundle
from edge.errors import ConfigError
from edge.vision.alignment import CROP, align
from edge.vision.analyzer import Analyzer
from edge.vision.pictures import load_picture

# Sets of "clear" faces hold some that are not. These corrections are model-labelled: `sunglasses`,
# `hard` (clear, but mistaken by an early network: beards, thick frames, shadows) and `unsure` (skipped).
LABELS = Path(__file__).with_name("covered_faces.csv")

_ALIGNED = {
    "people/*/*.jpg": "clear",
    "strangers/train/*/*.jpg": "varied",
    "real_masks/train/bare/*.jpg": "clear",
    "real_masks/train/masked/*.jpg": "masked",
}
_HELEN_POINTS = (slice(36, 42), slice(42, 48), slice(30, 31), slice(48, 49), slice(54, 55))
_YALE_LANDMARKS = np.array([[19, 23], [65, 23], [42, 52], [25, 74], [59, 74]], float)  # the set is registered
_YALE_LAST_PERSON = 19  # the others stay unseen
_YALE_WIDEST_LIGHT = 70, 45  # degrees of azimuth and elevation; past them there is no face to see
_FAIRFACE_LABELLED = 20_000  # LABELS covers the pictures numbered up to this


def read_faces(
    data: Path, split: Literal["train", "validation"], fairface: Path | None = None
) -> dict[str, list[np.ndarray]]:
    """Aligned RGB faces by sort: clear, varied (in origin and pose), hard, harsh (light), masked and sunglasses."""
    with LABELS.open(newline="", encoding="utf-8") as file:
        labels = {row["picture"]: row["label"] for row in csv.DictReader(file)}
    faces = defaultdict(list)

    def is_wanted(person: str) -> bool:
        return (zlib.crc32(person.encode()) % 7 == 0) == (split == "validation")

    for path, person, sort, landmarks in _catalogue(data):
        if is_wanted(person):
            faces[labels.get(path.relative_to(data).as_posix(), sort)].append(read_face(path, landmarks))
    if fairface:
        for path, face in _detect(path for path in _other_strangers(data, fairface) if is_wanted(path.name)):
            faces[labels.get(f"fairface/{path.name}", "varied")].append(face)
    faces.pop("unsure", None)
    if "clear" not in faces:
        raise ConfigError(f"{data} has no aligned faces for the {split} split; expected people/PERSON/*.jpg")
    return dict(faces)


def read_face(path: Path, landmarks: np.ndarray | None = None) -> np.ndarray:
    """As RGB. Without landmarks, the picture must be aligned already."""
    face = picture = load_picture(path)
    if landmarks is not None:
        face = np.empty((CROP, CROP, 3), np.uint8)
        align(picture, landmarks, out=face)
    elif picture.shape[:2] != (CROP, CROP):
        raise ConfigError(f"{path} is {picture.shape[1]}x{picture.shape[0]}; expected an aligned {CROP}x{CROP} face")
    return cv2.cvtColor(face, cv2.COLOR_BGR2RGB)


def _catalogue(data: Path) -> Iterator[tuple[Path, str, str, np.ndarray | None]]:
    """Each picture with its person, its sort, and its landmarks unless it is aligned."""
    for pattern, sort in _ALIGNED.items():
        for path in sorted(data.glob(pattern)):
            yield path, path.parent.name if pattern.startswith("people") else path.name, sort, None
    for path in sorted(data.glob("helen/trainset/*.jpg")):
        points = np.loadtxt(path.with_suffix(".pts"), skiprows=3, max_rows=68) - 1
        yield path, path.stem.split("_")[0], "clear", np.array([points[part].mean(0) for part in _HELEN_POINTS])
    for path in sorted(data.glob("yaleb/*/*.jpg")):
        name = re.fullmatch(r"yaleB(\d+)_P00A[+-](\d+)E[+-](\d+)", path.stem)
        if name and (np.array(name.groups(), int) <= (_YALE_LAST_PERSON, *_YALE_WIDEST_LIGHT)).all():
            yield path, path.parent.name, "harsh", _YALE_LANDMARKS


def _other_strangers(data: Path, fairface: Path) -> list[Path]:
    """The strangers come from FairFace's training folder under the same names, and half of them are a test set."""
    taken = {path.name for path in data.glob("strangers/*/*/*.jpg")}
    paths = (fairface / f"{number}.jpg" for number in range(1, _FAIRFACE_LABELLED + 1))
    if not (found := [path for path in paths if path.name not in taken and path.exists()]):
        raise ConfigError(f"{fairface} is not FairFace's train folder, which holds 1.jpg, 2.jpg and so on")
    return found


def _detect(paths: Iterable[Path]) -> Iterator[tuple[Path, np.ndarray]]:
    """The largest face of each picture that has one."""
    bundle = Bundle()
    analyzer = Analyzer(bundle, open_backend(bundle, "cpu", threads=1))
    for path in paths:
        if found := analyzer.find_in_frame(load_picture(path)):
            yield path, read_face(path, found[0].landmarks)
