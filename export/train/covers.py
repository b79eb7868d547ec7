"""A bank of occluders, drawn once, for the trunk and the detector to learn behind."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from export.occluders import Occluders, shapes

_KINDS = {"mask": 0.38, "sunglasses": 0.24, "scarf": 0.12, "object": 0.18, "side": 0.08}
_REAL_SHARE = 0.4  # of the masks, where there are photos of real ones
_REAL_MASK_TOP = 60, 68  # rows; any higher, and the wearer's own nose and eyes would come along


def draw_covers(occluders: Occluders, masked: Sequence[np.ndarray], rng: Generator, count: int) -> list[np.ndarray]:
    """RGBA layers for aligned faces. `masked` holds aligned RGB faces that wear real masks, and may be empty."""
    return [
        lift_mask(masked[int(rng.integers(len(masked)))], rng)
        if kind == "mask" and masked and rng.random() < _REAL_SHARE
        else occluders.draw(kind, rng)
        for kind in rng.choice(list(_KINDS), count, p=[*_KINDS.values()])
    ]


def lift_mask(masked: np.ndarray, rng: Generator) -> np.ndarray:
    """The lower part of a masked face as a layer: real folds, straps and shadows, in a drawn outline."""
    alpha = shapes.mask(rng).astype(np.uint8)
    alpha[: rng.integers(*_REAL_MASK_TOP)] = 0
    return np.dstack([masked, cv2.GaussianBlur(alpha, (0, 0), rng.uniform(0.5, 1.3))])
