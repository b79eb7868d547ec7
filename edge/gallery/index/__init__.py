"""Finds the nearest people under a mask: INT8 rows choose the candidates, and stored maps give the final score."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Backend, Scores
from edge.bundle import Bundle
from edge.errors import GalleryError
from edge.gallery.index.catalogue import Catalogue
from edge.gallery.index.embeddings import StoredEmbeddings
from edge.gallery.index.rare import RarePatterns
from edge.gallery.index.shelf import Shelf
from edge.gallery.matches import Hit, Neighbours
from edge.gallery.store import Gallery
from edge.gallery.thresholds import LOOSEST_PAIR_RATE
from edge.vision.embedding import MaskedHead, unit

COHORT = 32  # other people reported beside the best
SHORTLIST = 192  # templates scored exactly where a pattern has no index
CATCH_UP_SECONDS = 0.2  # the most that a search spends on the maps of people added elsewhere
_NEAR_TIE = 0.075
_INT8_DOUBT = 0.005  # about five standard deviations of an INT8 score's error
_LOOSEST_ATTEMPT_RATE = 1e-2


@dataclass(slots=True)
class _Candidate:
    score: float
    person_id: str
    slot: int
    enrolled_as: int
    pattern: int
    exact: bool = False
    length: float = 0  # of the embedding, once the score is exact


class _VanishedError(Exception):
    """A candidate left the gallery during the search."""


class MaskedIndex:
    """One thread at a time may use an index. Close it before its gallery and its back end."""

    def __init__(self, gallery: Gallery, bundle: Bundle, head: MaskedHead, backend: Backend) -> None:
        manifest = bundle.manifest
        self._gallery, self._calibration, device = gallery, manifest.calibration, backend.accelerator
        self._project = partial(head.project_by, device.head_product) if device else head.project
        self._rarities = -np.array(manifest.calibration.log_rates)
        self._embeddings = StoredEmbeddings(gallery, head, math.prod(manifest.map_shape), manifest.embedding_size)
        self._catalogue = Catalogue(gallery, bundle, self._embeddings, backend)
        self._rare = RarePatterns(bundle, self._embeddings, backend)
        self._closed = False
        try:
            self.refresh()
        except BaseException:
            self.close()
            raise

    @property
    def templates(self) -> int:
        """As of the last search or refresh."""
        return len(self._catalogue)

    def refresh(self, seconds: float = math.inf, first: str | None = None) -> None:
        """Take in every committed removal, and additions for about `seconds`, beginning with the person `first`."""
        if self._closed:
            raise GalleryError("the search index is closed")
        with self._gallery.database.aside():  # the caller's own transaction may yet be undone
            self._catalogue.refresh(seconds, first)

    def search(self, probe_map: NDArray[np.float32], pattern: int, claimed: str | None = None) -> Neighbours:
        """`pattern` is a calibrated one. With `claimed`, the best is that person's, however near the others are."""
        if pattern not in self._calibration.scores:
            raise ValueError(f"pattern {pattern} is not calibrated; widen it first")
        self.refresh(CATCH_UP_SECONDS, claimed)
        while True:
            try:
                with self._gallery.database.aside():
                    return self._search(np.asarray(probe_map, np.float32).ravel(), pattern, claimed)
            except _VanishedError:
                continue  # it is out of the index now, so this ends

    def close(self) -> None:
        self._closed = True
        self._catalogue.close()

    def _search(self, probe_map: NDArray[np.float32], pattern: int, claimed: str | None) -> Neighbours:
        nobody = Neighbours(None, np.zeros(0, np.float32), self.templates)
        if not 0 < np.abs(probe_map).max() < np.inf:
            return nobody
        shelves = self._catalogue.shelves
        widened = {enrolled_as: self._calibration.widen(pattern | enrolled_as) for enrolled_as in shelves}
        joint = {
            enrolled_as: both for enrolled_as, both in widened.items() if both is not None and shelves[enrolled_as]
        }
        projected = {both: self._project(probe_map, both) for both in set(joint.values())}
        probes = {both: unit(probe) for both, probe in projected.items()}
        if not all(np.isfinite(probe).all() for probe in probes.values()):
            return nobody

        found = [one for enrolled_as, both in joint.items() for one in self._candidates(enrolled_as, both, probes)]
        if claimed is None:
            top = max((one.score for one in found), default=0.0)
            contenders = [one for one in found if one.score >= top - _INT8_DOUBT]
        else:
            places = [place for place in self._catalogue.places(claimed) if place[1] in joint]
            contenders = [_Candidate(0.0, claimed, slot, enrolled, joint[enrolled]) for slot, enrolled in places]
        self._score_exactly(contenders, probes)
        best = max(contenders, key=lambda one: one.score, default=None)

        rivals = [one for one in found if one.person_id != (best.person_id if best else claimed)]
        if best and best.score >= self._lowest_threshold(best.pattern, 1 if claimed else self.templates):
            self._score_exactly([one for one in rivals if one.score >= best.score - _NEAR_TIE], probes)
        by_person = {one.person_id: one.score for one in sorted(rivals, key=lambda one: one.score)}
        others = np.array(sorted(by_person.values(), reverse=True)[:COHORT], np.float32)
        if best is None:
            return Neighbours(None, others, self.templates)
        hit = Hit(best.person_id, best.score, best.pattern, float(np.linalg.norm(projected[best.pattern])), best.length)
        return Neighbours(hit, others, self.templates)

    def _candidates(self, enrolled_as: int, pattern: int, probes: dict[int, NDArray[np.float32]]) -> list[_Candidate]:
        shelves, probe = self._catalogue.shelves, probes[pattern]
        shelf = shelves[enrolled_as]
        if rows := shelf.standing.get(pattern) or self._rare.rows(shelves, shelf, pattern):
            nearest = _nearest(shelf, shelf.scores([(rows, 1.0)], probe), COHORT + 1)
        else:
            nearest = _nearest(shelf, self._rare.estimate(shelf, pattern, probe), SHORTLIST)
        found = [_Candidate(score, shelf.person_ids[slot], slot, enrolled_as, pattern) for slot, score in nearest]
        if not rows:
            self._score_exactly(found, probes)
        return found

    def _score_exactly(self, candidates: list[_Candidate], probes: dict[int, NDArray[np.float32]]) -> None:
        by_pattern = defaultdict(list)
        for one in candidates:
            if not one.exact:
                by_pattern[one.pattern].append(one)
        for pattern, group in by_pattern.items():
            template_ids = [self._catalogue.shelves[one.enrolled_as].template_ids[one.slot] for one in group]
            embeddings = self._embeddings.recall(template_ids, pattern)
            scores, lengths = unit(embeddings) @ probes[pattern], np.linalg.norm(embeddings, axis=1)
            for one, score, length in zip(group, scores.tolist(), lengths.tolist(), strict=True):
                if math.isnan(score):
                    self._catalogue.remove(one.person_id, one.slot, one.enrolled_as)
                    raise _VanishedError
                one.score, one.exact, one.length = score, True, length

    def _lowest_threshold(self, pattern: int, templates: int) -> float:
        """No setting accepts a score below this, so near ties there are not worth reading maps for."""
        rarity = -math.log10(min(_LOOSEST_ATTEMPT_RATE / templates, LOOSEST_PAIR_RATE))
        return float(np.interp(rarity, self._rarities, self._calibration.scores[pattern]))


def _nearest(shelf: Shelf, scores: Scores, size: int) -> list[tuple[int, float]]:
    """Slots and scores: the `size` highest, then the highest of further people until the cohort is full."""
    count = size
    while True:
        slots, values = scores.highest(min(count, len(shelf)))
        nearest: list[tuple[int, float]] = []
        people: set[str] = set()
        for slot, score in zip(slots.tolist(), values.tolist(), strict=True):
            if len(nearest) < size or shelf.person_ids[slot] not in people:
                nearest.append((slot, score))
                people.add(shelf.person_ids[slot])
                if len(nearest) >= size and len(people) > COHORT:
                    return nearest
        if count >= len(shelf):
            return nearest
        count *= 4
