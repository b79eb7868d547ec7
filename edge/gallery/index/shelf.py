"""The INT8 rows of the templates that were enrolled with one pattern."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Backend

_PROBE_LEVELS = 64  # the widest range that x86 multiplies in one pass


def quantise(embeddings: NDArray[np.float32], levels: int = 127) -> NDArray[np.void]:
    """(N, size) to N records of `row_type`."""
    embeddings = np.nan_to_num(embeddings)
    rows = np.empty(len(embeddings), row_type(embeddings.shape[1]))
    rows["scale"] = scales = np.maximum(np.abs(embeddings).max(axis=1), 1e-9) / levels
    rows["values"] = np.rint(embeddings / scales[:, None])
    return rows


def row_type(size: int) -> np.dtype[np.void]:
    return np.dtype([("scale", "<f4"), ("values", np.int8, (size,))])


class Rows:
    """A shelf's embeddings under one mask."""

    def __init__(self, backend: Backend, size: int) -> None:
        self._matrix = backend.matrix(size)
        self._scales = np.zeros(0, np.float32)

    def write(self, slots: Sequence[int], rows: NDArray[np.void]) -> None:
        if (end := max(slots) + 1) > len(self._scales):
            self._scales = np.concatenate([self._scales, np.zeros(end + end // 4 - len(self._scales), np.float32)])
        self._scales[slots] = rows["scale"]
        breaks = (np.flatnonzero(np.diff(slots) != 1) + 1).tolist()
        for start, stop in itertools.pairwise([0, *breaks, len(slots)]):
            self._matrix.write(slots[start], np.ascontiguousarray(rows["values"][start:stop]))

    def scores(self, probe: NDArray[np.float32], count: int, weight: float) -> NDArray[np.float32]:
        scale = np.abs(probe).max() / np.float32(_PROBE_LEVELS)
        scores = self._matrix.dot(np.rint(probe / scale).astype(np.int8), count) * self._scales[:count]
        scores *= scale * weight
        return scores

    def close(self) -> None:
        self._matrix.close()


class ExtraRows(Rows):
    """Those of a rare pattern. They are filled in a slice at a time, and searched once complete."""

    def __init__(self, backend: Backend, size: int, slots: int) -> None:
        super().__init__(backend, size)
        self.filled = np.zeros(slots, bool)
        self.last_search = 0


class Shelf:
    """Each template has a slot, which is its row under every mask. A removed template's slot is used again."""

    def __init__(self, backend: Backend, size: int, patterns: Sequence[int]) -> None:
        self.standing = {pattern: Rows(backend, size) for pattern in patterns}
        self.extra: dict[int, ExtraRows] = {}
        self.template_ids: list[str] = []  # by slot; empty where free
        self.person_ids: list[str] = []
        self._blank = np.zeros(1, row_type(size))
        self._free: list[int] = []
        self._penalty: NDArray[np.float32] | None = None  # minus infinity at the free slots; made when needed

    def __len__(self) -> int:
        return len(self.template_ids) - len(self._free)

    def add(self, template_ids: Sequence[str], person_ids: Sequence[str], rows: NDArray[np.void]) -> list[int]:
        """`rows` is (templates, standing patterns). If the back end fails, the shelf is as it was."""
        reused, end = self._free[-len(rows) :], len(self.template_ids)
        slots = [*reused, *range(end, end + len(rows) - len(reused))]
        for column, standing in enumerate(self.standing.values()):
            standing.write(slots, rows[:, column])
        del self._free[-len(rows) :]
        for names, added in ((self.template_ids, template_ids), (self.person_ids, person_ids)):
            for slot, name in zip(reused, added, strict=False):
                names[slot] = name
            names.extend(added[len(reused) :])
        for extra in self.extra.values():
            extra.filled = np.concatenate([extra.filled, np.zeros(len(slots) - len(reused), bool)])
            extra.filled[reused] = False
        self._penalty = None
        return slots

    def remove(self, slot: int) -> None:
        """The rows are overwritten, so that an erased face does not linger in memory."""
        if not self.template_ids[slot]:
            return
        self.template_ids[slot] = self.person_ids[slot] = ""
        self._free.append(slot)
        self._penalty = None
        for rows in self._all_rows():
            rows.write([slot], self._blank)

    def scores(self, blend: Sequence[tuple[Rows, float]], probe: NDArray[np.float32]) -> NDArray[np.float32]:
        """The weighted sum of these indexes' scores, by slot, with minus infinity at the free ones."""
        scores, *further = (rows.scores(probe, len(self.template_ids), weight) for rows, weight in blend)
        for part in further:
            scores += part
        if self._free:
            if self._penalty is None:
                self._penalty = np.zeros(len(scores), np.float32)
                self._penalty[self._free] = -np.inf
            scores += self._penalty
        return scores

    def close(self) -> None:
        for rows in self._all_rows():
            rows.close()

    def _all_rows(self) -> Iterator[Rows]:
        return itertools.chain(self.standing.values(), self.extra.values())
