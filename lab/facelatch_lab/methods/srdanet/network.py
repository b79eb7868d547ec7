"""The network: two stages of filters, a binary code for each pixel, and a histogram of the codes in each block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.framing import Framing, Greys
from facelatch_lab.methods.linear import TINY, Matrix
from facelatch_lab.methods.srdanet.filters import Scatters, convolve, pca_filters, srda_filters

Histograms = NDArray[np.uint8]  # (N, blocks, first filters * codes)

WIDTH, HEIGHT = 48, 56
BLOCK = 8  # pixels a side; a count must fit a byte
DROP_ABOVE = 1 / 3  # of a block covered
_FLAT = 1e-6  # a response this small is rounding, whose sign means nothing


@dataclass(frozen=True)
class Settings:
    filters: Literal["srda", "pca"] = "srda"
    count: int = 8  # in each stage
    size: int = 7
    ridge: float = 0.3  # times the patches' mean variance


@dataclass(frozen=True, eq=False)
class Trunk:
    KIND: ClassVar[str] = "trunk"

    framing: Framing
    first: Matrix  # (filters, size, size), the most telling first
    second: Matrix

    @classmethod
    def fit(cls, greys: Greys, people: Sequence[str], framing: Framing, settings: Settings) -> "Trunk":
        names, labels = np.unique(people, return_inverse=True)
        if len(names) < 2:
            raise FitError(f"a trunk needs pictures of two people or more, and there is {len(names)}")

        def learn(maps_of: Callable[[Greys], Greys]) -> Matrix:
            by_person = (map(maps_of, greys[labels == label, None]) for label in range(len(names)))
            scatters = Scatters.of(by_person, settings.size)
            if settings.filters == "pca":
                return pca_filters(scatters, settings.count)
            return srda_filters(scatters, settings.count, settings.ridge)

        first = learn(lambda grey: grey)
        return cls(framing, first, learn(lambda grey: convolve(grey, first)))

    def histograms(self, greys: Greys) -> Histograms:
        rows, columns = np.indices(greys.shape[1:]) // BLOCK
        blocks, maps, codes = rows * (columns.max() + 1) + columns, len(self.first), 1 << len(self.second)
        starts = (blocks * maps + np.arange(maps)[:, None, None]) * codes
        bits = (1 << np.arange(len(self.second)))[::-1, None, None].astype(np.uint8)  # the first filter weighs most
        counts = np.empty((len(greys), blocks.max() + 1, maps * codes), np.uint8)
        for count, grey in zip(counts, greys, strict=True):
            signs = convolve(convolve(grey[None], self.first), self.second).reshape(maps, -1, *grey.shape) > _FLAT
            hashed = (signs * bits).sum(1, dtype=np.uint8)
            count[:] = np.bincount((starts + hashed).ravel(), minlength=count.size).reshape(count.shape)
        return counts


def bare_blocks(covered: NDArray[np.float32]) -> NDArray[np.bool_]:
    """The histograms to keep, from how covered each pixel is."""
    return covered.reshape(len(covered) // BLOCK, BLOCK, -1, BLOCK).mean((1, 3)).ravel() <= DROP_ABOVE


def similarities(probes: Histograms, enrolled: Histograms, kept: NDArray[np.bool_] | None = None) -> Matrix:
    """(probes, enrolled): the cosine of the counts' square roots, over the kept blocks of both faces."""
    blocks = np.arange(probes.shape[1]) if kept is None else np.flatnonzero(kept)
    products = np.zeros((len(probes), len(enrolled)), np.float32)
    for block in blocks:
        products += np.sqrt(probes[:, block], dtype=np.float32) @ np.sqrt(enrolled[:, block], dtype=np.float32).T
    # Every picture has the same number of pixels in a block, and so the same length.
    return products / (enrolled[0, blocks].sum(dtype=np.float32) + TINY)
