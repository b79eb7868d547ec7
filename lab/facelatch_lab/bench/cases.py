"""The benchmark's cases. Each differs from `frame` in one way."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Case:
    name: str
    kind: Literal["door", "frame", "stills", "search", "identify", "help"] = "frame"
    size: tuple[int, int] = (640, 480)
    faces: int = 1
    masked: bool = False
    enrolled: int = 10_000


CASES = (
    Case("help", "help", faces=0, enrolled=100),
    Case("cold-identify-100", "identify", enrolled=100),
    Case("enrolled-100", enrolled=100),
    Case("door", "door"),
    Case("frame"),
    Case("stills", "stills"),
    Case("masked", masked=True),
    Case("720p", size=(1280, 720)),
    Case("1080p", size=(1920, 1080)),
    Case("faces-0", faces=0),
    Case("faces-4", faces=4),
    Case("faces-16", faces=16),
    Case("faces-16-masked-1080p", size=(1920, 1080), faces=16, masked=True),
    Case("search-10000", "search", masked=True),
    Case("cold-identify-10000", "identify"),
    Case("enrolled-100000", enrolled=100_000),
    Case("search-100000", "search", masked=True, enrolled=100_000),
    Case("cold-identify-100000", "identify", enrolled=100_000),
)
