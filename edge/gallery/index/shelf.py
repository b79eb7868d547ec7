"""The INT8 rows of the templates that were enrolled with one pattern."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Backend, Scores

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
        self.matrix = backend.matrix(size)

    def write(self, slots: Sequence[int], rows: NDArray[np.void]) -> None:
        breaks = (np.flatnonzero(np.diff(slots) != 1) + 1).tolist()
        for start, stop in itertools.pairwise([0, *breaks, len(slots)]):
            run = rows[start:stop]
            self.matrix.write(slots[start], np.ascontiguousarray(run["values"]), run["scale"])

    def close(self) -> None:
        self.matrix.close()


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
        self._blank["scale"] = np.nan  # absent
        self._free: list[int] = []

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
        return slots

    def remove(self, slot: int) -> None:
        """The rows are overwritten, so that an erased face does not linger in memory."""
        if not self.template_ids[slot]:
            return
        self.template_ids[slot] = self.person_ids[slot] = ""
        self._free.append(slot)
        for rows in self._all_rows():
            rows.write([slot], self._blank)

    def scores(self, blend: Sequence[tuple[Rows, float]], probe: NDArray[np.float32]) -> Scores:
        """The weighted sum of these indexes' scores, by slot. The free ones are absent."""
        scale, count = np.abs(probe).max() / np.float32(_PROBE_LEVELS), len(self.template_ids)
        vector, ((first, weight), *further) = np.rint(probe / scale).astype(np.int8), blend
        scores = first.matrix.scores(vector, count, scale * weight)
        for rows, weight in further:
            scores = rows.matrix.scores(vector, count, scale * weight, scores)
        return scores

    def close(self) -> None:
        for rows in self._all_rows():
            rows.close()

    def _all_rows(self) -> Iterator[Rows]:
        return itertools.chain(self.standing.values(), self.extra.values())
