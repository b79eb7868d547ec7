"""A live camera: the newest frame only, and reconnection for as long as it is open."""

import contextlib
import threading
import time

from edge.cameras.base import Camera, CameraError, Frame
from edge.cameras.connection import Connection
from edge.cameras.geometry import straightened
from edge.cameras.health import FROZEN, Health
from edge.cameras.settings import CameraSettings
from edge.system.network import client_context
from edge.system.processes import Supervisor

FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = 1.5


class LiveCamera(Camera):
    live = True

    def __init__(self, settings: CameraSettings) -> None:
        if settings.kind == "rtsp":  # a wrong file stops the start, where an absent camera does not
            settings.address()
        if settings.ca_file:
            client_context("camera", settings.ca_file)
        self.name = settings.name
        self._settings = settings
        self._health = Health(settings, time.monotonic())
        self._newest: Frame | None = None
        self._count = 0
        self._arrived = threading.Condition()
        self._reader = Supervisor(
            "camera",
            self._connect,
            lambda error: self._health.lost(str(error)),
            first_wait_s=FIRST_RETRY_S,
            longest_wait_s=LONGEST_RETRY_S,
        )

    def read(self, timeout: float | None = None) -> Frame | None:
        with self._arrived:
            ready = self._arrived.wait_for(lambda: self.ended or self._has_fresh_frame(), timeout)
            frame, self._newest = self._newest, None
        return frame if ready and not self.ended else None

    @property
    def ended(self) -> bool:
        return self._reader.stopping.is_set()

    @property
    def fault(self) -> str | None:
        symptom = None if self.ended else self._health.fault(time.monotonic())
        return f"{self.name}: {symptom}" if symptom else None

    def close(self) -> None:
        self._reader.stopping.set()
        with self._arrived:
            self._arrived.notify_all()
        self._reader.close()

    def _has_fresh_frame(self) -> bool:
        return self._newest is not None and time.monotonic() - self._newest.time <= self._settings.max_age_s

    def _connect(self, closing: threading.Event) -> None:
        with contextlib.closing(Connection(self._settings, closing)) as connection:
            self._relay(connection)

    def _relay(self, connection: Connection) -> None:
        settings, connected = self._settings, time.monotonic()
        deadline = connected + settings.open_timeout_s
        while True:
            image, captured = connection.receive(deadline)
            now = time.monotonic()
            if now - captured > settings.max_age_s:
                continue
            deadline = now + settings.read_timeout_s
            if self._health.accept(image, now):
                frame = Frame(straightened(image, settings), self._count, captured)
                with self._arrived:
                    self._newest = frame
                    self._arrived.notify_all()
            elif self._health.fault(now) == FROZEN and now - connected > settings.frozen_timeout_s:
                raise CameraError(FROZEN)
            self._count += 1
