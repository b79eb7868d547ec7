"""Synthetic masks, scarves, sunglasses and objects on aligned faces, with exact labels. NumPy and OpenCV only."""

from export.occluders.library import Split
from export.occluders.painter import HEADWEAR, KINDS, Occluders, paste

__all__ = ["HEADWEAR", "KINDS", "Occluders", "Split", "paste"]
