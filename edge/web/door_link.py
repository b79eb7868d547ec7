"""What passes between the door's process and the web server's, and the door's end of it.

The door's end does next to nothing: it hands over what the terminal has already made, and copies no picture.
"""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Literal

import msgspec
import numpy as np

from edge.errors import FacelatchError
from edge.gallery.thresholds import Verdict
from edge.terminal.doors.records import Action, DoorError, Status
from edge.terminal.screen import Message
from edge.vision.quality import Quality

if TYPE_CHECKING:
    from edge.terminal.loop import Snapshot, Terminal

Question = Literal["state", "timings", "observation"]

log = logging.getLogger(__name__)


class Ask(msgspec.Struct):
    number: int
    what: Question | Action
    expires_at: float  # time.monotonic, which processes share
    actor: str = ""


@dataclass(frozen=True)
class DoorState:
    name: str
    simulated: bool
    panel_decides: bool
    status: Status
    screen: Message
    health: dict[str, str | None]


@dataclass(frozen=True)
class SeenFace:
    box: list[float]
    landmarks: list[list[float]]
    at_door: bool


@dataclass(frozen=True)
class Observation:
    """The frame's bytes follow it."""

    number: int
    height: int
    width: int
    zone: tuple[float, float, float, float]
    min_face: float
    faces: list[SeenFace]
    pattern: int | None
    quality: Quality | None
    verdict: Verdict | None


class Answer(msgspec.Struct):
    number: int
    refusal: str | None = None
    state: DoorState | None = None
    timings: dict[str, dict[str, float]] = {}
    observation: Observation | None = None


_encode = msgspec.msgpack.Encoder(enc_hook=lambda scalar: scalar.item()).encode  # NumPy's scalars


def answer_until_closed(connection: Connection, terminal: "Terminal") -> None:
    with connection, suppress(EOFError, OSError):
        while True:
            ask = msgspec.msgpack.decode(connection.recv_bytes(), type=Ask)
            snapshot = terminal.snapshot() if ask.what == "observation" else None
            try:
                answer = _answer(ask, terminal, snapshot)
            except Exception as error:  # the link must outlast one failure
                if not isinstance(error, FacelatchError):
                    log.exception("cannot answer the web server")
                answer = Answer(ask.number, refusal=str(error) or type(error).__name__)
            connection.send_bytes(_encode(answer))
            if snapshot and answer.observation:
                connection.send_bytes(np.ravel(snapshot.frame.image).data)


def _answer(ask: Ask, terminal: "Terminal", snapshot: "Snapshot | None") -> Answer:
    if ask.what == "observation":
        return Answer(ask.number, observation=_observation(terminal, snapshot) if snapshot else None)
    if ask.what == "timings":
        return Answer(ask.number, timings=terminal.metrics.latencies())
    if ask.what != "state":
        if ask.what != "lockdown" and time.monotonic() > ask.expires_at:  # its sender has been told that it failed
            raise DoorError("the command came too late")
        if ask.what == "unlock":
            terminal.unlock(ask.actor, ask.expires_at)
        elif ask.what == "end_lockdown" or (ask.what == "normal" and terminal.status().mode == "lockdown"):
            terminal.end_lockdown(ask.actor, ask.expires_at)
        else:
            terminal.set_mode(ask.what, ask.actor, ask.expires_at)
    doors = terminal.config.doors
    facts = (doors.name, not doors.has_real_output, doors.panel is not None)
    return Answer(ask.number, state=DoorState(*facts, terminal.status(), terminal.screen(), terminal.health()))


def _observation(terminal: "Terminal", snapshot: "Snapshot") -> Observation:
    visit, (height, width) = terminal.config.visit, snapshot.frame.image.shape[:2]
    faces = [SeenFace(face.box.tolist(), face.landmarks.tolist(), face is snapshot.visitor) for face in snapshot.faces]
    findings = (snapshot.pattern, snapshot.quality, snapshot.verdict)
    return Observation(snapshot.frame.number, height, width, visit.zone, visit.min_face, faces, *findings)
