"""Runs `fleet sync` beside a terminal or a console, in a process of its own: a decision never waits for its work."""

import logging
import threading
from collections.abc import Callable
from importlib.util import find_spec

import msgspec

from edge.errors import ConfigError
from edge.gallery import lease
from edge.gallery.store import Gallery
from edge.system.processes import Child, Supervisor, python_command

TICK_S = 1.0
RESTART_S = 10.0

log = logging.getLogger(__name__)


class Vitals(msgspec.Struct, frozen=True):
    """What a running terminal tells the host about itself."""

    bundle: str | None = None
    problems: dict[str, str] = {}


class SyncProcess(Supervisor):
    """Idle until the gallery is in a fleet, and while it is a restored copy. The process ends with this one.

    Without `vitals` there is no terminal here, and a door's gallery is left for its terminal to sync.
    """

    def __init__(self, gallery: Gallery, vitals: Callable[[], Vitals] | None = None) -> None:
        self._gallery, self._vitals = gallery, vitals
        super().__init__("fleet", self._run, _warn, first_wait_s=RESTART_S, longest_wait_s=RESTART_S)

    def _run(self, stopping: threading.Event) -> None:
        gallery = self._gallery
        while gallery.is_copy or not (gallery.is_fleet_host or (self._vitals and lease.read(gallery))):
            if stopping.wait(TICK_S):
                return
        require_extra()
        # It commits as it goes, so it needs no time to finish.
        with Child(python_command("edge.fleet", gallery.folder.absolute(), gallery.key_file.path)) as child:
            while child.alive and not stopping.is_set():
                child.send_line(msgspec.json.encode(self._vitals() if self._vitals else Vitals()))
                stopping.wait(TICK_S)


def require_extra() -> None:
    if find_spec("nats") is None:
        raise ConfigError("a fleet needs the fleet extra: pip install '.[fleet]'")


def _warn(error: Exception) -> None:
    log.warning("fleet: cannot sync: %s", error)
