"""What every source of frames offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from edge.errors import FacelatchError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Image: TypeAlias = "NDArray[np.uint8]"


class CameraError(FacelatchError):
    """A camera or video cannot be used."""


@dataclass(frozen=True, eq=False)
class Frame:
    image: Image  # (height, width, 3) BGR, upright; the caller's to keep
    number: int  # from 0; a live camera's has gaps where frames were dropped
    time: float  # seconds: time.monotonic() at capture for a live camera, the position in a file


class Camera(ABC):
    live: bool
    name: str  # safe to show and to log

    @abstractmethod
    def read(self, timeout: float | None = None) -> Frame | None:
        """The next frame, or None if none came within `timeout` seconds or the source has ended."""

    @property
    @abstractmethod
    def ended(self) -> bool:
        """No frame will follow: the file is finished, or the source is closed."""

    @property
    @abstractmethod
    def fault(self) -> str | None:
        """What is wrong now, in words that are safe to log."""

    @abstractmethod
    def close(self) -> None: ...

    def __iter__(self) -> Iterator[Frame]:
        """Waits through a live camera's faults; use `read` and `fault` to act on them."""
        return iter(self.read, None)

    def __enter__(self) -> Camera:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"
