"""What a card, and a PIN after it, lead to: the door for those who may do without their face, or a 1:1 match."""

import time
from collections import deque
from dataclasses import dataclass
from datetime import datetime, timedelta

from edge.gallery.cards import card_parts
from edge.gallery.pins import pin_matches
from edge.gallery.records import Person
from edge.terminal.audit import AuditLog, Filter
from edge.terminal.doors import GRANT_LIFETIME_S, Card
from edge.terminal.events import utc_now
from edge.terminal.faults import Faults
from edge.terminal.gate import Gate
from edge.terminal.visits import Visits

MAX_PIN_KEYS = 32
# No PIN is checked for somebody with this many wrong ones in this time. Half of all four-digit PINs then take months.
PIN_LIMITS = ((5, timedelta(minutes=15)), (20, timedelta(days=1)))
_MOST_WRONG = max(count for count, _ in PIN_LIMITS)


@dataclass
class _Typing:
    card: Card
    expires_s: float
    keys: str = ""


class CardEntry:
    """The loop's thread drives it. `now_s` is the camera's time."""

    def __init__(self, audit: AuditLog, gate: Gate, visits: Visits, faults: Faults, card_s: float) -> None:
        self._audit, self._gate, self._visits, self._faults, self._card_s = audit, gate, visits, faults, card_s
        self._typing: _Typing | None = None
        self._wrong_pins: dict[str, deque[datetime]] = {}

    @property
    def awaits_pin(self) -> bool:
        return self._typing is not None

    def advance(self, now_s: float) -> None:
        if self._typing and now_s >= self._typing.expires_s:
            self._typing = None
            self._gate.deny("no_pin", None)

    def read(self, card: Card, read_at: float, now_s: float) -> None:
        """`read_at` is on `time.monotonic`."""
        self._typing, holder = None, self._holder(card)
        if time.monotonic() - read_at > GRANT_LIFETIME_S:
            self._gate.deny("expired_card", None)
        elif holder is None:
            self._gate.deny("unknown_card", None)
        elif holder.without_face == "card":
            self._admit(holder, read_at)
        elif holder.without_face == "card_and_pin":
            self._typing = _Typing(card, now_s + self._card_s)
            self._visits.ignore_faces(self._card_s)
            self._gate.visitor_changed()
        else:
            self._visits.present_card(holder.id)

    def press(self, key: str, pressed_at: float) -> None:
        """A digit, `*` to start again or `#` to finish. Without a card before them, keys do nothing."""
        if (typing := self._typing) is None:
            return
        if key != "#":
            typing.keys = "" if key == "*" else (typing.keys + key)[:MAX_PIN_KEYS]
            return
        self._typing, holder = None, self._holder(typing.card)  # afresh: it may have been taken away meanwhile
        self._visits.ignore_faces(0)
        if holder is None or holder.without_face != "card_and_pin":
            self._gate.deny("unknown_card", None)
        elif self._is_locked_out(holder):
            self._gate.deny("pin_locked", None, person=holder)
        elif pin_matches(typing.keys, holder.pin_hash):
            self._admit(holder, pressed_at)
        else:
            self._wrong_pins[holder.id].append(utc_now())
            self._gate.deny("wrong_pin", None, person=holder)

    def _admit(self, holder: Person, at: float) -> None:
        if self._gate.admit_without_face(holder, at) is None:
            self._visits.came_in_by_card(holder.id)

    def _holder(self, card: Card) -> Person | None:
        gallery = self._audit.gallery
        with self._faults.guard("gallery"):
            if (holder := gallery.person_by_card(str(card))) or card.data is None:
                return holder
            # A long card may be listed by its data bits as one number, which must not stand for another's pair.
            holder = gallery.person_by_card(str(card.data))
        return holder if holder and holder.card and card_parts(holder.card)[0] is None else None

    def _is_locked_out(self, holder: Person) -> bool:
        """The log carries the count over a restart, and memory carries it while the log cannot be written."""
        if holder.id not in self._wrong_pins:
            logged = self._audit.page(Filter(person_id=holder.id, reason="wrong_pin"), limit=_MOST_WRONG)
            self._wrong_pins[holder.id] = deque((entry.event.time for entry in reversed(logged)), _MOST_WRONG)
        ages = [abs(utc_now() - moment) for moment in self._wrong_pins[holder.id]]
        return any(sum(age < window for age in ages) >= count for count, window in PIN_LIMITS)
