"""Synthetic masks, scarves, sunglasses and objects on aligned faces, with exact labels. NumPy and OpenCV only."""

from export.occluders.library import Split
from export.occluders.painter import KINDS, Occluders, paste

__all__ = ["KINDS", "Occluders", "Split", "paste"]
