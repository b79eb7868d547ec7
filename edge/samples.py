"""Public-domain portraits for the demo and for self-checks: NASA's of Eileen Collins, the US Navy's of Grace Hopper."""

from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from edge.vision.pictures import load_picture

FILES = {"Eileen Collins": "astronaut.png", "Grace Hopper": "grace_hopper.jpg"}


def portraits() -> dict[str, NDArray[np.uint8]]:
    """BGR pictures by name."""
    folder = files("facelatch_portraits")
    return {name: load_picture((folder / file).read_bytes()) for name, file in FILES.items()}
