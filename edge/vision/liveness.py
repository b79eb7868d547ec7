"""A passive check that a face is a live one, not a print or a screen. With one colour camera it is a deterrent."""

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Backend, finite
from edge.bundle import Bundle
from edge.errors import BundleError


class Liveness:
    """Averages the bundle's liveness stages. Each gives the chance that the face in its crop is live."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        manifest = bundle.manifest
        if not manifest.liveness or manifest.liveness.keys() - manifest.stages.keys():
            raise BundleError(f"{bundle.folder} has no liveness stage; add one with `facelatch-export liveness`")
        self._stages = [
            (backend.load(stage), scale, np.empty((1, *manifest.stages[stage].inputs[0], 3), np.uint8))
            for stage, scale in manifest.liveness.items()
        ]

    def score(self, picture: NDArray[np.uint8], box: NDArray[np.float32]) -> float:
        """From 0 (an artefact) to 1 (live), for the face at `box`: left, top, width, height."""
        chances = []
        for runner, scale, batch in self._stages:
            # Plain bilinear, as the networks were trained: averaging would smooth away the moiré that they look for.
            cv2.resize(surroundings(picture, box, scale), batch.shape[2:0:-1], dst=batch[0])
            chances.append(float(finite("liveness", runner.run(batch))[0, 0]))
        return sum(chances) / len(chances)


def surroundings(picture: NDArray[np.uint8], box: NDArray[np.float32], scale: float) -> NDArray[np.uint8]:
    """The box grown `scale` times, or as far as fits, and slid to lie inside the picture."""
    bounds = np.array(picture.shape[1::-1])
    size = np.clip(box[2:] * min(scale, *(bounds / box[2:])), 1, bounds).astype(int)
    left, top = np.clip(box[:2] + (box[2:] - size) / 2, 0, bounds - size).astype(int)
    return picture[top : top + size[1], left : left + size[0]]
