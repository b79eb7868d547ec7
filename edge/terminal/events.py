"""The one record of what happens at a terminal: it is logged, printed and sent to MQTT and the webhook."""

from datetime import datetime, timezone
from typing import Literal, get_args

import msgspec

# Stored in audit logs: add types, never rename or remove one.
EventType = Literal[
    "granted",
    "denied",
    "hint",  # advice such as "uncover your eyes"; not a decision
    "opened",
    "closed",
    "forced",  # opened with no grant and no exit request
    "held",  # open for too long
    "tamper",
    "exit",  # the exit button was pressed
    "unused",  # a grant after which the door stayed shut
    "undelivered",  # a grant that expired or was refused on its way to the lock or the panel
    "panel_granted",
    "panel_denied",
    "panel_silent",
    "mode",  # the reason is the new mode
    "fault",  # details["part"] names what failed
    "recovered",
    "admin",
    "started",
    "stopped",
]
EVENT_TYPES: tuple[str, ...] = get_args(EventType)

Detail = str | int | float | bool | None


def utc_now() -> datetime:
    return datetime.now(timezone.utc)


class Event(msgspec.Struct, frozen=True, kw_only=True):
    type: EventType
    time: datetime = msgspec.field(default_factory=utc_now)
    door: str = ""
    reason: str = ""  # a short snake_case code; prose goes in details["message"]
    person_id: str | None = None
    name: str | None = None
    frame: int | None = None
    details: dict[str, Detail] = {}
