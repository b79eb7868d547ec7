"""The door: its state, its commands, its camera and its screen."""

import math
import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request
from pydantic import Field

from edge.errors import about
from edge.gallery.cards import card_parts
from edge.terminal.doors.records import Mode
from edge.terminal.readiness import Finding
from edge.web.door_link import DoorState
from edge.web.fields import Body
from edge.web.live import LiveView
from edge.web.routing import TheCaller, TheServices, guarded_router, needs

COMMAND_S = 5.0

router = guarded_router("door")


@dataclass(frozen=True)
class Door:
    name: str
    mode: Mode
    unlocked: bool
    open: bool | None  # null where nothing is wired that could tell
    tampered: bool | None
    simulated: bool
    panel_decides: bool
    screen: str  # the words that the visitor sees
    problems: dict[str, str]
    as_of: float  # the server's stamp, to pass back with a command


@dataclass(frozen=True)
class Screen:
    door: str
    state: str
    text: str
    name: str | None  # only with "welcome"
    out_of_service: str  # the words to show when this route does not answer


class ModeChange(Body):
    mode: Mode


class PresentedCard(Body):
    card: str = Field(max_length=100, examples=["123/45678"])
    pin: str = Field("", max_length=32)


async def _deadline(
    request: Request,
    as_of: Annotated[float | None, Query(description="From GET /door. A command 5 s after it is dropped.")] = None,
) -> float:
    """A command can be held up before the server sees it: on the network, or while the server itself stands still."""
    if request.app.state.stalls.just_stalled() or (as_of is not None and not as_of <= time.monotonic()):
        return -math.inf
    return math.inf if as_of is None else as_of + COMMAND_S


Deadline = Annotated[float, Depends(_deadline)]


@router.get("/door", openapi_extra=needs("viewer", "live"))
def door(services: TheServices) -> Door:
    return _door(services.door.state.get())


@router.post("/door/unlock", openapi_extra=needs("operator", "door"))
def unlock(deadline: Deadline, services: TheServices, caller: TheCaller) -> Door:
    """Unlock once. 409 in a lockdown, where a panel decides, and if the command comes late."""
    return _door(services.door.command("unlock", caller.actor, deadline))


@router.put("/door/mode", openapi_extra=needs("operator", "door"))
def set_mode(change: ModeChange, deadline: Deadline, services: TheServices, caller: TheCaller) -> Door:
    """No mode ends a lockdown (409), since whoever asks may not have heard of it. DELETE /door/lockdown does."""
    return _door(services.door.command(change.mode, caller.actor, deadline))


@router.delete("/door/lockdown", openapi_extra=needs("operator", "door"))
def end_lockdown(deadline: Deadline, services: TheServices, caller: TheCaller) -> Door:
    return _door(services.door.command("end_lockdown", caller.actor, deadline))


@router.post("/door/card", status_code=202, openapi_extra=needs("operator", "door"))
def present_card(presented: PresentedCard, deadline: Deadline, services: TheServices, caller: TheCaller) -> None:
    """Rehearse a card, and a PIN after it. 409 unless the door is simulated. The log has the door's decision."""
    with about("card"):
        card_parts(presented.card)
    services.door.command("card", caller.actor, deadline, card=presented.card, pin=presented.pin)


@router.get("/door/picture-check", openapi_extra=needs("viewer", "live"))
def check_picture(services: TheServices) -> list[Finding]:
    """Whether the camera is turned, squeezed or badly exposed, judged from a face in view as by `facelatch doctor`."""
    return services.picture_faults.get()


@router.get("/door/live", openapi_extra=needs("viewer", "live"))
def live(services: TheServices) -> LiveView | None:
    """The latest frame and its faces, at most ten times a second. Null while the camera gives no picture."""
    return services.live.get()


@router.get("/screen", openapi_extra=needs("screen", "screen"))
def screen(services: TheServices) -> Screen:
    """What to show the visitor: no picture, no score, and no name but that of the person just welcomed."""
    state = services.door.state.get()
    return Screen(state.name, state.screen.state, state.screen.text, state.screen.name, state.out_of_service)


def _door(state: DoorState) -> Door:
    status, problems = state.status, {part: problem for part, problem in state.health.items() if problem}
    switches = (status.mode, status.unlocked, status.open, status.tampered)
    facts = (state.simulated, state.panel_decides, state.screen.text, problems)
    return Door(state.name, *switches, *facts, as_of=time.monotonic())
