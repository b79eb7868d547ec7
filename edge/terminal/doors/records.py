"""What passes between the terminal's loop and its doors."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from edge.errors import FacelatchError
from edge.terminal.events import Event

GRANT_LIFETIME_S = 2.0  # any later, and the person may have walked away
MAX_UNLOCK_S = 300.0
MAX_WAITING_GRANTS = 16

Mode = Literal["normal", "lockdown", "hold_open"]
Action = Literal["unlock", "end_lockdown"] | Mode
Emit = Callable[[Event], None]


class DoorError(FacelatchError):
    """A pin, port or library that a door needs cannot be used."""


@dataclass(frozen=True)
class Grant:
    """Leave to pass, already logged. It is acted on once, before `expires_at` (`time.monotonic`), or never."""

    expires_at: float = field(default_factory=lambda: time.monotonic() + GRANT_LIFETIME_S)
    card: str | None = field(default=None, repr=False)  # what a panel is sent: "123/45678" or one decimal number
    unlock_s: float | None = None  # None: the relay's own setting
    person_id: str | None = None  # copied to the events that follow from this grant
    name: str | None = None

    def __post_init__(self) -> None:
        if self.unlock_s is not None and not 0 < self.unlock_s <= MAX_UNLOCK_S:
            raise DoorError(f"an unlock time must be above 0 and at most {MAX_UNLOCK_S:g} s, got {self.unlock_s}")

    @property
    def expired(self) -> bool:
        return not time.monotonic() < self.expires_at  # written so that NaN has expired


@dataclass(frozen=True)
class Command:
    """A remote request. Nothing has happened yet: the terminal logs it, then calls `grant` or `set_mode`."""

    action: Action
    source: str  # "mqtt"
    expires_at: float  # `time.monotonic`; pass it on to the Grant


@dataclass(frozen=True)
class Status:
    """The door as it is now. None: nothing is wired that could tell."""

    mode: Mode
    unlocked: bool
    open: bool | None
    tampered: bool | None
    problem: bool
