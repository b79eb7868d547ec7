"""An event as MQTT and the webhook send it."""

import math
import time
import uuid
from dataclasses import dataclass
from datetime import timedelta

import msgspec

from edge.terminal.doors.records import GRANT_LIFETIME_S
from edge.terminal.events import Event, utc_now

EVENT_LIFETIME_S = 3600.0
_MAY_OPEN_A_DOOR = {"granted", "panel_granted"}


@dataclass(frozen=True)
class Payload:
    body: bytes
    is_grant: bool  # a receiver may open a door on it, so it is sent at once, once, or never
    expires_at: float  # monotonic

    @classmethod
    def of(cls, event: Event) -> "Payload":
        is_grant = event.type in _MAY_OPEN_A_DOOR
        now, lifetime_s = utc_now(), EVENT_LIFETIME_S
        if is_grant:  # time spent on the way here counts; so, to be safe, does a jump of the clock either way
            lifetime_s = GRANT_LIFETIME_S - abs((now - event.time).total_seconds())
        fields = msgspec.structs.asdict(event)
        # Home Assistant's event entity reads `event_type`.
        fields |= {"event_type": event.type, "id": uuid.uuid4(), "expires": now + timedelta(seconds=lifetime_s)}
        return cls(msgspec.json.encode(fields), is_grant, time.monotonic() + lifetime_s)

    @property
    def seconds_left(self) -> int:
        """Rounded up, so 0 means expired."""
        return max(0, math.ceil(self.expires_at - time.monotonic()))
