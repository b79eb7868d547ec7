"""A door's events that the host has yet to store. They stay in the door's audit log, and this is a place in it."""

from datetime import datetime

import msgspec
from msgspec import msgpack
from msgspec.structs import replace

from edge.fleet.mirror import ACTOR
from edge.fleet.wire import EventBatch
from edge.gallery.records import new_id
from edge.terminal.audit import AuditLog
from edge.terminal.events import Event

STATE = "fleet outbox"
BATCH, BATCH_BYTES = 500, 128 << 10


class Mark(msgspec.Struct, frozen=True, kw_only=True):
    log: str = msgspec.field(default_factory=new_id)
    start: int = 0
    taken: int = 0  # the host has stored all up to here
    witness: tuple[int, datetime] | None = None  # an entry, by which to know the log again


class Outbox:
    def __init__(self, audit: AuditLog) -> None:
        self._audit = audit
        self._mark = msgpack.decode(audit.gallery.state(STATE) or b"", type=Mark)
        if not self._is_same_log():
            self._save(Mark())
        self._sent = self._sent_at_last_confirmation = self._mark.taken

    @staticmethod
    def begin(audit: AuditLog) -> None:
        """What a door logged before it joined stays its own."""
        last = audit.last()
        mark = Mark(start=last.seq, taken=last.seq, witness=(last.seq, last.event.time)) if last else Mark()
        audit.gallery.set_state(STATE, msgpack.encode(mark))

    @property
    def log(self) -> str:
        return self._mark.log

    def unsent(self) -> int:
        last = self._audit.last()
        return max((last.seq if last else 0) - self._sent, 0)

    def next_batch(self) -> EventBatch | None:
        entries = self._audit.since(self._sent, BATCH)
        if not entries:
            return None
        if self._mark.witness is None:
            self._save(replace(self._mark, witness=(entries[0].seq, entries[0].event.time)))
        events: list[tuple[int, Event]] = []
        size = 0
        for entry in entries:
            event = replace(entry.event, name=None)  # the host knows it, until it is erased
            if not (event.type == "admin" and event.details.get("actor") == ACTOR):  # nor needs its own changes back
                events.append((entry.seq, event))
                if (size := size + len(msgpack.encode(event))) > BATCH_BYTES:
                    break
        pruned = entries[0].seq - self._sent - 1
        return EventBatch(
            log=self.log, start=self._mark.start, after=self._sent, upto=entry.seq, pruned=pruned, events=events
        )

    def sent(self, batch: EventBatch) -> None:
        if batch.after == self._sent:
            self._sent = batch.upto

    def acknowledge(self, taken: int | None) -> None:
        """The server's word is not enough: what the host has not stored between two confirmations is sent again."""
        taken = self._mark.start if taken is None else taken
        if taken <= self._mark.taken and taken < self._sent_at_last_confirmation:
            self._sent = taken
        if taken != self._mark.taken:
            entry = next(iter(self._audit.page(before=taken + 1, limit=1)), None)
            witness = (entry.seq, entry.event.time) if entry else self._mark.witness
            self._save(replace(self._mark, taken=taken, witness=witness))
        self._sent = self._sent_at_last_confirmation = max(self._sent, taken)

    def _is_same_log(self) -> bool:
        """A log that was lost and begun again numbers its entries from 1."""
        if self._mark.witness is None:
            return True
        seq, time = self._mark.witness
        entry = next(iter(self._audit.since(seq - 1, 1)), None)
        return entry is not None and (entry.seq > seq or entry.event.time == time)

    def _save(self, mark: Mark) -> None:
        self._audit.gallery.set_state(STATE, msgpack.encode(mark))
        self._mark = mark
