"""Keeps the partitions in step with the gallery."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edge.backends.base import Backend
from edge.bundle import Bundle
from edge.bundle.patterns import BLOCKS, CLEAR
from edge.gallery.index.embeddings import StoredEmbeddings
from edge.gallery.index.means import Group, groups_of, mean_embeddings
from edge.gallery.index.partition import Partition, quantise, row_type
from edge.gallery.index.sketches import JointHead, SketchWriter, sketch_patterns, sketch_space
from edge.gallery.records import Change, TemplateEntry, new_id
from edge.gallery.store import Gallery
from edge.vision.embedding import unit

_CHANGES_AT_ONCE = 512


class Catalogue:
    """Removals take effect at once. An addition without a sketch waits until its map has been read."""

    def __init__(self, gallery: Gallery, bundle: Bundle, embeddings: StoredEmbeddings, backend: Backend) -> None:
        self._gallery, self._embeddings, self._backend = gallery, embeddings, backend
        self._bundle, self._size = bundle, bundle.manifest.embedding_size
        self._space, self._patterns = sketch_space(bundle), cache(partial(sketch_patterns, bundle.manifest.calibration))
        self._writer = SketchWriter(gallery, self._space)
        self.partitions: dict[int, Partition] = {}  # by the pattern that their people were enrolled with
        self.version = 0  # rises whenever a row comes or goes
        self._places: dict[str, tuple[int, ...]] = {}  # a person's slots and patterns, packed to stay small
        self._waiting: dict[str, Sequence[TemplateEntry]] = {}  # by person, oldest change first
        self._bare_head: JointHead | None = None  # while anybody waits
        self._revision, self._generation = -1, ""

    def __len__(self) -> int:
        return len(self._places)

    def places(self, person_id: str) -> list[tuple[int, int]]:
        """The slot and the enrolled pattern of each of a person's rows."""
        return [divmod(place, 1 << BLOCKS) for place in self._places.get(person_id, ())]

    def refresh(self, seconds: float = math.inf, first: str | None = None) -> None:
        """Read maps for about `seconds` at most: those of the person `first`, then the latest arrivals."""
        if (revision := self._gallery.revision()) != self._revision:
            if (generation := self._gallery.generation()) != self._generation:
                self._clear()
                self._generation, seconds = generation, math.inf
            changes = self._gallery.changes(max(self._revision, 0), self._space)
            while batch := list(itertools.islice(changes, _CHANGES_AT_ONCE)):
                self._apply(batch)
            self._revision = revision
        if first in self._waiting:
            self._admit([first])
        deadline = time.monotonic() + seconds
        while self._waiting:
            self._admit(list(itertools.islice(reversed(self._waiting), self._embeddings.batch)))
            if time.monotonic() >= deadline:
                break

    def assume(self, person_id: str, faces: Iterable[tuple[NDArray[np.float32], int]]) -> None:
        entries = list(self._waiting.get(person_id) or self._held(person_id).values())
        for embedding, pattern in faces:
            sketch = quantise(unit(embedding[None])).tobytes() * len(self._patterns(pattern))
            entries.append(TemplateEntry(new_id(), pattern, sketch))
            self._embeddings.assumed[entries[-1].id] = embedding
        self._waiting[person_id] = entries
        self._admit([person_id])

    def remove(self, person_id: str) -> None:
        for slot, pattern in self.places(person_id):
            self.partitions[pattern].remove(slot)
        if self._places.pop(person_id, None):
            self._embeddings.forget()
            self.version += 1

    def close(self) -> None:
        self._writer.close()
        self._clear()

    def _held(self, person_id: str) -> dict[str, TemplateEntry]:
        return {
            one.id: one for slot, pattern in self.places(person_id) for one in self.partitions[pattern].groups[slot]
        }

    def _apply(self, changes: Iterable[Change]) -> None:
        ready = {}
        for person_id, templates in {change.person_id: change.templates for change in changes}.items():
            self._waiting.pop(person_id, None)
            if person_id in self._places:
                held = self._held(person_id).keys()
                wanted = {one.id for group in groups_of(templates) for one in group}
                if held == wanted:
                    continue
                for template_id in held - wanted:
                    self._embeddings.assumed.pop(template_id, None)
                    self.remove(person_id)
            if any(one.sketch is None for one in templates):
                self._waiting[person_id] = templates
            else:
                ready[person_id] = templates
        self._place(ready)

    def _admit(self, person_ids: list[str]) -> None:
        """Sketch these people's waiting templates from their maps."""
        unsketched, made = defaultdict(list), dict[str, bytes]()
        for one in (one for person_id in person_ids for one in self._waiting[person_id] if one.sketch is None):
            unsketched[one.pattern].append(one.id)
        for pattern, ids in unsketched.items():
            head = self._head(pattern)
            for start in range(0, len(ids), batch := self._embeddings.batch):
                if templates := self._gallery.templates(ids[start : start + batch]):  # some may have left meanwhile
                    embeddings = head.embed(list(templates.values()))
                    rows = quantise(embeddings.reshape(-1, self._size)).reshape(embeddings.shape[:2])
                    sound = np.isfinite(embeddings.sum(axis=(1, 2))).tolist()
                    made.update(itertools.compress(zip(templates, map(np.ndarray.tobytes, rows), strict=True), sound))

        def sketched(entries: Sequence[TemplateEntry]) -> list[TemplateEntry]:
            filled = (replace(one, sketch=made.get(one.id, one.sketch)) for one in entries)
            return [one for one in filled if one.sketch is not None]

        self._place({person_id: sketched(self._waiting[person_id]) for person_id in person_ids})
        for person_id in person_ids:
            del self._waiting[person_id]
        if not self._waiting:
            self._waiting, self._bare_head = {}, None  # an emptied dict keeps its table
        if made:
            self._writer.save(made)

    def _place(self, people: Mapping[str, Sequence[TemplateEntry]]) -> None:
        """Give these people rows, in place of any that they had. Every template has its sketch."""
        arrivals, places = defaultdict(list), self._places
        for person_id, templates in people.items():
            if person_id in places:
                self.remove(person_id)
            for group in groups_of(templates):
                arrivals[group[0].pattern].append((person_id, group))
        try:
            for pattern, arrived in arrivals.items():
                person_ids, groups = zip(*arrived, strict=True)
                lean = [
                    tuple([TemplateEntry(one.id, one.pattern, None, one.learned) for one in group]) for group in groups
                ]
                slots = self._partition(pattern).add(person_ids, lean, self._rows(groups, pattern))
                for person_id, slot in zip(person_ids, slots, strict=True):
                    places[person_id] = (*places.get(person_id, ()), slot << BLOCKS | pattern)
                self.version += 1
        except BaseException:  # half done, as when the GPU is full: the next refresh starts over
            self._revision, self._generation = -1, ""
            raise

    def _rows(self, groups: Sequence[Group], enrolled_as: int) -> NDArray[np.void]:
        """(groups, patterns). A lone template's sketch is its rows."""
        patterns, sketches = self._patterns(enrolled_as), bytearray().join(group[0].sketch or b"" for group in groups)
        rows = np.frombuffer(sketches, row_type(self._size)).reshape(len(groups), len(patterns))
        if several := [place for place, group in enumerate(groups) if len(group) > 1]:
            for column, pattern in enumerate(patterns):
                means = mean_embeddings([groups[place] for place in several], pattern, partial(self._decode, pattern))
                rows[several, column] = quantise(unit(means))
        return rows

    def _decode(self, pattern: int, entries: Sequence[TemplateEntry]) -> NDArray[np.float32]:
        kind = row_type(self._size)
        starts = ((one.sketch or b"", self._patterns(one.pattern).index(pattern) * kind.itemsize) for one in entries)
        rows = np.frombuffer(b"".join(sketch[start : start + kind.itemsize] for sketch, start in starts), kind)
        return rows["values"] * rows["scale"][:, None]

    def _head(self, pattern: int) -> JointHead:
        """Nearly everybody is enrolled bare, so only that head is kept from batch to batch."""
        if pattern != CLEAR:
            return JointHead(self._bundle, self._patterns(pattern))
        self._bare_head = self._bare_head or JointHead(self._bundle, self._patterns(CLEAR))
        return self._bare_head

    def _partition(self, pattern: int) -> Partition:
        if pattern not in self.partitions:
            self.partitions[pattern] = Partition(self._backend, self._size, self._patterns(pattern))
        return self.partitions[pattern]

    def _clear(self) -> None:
        self._revision, self._generation = -1, ""
        self._places, self._waiting, self._bare_head = {}, {}, None
        self._embeddings.forget()
        self.version += 1
        while self.partitions:
            self.partitions.popitem()[1].close()
