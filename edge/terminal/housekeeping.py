"""Slow chores, on a thread of their own so that the door never waits for them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from edge.gallery.capacity import declare
from edge.gallery.lease_watch import LeaseWatch
from edge.gallery.timekeeping import TerminalClock
from edge.terminal.config import TerminalConfig
from edge.terminal.learning import Learner
from edge.terminal.pictures import RefusalPictures
from edge.terminal.policy import Policy
from edge.terminal.recorder import Recorder

TICK_S = 1.0
PURGE_EVERY_S = 600.0


class Housekeeping:
    def __init__(
        self,
        config: TerminalConfig,
        recorder: Recorder,
        clock: TerminalClock,
        policy: Policy,
        lease: LeaseWatch,
        learner: Learner,
    ) -> None:
        self._config, self._learner = config, learner
        self._audit, self._gallery = recorder.audit, recorder.audit.gallery
        self._recorder, self._clock, self._policy, self._lease = recorder, clock, policy, lease
        self._purge_due = 0.0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="housekeeping", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        pictures = RefusalPictures(self._gallery)
        while True:
            self._chore("upkeep", self._check)
            self._chore("tally", self._lease.keep_count)
            if self._audit.reserve_left >= 1:  # a full disk's reserve is for grants and revocations
                self._chore("rules", lambda: declare(self._gallery, self._policy.rules()))
                self._chore("learning", self._learner.learn)
            if time.monotonic() >= self._purge_due:
                self._purge_due = time.monotonic() + PURGE_EVERY_S
                self._chore("purge", lambda: self._gallery.purge_due(self._clock.reached()))
                self._chore("retention", self._prune)
                self._chore("expiry", lambda: pictures.drop_expired(self._config.audit.refusal_picture_days))
                self._chore("anchor", self._audit.anchor)
            if self._closing.wait(TICK_S):
                return

    def _chore(self, part: str, chore: Callable[[], object]) -> None:
        with suppress(Exception), self._recorder.faults.guard(part):  # the guard reports it
            chore()

    def _check(self) -> None:
        faults = self._recorder.faults
        faults.report("clock", self._clock.problem())
        self._clock.publish(live=True)
        faults.report("access", self._policy.problem())
        faults.report("roster", self._lease.problem())
        reserve = self._audit.reserve_left
        faults.report("disk", None if reserve >= 1 else f"the disk is full; {reserve:.0%} of the log's reserve is left")
        self._recorder.flush()
        self._audit.sync()

    def _prune(self) -> None:
        if days := self._config.audit.retention_days:
            self._audit.prune(self._clock.reached() - timedelta(days=days), actor="retention")
