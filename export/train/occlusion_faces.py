"""The real faces that the occlusion network learns from, split by person and sorted by what covers them."""

import csv
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np

from edge.errors import ConfigError
from edge.vision.alignment import CROP, similarity
from edge.vision.pictures import load_picture
from export.train.photos import read_labels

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


class _Picture(NamedTuple):
    path: Path
    name: str  # in LABELS
    person: str
    sort: str
    landmarks: np.ndarray | None = None  # None if it is aligned


def read_faces(
    data: Path | None, split: Literal["train", "validation"], fairface: Path | None = None
) -> dict[str, list[np.ndarray]]:
    """Aligned RGB faces by sort: clear, varied (in origin and pose), hard, harsh (light), masked and sunglasses.

    `fairface` is FairFace's train folder as `prepare photos` writes it.
    """
    with LABELS.open(newline="", encoding="utf-8") as file:
        labels = {row["picture"]: row["label"] for row in csv.DictReader(file)}
    faces = defaultdict(list)
    for picture in (*(_catalogue(data) if data else ()), *(_fairface(fairface, data) if fairface else ())):
        if (zlib.crc32(picture.person.encode()) % 7 == 0) == (split == "validation"):
            faces[labels.get(picture.name, picture.sort)].append(read_face(picture.path, picture.landmarks))
    faces.pop("unsure", None)
    if not faces.keys() & {"clear", "varied"}:
        raise ConfigError(f"there are no aligned faces for the {split} split; expected DATA/people or --fairface")
    return dict(faces)


def read_face(path: Path, landmarks: np.ndarray | None = None) -> np.ndarray:
    """As RGB. Without landmarks, the picture must be aligned already."""
    face = picture = load_picture(path)
    if landmarks is not None:
        # Mirrored past its edges, or a forehead that is not cut off in black would be taken for a cap.
        face = np.asarray(cv2.warpAffine(picture, similarity(landmarks), (CROP, CROP), borderMode=cv2.BORDER_REFLECT))
    elif picture.shape[:2] != (CROP, CROP):
        raise ConfigError(f"{path} is {picture.shape[1]}x{picture.shape[0]}; expected an aligned {CROP}x{CROP} face")
    return cv2.cvtColor(face, cv2.COLOR_BGR2RGB)


def _catalogue(data: Path) -> Iterator[_Picture]:
    def named(path: Path) -> str:
        name = path.relative_to(data).as_posix()
        return f"fairface/{path.name}" if name.startswith("strangers") else name

    for pattern, sort in _ALIGNED.items():
        for path in sorted(data.glob(pattern)):
            yield _Picture(path, named(path), path.parent.name if pattern.startswith("people") else path.name, sort)
    for path in sorted(data.glob("helen/trainset/*.jpg")):
        points = np.loadtxt(path.with_suffix(".pts"), skiprows=3, max_rows=68) - 1
        landmarks = np.array([points[part].mean(0) for part in _HELEN_POINTS])
        yield _Picture(path, named(path), path.stem.split("_")[0], "clear", landmarks)
    for path in sorted(data.glob("yaleb/*/*.jpg")):
        name = re.fullmatch(r"yaleB(\d+)_P00A[+-](\d+)E[+-](\d+)", path.stem)
        if name and (np.array(name.groups(), int) <= (_YALE_LAST_PERSON, *_YALE_WIDEST_LIGHT)).all():
            yield _Picture(path, named(path), path.parent.name, "harsh", _YALE_LANDMARKS)


def _fairface(folder: Path, data: Path | None) -> Iterator[_Picture]:
    """The strangers come from FairFace's train folder under the same names, and half of them are a test set."""
    taken = {path.name for path in data.glob("strangers/*/*/*.jpg")} if data else set()
    for prepared, (_, points) in read_labels(folder).items():
        name = Path(prepared).stem
        if name not in taken and (number := Path(name).stem).isdigit() and int(number) <= _FAIRFACE_LABELLED:
            yield _Picture(folder / prepared, f"fairface/{name}", name, "varied", points[1:])
