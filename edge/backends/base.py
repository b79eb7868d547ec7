"""The seam between face logic and the hardware. Any thread may use a runner or a matrix, one at a time."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from edge.errors import BackendError

if TYPE_CHECKING:
    from edge.backends.views import View  # it imports OpenCV


class Runner(Protocol):
    def run(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Map (N, H, W, 3) BGR to (N, ...), for N up to the stage's `max_batch` and (H, W) among its sizes.

        The result is the caller's own.
        """


def finite(stage: str, output: NDArray[np.float32]) -> NDArray[np.float32]:
    """A network's output, once it is known to hold no NaN and no infinity."""
    flat = output.ravel()
    if not math.isfinite(flat @ flat):
        raise BackendError(f"the {stage} network gave a NaN or an infinity")
    return output


class Scores(Protocol):
    """One for each row of a matrix. They last until the back end's next scores are made."""

    def highest(self, count: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """The rows and values of up to `count` scores, falling. Absent rows are left out."""


class Int8Matrix(Protocol):
    """Rows of a search index, held where they are searched. It grows as rows are written."""

    def write(self, start: int, rows: NDArray[np.int8], scales: NDArray[np.float32]) -> None:
        """A row whose scale is NaN is absent."""

    def scores(self, vector: NDArray[np.int8], count: int, weight: float, onto: Scores | None = None) -> Scores:
        """The first `count` rows' exact products with `vector`, times their scales and `weight`, added to `onto`."""

    def close(self) -> None: ...


class Viewer(Protocol):
    """Draws views of a picture straight into the inputs of one or more stages, and runs them."""

    def run(
        self, picture: NDArray[np.uint8], views: Sequence["View"], size: tuple[int, int]
    ) -> tuple[NDArray[np.uint8], list[NDArray[np.float32]]]:
        """The images, (N, *size, 3), and each stage's outputs, for any N from 1. They are the caller's own.

        Nothing reads the detector's canvases, so of those there are none.
        """

    def network_ms(self, count: int, size: tuple[int, int]) -> dict[str, float]:
        """For the benchmark: the time of each stage's network alone, in a run of `count` views."""


class Accelerator(Protocol):
    """The work around the networks, where a device does it."""

    def viewer(self, *stages: str) -> Viewer:
        """It lives until the back end closes."""

    def holding(self, picture: NDArray[np.uint8]) -> AbstractContextManager[None]:
        """A promise that this array does not change inside the block, so that one upload serves all its views."""

    def head_product(self, face_map: NDArray[np.float32]) -> NDArray[np.float32]:
        """One flat map times the weights of the bundle's head, without the bias."""


class Backend(Protocol):
    @property
    def description(self) -> str:
        """Starts with the back end's name, then its version, precision and device."""

    @property
    def accelerator(self) -> Accelerator | None:
        """None where OpenCV and NumPy do that work."""

    def load(self, stage: str) -> Runner:
        """The runner lives until the back end closes."""

    def matrix(self, columns: int) -> Int8Matrix: ...

    def close(self) -> None: ...
