"""Everything between a logged decision and the lock: relay, inputs, Wiegand, OSDP, MQTT and the webhook.

    with Doors(settings, on_event=log, on_card=present, on_key=press, on_command=obey) as doors:
        doors.obstacle(card)   # why a grant could not be acted on ("lockdown", "no_card", "bad_card"), or None
        doors.grant(Grant())   # after logging it; never blocks; a failure comes back as an `undelivered` event
        doors.publish(event)   # to MQTT and the webhook: every logged event, those from `on_event` included
        doors.set_mode("lockdown")  # after logging it; `doors.mode` reads it; every start is in "normal"
        doors.health()         # {part: what is wrong, or None}

`on_event` and `on_command` run in order on a thread of their own, and may call `doors`. `on_card` and `on_key` are also
given the monotonic time of the last bit. They run on the reader's thread, so they must not block.
`Doors(DoorSettings(name=...))` is a simulated door; `settings.has_real_output` and `settings.panel` tell a real one.
"""

from edge.terminal.doors.cards import Card, CardError
from edge.terminal.doors.facade import Doors
from edge.terminal.doors.records import GRANT_LIFETIME_S, Command, DoorError, Grant, Mode, Status
from edge.terminal.doors.settings import DoorSettings

__all__ = [
    "GRANT_LIFETIME_S",
    "Card",
    "CardError",
    "Command",
    "DoorError",
    "DoorSettings",
    "Doors",
    "Grant",
    "Mode",
    "Status",
]
