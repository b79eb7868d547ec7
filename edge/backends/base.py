"""The seam between face logic and the hardware. One thread at a time may use a back end; any thread may."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Runner(Protocol):
    def run(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Map (N, H, W, 3) BGR to (N, ...), for N up to the stage's `max_batch` and (H, W) among its `inputs`.

        The next call may overwrite the result; copy what you keep.
        """


class Int8Matrix(Protocol):
    """Rows of a search index, held where they are searched. It grows as rows are written."""

    def write(self, start: int, rows: NDArray[np.int8]) -> None: ...

    def dot(self, vector: NDArray[np.int8], count: int) -> NDArray[np.float32]:
        """The exact products of the first `count` rows with `vector`. The next call may overwrite the result."""

    def close(self) -> None: ...


class Backend(Protocol):
    @property
    def description(self) -> str:
        """Starts with the back end's name, then its version, precision and device."""

    def load(self, stage: str) -> Runner:
        """The runner lives until the back end closes."""

    def matrix(self, columns: int) -> Int8Matrix: ...

    def close(self) -> None: ...
