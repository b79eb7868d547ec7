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
from edge.terminal.doors.cards import Card
from edge.terminal.doors.records import Action, DoorError, Status
from edge.terminal.screen import Message
from edge.vision.quality import Quality

if TYPE_CHECKING:
    from edge.terminal.loop import Snapshot, Terminal

Question = Literal["state", "timings", "observation"]
Command = Action | Literal["enrolling", "card"]

log = logging.getLogger(__name__)


class Request(msgspec.Struct):
    number: int
    what: Question | Command
    expires_at: float  # time.monotonic, which processes share
    actor: str = ""
    card: str = ""
    pin: str = ""


@dataclass(frozen=True)
class DoorState:
    name: str
    simulated: bool
    panel_decides: bool
    status: Status
    screen: Message
    out_of_service: str  # the screen's words for when the door does not answer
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


class Reply(msgspec.Struct):
    number: int
    refusal: str | None = None
    state: DoorState | None = None
    timings: dict[str, dict[str, float]] = {}
    observation: Observation | None = None


_encode = msgspec.msgpack.Encoder(enc_hook=lambda scalar: scalar.item()).encode  # NumPy's scalars


def answer_until_closed(connection: Connection, terminal: "Terminal") -> None:
    with connection, suppress(EOFError, OSError):
        while True:
            request = msgspec.msgpack.decode(connection.recv_bytes(), type=Request)
            snapshot = terminal.snapshot() if request.what == "observation" else None
            try:
                reply = _answer(request, terminal, snapshot)
            except Exception as error:  # the link must outlast one failure
                if not isinstance(error, FacelatchError):
                    log.exception("cannot answer the web server")
                reply = Reply(request.number, refusal=str(error) or type(error).__name__)
            connection.send_bytes(_encode(reply))
            if snapshot and reply.observation:
                connection.send_bytes(np.ravel(snapshot.frame.image).data)


def _answer(request: Request, terminal: "Terminal", snapshot: "Snapshot | None") -> Reply:
    match request.what:
        case "observation":
            return Reply(request.number, observation=_observation(terminal, snapshot) if snapshot else None)
        case "timings":
            return Reply(request.number, timings=terminal.metrics.latencies())
        case "state":
            pass
        case "enrolling":
            terminal.enrolling(request.expires_at - time.monotonic(), request.actor)
        case "card":
            _rehearse(request, terminal)
        case "unlock":
            terminal.unlock(request.actor, request.expires_at)
        case "end_lockdown":
            terminal.end_lockdown(request.actor, request.expires_at)
        case mode:
            terminal.set_mode(mode, request.actor, request.expires_at)
    return Reply(request.number, state=_state(terminal))


def _rehearse(request: Request, terminal: "Terminal") -> None:
    if terminal.config.doors.has_real_output:
        raise DoorError("only a simulated door can be given a card; a real one needs its reader")
    if not time.monotonic() < request.expires_at:
        raise DoorError("the card came too late, and was dropped")
    terminal.present_card(Card.parse(request.card))
    terminal.press_keys(request.pin and f"{request.pin}#")


def _state(terminal: "Terminal") -> DoorState:
    config = terminal.config
    return DoorState(
        name=config.name,
        simulated=not config.doors.has_real_output,
        panel_decides=config.doors.panel is not None,
        status=terminal.status(),
        screen=terminal.screen(),
        out_of_service=config.screen_texts["out_of_service"],
        health=terminal.health(),
    )


def _observation(terminal: "Terminal", snapshot: "Snapshot") -> Observation:
    visit, (height, width) = terminal.config.visit, snapshot.frame.image.shape[:2]
    faces = [SeenFace(face.box.tolist(), face.landmarks.tolist(), face is snapshot.visitor) for face in snapshot.faces]
    findings = (snapshot.pattern, snapshot.quality, snapshot.verdict)
    return Observation(snapshot.frame.number, height, width, visit.zone, visit.min_face, faces, *findings)
