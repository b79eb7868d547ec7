"""Reads photos."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps


def load_picture(source: Path | str | bytes) -> NDArray[np.uint8]:
    """A file or its bytes as an upright BGR picture."""
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
        return np.ascontiguousarray(np.asarray(ImageOps.exif_transpose(image).convert("RGB"))[..., ::-1])
