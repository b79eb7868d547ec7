"""How trunks want their pictures. Nothing heavy is imported here: the command line lists these."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Preset:
    """The trunk takes (pixel - mean) / std."""

    channels: Literal["RGB", "BGR"]
    mean: float
    std: float
    width: int | None = None  # None leaves it to the network, and 112 if that does not say


PRESETS = {
    "arcface": Preset("RGB", 127.5, 127.5),
    "arcface-bgr": Preset("BGR", 127.5, 127.5),
    "raw": Preset("RGB", 0, 1),
    "raw-bgr": Preset("BGR", 0, 1),
    "unit": Preset("RGB", 0, 255),
    "unit-bgr": Preset("BGR", 0, 255),
    "pdsn": Preset("RGB", 127.5, 127.5, width=96),
}
