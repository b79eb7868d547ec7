"""Scores probes against a gallery under any masks and any head, from maps that are computed once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import CLEAR, blocks_of, widen
from edge.vision.embedding import unit
from export.calibration import PATTERNS
from export.evaluation.metrics import MISSED, Rate, true_accepts

FALSE_ACCEPT_RATE = 1e-3
UNCOVER = -1  # the pattern of a face that is too covered to be tried

Masks = NDArray[np.bool_] | NDArray[np.float32]  # (9, map elements), binary or soft


def masked_as(patterns: NDArray[np.int64]) -> NDArray[np.int64]:
    """The calibrated pattern that the door would use for each of these, or UNCOVER."""
    widened = (widen(pattern, PATTERNS) for pattern in patterns.tolist())
    return np.array([UNCOVER if pattern is None else pattern for pattern in widened])


class Bank:
    """Maps, stored by element, so that a mask costs only the product over the elements that it changes.

    A face that was not found has a map of NaN.
    """

    def __init__(self, maps: NDArray[np.float32]) -> None:
        self._by_element = np.ascontiguousarray(maps.T)
        self._head, self._whole = np.empty(0, np.float32), np.empty(0, np.float32)

    def embed(
        self, head: NDArray[np.float32], masks: Masks | None, pattern: int, faces: NDArray[np.intp] | None = None
    ) -> NDArray[np.float32]:
        if head is not self._head:
            self._head, self._whole = head, self._by_element.T @ head[:-1] + head[-1]
        whole = self._whole if faces is None else self._whole[faces]
        if masks is None or pattern == CLEAR:
            return unit(whole)
        loss = 1 - masks[blocks_of(pattern)].min(0).astype(np.float32)  # the least of soft masks is their AND
        changed = np.flatnonzero(loss)
        everybody = faces is None or len(faces) == len(self._whole)
        values = (self._by_element if everybody else self._by_element.take(faces, axis=1))[changed]  # type: ignore[arg-type]
        return unit(whole - values.T @ (loss[changed, None] * head[changed]))


@dataclass(frozen=True, eq=False)
class Trial:
    probes: Bank
    patterns: NDArray[np.int64]  # (probes,) what each is masked as, or UNCOVER
    gallery: Bank
    genuine: NDArray[np.bool_]  # (probes, gallery)
    counted: NDArray[np.bool_]  # (probes, gallery) false where a probe was made from that very photo

    def scores(self, head: NDArray[np.float32], masks: Masks | None) -> NDArray[np.float32]:
        """With no masks, a face is tried however covered it is."""
        patterns = np.full_like(self.patterns, CLEAR) if masks is None else self.patterns
        scores = np.full(self.genuine.shape, MISSED, np.float32)
        for pattern in np.unique(patterns[patterns != UNCOVER]).tolist():
            rows = np.flatnonzero(patterns == pattern)
            scores[rows] = self.probes.embed(head, masks, pattern, rows) @ self.gallery.embed(head, masks, pattern).T
        return np.fmax(scores, np.float32(MISSED))

    def accepts(self, scores: NDArray[np.float32], among: NDArray[np.bool_] | bool = True) -> Rate:
        counted = self.counted & among
        return true_accepts(scores[counted], self.genuine[counted], FALSE_ACCEPT_RATE)


def own_trial(
    probes: Bank, patterns: NDArray[np.int64], made_from: NDArray[np.intp], gallery: Bank, people: NDArray[np.int64]
) -> Trial:
    """For probes that were made from the gallery's own photos."""
    genuine, counted = people[made_from, None] == people, made_from[:, None] != np.arange(len(people))
    return Trial(probes, patterns, gallery, genuine, counted)
