"""Finds the nearest people under a mask: INT8 rows choose the candidates, and stored maps give the final score."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import attrgetter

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
from edge.gallery.index.probe import Embedding, Probe
from edge.gallery.index.rare import RarePatterns
from edge.gallery.matches import Hit, Neighbours
from edge.gallery.store import Gallery
from edge.gallery.thresholds import LOOSEST_ATTEMPT_RATE, Thresholds
from edge.vision.embedding import MaskedHead

RUNNERS_UP = 32  # other people reported beside the best, where there is no cohort
SHORTLIST = 192  # people scored exactly where a pattern has no index
CATCH_UP_SECONDS = 0.2  # the most that a search spends on the maps of people added elsewhere
_NEAR_TIE = 0.075
_INT8_DOUBT = 0.005  # about five standard deviations of an INT8 score's error
_REMEMBERED = 4096
_score = attrgetter("score")


@dataclass(slots=True)
class _Candidate:
    score: float
    person_id: str
    group: Group
    pattern: int
    embedding: Embedding | None = None  # once the score is exact


class _VanishedError(Exception):
    """A candidate's template left the gallery during the search."""


class MaskedIndex:
    """One thread at a time may use an index. Close it before its gallery and its back end."""

    def __init__(self, gallery: Gallery, bundle: Bundle, head: MaskedHead, backend: Backend) -> None:
        manifest = bundle.manifest
        self._gallery, self._calibration, device = gallery, manifest.calibration, backend.accelerator
        self._project = partial(head.project_by, device.head_product) if device else head.project_one
        self._loosest = Thresholds(manifest.calibration, LOOSEST_ATTEMPT_RATE)
        self._cohort = Cohort(bundle, backend) if manifest.calibration.cohort else None
        self._runners_up = NEAREST if self._cohort else RUNNERS_UP
        sizes = math.prod(manifest.map_shape), manifest.embedding_size
        self._embeddings = StoredEmbeddings(gallery, head, self._project, *sizes)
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
        with self._committed():
            self._catalogue.refresh(seconds, first)

    def probe(self, face_map: NDArray[np.float32]) -> Probe:
        """Any thread may make one and embed it. The map must not change afterwards."""
        return Probe.of(face_map, self._project)

    def search(
        self, face: NDArray[np.float32] | Probe, pattern: int, claimed: str | None = None, *, without: str | None = None
    ) -> Neighbours:
        """`pattern` is a calibrated one. With `claimed`, the best is that person, however near the others are.

        The person `without` is left out, as when their own new photo is checked against everybody else.
        """
        if pattern not in self._calibration.scores:
            raise ValueError(f"pattern {pattern} is not calibrated; widen it first")
        probe = face if isinstance(face, Probe) else self.probe(face)
        with self._committed():
            while True:
                self._catalogue.refresh(CATCH_UP_SECONDS, claimed)
                try:
                    return self._search(probe, pattern, claimed, without)
                except _VanishedError:
                    continue  # that template is out of the index now, so this ends

    def compare(self, probe_map: NDArray[np.float32], enrolled_map: NDArray[np.float32], pattern: int) -> Neighbours:
        """As a search of a gallery that holds only this one face."""
        probe, enrolled = (self.probe(one).under(pattern) for one in (probe_map, enrolled_map))
        score, near = probe.cosine(enrolled), None
        if (cohort := self._cohort) and not math.isnan(score):
            sides = ((probe, False), (enrolled, True))
            near = sum(nearness(cohort.highest(side, pattern, covered=covered)) for side, covered in sides) / 2
        hit = Hit("", score, pattern, probe.length, enrolled.length, near, pattern != CLEAR)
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

    def _committed(self) -> AbstractContextManager[None]:
        """The caller's own transaction may yet be undone."""
        if self._closed:
            raise GalleryError("the search index is closed")
        return self._gallery.database.aside()

    def _search(self, probe: Probe, pattern: int, claimed: str | None, without: str | None) -> Neighbours:
        partitions, people = self._catalogue.partitions, self.people
        joint, found = {}, list[_Candidate]()  # the first has the mask for each partition that can be searched
        for enrolled, partition in partitions.items():
            if partition and (both := self._calibration.widen(pattern | enrolled)) is not None:
                if math.isnan(probe.under(both).length):
                    return Neighbours(None, np.zeros(0, np.float32), people)
                joint[enrolled] = both
                found += self._candidates(enrolled, both, probe, without)
        if claimed is None:
            least = max([one.score for one in found], default=0.0) - _INT8_DOUBT
            contenders = [one for one in found if one.score >= least]
        else:
            places = [place for place in self._catalogue.places(claimed) if place[1] in joint]
            contenders = [_Candidate(0.0, claimed, partitions[e].groups[slot], joint[e]) for slot, e in places]
        self._score_exactly(contenders, probe)
        best = max(contenders, key=_score, default=None)

        person_id = best.person_id if best else claimed
        others = self._scores_of(rivals := [one for one in found if one.person_id != person_id])
        hit = self._hit(best, probe.under(best.pattern), others) if best else None
        if hit and others and others[0] >= (least := hit.score - _NEAR_TIE):
            # No setting accepts less than this, so near ties below it are not worth reading maps for.
            bar = (hit.nearness or 0) + self._loosest.margin(hit.pattern, 1 if claimed else people)
            if hit.score >= bar:
                self._score_exactly([one for one in rivals if one.score >= least], probe)
                others = self._scores_of(rivals)
        return Neighbours(hit, np.array(others, np.float32), people)

    def _scores_of(self, rivals: list[_Candidate]) -> list[float]:
        """The highest of each of the nearest people, falling."""
        by_person = {one.person_id: one.score for one in sorted(rivals, key=_score)}
        return sorted(by_person.values(), reverse=True)[: self._runners_up]

    def _hit(self, best: _Candidate, probe: Embedding, others: list[float]) -> Hit:
        assert best.embedding is not None
        lengths, pattern, near = (probe.length, best.embedding.length), best.pattern, None
        if self._cohort:
            near_probe = nearness(self._cohort.highest(probe, pattern, covered=False) + others)
            near = (near_probe + self._nearness_of(best.person_id, best.group, pattern, self._catalogue.version)) / 2
        return Hit(best.person_id, best.score, pattern, *lengths, near, covered_share(best.group, pattern))

    def _enrolled_nearness(self, person_id: str, group: Group, pattern: int, version: int) -> float:
        """To covered strangers and to the site's other people. It holds until the catalogue's `version` changes."""
        assert self._cohort
        [embedding] = self._embeddings.recall([group], pattern)
        highest = self._cohort.highest(embedding, pattern, covered=True)
        for partition in self._catalogue.partitions.values():
            if partition and partition.common:
                rows = partition.common[closest(pattern, partition.common)]
                slots, scores = partition.scores([(rows, 1.0)], embedding).highest(min(NEAREST + 1, len(partition)))
                nearest = zip(slots.tolist(), scores.tolist(), strict=True)
                highest += [score for slot, score in nearest if partition.person_ids[slot] != person_id]
        return nearness(highest)

    def _candidates(self, enrolled_as: int, pattern: int, probe: Probe, without: str | None) -> list[_Candidate]:
        partitions, embedding = self._catalogue.partitions, probe.under(pattern)
        partition = partitions[enrolled_as]
        if rows := partition.common.get(pattern) or self._rare.rows(partitions, partition, pattern):
            scores, count = partition.scores([(rows, 1.0)], embedding), self._runners_up + 2  # the best, and `without`
        else:
            scores, count = self._rare.estimate(partition, pattern, embedding), SHORTLIST
        slots, values = scores.highest(min(count, len(partition)))
        found = [
            _Candidate(score, person_id, partition.groups[slot], pattern)
            for slot, score in zip(slots.tolist(), values.tolist(), strict=True)
            if (person_id := partition.person_ids[slot]) != without
        ]
        if not rows:
            self._score_exactly(found, probe)
        return found

    def _score_exactly(self, candidates: list[_Candidate], probe: Probe) -> None:
        by_pattern = defaultdict(list)
        for one in candidates:
            if one.embedding is None:
                by_pattern[one.pattern].append(one)
        for pattern, alike in by_pattern.items():
            cosine = probe.under(pattern).cosine
            for one, embedding in zip(
                alike, self._embeddings.recall([one.group for one in alike], pattern), strict=True
            ):
                score = cosine(embedding)
                if len(photos := tuple([entry for entry in one.group if not entry.learned])) < len(one.group):
                    own = cosine(*self._embeddings.recall([photos], pattern))
                    score = float(np.clip(score, own, own + MOST_LEARNED_GAIN))
                if math.isnan(score):
                    self._catalogue.remove(one.person_id)
                    raise _VanishedError
                one.score, one.embedding = score, embedding
