"""Finds the nearest people under a mask: INT8 rows choose the candidates, and stored maps give the final score."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Backend
from edge.bundle import Bundle
from edge.bundle.patterns import CLEAR, closest
from edge.errors import GalleryError
from edge.gallery.index.catalogue import Catalogue
from edge.gallery.index.cohort import NEAREST, Cohort, nearness
from edge.gallery.index.embeddings import StoredEmbeddings
from edge.gallery.index.means import MOST_LEARNED_GAIN, Group, covered_share
from edge.gallery.index.rare import RarePatterns
from edge.gallery.matches import Hit, Neighbours
from edge.gallery.store import Gallery
from edge.gallery.thresholds import LOOSEST_ATTEMPT_RATE, Thresholds
from edge.vision.embedding import MaskedHead, unit

RUNNERS_UP = 32  # other people reported beside the best, where there is no cohort
SHORTLIST = 192  # people scored exactly where a pattern has no index
CATCH_UP_SECONDS = 0.2  # the most that a search spends on the maps of people added elsewhere
_NEAR_TIE = 0.075
_INT8_DOUBT = 0.005  # about five standard deviations of an INT8 score's error
_REMEMBERED = 4096

Probes = dict[int, NDArray[np.float32]]  # unit vectors, by pattern


@dataclass(slots=True)
class _Candidate:
    score: float
    person_id: str
    group: Group
    pattern: int
    embedding: NDArray[np.float32] | None = None  # once the score is exact


class _VanishedError(Exception):
    """A candidate's template left the gallery during the search."""


