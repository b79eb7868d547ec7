"""Keeps the shelves in step with the gallery."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from edge.backends.base import Backend
from edge.bundle import Bundle
from edge.bundle.patterns import BLOCKS, CLEAR
from edge.gallery.index.embeddings import StoredEmbeddings
from edge.gallery.index.shelf import Shelf, quantise, row_type
from edge.gallery.index.sketches import JointHead, SketchWriter, sketch_space, standing_patterns
from edge.gallery.records import Change, TemplateEntry
from edge.gallery.store import Gallery

_CHANGES_AT_ONCE = 512

_Arrivals = defaultdict[int, list[tuple[str, str, bytes]]]  # by enrolled pattern: a person, a template and its sketch


class Catalogue:
    """Removals take effect at once. An addition without a sketch waits until its map has been read."""

    def __init__(self, gallery: Gallery, bundle: Bundle, embeddings: StoredEmbeddings, backend: Backend) -> None:
        self._gallery, self._embeddings, self._backend = gallery, embeddings, backend
        self._bundle, self._size = bundle, bundle.manifest.embedding_size
        self._space = sketch_space(bundle)
        self._writer = SketchWriter(gallery, self._space)
        self.shelves: dict[int, Shelf] = {}  # by the pattern that their templates were enrolled with
        self._places: dict[str, tuple[int, ...]] = {}  # a person's slots and patterns, packed to stay small
        self._waiting: dict[str, list[TemplateEntry]] = {}  # by person, oldest change first
        self._bare_head: JointHead | None = None  # while anybody waits
        self._revision, self._generation = -1, ""

    def __len__(self) -> int:
        return sum(map(len, self.shelves.values()))

    def places(self, person_id: str) -> list[tuple[int, int]]:
        """The slot and the enrolled pattern of each of a person's templates."""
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

    def close(self) -> None:
        self._writer.close()
        self._clear()

    def _apply(self, changes: Iterable[Change]) -> None:
        arrivals: _Arrivals = defaultdict(list)
        for change in {change.person_id: change for change in changes}.values():
            person_id = change.person_id
            entries = self._keep_only(person_id, change.templates) if person_id in self._places else change.templates
            self._waiting.pop(person_id, None)
            for entry in entries:
                if entry.sketch is None:
                    self._waiting.setdefault(person_id, []).append(entry)
                else:
                    arrivals[entry.pattern].append((person_id, entry.id, entry.sketch))
        self._shelve(arrivals)

    def _keep_only(self, person_id: str, entries: tuple[TemplateEntry, ...]) -> tuple[TemplateEntry, ...]:
        """Remove the person's other templates, and return the entries that are new."""
        new = {entry.id: entry for entry in entries}
        for slot, pattern in self.places(person_id):
            if new.pop(self.shelves[pattern].template_ids[slot], None) is None:
                self.remove(person_id, slot, pattern)
        return tuple(new.values())

    def remove(self, person_id: str, slot: int, pattern: int) -> None:
        if kept := tuple(place for place in self._places[person_id] if place != slot << BLOCKS | pattern):
            self._places[person_id] = kept
        else:
            del self._places[person_id]
        self._embeddings.forget()
        self.shelves[pattern].remove(slot)

    def _admit(self, person_ids: list[str]) -> None:
        """Sketch these people's waiting templates from their maps."""
        owners: defaultdict[int, dict[str, str]] = defaultdict(dict)
        for person_id in person_ids:
            for entry in self._waiting[person_id]:
                owners[entry.pattern][entry.id] = person_id
        arrivals: _Arrivals = defaultdict(list)
        for pattern, owner_of in owners.items():
            head = self._head(pattern)
            for start in range(0, len(owner_of), batch := self._embeddings.batch):
                templates = self._gallery.templates(itertools.islice(owner_of, start, start + batch))
                if not templates:  # they have left meanwhile
                    continue
                embeddings = head.embed(list(templates.values()))
                rows = quantise(embeddings.reshape(-1, self._size)).reshape(embeddings.shape[:2])
                sound = np.isfinite(embeddings.sum(axis=(1, 2))).tolist()
                for template_id, row in itertools.compress(zip(templates, rows, strict=True), sound):
                    arrivals[pattern].append((owner_of[template_id], template_id, row.tobytes()))
        self._shelve(arrivals)
        for person_id in person_ids:
            del self._waiting[person_id]
        if not self._waiting:
            self._waiting, self._bare_head = {}, None  # an emptied dict keeps its table
        self._writer.save({template_id: sketch for group in arrivals.values() for _, template_id, sketch in group})

    def _shelve(self, arrivals: _Arrivals) -> None:
        places = self._places
        try:
            for pattern, group in arrivals.items():
                shelf = self._shelf(pattern)
                person_ids, template_ids, sketches = zip(*group, strict=True)
                rows = np.frombuffer(b"".join(sketches), row_type(self._size)).reshape(len(group), len(shelf.standing))
                for person_id, slot in zip(person_ids, shelf.add(template_ids, person_ids, rows), strict=True):
                    places[person_id] = (*places.get(person_id, ()), slot << BLOCKS | pattern)
        except BaseException:  # half done, as when the GPU is full: the next refresh starts over
            self._revision, self._generation = -1, ""
            raise

    def _head(self, pattern: int) -> JointHead:
        """Nearly everybody is enrolled bare, so only that head is kept from batch to batch."""
        if pattern != CLEAR:
            return JointHead(self._bundle, list(self._shelf(pattern).standing))
        self._bare_head = self._bare_head or JointHead(self._bundle, list(self._shelf(CLEAR).standing))
        return self._bare_head

    def _shelf(self, pattern: int) -> Shelf:
        if pattern not in self.shelves:
            patterns = standing_patterns(self._bundle.manifest.calibration, pattern)
            self.shelves[pattern] = Shelf(self._backend, self._size, patterns)
        return self.shelves[pattern]

    def _clear(self) -> None:
        self._revision, self._generation = -1, ""
        self._places, self._waiting, self._bare_head = {}, {}, None
        self._embeddings.forget()
        while self.shelves:
            self.shelves.popitem()[1].close()
