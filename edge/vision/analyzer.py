"""Runs the networks: a picture in, described faces out. It knows nothing of who is enrolled."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Backend, Viewer, finite
from edge.backends.views import View, draw_all
from edge.bundle import Bundle
from edge.errors import PictureError
from edge.vision.alignment import CROP, aligned_view
from edge.vision.detection import Detection, Detector
from edge.vision.embedding import MaskedHead
from edge.vision.exposure import lifted_shadows, lit_faces
from edge.vision.finding import find_again, find_in_frame, find_in_photo
from edge.vision.landmarks import refine
from edge.vision.occlusion import block_coverage, read_covers


@dataclass(frozen=True, eq=False)
class Face:
    detection: Detection
    crop: NDArray[np.uint8]  # (112, 112, 3) BGR, aligned
    coverage: NDArray[np.float32]  # (9,) the covered share of each block
    pattern: int  # the blocks that are more than half covered
    map: NDArray[np.float32]  # the trunk's last map, flattened
    brow_covered: bool = False  # by a cap or a helmet. Hair and headscarves do not count


class Analyzer:
    """Pictures are uint8 BGR, (H, W, 3). One thread at a time may use an analyzer."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self.bundle, self.backend = bundle, backend
        self.head = MaskedHead.of(bundle)
        stages = bundle.manifest.stages
        self._refines = "landmarks" in stages
        self.runners = {stage: backend.load(stage) for stage in stages if stage not in bundle.manifest.liveness}
        self.viewers: dict[str, Viewer] = {}
        if device := backend.accelerator:
            self.viewers = {"canvas": device.viewer("detector"), "occlusion": device.viewer("occlusion", "trunk")}
            self.viewers |= {"landmarks": device.viewer("landmarks")} if self._refines else {}
        self.detector = Detector(
            self.runners["detector"], bundle.manifest.detector, stages["detector"].inputs, self.viewers.get("canvas")
        )

    def holding(self, picture: NDArray[np.uint8]) -> AbstractContextManager[None]:
        """Promise not to change this array inside the block, so that a GPU needs it only once."""
        return self.backend.accelerator.holding(picture) if self.backend.accelerator else nullcontext()

    def find_in_frame(self, frame: NDArray[np.uint8]) -> list[Detection]:
        """One quick pass, for a camera. Faces come largest first."""
        return self._find(frame, find_in_frame, twice=False)

    def find_again(self, frame: NDArray[np.uint8], face: Detection) -> list[Detection]:
        """A glance at where a face was a moment ago. It gives that one face, or none."""
        check_picture(frame)
        with self.holding(frame):
            faces = find_again(self.detector, frame, face)
            return refine(self._landmarks, frame, faces, twice=False) if self._refines else faces

    def find_in_photo(self, photo: NDArray[np.uint8]) -> list[Detection]:
        """For stills, where a face may be tiny or fill the picture. Faces come largest first."""
        return self._find(photo, find_in_photo, twice=True)

    def describe(self, picture: NDArray[np.uint8], detections: Sequence[Detection]) -> list[Face]:
        if not detections:
            return []
        views = [aligned_view(picture, detection.landmarks, (CROP, CROP)) for detection in detections]
        crops, (covered, maps) = self._view(picture, views, "occlusion", "trunk")
        coverage, patterns, brows = read_covers(covered, self.bundle.masks.geometry)
        parts = zip(detections, crops, coverage, patterns, maps, brows, strict=True)
        return [Face(*part) for part in parts]

    def coverage(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The covered share of each block, (N, 9), of aligned faces."""
        return block_coverage(self.segment(crops), self.bundle.masks.geometry)

    def segment(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The chance that each spot is covered, (N, side, side), of aligned faces."""
        return self._run("occlusion", lit_faces(crops))[:, 0]

    def maps(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The flattened feature maps of aligned faces."""
        return self._run("trunk", lit_faces(crops))

    def enrolment_maps(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The maps to store: each averaged with its mirror image's, which steadies it for one more pass, once."""
        return (self.maps(crops) + self.maps(np.ascontiguousarray(crops[:, :, ::-1]))) / 2

    def _find(
        self, picture: NDArray[np.uint8], find: Callable[..., list[Detection]], *, twice: bool
    ) -> list[Detection]:
        check_picture(picture)
        with self.holding(picture):
            faces = find(self.detector, picture, rough=self._refines)
            if not faces and (lifted := lifted_shadows(picture)) is not None:
                faces = find(self.detector, lifted, rough=self._refines)
            return refine(self._landmarks, picture, faces, twice=twice) if self._refines else faces

    def _landmarks(self, picture: NDArray[np.uint8], views: Sequence[View]) -> NDArray[np.float32]:
        return self._view(picture, views, "landmarks")[1][0]

    def _view(
        self, picture: NDArray[np.uint8], views: Sequence[View], *stages: str
    ) -> tuple[NDArray[np.uint8], list[NDArray[np.float32]]]:
        """The aligned faces, and what each stage makes of them. A device's results stand unless a face is dark."""
        viewer, size = self.viewers.get(stages[0]), (CROP, CROP)
        crops, outputs = viewer.run(picture, views, size) if viewer else (draw_all(picture, views, size), [])
        if (lit := lit_faces(crops)) is crops and outputs:
            return crops, list(map(finite, stages, outputs))
        return crops, [self._run(stage, lit) for stage in stages]

    def _run(self, stage: str, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        runner, batch = self.runners[stage], self.bundle.manifest.stages[stage].max_batch
        outputs = [runner.run(crops[at : at + batch]) for at in range(0, len(crops), batch)]
        return finite(stage, outputs[0] if len(outputs) == 1 else np.concatenate(outputs))


def check_picture(picture: NDArray[np.uint8]) -> None:
    if not isinstance(picture, np.ndarray):
        raise PictureError(f"expected a NumPy array, got {type(picture).__name__}; read files with `load_picture`")
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != 3 or not picture.size:
        raise PictureError(f"expected a uint8 BGR picture (H, W, 3), got {picture.dtype} {picture.shape}")