class MaskedIndex:
    """One thread at a time may use an index. Close it before its gallery and its back end."""

    def __init__(self, gallery: Gallery, bundle: Bundle, head: MaskedHead, backend: Backend) -> None:
        manifest = bundle.manifest
        self._gallery, self._calibration, device = gallery, manifest.calibration, backend.accelerator
        self.project = partial(head.project_by, device.head_product) if device else head.project
        self._loosest = Thresholds(manifest.calibration, LOOSEST_ATTEMPT_RATE)
        self._cohort = Cohort(bundle, backend) if manifest.calibration.cohort else None
        self._runners_up = NEAREST if self._cohort else RUNNERS_UP
        self._embeddings = StoredEmbeddings(gallery, head, math.prod(manifest.map_shape), manifest.embedding_size)
        self._catalogue = Catalogue(gallery, bundle, self._embeddings, backend)
        self._rare = RarePatterns(bundle, self._embeddings, backend)
        self._nearness_of = lru_cache(_REMEMBERED)(self._enrolled_nearness)
        self._closed = False
        try:
            self.refresh()
        except BaseException:
            self.close()
            raise

    @property
    def people(self) -> int:
        """Those who have a template, as of the last search or refresh."""
        return len(self._catalogue)

    def refresh(self, seconds: float = math.inf, first: str | None = None) -> None:
        """Take in every committed removal, and additions for about `seconds`, beginning with the person `first`."""
        if self._closed:
            raise GalleryError("the search index is closed")
        with self._gallery.database.aside():  # the caller's own transaction may yet be undone
            self._catalogue.refresh(seconds, first)

    def search(
        self, probe_map: NDArray[np.float32], pattern: int, claimed: str | None = None, *, without: str | None = None
    ) -> Neighbours:
        """`pattern` is a calibrated one. With `claimed`, the best is that person, however near the others are.

        The person `without` is left out, as when their own new photo is checked against everybody else.
        """
        if pattern not in self._calibration.scores:
            raise ValueError(f"pattern {pattern} is not calibrated; widen it first")
        while True:
            self.refresh(CATCH_UP_SECONDS, claimed)
            try:
                with self._gallery.database.aside():
                    return self._search(np.asarray(probe_map, np.float32).ravel(), pattern, claimed, without)
            except _VanishedError:
                continue  # that template is out of the index now, so this ends

    def compare(self, probe_map: NDArray[np.float32], enrolled_map: NDArray[np.float32], pattern: int) -> Neighbours:
        """As a search of a gallery that holds only this one face."""
        probe, enrolled = projected = np.array([self.project(one, pattern) for one in (probe_map, enrolled_map)])
        lengths, near = np.linalg.norm(projected, axis=1).tolist(), None
        if cohort := self._cohort:
            sides = ((unit(probe), False), (unit(enrolled), True))
            near = sum(nearness(cohort.highest(side, pattern, covered=covered)) for side, covered in sides) / 2
        hit = Hit("", float(unit(probe) @ unit(enrolled)), pattern, lengths[0], lengths[1], near, pattern != CLEAR)
        return Neighbours(hit, np.zeros(0, np.float32), 1)

    def forget(self) -> None:
        """Drop what is remembered of the people who were found lately."""
        self._nearness_of.cache_clear()
        self._embeddings.forget()

    def assume(self, person_id: str, faces: Iterable[tuple[NDArray[np.float32], int]]) -> None:
        """Search as if the person had these faces too, until the gallery next reports a change to them.

        Each is an embedding and its pattern. It has no map here, so it stands as it is under every mask.
        """
        self._catalogue.assume(person_id, faces)

    def close(self) -> None:
        self._closed = True
        self.forget()
        self._catalogue.close()
        if self._cohort:
            self._cohort.close()

    def _search(
        self, probe_map: NDArray[np.float32], pattern: int, claimed: str | None, without: str | None
    ) -> Neighbours:
        nobody = Neighbours(None, np.zeros(0, np.float32), self.people)
        if not 0 < np.abs(probe_map).max() < np.inf:
            return nobody
        partitions = self._catalogue.partitions
        widened = {enrolled: self._calibration.widen(pattern | enrolled) for enrolled in partitions}
        joint = {enrolled: both for enrolled, both in widened.items() if both is not None and partitions[enrolled]}
        projected = {both: self.project(probe_map, both) for both in set(joint.values())}
        probes = {both: unit(probe) for both, probe in projected.items()}
        if not all(np.isfinite(probe).all() for probe in probes.values()):
            return nobody

        nearest = (one for enrolled, both in joint.items() for one in self._candidates(enrolled, both, probes))
        found = [one for one in nearest if one.person_id != without]
        if claimed is None:
            top = max((one.score for one in found), default=0.0)
            contenders = [one for one in found if one.score >= top - _INT8_DOUBT]
        else:
            places = [place for place in self._catalogue.places(claimed) if place[1] in joint]
            contenders = [_Candidate(0.0, claimed, partitions[e].groups[slot], joint[e]) for slot, e in places]
        self._score_exactly(contenders, probes)
        best = max(contenders, key=lambda one: one.score, default=None)

        rivals = [one for one in found if one.person_id != (best.person_id if best else claimed)]
        if best is None:
            return Neighbours(None, self._scores_of(rivals), self.people)
        hit = self._hit(best, projected[best.pattern], others := self._scores_of(rivals))
        # No setting accepts less than this, so near ties below it are not worth reading maps for.
        could_match = hit.score >= (hit.nearness or 0) + self._loosest.margin(
            hit.pattern, 1 if claimed else self.people
        )
        if could_match and (tied := [one for one in rivals if one.score >= hit.score - _NEAR_TIE]):
            self._score_exactly(tied, probes)
            others = self._scores_of(rivals)
        return Neighbours(hit, others, self.people)

    def _scores_of(self, rivals: list[_Candidate]) -> NDArray[np.float32]:
        """The highest of each of the nearest people, falling."""
        by_person = {one.person_id: one.score for one in sorted(rivals, key=lambda one: one.score)}
        return np.array(sorted(by_person.values(), reverse=True)[: self._runners_up], np.float32)

    def _hit(self, best: _Candidate, probe: NDArray[np.float32], others: NDArray[np.float32]) -> Hit:
        assert best.embedding is not None
        lengths, pattern = (math.sqrt(probe @ probe), math.sqrt(best.embedding @ best.embedding)), best.pattern
        near = None
        if self._cohort:
            near_probe = nearness(self._cohort.highest(probe / lengths[0], pattern, covered=False), others)
            near = (near_probe + self._nearness_of(best.person_id, best.group, pattern, self._catalogue.version)) / 2
        return Hit(best.person_id, best.score, pattern, *lengths, near, covered_share(best.group, pattern))

    def _enrolled_nearness(self, person_id: str, group: Group, pattern: int, version: int) -> float:
        """To covered strangers and to the site's other people. It holds until the catalogue's `version` changes."""
        assert self._cohort
        [embedding] = unit(self._embeddings.recall([group], pattern))
        highest = [self._cohort.highest(embedding, pattern, covered=True)]
        for partition in self._catalogue.partitions.values():
            if partition and partition.common:
                rows = partition.common[closest(pattern, partition.common)]
                slots, scores = partition.scores([(rows, 1.0)], embedding).highest(min(NEAREST + 1, len(partition)))
                highest.append(scores[[partition.person_ids[slot] != person_id for slot in slots.tolist()]])
        return nearness(*highest)

    def _candidates(self, enrolled_as: int, pattern: int, probes: Probes) -> list[_Candidate]:
        partitions, probe = self._catalogue.partitions, probes[pattern]
        partition = partitions[enrolled_as]
        if rows := partition.common.get(pattern) or self._rare.rows(partitions, partition, pattern):
            scores, count = partition.scores([(rows, 1.0)], probe), self._runners_up + 2  # the best, and one left out
        else:
            scores, count = self._rare.estimate(partition, pattern, probe), SHORTLIST
        nearest = zip(*(part.tolist() for part in scores.highest(min(count, len(partition)))), strict=True)
        found = [
            _Candidate(score, partition.person_ids[slot], partition.groups[slot], pattern) for slot, score in nearest
        ]
        if not rows:
            self._score_exactly(found, probes)
        return found

    def _score_exactly(self, candidates: list[_Candidate], probes: Probes) -> None:
        by_pattern = defaultdict(list)
        for one in candidates:
            if one.embedding is None:
                by_pattern[one.pattern].append(one)
        for pattern, alike in by_pattern.items():
            embeddings = self._embeddings.recall([one.group for one in alike], pattern)
            scores = (unit(embeddings) @ probes[pattern]).tolist()
            for one, embedding, score in zip(alike, embeddings, scores, strict=True):
                if (photos := tuple(entry for entry in one.group if not entry.learned)) != one.group:
                    own = unit(self._embeddings.recall([photos], pattern)[0]) @ probes[pattern]
                    score = float(np.clip(score, own, own + MOST_LEARNED_GAIN))
                if math.isnan(score):
                    self._catalogue.remove(one.person_id)
                    raise _VanishedError
                one.score, one.embedding = score, embedding
