"""Moves the doors' events from the server into the host's audit log, each exactly once."""

import asyncio
import logging
from datetime import datetime, timedelta, timezone

import msgspec
from msgspec.structs import replace
from nats.aio.client import Client
from nats.js.api import DiscardPolicy, StreamConfig

from edge.fleet import subjects
from edge.fleet.bus import TIMEOUT_S, Reader, Stored
from edge.fleet.publisher import ensure_stream
from edge.fleet.registry import Door, Record, Registry
from edge.fleet.wire import Channel, EventBatch, ForgedError
from edge.gallery.records import utc_now
from edge.terminal.audit import AuditLog, Filter
from edge.terminal.audit.chain import MAX_EVENT_BYTES
from edge.terminal.events import Event

POLL_S = 0.25
MAX_BATCH_BYTES = 4 * MAX_EVENT_BYTES
MAX_QUEUED_BATCHES = 1000  # of one door; past that, its events wait in its own log
MAX_LOGS = 100  # of one door, which starts another when its file is lost
MAX_AHEAD = timedelta(minutes=1)
_TIMES = datetime(1900, 1, 1, tzinfo=timezone.utc), datetime(9000, 1, 1, tzinfo=timezone.utc)

log = logging.getLogger(__name__)


class Taken(Record, frozen=True, kw_only=True):
    """How far each of a door's logs has been stored."""

    logs: dict[str, int] = msgspec.field(default_factory=dict)


class Intent(Record, frozen=True, kw_only=True):
    """The audit log is another file. After a crash, its last event shows whether it was written."""

    taken: list[Taken]
    after_seq: int
    door: str
    time: datetime


class Collector:
    def __init__(self, registry: Registry, audit: AuditLog) -> None:
        self._registry, self._audit = registry, audit

    def taken(self, door: str, door_log: str) -> int | None:
        return (self._registry.get(Taken, door) or Taken()).logs.get(door_log)

    async def run(self, client: Client) -> None:
        config = StreamConfig(
            name=subjects.EVENT_STREAM,
            subjects=[subjects.events("*")],
            max_msg_size=MAX_BATCH_BYTES,
            max_msgs_per_subject=MAX_QUEUED_BATCHES,
            discard=DiscardPolicy.NEW,
            discard_new_per_subject=True,
        )
        await ensure_stream(client, config, self._registry)
        reader, js = Reader(client, subjects.EVENT_STREAM), client.jetstream(timeout=TIMEOUT_S)
        while True:
            if messages := await reader.after(0):
                self.store(messages)
                await js.purge_stream(subjects.EVENT_STREAM, seq=messages[-1].seq + 1)
            else:
                await asyncio.sleep(POLL_S)

    def store(self, messages: list[Stored]) -> None:
        self._recover()
        taken: dict[str, Taken] = {}
        events: list[Event] = []
        for _, subject, data in messages:
            door = self._registry.get(Door, subjects.sender(subject))
            if door is None or door.revoked:
                continue
            try:
                batch = Channel(self._registry.door_secret(door.id)).open(data, EventBatch)
            except ForgedError as error:
                log.warning("fleet: dropped events in the name of %r: %s", door.name, error)
                continue
            logs = (taken.get(door.id) or self._registry.get(Taken, door.id) or Taken()).logs
            reached = logs.get(batch.log, batch.start)
            if batch.after <= reached < batch.upto:  # else it is a repeat, or follows a gap that the door will fill
                events += self._events(door, batch, reached)
                taken[door.id] = Taken(
                    id=door.id, logs=dict(list((logs | {batch.log: batch.upto}).items())[-MAX_LOGS:])
                )
        if events:
            last = self._audit.last()
            after_seq, final = last.seq if last else 0, events[-1]
            self._registry.put(
                Intent(taken=list(taken.values()), after_seq=after_seq, door=final.door, time=final.time)
            )
            self._audit.extend(events)
        self._settle(list(taken.values()))

    def _events(self, door: Door, batch: EventBatch, reached: int) -> list[Event]:
        events = [self._checked(event) for seq, event in batch.events if seq > reached]
        if (lost := batch.after + batch.pruned - reached) > 0:
            events.insert(
                0, _fault("events_lost", f"the door's retention removed {lost} entries before they were sent")
            )
        return [replace(event, door=door.name) for event in events]

    def _checked(self, event: Event) -> Event:
        """A door's word is not taken for a name, and its bad event must not block the others'."""
        sound_time = event.time.utcoffset() is not None and _TIMES[0] < event.time < _TIMES[1]
        if not sound_time or len(ascii(event)) > MAX_EVENT_BYTES // 2:
            return _fault(
                "event_refused", f"the door sent a {event.type} event that was too large or had no valid time"
            )
        # A time in the future would hold up retention, and put this host's clock in doubt.
        if event.time > (now := utc_now()) + MAX_AHEAD:
            event = replace(event, time=now, details=event.details | {"door_time": event.time.isoformat()})
        person = self._registry.gallery.person(event.person_id) if event.person_id else None
        return replace(event, name=person and person.name)

    def _recover(self) -> None:
        if intent := self._registry.get(Intent):
            moment = Filter(door=intent.door, start=intent.time, end=intent.time + timedelta(microseconds=1))
            self._settle(intent.taken if self._audit.page(moment, after=intent.after_seq, limit=1) else [])

    def _settle(self, taken: list[Taken]) -> None:
        with self._registry.writing():
            self._registry.put(*taken)
            if intent := self._registry.get(Intent):
                self._registry.delete(intent)


def _fault(reason: str, message: str) -> Event:
    return Event(type="fault", reason=reason, details={"part": "fleet", "message": message})
