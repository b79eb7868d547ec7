"""A folder of photos to train on, with the one face of each in faces.csv."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.progress import track
from edge.vision.detection import Detection
from edge.vision.pictures import load_picture
from export.train.loop import TrainingError

LABELS = "faces.csv"
_COLUMNS = ["picture", "left", "top", "width", "height", *(f"{axis}{point}" for point in range(1, 6) for axis in "xy")]

Label = tuple[NDArray[np.float64], NDArray[np.float64]]  # the size and points of a Photo


@dataclass(frozen=True, eq=False)
class Photo:
    pixels: np.ndarray  # uint8 RGB
    size: NDArray[np.float64]  # (2,) the width and height of the face's box
    points: NDArray[np.float64]  # (6, 2) the box's centre, then the landmarks; the first pixel's centre is at 0


def write_labels(folder: Path, faces: Mapping[str, Detection]) -> None:
    with (folder / LABELS).open("w", newline="", encoding="utf-8") as file:
        rows = ([name, *(f"{v:.2f}" for v in (*face.box, *face.landmarks.flat))] for name, face in faces.items())
        csv.writer(file).writerows([_COLUMNS, *rows])


def read_photos(folder: Path) -> list[Photo]:
    labels = track(list(read_labels(folder).items()), f"Reading {folder.name}")
    return [Photo(cv2.cvtColor(load_picture(folder / name), cv2.COLOR_BGR2RGB), *label) for name, label in labels]


def corners(photos: Sequence[Photo]) -> list[np.ndarray]:
    """Below a face and to its side there are mostly clothes, hair and walls, which serve as occluders' textures."""
    return [photo.pixels[-32:, :32] for photo in photos[::4]]


def read_labels(folder: Path) -> dict[str, Label]:
    """By the picture's name."""
    path = folder / LABELS
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = [row for row in csv.reader(file) if row]
    except FileNotFoundError as error:
        raise TrainingError(f"{folder} has no {LABELS}; make it with `train prepare photos`") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise TrainingError(f"{path} is not CSV in UTF-8: {error}") from error
    if len(rows) < 2 or rows[0] != _COLUMNS:
        raise TrainingError(f"{path} needs the heading {','.join(_COLUMNS)} and a row for each photo")
    return {row[0]: _label(path, row) for row in rows[1:]}


def _label(labels: Path, row: list[str]) -> Label:
    try:
        corner, size, *landmarks = pairs = np.array(row[1:], float).reshape(7, 2)
    except ValueError as error:
        raise TrainingError(f"{labels}: {row[0]!r} needs 14 numbers") from error
    if not (np.isfinite(pairs).all() and (size > 0).all() and np.ptp(landmarks, axis=0).any()):
        raise TrainingError(f"{labels}: {row[0]!r} has an empty box, its landmarks on one spot, or a NaN")
    return size, np.array([corner + size / 2 - 0.5, *landmarks])
