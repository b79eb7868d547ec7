"""Child processes: starting one, ending it for sure, and starting it again when it ends.

Work goes to a child when it can hang for ever, needs real-time priority, or must not share the door's interpreter.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from edge.errors import FacelatchError

STEADY_S = 30.0  # a run that lasted this long resets the wait before the next
_PACKAGES = Path(__file__).parents[2]


def python_command(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


class Child:
    """Its standard input stays open until `close`, so a child that watches it also ends when this process is killed.

    Paths given to it must be absolute.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        stdout: int = subprocess.DEVNULL,
        stderr: int | None = None,
        pass_fds: Sequence[int] = (),
        env: Mapping[str, str] | None = None,
        grace_s: float = 0.0,
        interrupt: bool = False,
    ) -> None:
        """At `close` it has `grace_s` to end by itself, after a SIGINT if `interrupt`, and is then killed."""
        self._grace_s, self._interrupt = grace_s, interrupt
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            pass_fds=pass_fds,
            env=env,
            bufsize=0,
            cwd=_PACKAGES,  # `python -m` imports from its working folder first
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self.pid, self.output = self._process.pid, self._process.stdout

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send_line(self, line: bytes) -> None:
        """A child that has ended takes nothing, and `alive` says so."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(line + b"\n")

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> int | None:
        """Returns its exit status, or None for one that is stuck in a driver, where even a kill has to wait."""
        for pipe in (self._process.stdin, self._process.stdout):
            if pipe:
                pipe.close()
        if self._interrupt:
            self._process.send_signal(signal.SIGINT)
        for patience_s in (self._grace_s, 1.0):
            with suppress(subprocess.TimeoutExpired):
                return self._process.wait(patience_s)
            self.kill()
        return None

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Supervisor:
    """Calls `run` on a thread of its own, and again whenever it returns or fails, after a wait that doubles.

    `run` starts a `Child` and attends to it until that ends or the event is set. `failed` is told of each error.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[threading.Event], object],
        failed: Callable[[Exception], object],
        *,
        first_wait_s: float,
        longest_wait_s: float,
    ) -> None:
        self.stopping = threading.Event()
        self._thread = threading.Thread(
            target=self._keep_running, args=(run, failed, first_wait_s, longest_wait_s), name=name, daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self.stopping.set()
        self._thread.join()

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keep_running(
        self,
        run: Callable[[threading.Event], object],
        failed: Callable[[Exception], object],
        first_wait_s: float,
        longest_wait_s: float,
    ) -> None:
        wait_s = first_wait_s
        while not self.stopping.is_set():
            started = time.monotonic()
            try:
                run(self.stopping)
            except (FacelatchError, OSError) as error:
                failed(error)
            if time.monotonic() - started > STEADY_S:
                wait_s = first_wait_s
            self.stopping.wait(wait_s)
            wait_s = min(2 * wait_s, longest_wait_s)


def end_with_parent() -> None:
    """For a child that has read all its input: get a SIGTERM when the parent closes it or is killed."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="parent watch", daemon=True).start()
