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

    def offer(self, look: Look, verdict: Verdict, *, by_card: bool) -> None:
        """A look that got in, with its own 1:1 verdict. It is stored later, since the loop must not wait for that."""
        assert verdict.person_id and verdict.threshold is not None
        sure = verdict.threshold + (0 if by_card else SURE_MARGIN)
        self._offered.append((verdict.person_id, look, max(sure, (verdict.runner_up or 0) + CLEAR_LEAD)))

    def learn(self) -> None:
        """Store those of the offered looks that are worth it."""
        gallery = self._recognizer.gallery
        while self._offered:
            person_id, look, least_score = self._offered.popleft()
            templates = gallery.templates_of(person_id)
            if self._is_due(look, templates) and self._score_by_photos(look, templates) >= least_score:
                template = Template.from_map(look.map, pattern=look.pattern, quality=look.quality)
                # Dated by a clock that had leapt, it would never expire.
                gallery.add_look(person_id, replace(template, created_at=self._clock.reached()))

    def _is_due(self, look: Look, templates: list[Template]) -> bool:
        learned = [template for template in templates if template.origin == "learned"]
        since = self._clock.reached() - (FILLING_EVERY if len(learned) < MAX_LOOKS else REPLACING_EVERY)
        return not any(one.created_at > since and is_masked(one.pattern) == is_masked(look.pattern) for one in learned)

    def _score_by_photos(self, look: Look, templates: list[Template]) -> float:
        photos = [one.map.ravel() for one in templates if one.origin == "photo" and not one.pattern & ~look.pattern]
        if not photos:
            return -1.0
        head = self._recognizer.analyzer.head
        enrolled = unit(head.embed(np.stack(photos), look.pattern).mean(axis=0))
        return float(enrolled @ head.embed(look.map, look.pattern))
