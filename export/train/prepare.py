"""Turns folders of unlabelled photos into training sets. A detector does the labelling."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from edge.backends.cpu import CpuRunner
from edge.backends.views import shrink
from edge.bundle import Bundle
from edge.enrolment.folders import PHOTO_SUFFIXES
from edge.errors import PictureError
from edge.progress import track
from edge.vision.alignment import CROP, align
from edge.vision.detection import MIRRORED_ORDER, Detection, Detector
from edge.vision.pictures import load_picture
from export.graphs.networks import import_detector
from export.graphs.surgery import float_graph
from export.train.loop import TrainingError
from export.train.photos import write_labels

PHOTO_SIDE, SCENE_SIDE = 160, 256
_NEAR, _FAR = (160, 160), (320, 320)
_VIEWS = (96, False), (110, True), (128, False), (144, True)  # the longer side, and whether mirrored
_JPEG_QUALITY = 92

Prepared = tuple[np.ndarray, Detection | None]


def open_labeller(path: Path | None) -> Detector:
    """Any detector that a bundle can hold; without one, the starter's."""
    if path is None:
        starter = Bundle()
        return Detector(CpuRunner(starter.graph("detector", "float")), starter.manifest.detector, [_NEAR, _FAR])
    network, settings = import_detector(path)
    return Detector(CpuRunner(float_graph(network.model, network.preprocessing)), settings, [_NEAR, _FAR])


def as_face(picture: np.ndarray, detector: Detector) -> Prepared | None:
    """The subject of a portrait, aligned: the face that is large and near the middle."""
    if not (faces := detector.scan(picture, _NEAR, 128 / max(picture.shape))):
        return None
    middle = np.divide(picture.shape[1::-1], 2)
    subject = max(faces, key=lambda face: face.side - np.abs(face.centre - middle).sum())
    crop = np.empty((CROP, CROP, 3), np.uint8)
    align(picture, subject.landmarks, out=crop)
    return crop, None


def as_photo(picture: np.ndarray, detector: Detector) -> Prepared | None:
    """A photo of exactly one face, whose label is averaged over four views, and so is steadier than the labeller."""
    width, height = (max(round(side * PHOTO_SIDE / max(picture.shape)), 1) for side in picture.shape[1::-1])
    picture, boxes, landmarks = shrink(picture, width, height), [], []
    for side, mirrored in _VIEWS:
        faces = detector.scan(np.ascontiguousarray(picture[:, ::-1]) if mirrored else picture, _NEAR, side / PHOTO_SIDE)
        if len(faces) != 1:
            return None
        box, points = faces[0].box, faces[0].landmarks
        boxes.append([width - box[0] - box[2], *box[1:]] if mirrored else box)
        landmarks.append(points[MIRRORED_ORDER] * (-1, 1) + (width - 1, 0) if mirrored else points)
    return picture, Detection(np.mean(np.array(boxes), 0), np.mean(landmarks, 0), 1)


def as_scene(picture: np.ndarray, detector: Detector) -> Prepared | None:
    """A picture with no face."""
    if detector.scan(picture, _FAR, _FAR[0] / max(picture.shape)):
        return None
    return shrink(picture, SCENE_SIDE, SCENE_SIDE), None


KINDS: dict[str, Callable[[np.ndarray, Detector], Prepared | None]] = {
    "faces": as_face,
    "photos": as_photo,
    "scenes": as_scene,
}


def find_photos(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() in PHOTO_SUFFIXES)
    if not (paths := sorted(path for path in found if not path.name.startswith("."))):
        raise TrainingError(f"{folder} has no photos")
    return paths


def prepare(kind: str, source: Path, paths: Sequence[Path], out: Path, detector: Detector) -> tuple[int, int]:
    """Write what suits `kind` under `out`, in the folders it has under `source`. Counts the kept and the unreadable."""
    if out.exists() and any(out.iterdir()):
        raise TrainingError(f"{out} is not empty; choose a new folder for --out")
    labels, kept, unreadable = {}, 0, 0
    for path in track(paths, f"Preparing {kind}"):
        try:
            prepared = KINDS[kind](load_picture(path), detector)
        except PictureError:
            unreadable += 1
            continue
        if prepared:
            picture, face = prepared
            name = path.relative_to(source).as_posix() + ".jpg"  # added, so that a.png and a.jpg stay two
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_bytes(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].data)
            kept += 1
            if face:
                labels[name] = face
    if not kept:
        raise TrainingError(f"none of the {len(paths):,} photos under {source} suits a set of {kind}")
    if labels:
        write_labels(out, labels)
    return kept, unreadable
