"""Everything that the routes work on, and its one owner."""

import itertools
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from edge.backends import open_backend
from edge.enrolment import Enroller, open_enroller
from edge.errors import FacelatchError
from edge.gallery.access import AccessCheck
from edge.gallery.bundles import bundle_for
from edge.gallery.records import utc_now
from edge.gallery.store import Gallery
from edge.recognizer import Recognizer
from edge.terminal.aim import examine_picture
from edge.terminal.audit import AuditLog
from edge.terminal.readiness import Finding
from edge.vision.analyzer import Analyzer
from edge.web.accounts import Accounts
from edge.web.door_client import Cached, DoorClient
from edge.web.errors import WebError
from edge.web.imports import Imports
from edge.web.live import LiveView, live_view
from edge.web.settings import ServerSettings
from edge.web.workspace import Workspace

SAMPLE_S = 5.0
SAMPLES = 720
ROUNDS_A_PURGE = 12
PICTURE_CHECK_S = 2.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Percentiles:
    """Of the latest 1,000 timings, in milliseconds."""

    p50: float
    p99: float
    max: float


@dataclass(frozen=True)
class Sample:
    time: datetime
    frame: Percentiles | None
    decision: Percentiles | None


class Services:
    def __init__(self, settings: ServerSettings, door: DoorClient | None = None) -> None:
        self.settings, self._door, self.has_door = settings, door, door is not None
        self.key_file = Path(settings.key_file) if settings.key_file else None
        self.bundle = bundle_for(Path(settings.gallery), settings.bundle, self.key_file)
        self.started_at, self.closing = utc_now(), threading.Event()
        self.history: deque[Sample] = deque(maxlen=SAMPLES)
        self.well_aimed = False  # when the live view last saw somebody at the door
        self.password_turn = threading.Lock()  # each hash takes 64 MiB, and attempts are counted in order
        self._faces_turn, self._loading = threading.Lock(), threading.Lock()
        with ExitStack() as resources:
            space = self.bundle.manifest.feature_space
            self.gallery = Gallery.open_or_create(Path(settings.gallery), space, key_file=self.key_file)
            resources.enter_context(self.gallery)
            self.audit = resources.enter_context(AuditLog(self.gallery))
            self.is_copy = self.gallery.is_copy
            self.access = AccessCheck(self.gallery)
            self.accounts = resources.enter_context(closing(Accounts(self.audit)))
            self.workspace = resources.enter_context(closing(Workspace()))
            self._networks = resources.enter_context(ExitStack())
            self.imports = resources.enter_context(closing(Imports(self.workspace, self.gallery, self.enroller)))
            self.live = Cached(self._live_view)
            self.picture_faults = Cached(self._picture_faults, PICTURE_CHECK_S)
            self.counts = Cached(lambda: (self.gallery.count(), self.gallery.template_count()), 1.0)
            self._resources = resources.pop_all()
        self._chores = threading.Thread(target=self._do_chores, name="web chores", daemon=True)
        self._chores.start()

    @property
    def door(self) -> DoorClient:
        if self._door is None:
            raise WebError(409, "this server has no door; that needs `facelatch run` with a [web] section or --port")
        return self._door

    @contextmanager
    def recognizer(self) -> Iterator[Recognizer]:
        """Not the door's. It loads on first use. The turn covers decoding, so one picture is in memory at a time."""
        with self._faces_turn:
            self._recognizer.index.refresh()
            yield self._recognizer

    def enroller(self) -> Enroller:
        with self._loading:
            return self._enroller

    def close(self) -> None:
        self.closing.set()
        self._chores.join()
        self._resources.close()

    @cached_property
    def _recognizer(self) -> Recognizer:
        rate = self.settings.false_accept_rate
        return self._networks.enter_context(Recognizer(self.settings.gallery, false_accept_rate=rate, **self._options))

    @cached_property
    def _enroller(self) -> Enroller:
        return self._networks.enter_context(open_enroller(self.settings.gallery, **self._options))

    @cached_property
    def _analyzer(self) -> Analyzer:
        """For the camera's picture, which needs no index of the gallery."""
        return Analyzer(self.bundle, self._networks.enter_context(closing(open_backend(self.bundle, "cpu", threads=1))))

    @property
    def _options(self) -> dict[str, Any]:
        settings = self.settings
        return {"bundle": settings.bundle, "backend": settings.backend, "key_file": self.key_file, "threads": 1}

    def _picture_faults(self) -> list[Finding]:
        latest = self.door.observation.get()
        findings = examine_picture(self._analyzer, latest[1]) if latest else []
        return [finding for finding in findings if finding.status in ("warning", "failed")]

    def _live_view(self) -> LiveView | None:
        view = live_view(self.door.observation.get(), self.gallery, self.access, self.bundle)
        if view and view.visitor and view.visitor.quality:
            self.well_aimed = not view.hints
        return view

    def _do_chores(self) -> None:
        _attempt(lambda: self.gallery.search(limit=1))  # reads every name now, not during the first search
        for round_number in itertools.count():
            _attempt(self.imports.tidy)
            if self.has_door:
                _attempt(self._sample)
            elif round_number % ROUNDS_A_PURGE == 0:
                _attempt(self._purge)
            if self.closing.wait(SAMPLE_S):
                return

    def _purge(self) -> None:
        """Beside a door, the terminal does this."""
        self.gallery.purge_due(self.access.clock.remember())

    def _sample(self) -> None:
        timings = {name: Percentiles(**figures) for name, figures in self.door.timings().items()}
        self.history.append(Sample(utc_now(), timings.get("frame"), timings.get("decision")))


def _attempt(chore: Callable[[], object]) -> None:
    try:
        chore()
    except (FacelatchError, OSError) as error:
        log.debug("a chore failed: %s", error)  # the health page and the routes report the same fault
