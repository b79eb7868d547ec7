"""The INT8 rows of the people who were enrolled with one pattern."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Backend, Scores
from edge.gallery.index.means import Group
from edge.gallery.index.probe import Embedding


def quantise(embeddings: NDArray[np.float32]) -> NDArray[np.void]:
    """(N, size) to N records of `row_type`."""
    embeddings = np.nan_to_num(embeddings)
    rows = np.empty(len(embeddings), row_type(embeddings.shape[1]))
    rows["scale"] = scales = np.maximum(np.abs(embeddings).max(axis=1), 1e-9) / 127
    rows["values"] = np.rint(embeddings / scales[:, None])
    return rows


def row_type(size: int) -> np.dtype[np.void]:
    return np.dtype([("scale", "<f4"), ("values", np.int8, (size,))])


class Rows:
    """Embeddings under one mask."""

    def __init__(self, backend: Backend, size: int) -> None:
        self.matrix = backend.matrix(size)

    def write(self, slots: Sequence[int], rows: NDArray[np.void]) -> None:
        breaks = (np.flatnonzero(np.diff(slots) != 1) + 1).tolist()
        for start, stop in itertools.pairwise([0, *breaks, len(slots)]):
            run = rows[start:stop]
            self.matrix.write(slots[start], np.ascontiguousarray(run["values"]), run["scale"])

    def close(self) -> None:
        self.matrix.close()


class RareRows(Rows):
    """Those of a rare pattern. They are filled in a slice at a time, and searched once complete."""

    def __init__(self, backend: Backend, size: int, slots: int) -> None:
        super().__init__(backend, size)
        self.filled = np.zeros(slots, bool)
        self.last_search = 0


class Partition:
    """Each person has a slot, which is their row under every mask. A removed person's slot is used again."""

    def __init__(self, backend: Backend, size: int, patterns: Sequence[int]) -> None:
        self.common = {pattern: Rows(backend, size) for pattern in patterns}
        self.rare: dict[int, RareRows] = {}
        self.groups: list[Group] = []  # by slot; empty where free
        self.person_ids: list[str] = []
        self.blank = np.zeros(1, row_type(size))
        self.blank["scale"] = np.nan  # absent
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self.groups) - len(self._free)

    def add(self, person_ids: Sequence[str], groups: Sequence[Group], rows: NDArray[np.void]) -> list[int]:
        """`rows` is (people, common patterns). If the back end fails, the partition is as it was."""
        reused, end = self._free[-len(rows) :], len(self.groups)
        slots = [*reused, *range(end, end + len(rows) - len(reused))]
        for column, common in enumerate(self.common.values()):
            common.write(slots, rows[:, column])
        del self._free[-len(rows) :]
        for slot, person_id, group in zip(reused, person_ids, groups, strict=False):
            self.person_ids[slot], self.groups[slot] = person_id, group
        self.person_ids.extend(person_ids[len(reused) :])
        self.groups.extend(groups[len(reused) :])
        for rare in self.rare.values():
            rare.filled = np.concatenate([rare.filled, np.zeros(len(slots) - len(reused), bool)])
            rare.filled[reused] = False
        return slots

    def remove(self, slot: int) -> None:
        """The rows are overwritten, so that an erased face does not linger in memory."""
        self.groups[slot], self.person_ids[slot] = (), ""
        self._free.append(slot)
        for rows in self._all_rows():
            rows.write([slot], self.blank)

    def scores(self, blend: Sequence[tuple[Rows, float]], probe: Embedding) -> Scores:
        """The weighted sum of these indexes' scores, by slot. The free ones are absent."""
        (vector, scale), ((first, weight), *further) = probe.in_int8(), blend
        scores = first.matrix.scores(vector, len(self.groups), scale * weight)
        for rows, weight in further:
            scores = rows.matrix.scores(vector, len(self.groups), scale * weight, scores)
        return scores

    def close(self) -> None:
        for rows in self._all_rows():
            rows.close()

    def _all_rows(self) -> Iterator[Rows]:
        return itertools.chain(self.common.values(), self.rare.values())
