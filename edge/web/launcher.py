"""Runs the web server beside a door, in a process of its own: no request can hold the door's GIL or its recogniser."""

import logging
import multiprocessing
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from edge.terminal.config import WebSettings
from edge.terminal.loop import Terminal
from edge.web.door_link import answer_until_closed
from edge.web.settings import ServerSettings, listen

RESTART_S = 2.0
LONGEST_RESTART_S = 60.0
STOP_S = 4.0

log = logging.getLogger(__name__)


@contextmanager
def server_process(terminal: Terminal, settings: WebSettings) -> Iterator[None]:
    """`terminal` is open. A server that dies is started again, and the door never notices."""
    stopping = threading.Event()
    with listen(settings) as listener:
        serve = partial(_serve, terminal, _setup(terminal, settings), listener, stopping)
        keeper = threading.Thread(target=_keep_alive, args=(serve, stopping), name="web", daemon=True)
        keeper.start()
        try:
            yield
        finally:
            stopping.set()
            keeper.join()


def _keep_alive(serve: Callable[[], int], stopping: threading.Event) -> None:
    pause_s = RESTART_S
    while True:
        try:
            ending: object = serve()
        except OSError as error:
            ending = error
        if stopping.wait(pause_s):
            return
        log.error("the web server ended (%s); starting it again", ending)
        pause_s = min(2 * pause_s, LONGEST_RESTART_S)


def _serve(terminal: Terminal, setup: ServerSettings, listener: socket.socket, stopping: threading.Event) -> int:
    ours, theirs = zip(multiprocessing.Pipe(), multiprocessing.Pipe(), strict=True)
    descriptors = [listener.fileno(), *(end.fileno() for end in theirs)]
    with theirs[0], theirs[1]:
        child = subprocess.Popen(
            [sys.executable, "-m", "edge.web", *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=descriptors,
            cwd="/",  # `-m` would import from the working folder
            bufsize=0,
        )
    for end in ours:
        threading.Thread(target=answer_until_closed, args=(end, terminal), name="web link", daemon=True).start()
    assert child.stdin is not None
    with child.stdin:  # the child ends when this closes, so it also ends if the door is killed
        child.stdin.write(msgspec.json.encode(setup) + b"\n")
        while child.poll() is None and not stopping.wait(0.5):
            pass
    with suppress(subprocess.TimeoutExpired):
        child.wait(STOP_S)
    child.kill()
    return child.wait()


def _setup(terminal: Terminal, web: WebSettings) -> ServerSettings:
    config = terminal.config
    certificates = {name: _absolute(getattr(web, name)) for name in ("certificate_file", "certificate_key_file")}
    return ServerSettings(
        gallery=str(config.gallery.absolute()),
        key_file=_absolute(terminal.recognizer.gallery.key_file.path),
        bundle=_absolute(config.bundle),
        backend="cpu",  # the GPU has no priorities, so it is left to the door
        false_accept_rate=config.access.false_accept_rate,
        web=msgspec.structs.replace(web, **certificates),
    )


def _absolute(path: Path | str | None) -> str | None:
    return None if path is None else str(Path(path).absolute())
