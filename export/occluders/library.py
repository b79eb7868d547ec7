"""Reads cut-outs and textures, and keeps a share of each out of training."""

from pathlib import Path
from typing import Literal, TypeVar

import cv2
import numpy as np
from PIL import Image

from edge.errors import ConfigError, PictureError

Split = Literal["train", "validation", "test", "all"]
Item = TypeVar("Item")

CUTOUT_FOLDERS = {
    "mask": "masks",
    "scarf": "scarves",
    "sunglasses": "sunglasses",
    "object": "objects",
    "spectacles": "spectacles",
}
_DEAL = ("train", "test", "validation", "train", "train", "train", "test", "train", "train", "train")
_TWIN_DISTANCE = 12.0  # mean difference of two thumbnails, in grey levels


def read_cutouts(folder: Path, split: Split) -> dict[str, list[np.ndarray]]:
    """RGBA cut-outs by kind. Near copies, which such collections are full of, stay together."""
    found = {
        kind: [_read(path, "RGBA") for path in sorted((folder / name).glob("*.png"))]
        for kind, name in CUTOUT_FOLDERS.items()
    }
    if not any(found.values()):
        raise ConfigError(f"{folder} has no PNG cut-outs in any of the folders {', '.join(CUTOUT_FOLDERS.values())}")
    return {kind: [one for twins in _deal(_twins(found[kind]), split) for one in twins] for kind in found}


def read_scenes(folder: Path, split: Split) -> list[np.ndarray]:
    paths = sorted(path for path in folder.glob("*") if path.suffix.lower() in {".jpg", ".jpeg", ".png"})
    if not paths:
        raise ConfigError(f"{folder} has no JPEG or PNG pictures to take textures from")
    return [_read(path, "RGB") for path in _deal(paths, split)]


def _read(path: Path, mode: str) -> np.ndarray:
    try:
        with Image.open(path) as picture:
            return np.array(picture.convert(mode))
    except OSError as error:
        raise PictureError(f"cannot read {path}: {error}") from error


def _deal(items: list[Item], split: Split) -> list[Item]:
    return [item for index, item in enumerate(items) if split in ("all", _DEAL[index % len(_DEAL)])]


def _twins(cutouts: list[np.ndarray]) -> list[list[np.ndarray]]:
    groups: list[tuple[np.ndarray, list[np.ndarray]]] = []
    for cutout in cutouts:
        small = cv2.resize(cv2.cvtColor(cutout, cv2.COLOR_RGBA2mRGBA), (16, 16), interpolation=cv2.INTER_AREA)
        for first, members in groups:
            if cv2.absdiff(first, small).mean() < _TWIN_DISTANCE:
                members.append(cutout)
                break
        else:
            groups.append((small, [cutout]))
    return [members for _, members in groups]
