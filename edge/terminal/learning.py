"""Keeps a few recent looks of the people who get in, so that the door comes to know them as they dress."""

from collections import deque
from datetime import timedelta

import numpy as np
from msgspec.structs import replace

from edge.gallery.records import MAX_LOOKS, Template
from edge.gallery.thresholds import Verdict
from edge.recognizer import Recognizer
from edge.system.clock import Clock
from edge.terminal.evidence import Look
from edge.terminal.policy import is_masked
from edge.vision.embedding import unit

SURE_MARGIN = 0.05  # above the threshold, where no card vouches: a false accept seldom clears it by this much
CLEAR_LEAD = 0.15  # over the next person
FILLING_EVERY = timedelta(hours=12)  # a second look from the same shift would add little
REPLACING_EVERY = timedelta(days=7)


class Learner:
    """A look must match the enrolled photos alone. Earlier looks have no say, so no chain of them leads away."""

    def __init__(self, recognizer: Recognizer, clock: Clock) -> None:
        self._recognizer, self._clock = recognizer, clock
        self._offered: deque[tuple[str, Look, float]] = deque(maxlen=16)

    def offer(self, granted: Verdict, look: Look, *, by_card: bool) -> None:
        """For the loop's thread, which must not wait for the gallery."""
        assert granted.person_id and granted.threshold is not None
        self._offered.append((granted.person_id, look, granted.threshold + (0 if by_card else SURE_MARGIN)))

    def learn(self) -> None:
        """Store those of the offered looks that are worth it."""
        gallery = self._recognizer.gallery
        while self._offered:
            person_id, look, least_score = self._offered.popleft()
            templates = gallery.templates_of(person_id)
            if self._is_due(look, templates) and self._is_theirs(person_id, look, templates, least_score):
                template = Template.from_map(look.map, pattern=look.pattern, quality=look.quality)
                # Dated by a clock that had leapt, it would never expire.
                gallery.add_look(person_id, replace(template, created_at=self._clock.reached()))

    def _is_due(self, look: Look, templates: list[Template]) -> bool:
        learned = [template for template in templates if template.origin == "learned"]
        since = self._clock.reached() - (FILLING_EVERY if len(learned) < MAX_LOOKS else REPLACING_EVERY)
        return not any(one.created_at > since and is_masked(one.pattern) == is_masked(look.pattern) for one in learned)

    def _is_theirs(self, person_id: str, look: Look, templates: list[Template], least_score: float) -> bool:
        photos = [one.map.ravel() for one in templates if one.origin == "photo" and not one.pattern & ~look.pattern]
        if not photos:
            return False
        head = self._recognizer.analyzer.head
        enrolled = unit(head.embed(np.stack(photos), look.pattern).mean(axis=0))
        score = float(enrolled @ head.embed(look.map, look.pattern))
        with self._recognizer.turn:
            others = self._recognizer.index.search(look.map, look.pattern, person_id).others
        return score >= least_score and score - max(others, default=0.0) >= CLEAR_LEAD
