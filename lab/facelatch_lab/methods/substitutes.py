"""Puts companion methods in the place of the main path's stages."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Backend
from edge.bundle import Bundle
from edge.vision.analyzer import Analyzer
from edge.vision.detection import Detection
from facelatch_lab.methods import fitted
from facelatch_lab.methods.lbf.cascade import Cascade
from facelatch_lab.methods.robust_coding_occlusion import OcclusionFinder


class SubstitutedAnalyzer(Analyzer):
    """For measuring photos. The bundle's thresholds were not calibrated with these stages, so no door takes it."""

    def __init__(self, bundle: Bundle, backend: Backend, aligner: Path | None, finder: Path | None) -> None:
        super().__init__(bundle, backend)
        self._aligner = fitted.load(aligner, Cascade) if aligner else None
        self._finder = fitted.load(finder, OcclusionFinder) if finder else None
        if finder:
            self.viewers.pop("faces", None)  # it would run the FCN

    def find_in_photo(self, photo: NDArray[np.uint8]) -> list[Detection]:
        found = super().find_in_photo(photo)
        return self._aligner.realign(photo, found) if self._aligner else found

    def segment(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self._finder.segment(crops) if self._finder else super().segment(crops)
