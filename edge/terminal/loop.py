"""The terminal: from camera to lock."""

import logging
import time
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from edge.bundle.patterns import COMMON_PATTERNS
from edge.cameras import Camera, CameraError, Frame, open_camera
from edge.errors import ConfigError
from edge.gallery.records import clean_text
from edge.gallery.thresholds import Verdict
from edge.system.clock import TimeSource
from edge.terminal.audit import AuditLog
from edge.terminal.card_entry import CardEntry
from edge.terminal.config import TerminalConfig
from edge.terminal.doors import Card, Mode, Status
from edge.terminal.doors.lock import hold_locked
from edge.terminal.events import Detail, Event
from edge.terminal.gate import Gate
from edge.terminal.housekeeping import Housekeeping
from edge.terminal.learning import Learner
from edge.terminal.metrics import Metrics, MetricsServer
from edge.terminal.policy import Policy, open_clock, open_recognizer
from edge.terminal.recorder import Listener, Recorder
from edge.terminal.screen import Message, Screen
from edge.terminal.systemd import ServiceManager
from edge.terminal.visits import Visits
from edge.vision.detection import Detection
from edge.vision.quality import Quality

FRAME_WAIT_S = 0.2
STALLED_S = 2.5
MAX_ENROLLING_S = 120.0
BLIND_WITHOUT = frozenset({"camera", "detection", "access", "loop"})

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The latest frame and what was made of it, for an administrator. Treat the arrays as read-only."""

    frame: Frame
    faces: list[Detection]
    visitor: Detection | None  # the one of `faces` that is at the door
    pattern: int | None  # the visitor's covered blocks
    quality: Quality | None
    verdict: Verdict | None  # of the visit's latest search
    attempts: int


class Terminal:
    """Open it with `with`, then call `run` on one thread. Every other method is safe from any thread."""

    def __init__(
        self, config: TerminalConfig, *, camera: Camera | None = None, time_source: TimeSource | None = None
    ) -> None:
        """`camera` replaces the one in the config, and must be live if that one is."""
        if camera is not None and camera.live != config.camera.live:
            raise ConfigError("a recording cannot stand in for a live camera, nor the reverse")
        self.config, self.metrics = config, Metrics()
        self.metrics_port: int | None = None
        self._given_camera, self._time_source = camera, time_source
        self._screen = Screen(panel_decides=config.doors.panel is not None)
        self._service = ServiceManager()
        self._presented: deque[tuple[Card | str, float]] = deque(maxlen=64)  # cards and keys, and when
        self._rehearsed: list[tuple[float, Card, str]] = []
        self._began_s = 0.0  # by the camera's time
        self._listeners: list[Listener] = [self._count, self._screen.follow]
        self._stopping = False  # a plain flag, which a signal handler can set without taking a lock
        self._snapshot: Snapshot | None = None
        self._progressed_at = self._frame_began_at = self._captured_at = time.monotonic()

    def __enter__(self) -> "Terminal":
        config = self.config
        with ExitStack() as resources, ExitStack() as starting:
            if config.doors.relay:  # a crash may have left it energised, and what follows is slow and may fail
                starting.enter_context(closing(hold_locked(config.doors.relay)))
            self.recognizer = resources.enter_context(open_recognizer(config))
            # BLAS's idle threads spin, and on a busy machine they take half of the loop's own core.
            resources.enter_context(threadpool_limits(1, "blas"))
            policy = Policy(config, self.recognizer)
            if problem := policy.problem():
                raise ConfigError(problem)
            self._camera = resources.enter_context(self._given_camera or open_camera(config.camera))
            gallery = self.recognizer.gallery
            self.audit = resources.enter_context(AuditLog(gallery))
            self._clock = open_clock(self.audit, config.access.clock, self._time_source)
            resources.callback(self._clock.publish, live=config.camera.live, running=False)
            recorder = Recorder(self.audit, config.doors, self._listeners)
            self._recorder, self._faults = resources.enter_context(closing(recorder)), recorder.faults
            starting.close()
            self._gate = resources.enter_context(
                closing(Gate(config, gallery, recorder, self._clock, self._screen, self.present_card, self.press_keys))
            )
            self._policy, self.learner = policy, Learner(self.recognizer, self._clock)
            self._visits = Visits(config, self.recognizer, policy, self._gate, self._faults, self.learner)
            self._card_entry = CardEntry(self.audit, self._gate, self._visits, self._faults, config.visit.card_s)
            self._warm_up()
            if config.camera.live and config.metrics.enabled:
                server = resources.enter_context(closing(MetricsServer(config.metrics, self.metrics, self.health)))
                self.metrics_port = server.port
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            self._gate.close()  # the lock before all else

    def run(self, *, real_time: bool = False) -> None:
        """Until `stop`, or the end of a file; the door is then locked. `real_time` plays a file at its own speed."""
        self._recorder.record(Event(type="started", reason=self._gate.mode, details=self._describe()))
        with ExitStack() as ending:
            ending.callback(self._finish)
            if self._camera.live:  # a replay erases nothing, and learns nothing
                lease = self._gate.access.lease
                chores = Housekeeping(self.config, self._recorder, self._clock, self._policy, lease, self.learner)
                ending.callback(chores.close)
            ending.callback(self._gate.close)
            self._service.notify("READY=1")
            self._progressed_at = began_at = time.monotonic()
            self._began_s = began_at if self._camera.live else 0.0
            while not (self._stopping or self._camera.ended):
                frame = self._camera.read(FRAME_WAIT_S)
                if frame and real_time and not self._camera.live:
                    self._wait_until(began_at + frame.time)
                self._step(frame)
        if not self._camera.live and (damage := self._camera.fault):
            raise CameraError(damage)

    def stop(self) -> None:
        self._stopping = True

    def listen(self, listener: Listener) -> None:
        """Call `listener` with each event, in order; ask before opening the terminal to miss none.

        The next decision waits for it, so it must only hand the event on.
        """
        self._listeners.append(listener)

    def unlock(self, actor: str, expires_at: float | None = None) -> None:
        """Raises DoorError if it is refused, as do `set_mode` and `end_lockdown`.

        A command that has not taken effect by `expires_at`, on `time.monotonic`, never does. A lockdown cannot expire.
        """
        self._gate.unlock(actor, expires_at)

    def set_mode(self, mode: Mode, actor: str, expires_at: float | None = None) -> None:
        """No mode ends a lockdown: whoever asks for one may not have heard of it."""
        self._gate.set_mode(mode, actor, expires_at)

    def end_lockdown(self, actor: str, expires_at: float | None = None) -> None:
        self._gate.end_lockdown(actor, expires_at)

    def enrolling(self, seconds: float, actor: str | None = None) -> None:
        """Somebody is being enrolled from this camera: decide on no face for this long. 0 ends it."""
        if seconds > 0 and not self._visits.enrolling:
            details: dict[str, Detail] = {"actor": clean_text(actor, "an actor")} if actor else {}
            self._recorder.record(Event(type="admin", reason="enrolment_at_door", details=details))
            self._screen.clear()
        self._visits.enrolling_until = time.monotonic() + min(seconds, MAX_ENROLLING_S)

    def present_card(self, card: Card, read_at: float | None = None) -> None:
        """`read_at` is on `time.monotonic`, and is now by default."""
        self._presented.append((card, read_at or time.monotonic()))

    def press_keys(self, keys: str, pressed_at: float | None = None) -> None:
        """As on a keypad: a PIN and then `#`."""
        self._presented.extend((key, pressed_at or time.monotonic()) for key in keys)

    def rehearse_card(self, card: Card, at_s: float, pin: str | None = None) -> None:
        """Before `run`: have a simulated door be given this card, this far into the run or the video."""
        if self.config.doors.has_real_output:
            raise ConfigError("only a simulated door can be given a card; a real one needs its reader")
        self._rehearsed.append((at_s, card, f"{pin}#" if pin else ""))
        self._rehearsed.sort(key=lambda planned: planned[0])

    def status(self) -> Status:
        return self._gate.doors.status()

    def snapshot(self) -> Snapshot | None:
        """None while the camera gives no picture."""
        return self._snapshot

    def screen(self) -> Message:
        message = self._message()
        return replace(message, text=self.config.screen_texts[message.state])

    def health(self) -> dict[str, str | None]:
        """What is wrong with each part, or None."""
        idle_s = time.monotonic() - self._progressed_at
        loop = f"no frame has been handled for {idle_s:.0f} s" if idle_s > STALLED_S else None
        always = dict.fromkeys(("audit", "clock", "disk", "detection"))
        just_now = {"loop": loop, "camera": self._camera.fault}  # the log waits to see that a camera stays back
        return always | self._gate.doors.health() | self._faults.problems() | just_now

    def _message(self) -> Message:
        if (mode := self._gate.mode) != "normal":
            return Message(mode)
        if self._screen.last_grant_was_remote and self.status().unlocked:
            return Message("unlocked")
        if verdict := self._screen.verdict():
            return verdict
        if self._card_entry.awaits_pin:
            return Message("enter_pin")
        if any(problem for part, problem in self.health().items() if part in BLIND_WITHOUT):
            return Message("out_of_service")
        return Message("enrolling" if self._visits.enrolling else self._visits.prompt)

    def _step(self, frame: Frame | None) -> None:
        self._frame_began_at = time.monotonic()
        if frame or self._camera.live:
            self._faults.settle(frame.time if frame else self._frame_began_at)
        self._faults.report("camera", self._camera.fault)
        try:
            self._decide(frame)
        except Exception as error:
            if not self._faults.reported(error):
                if not self._faults.has("frame"):
                    log.exception("unexpected error in a frame")
                self._faults.report("frame", str(error) or type(error).__name__)
            self._visits.abandon_frame()
        else:
            self._faults.report("frame", None)
            # A reported camera fault counts as progress: the camera reconnects by itself, and a restart would not help.
            if frame or self._camera.fault:
                self._progressed_at = time.monotonic()
                self._service.progress()
        if frame:
            self.metrics.time("frame", time.monotonic() - self._frame_began_at)
            self._snapshot = self._take_snapshot(frame)
        elif self._camera.fault:
            self._snapshot = None

    def _decide(self, frame: Frame | None) -> None:
        if frame or self._camera.live:
            now_s = frame.time if frame else time.monotonic()
            self._visits.advance(now_s)
            self._take_cards(now_s)
        if frame:
            self._captured_at = frame.time if self._camera.live else self._frame_began_at
            self._visits.observe(frame)

    def _take_cards(self, now_s: float) -> None:
        self._card_entry.advance(now_s)
        if self._rehearsed and now_s - self._began_s >= self._rehearsed[0][0]:
            _, card, keys = self._rehearsed.pop(0)
            self.present_card(card)
            self.press_keys(keys)
        while self._presented:
            presented, at = self._presented.popleft()
            if isinstance(presented, Card):
                self._card_entry.read(presented, at, now_s)
            else:
                self._card_entry.press(presented, at)

    def _take_snapshot(self, frame: Frame) -> Snapshot:
        visits = self._visits
        seen, attempts = visits.visitor and visits.inspection, visits.visit.attempts if visits.visit else []
        pattern, quality = (seen.face.pattern, seen.quality) if seen else (None, None)
        verdict = attempts[-1].verdict if attempts else None
        return Snapshot(frame, visits.faces, visits.visitor, pattern, quality, verdict, len(attempts))

    def _count(self, event: Event) -> None:
        self.metrics.count(event)
        if event.type == "granted" and event.frame is not None:
            self.metrics.time("decision", time.monotonic() - self._captured_at)

    def _warm_up(self) -> None:
        """Build the common indexes now, not while the first visitor's frame goes stale."""
        face_map = self.recognizer.analyzer.maps(np.full((1, 112, 112, 3), 128, np.uint8))[0]
        for pattern in COMMON_PATTERNS:
            self._service.notify("EXTEND_TIMEOUT_USEC=300000000")
            self.recognizer.judge(face_map, pattern)

    def _wait_until(self, moment: float) -> None:
        while not self._stopping and (left_s := moment - time.monotonic()) > 0:
            time.sleep(min(left_s, FRAME_WAIT_S))

    def _describe(self) -> dict[str, Detail]:
        return {
            "camera": self._camera.name,
            "bundle": self.recognizer.bundle.manifest.name,
            "factors": "card_and_face" if self._policy.needs_card() else "face",
            "liveness": self._policy.checks_liveness,
            "false_accept_rate": self.config.access.false_accept_rate,
            "templates": self.recognizer.gallery.template_count(),
        }

    def _finish(self) -> None:
        self._service.notify("STOPPING=1")
        self._visits.end()
        self._recorder.record(Event(type="stopped", reason="end_of_file" if self._camera.ended else "asked"))
