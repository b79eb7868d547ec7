"""The door: its state, its commands, its camera and its screen."""

from dataclasses import dataclass

from edge.terminal.doors.records import Mode
from edge.web.door_link import DoorState
from edge.web.guard import Body, TheCaller, TheServices, guarded_router, needs
from edge.web.live import LiveView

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


@dataclass(frozen=True)
class Screen:
    door: str
    state: str
    text: str
    name: str | None  # only with "welcome"


class ModeChange(Body):
    mode: Mode


@router.get("/door", openapi_extra=needs("viewer"))
def door(services: TheServices) -> Door:
    return _door(services.door.state.get())


@router.post("/door/unlock", openapi_extra=needs("operator", "door"))
def unlock(services: TheServices, caller: TheCaller) -> Door:
    """Unlock once. 409 in a lockdown, and where a panel decides."""
    return _door(services.door.command("unlock", caller.actor))


@router.put("/door/mode", openapi_extra=needs("operator", "door"))
def set_mode(change: ModeChange, services: TheServices, caller: TheCaller) -> Door:
    return _door(services.door.command(change.mode, caller.actor))


@router.get("/door/live", openapi_extra=needs("viewer"))
def live(services: TheServices) -> LiveView | None:
    """The latest frame and its faces, at most ten times a second. Null while the camera gives no picture."""
    return services.live.get()


@router.get("/screen", openapi_extra=needs("screen", "screen"))
def screen(services: TheServices) -> Screen:
    """What to show the visitor: no picture, no score, and no name but that of the person just welcomed."""
    state = services.door.state.get()
    return Screen(state.name, state.screen.state, state.screen.text, state.screen.name)


def _door(state: DoorState) -> Door:
    status, problems = state.status, {part: problem for part, problem in state.health.items() if problem}
    switches = (status.mode, status.unlocked, status.open, status.tampered)
    return Door(state.name, *switches, state.simulated, state.panel_decides, state.screen.text, problems)
