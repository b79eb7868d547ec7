"""Runs `fleet sync` beside a terminal or a console, in a process of its own: a decision never waits for its work."""

import logging
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec

from edge.errors import FacelatchError
from edge.fleet.registry import Registry
from edge.gallery import lease
from edge.gallery.store import Gallery

TICK_S = 1.0
RESTART_S = 10.0

log = logging.getLogger(__name__)


class Vitals(msgspec.Struct, frozen=True):
    """What a running terminal tells the host about itself."""

    bundle: str | None = None
    problems: dict[str, str] = {}


class Companion:
    """Idle until the gallery is in a fleet. The process ends with this one, when its standard input closes.

    Without `vitals` there is no terminal here, and a door's gallery is left for its terminal to sync.
    """

    def __init__(self, gallery: Gallery, vitals: Callable[[], Vitals] | None = None) -> None:
        self._gallery, self._vitals = gallery, vitals
        self._closing = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._supervise, name="fleet", daemon=True)
        self._thread.start()

    def __enter__(self) -> "Companion":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closing.set()
        while self._thread.is_alive():
            if self._process:
                self._process.kill()  # it commits as it goes, so there is nothing for it to finish
            self._thread.join(0.1)

    def _supervise(self) -> None:
        while not self._closing.is_set():
            try:
                wanted = Registry.exists(self._gallery.folder) or bool(self._vitals and lease.read(self._gallery))
                if wanted:
                    self._run()
            except (FacelatchError, OSError) as error:
                wanted = True
                log.warning("fleet: cannot sync: %s", error)
            self._closing.wait(RESTART_S if wanted else TICK_S)

    def _run(self) -> None:
        gallery = self._gallery
        places = ["--gallery", str(gallery.folder.absolute()), "--key", str(gallery.key_file.path)]
        # No -m, which would import from the working directory.
        start = f"import sys; sys.path = {sys.path!r}; from edge.cli import main; main()"
        command = [sys.executable, "-c", start, "fleet", "sync", "--companion", *places]
        with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
            self._process = process
            assert process.stdin is not None
            with suppress(BrokenPipeError):
                while process.poll() is None and not self._closing.is_set():
                    process.stdin.write(msgspec.json.encode(self._vitals() if self._vitals else Vitals()) + b"\n")
                    self._closing.wait(TICK_S)
