"""Runs the web server beside a door, in a process of its own: no request can hold the door's GIL or its recogniser."""

import logging
import multiprocessing
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec

from edge.system.processes import Child, Supervisor, python_command
from edge.terminal.config import WebSettings
from edge.terminal.loop import Terminal
from edge.web.door_link import answer_until_closed
from edge.web.errors import WebError
from edge.web.settings import ServerSettings, listen

STOP_S = 4.0

log = logging.getLogger(__name__)


@contextmanager
def server_process(terminal: Terminal, web: WebSettings) -> Iterator[None]:
    """`terminal` is open. A server that dies is started again, and the door never notices."""
    failed = partial(log.error, "the web server ended (%s); starting it again")
    with listen(web) as listener:
        run = partial(_run, terminal, _settings(terminal, web), listener)
        with Supervisor("web", run, failed, first_wait_s=1.0, longest_wait_s=60.0):
            yield


def _run(terminal: Terminal, settings: ServerSettings, listener: socket.socket, stopping: threading.Event) -> None:
    ours, theirs = zip(multiprocessing.Pipe(), multiprocessing.Pipe(), strict=True)
    descriptors = [listener.fileno(), *(end.fileno() for end in theirs)]
    with theirs[0], theirs[1]:
        child = Child(python_command("edge.web", *descriptors), pass_fds=descriptors, grace_s=STOP_S)
    with child:
        for end in ours:
            threading.Thread(target=answer_until_closed, args=(end, terminal), name="web link", daemon=True).start()
        child.send_line(msgspec.json.encode(settings))
        while not stopping.wait(0.5):
            if not child.alive:
                raise WebError(503, f"exit status {child.close()}")


def _settings(terminal: Terminal, web: WebSettings) -> ServerSettings:
    config = terminal.config
    certificates = {name: _absolute(getattr(web, name)) for name in ("certificate_file", "certificate_key_file")}
    return ServerSettings(
        gallery=str(config.gallery.absolute()),
        key_file=_absolute(terminal.recognizer.gallery.key_file.path),
        bundle=_absolute(config.bundle),
        backend="cpu",  # the GPU has no priorities, so it is left to the door
        false_accept_rate=config.access.false_accept_rate,
        access=config.access,
        liveness=config.liveness,
        web=msgspec.structs.replace(web, **certificates),
    )


def _absolute(path: Path | str | None) -> str | None:
    return None if path is None else str(Path(path).absolute())
