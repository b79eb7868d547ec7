"""The web server's end of the link to the door. However many clients ask, the door is asked at a bounded rate."""

import itertools
import math
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

import msgspec
import numpy as np

from edge.cameras.base import Camera, Frame, Image
from edge.terminal.doors.records import Action, DoorError
from edge.web.door_link import Answer, Ask, DoorState, Observation, Question
from edge.web.errors import WebError

PATIENCE_S = 2.0
FRESH_S = 0.1

Value = TypeVar("Value")


class Cached(Generic[Value]):
    """A value that is made at most once in `fresh_s`, and shared. A failure is shared too."""

    def __init__(self, make: Callable[[], Value], fresh_s: float = FRESH_S) -> None:
        self._make, self._fresh_s, self._mutex = make, fresh_s, threading.Lock()
        self._made_at = -math.inf
        self._result: Value | WebError

    def get(self) -> Value:
        with self._mutex:
            if time.monotonic() - self._made_at >= self._fresh_s:
                try:
                    self._result = self._make()
                except WebError as error:
                    self._result = error
                self._made_at = time.monotonic()
            if isinstance(self._result, WebError):
                raise self._result.with_traceback(None)
            return self._result

    def forget(self) -> None:
        self._made_at = -math.inf


class _Line:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._numbers, self._mutex = connection, itertools.count(), threading.Lock()

    def ask(self, what: Question | Action, actor: str = "") -> tuple[Answer, bytes]:
        ask = Ask(next(self._numbers), what, time.monotonic() + PATIENCE_S, actor)
        with self._mutex:
            try:
                self._connection.send_bytes(msgspec.msgpack.encode(ask))
                while self._connection.poll(max(ask.expires_at + 0.5 - time.monotonic(), 0)):
                    answer = msgspec.msgpack.decode(self._connection.recv_bytes(), type=Answer)
                    pixels = self._connection.recv_bytes() if answer.observation else b""
                    if answer.number != ask.number:  # to an ask that was given up
                        continue
                    if answer.refusal:
                        raise DoorError(answer.refusal)
                    return answer, pixels
            except (EOFError, OSError):
                pass
        raise WebError(503, "the door does not answer", retry_s=1)


class DoorClient:
    """Commands have a line of their own, so that a lockdown never queues behind pictures."""

    def __init__(self, questions: Connection, commands: Connection) -> None:
        self._questions, self._commands = _Line(questions), _Line(commands)
        self.state = Cached(self._state)
        self.observation = Cached(self._observation)

    def command(self, action: Action, actor: str) -> DoorState:
        state = self._commands.ask(action, actor)[0].state
        assert state is not None
        self.state.forget()
        return state

    def timings(self) -> dict[str, dict[str, float]]:
        return self._questions.ask("timings")[0].timings

    def _state(self) -> DoorState:
        state = self._questions.ask("state")[0].state
        assert state is not None
        return state

    def _observation(self) -> tuple[Observation, Image] | None:
        answer, pixels = self._questions.ask("observation")
        if (observation := answer.observation) is None:
            return None
        return observation, np.frombuffer(pixels, np.uint8).reshape(observation.height, observation.width, 3)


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
