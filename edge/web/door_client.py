"""The web server's end of the link to the door. However many clients ask, the door is asked at a bounded rate."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

import msgspec
import numpy as np

from edge.cameras.base import Camera, Frame, Image
from edge.terminal.doors.records import DoorError
from edge.web.door_link import Command, DoorState, Observation, Question, Reply, Request
from edge.web.errors import WebError

PATIENCE_S = 2.0
FRESH_S = 0.1

Value = TypeVar("Value")


@contextmanager
def _turn(mutex: threading.Lock) -> Iterator[None]:
    """A door that froze in the middle of a picture holds one thread, and must not hold all that come after."""
    if not mutex.acquire(timeout=PATIENCE_S + 1):
        raise _silence()
    try:
        yield
    finally:
        mutex.release()


def _silence() -> WebError:
    return WebError(503, "the terminal does not answer", retry_s=1)


class Cached(Generic[Value]):
    """A value that is made at most once in `fresh_s`, and shared. A failure is shared too, for a moment."""

    def __init__(self, make: Callable[[], Value], fresh_s: float = FRESH_S) -> None:
        self._make, self._fresh_s, self._mutex = make, fresh_s, threading.Lock()
        self._fresh_until = -math.inf
        self._result: Value | WebError

    def get(self) -> Value:
        with _turn(self._mutex):
            if time.monotonic() >= self._fresh_until:
                try:
                    self._result, self._fresh_until = self._make(), time.monotonic() + self._fresh_s
                except WebError as error:
                    self._result, self._fresh_until = error, time.monotonic() + FRESH_S
            if isinstance(self._result, WebError):
                raise self._result.with_traceback(None)
            return self._result

    def forget(self) -> None:
        self._fresh_until = -math.inf


class _Channel:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._numbers, self._mutex = connection, itertools.count(), threading.Lock()

    def ask(self, what: Question | Command, expires_at: float = math.inf, **fields: str) -> tuple[Reply, bytes]:
        request = Request(next(self._numbers), what, expires_at, **fields)
        give_up_at = time.monotonic() + PATIENCE_S + 0.5
        with _turn(self._mutex), suppress(EOFError, OSError):
            self._connection.send_bytes(msgspec.msgpack.encode(request))
            while self._connection.poll(max(give_up_at - time.monotonic(), 0)):
                reply = msgspec.msgpack.decode(self._connection.recv_bytes(), type=Reply)
                pixels = self._connection.recv_bytes() if reply.observation else b""
                if reply.number != request.number:  # to a request that was given up
                    continue
                if reply.refusal:
                    raise DoorError(reply.refusal)
                return reply, pixels
        raise _silence()


class DoorClient:
    """Commands have a channel of their own, so that a lockdown never queues behind pictures."""

    def __init__(self, questions: Connection, commands: Connection) -> None:
        self._questions, self._commands = _Channel(questions), _Channel(commands)
        self.state = Cached(self._state)
        self.observation = Cached(self._observation)

    def command(self, action: Command, actor: str, expires_at: float = math.inf, **card: str) -> DoorState:
        """One that loosens the door takes effect before `expires_at` and while we wait for it, or never."""
        try:
            reply, _ = self._commands.ask(action, min(expires_at, time.monotonic() + PATIENCE_S), actor=actor, **card)
        except WebError as error:
            fate = "check its mode when it is back" if action in ("lockdown", "normal") else "the command has expired"
            raise WebError(503, f"{error}; {fate}") from None
        assert reply.state is not None
        self.state.forget()
        return reply.state

    def enrolling(self, seconds: float, actor: str) -> None:
        """The door decides on no face for this long, and its screen says why."""
        self._commands.ask("enrolling", time.monotonic() + seconds, actor=actor)
        self.state.forget()

    def timings(self) -> dict[str, dict[str, float]]:
        return self._questions.ask("timings")[0].timings

    def _state(self) -> DoorState:
        state = self._questions.ask("state")[0].state
        assert state is not None
        return state

    def _observation(self) -> tuple[Observation, Image] | None:
        reply, pixels = self._questions.ask("observation")
        if (seen := reply.observation) is None:
            return None
        return seen, np.frombuffer(pixels, np.uint8).reshape(seen.height, seen.width, 3)


class DoorCamera(Camera):
    """The door's pictures, for enrolment, without opening its camera a second time."""

    live, name, ended, fault = True, "the door's camera", False, None

    def __init__(self, door: DoorClient) -> None:
        self._door, self._last = door, -1

    def read(self, timeout: float | None = None) -> Frame | None:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while time.monotonic() < deadline:
            if (seen := self._door.observation.get()) and seen[0].number != self._last:
                self._last = seen[0].number
                return Frame(seen[1], self._last, time.monotonic())
            time.sleep(FRESH_S)
        return None

    def close(self) -> None:
        """The camera is the door's."""
