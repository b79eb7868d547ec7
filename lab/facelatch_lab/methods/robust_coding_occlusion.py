"""Finds occlusion with no network: the pixels that no mix of bare faces explains lose their weight."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from edge.vision.alignment import CROP
from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.framing import WINDOW, Framing, as_columns
from facelatch_lab.methods.linear import Matrix, Subspace
from facelatch_lab.methods.robust_coding import RobustCoder, Settings, pixel_weights

SHRINK = 4
FRAMING = Framing(80 // SHRINK, 92 // SHRINK)
FEWEST_FACES = 40
SETTINGS = Settings(penalty=0.03, trusted=0.65)
EIGENFACES = 40
CUTOFF = 1.2  # times a pixel's usual error on bare faces
SMALLEST_CUTOFF = 0.16  # of the grey range
_PLACE = tuple(slice(span.start // SHRINK, span.stop // SHRINK) for span in WINDOW)


@dataclass(frozen=True, eq=False)
class OcclusionFinder:
    KIND: ClassVar[str] = "occlusion"

    settings: Settings
    mean: Matrix  # (pixels, 1)
    atoms: Matrix  # eigenfaces, each as long as faces vary along it, so that one penalty is the prior for all
    cutoff: Matrix  # (pixels, 1) the squared error at which a pixel is as likely covered as bare

    @classmethod
    def fit(
        cls, crops: NDArray[np.uint8], settings: Settings = SETTINGS, eigenfaces: int = EIGENFACES
    ) -> "OcclusionFinder":
        """From aligned bare faces."""
        if len(crops) < FEWEST_FACES:
            raise FitError(f"finding occlusion needs at least {FEWEST_FACES} bare faces, and there are {len(crops)}")
        faces = as_columns(FRAMING.greys([*crops, *crops[:, :, ::-1]]))
        space = Subspace.of(faces, min(eigenfaces, len(crops) // 4))
        atoms, centred = space.axes * space.spreads, faces - space.mean
        codes, _ = RobustCoder(atoms, settings).code(centred, np.zeros_like(space.mean))
        usual = ((centred - atoms @ codes) ** 2).mean(1, keepdims=True)
        return cls(settings, space.mean, atoms, (np.float32(CUTOFF**2) * usual).clip(SMALLEST_CUTOFF**2))

    def segment(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """How covered each spot is, (N, side, side), as `Analyzer.segment` gives it.

        While coding, a fixed share of pixels is distrusted. A bare face has no such share, so the last weights are
        taken at the fitted cut-off.
        """
        centred = as_columns(FRAMING.greys(crops)) - self.mean
        codes, _ = self._coder.code(centred, np.zeros_like(self.mean))
        weights = pixel_weights((centred - self.atoms @ codes) ** 2, self.cutoff, self.settings.weight)
        distrust = 1 - weights.T.reshape(len(crops), FRAMING.height, FRAMING.width)
        covered = np.zeros((len(crops), CROP // SHRINK, CROP // SHRINK), np.float32)
        covered[(slice(None), *_PLACE)] = uniform_filter(distrust, (1, 3, 3)) > 0.4  # occluders are of one piece
        return covered

    @cached_property
    def _coder(self) -> RobustCoder:
        return RobustCoder(self.atoms, self.settings)
