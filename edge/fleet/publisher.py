"""Brings the servers' streams into line with the ledger."""

import asyncio
import logging
import time
from contextlib import suppress

from msgspec.structs import replace
from nats.aio.client import Client
from nats.js.api import StreamConfig, StreamState
from nats.js.errors import APIError, NotFoundError

from edge.fleet import subjects, wire
from edge.fleet.bus import TIMEOUT_S, Reader
from edge.fleet.ledger import Ledger, Row
from edge.fleet.planner import Planner, Surveyed
from edge.fleet.registry import Group, Registry
from edge.fleet.wire import SCHEDULES, Enrolment, Envelope, ForgedError, Item, Kind
from edge.gallery.crypto import DamagedError, Sealer
from edge.gallery.records import Person

BATCH, BATCH_BYTES = 256, 4 << 20
POLL_S = 0.02
INSPECT_EVERY_S = 60.0
PURGE_FROM = 1000  # replaced messages at the start of a stream, as after a new key, that are dropped in one go
_ALREADY_GONE = (10043, 10057)  # JetStream's "sequence not found" and "message delete failed"

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, client: Client, registry: Registry, ledger: Ledger, planner: Planner) -> None:
        self._client, self._js = client, client.jetstream(timeout=TIMEOUT_S)
        self._registry, self._gallery, self._ledger, self._planner = registry, registry.gallery, ledger, planner
        self._inspected: dict[str, float] = {}
        self._announced: dict[str, object] = {}

    def has_inspected(self, group: str) -> bool:
        return group in self._inspected

    def vouches_for(self, group: str) -> bool:
        return self._planner.is_current(group)

    async def run(self) -> None:
        edits = None
        while True:
            self._planner.read_registry()
            # Nothing is sent to a stream before it has been looked at: it may know of revocations that we do not.
            for group in [group for group in self._planner.groups if group not in self._inspected]:
                await self._inspect(group)
            planned = self._planner.step()
            if not self._inspected.keys() >= self._planner.groups.keys():
                continue
            if edits != self._planner.edits:
                edits = self._planner.edits
                await self._follow_registry()
            if not (await self._publish() or planned or await self._tidy()):
                await asyncio.sleep(POLL_S)
            await asyncio.sleep(0)

    async def _follow_registry(self) -> None:
        planner = self._planner
        for removed in [done for done in self._registry.all(Surveyed) if done.id not in planner.groups]:
            with suppress(NotFoundError):
                await self._js.delete_stream(subjects.roster_stream(removed.id))
            self._ledger.forget_group(removed.id)
            self._registry.delete(removed)
        for group in list(planner.groups.values()):
            if self._announced.get(group.id) != group:
                self._announced[group.id] = group
                await self._client.publish(subjects.news(group.id), b"0")

    async def _publish(self) -> bool:
        rows = [row for row in self._ledger.due(BATCH) if row.group in self._planner.groups]
        if not rows:
            return False
        messages, size = [], 0
        versions = self._ledger.take_versions(len(rows))
        with self._gallery.snapshot():
            if self._gallery.generation() != self._ledger.progress.generation:
                return True  # restored a moment ago: the planner must see that first
            revision, with_hours = self._gallery.revision(), self._ledger.progress.groups_with_hours
            for row, version in zip(rows, versions, strict=True):
                messages.append((row.group, *self._compose(row, version, with_hours)))
                if (size := size + len(messages[-1][2])) > BATCH_BYTES:
                    break
        sending = (self._js.publish(subjects.roster(group), data) for group, _, data in messages)
        answers = await asyncio.gather(*sending, return_exceptions=True)
        stored = [
            (group, item, answer.seq)
            for (group, item, _), answer in zip(messages, answers, strict=True)
            if not isinstance(answer, BaseException)
        ]
        self._ledger.record(stored, revision=revision)
        for group, seq in {group: seq for group, _, seq in stored}.items():
            await self._client.publish(subjects.news(group), b"%d" % seq)
        for answer in answers:
            if isinstance(answer, BaseException):
                raise answer
        return True

    def _compose(self, row: Row, version: int, with_hours: tuple[str, ...]) -> tuple[Item, bytes]:
        group = self._planner.groups[row.group]
        try:
            kind, body = self._contents(row, group, with_hours)
        except DamagedError as error:  # one bad record must not hold up everybody's revocations
            log.error("fleet: %s is withdrawn from the doors: %s", row.id, error)
            kind, body = "left", None
        item = Item(row.id, kind, version, self._registry.terms(body.person) if isinstance(body, Enrolment) else b"")
        envelope = wire.seal_record(group.epoch, Sealer(self._registry.group_key(group.id, group.epoch)), item, body)
        return item, wire.sign(self._registry.signing_key, envelope, f"roster {group.id}")

    def _contents(self, row: Row, group: Group, with_hours: tuple[str, ...]) -> tuple[Kind, object]:
        if row.id == SCHEDULES:
            return "schedules", self._gallery.schedules()
        if row.kind in ("erased", "revoked"):
            return row.kind, None
        if (door := self._planner.doors.get(row.id)) and door.revoked:
            return "revoked", None
        if (person := self._gallery.person(row.id)) is None:
            return "erased" if self._gallery.erased_for_good(row.id) else "left", None
        if not group.takes(person):
            return "left", None
        templates = [replace(each, crop=None, source_digest=None) for each in self._gallery.templates_of(person.id)]
        return "person", wire.fitted(Enrolment(_for_doors(person, with_hours), templates, self._gallery.feature_space))

    async def _tidy(self) -> bool:
        """One small chore, while nothing is waiting to be published."""
        for group, seq in self._ledger.replaced(1):
            stream = subjects.roster_stream(group)
            first, count = self._ledger.replaced_prefix(group)
            if count >= PURGE_FROM:
                await self._js.purge_stream(stream, seq=first)
                self._ledger.forget_replaced(group, 0, first - 1)
                return True
            try:
                await self._js.delete_msg(stream, seq)  # which overwrites it, unlike a purge or a limit
            except APIError as error:
                if error.err_code not in _ALREADY_GONE:
                    raise
            self._ledger.forget_replaced(group, seq, seq)
            return True
        for group in self._planner.groups:
            if time.monotonic() - self._inspected[group] > INSPECT_EVERY_S:
                await self._inspect(group)
                return True
        return False

    async def _inspect(self, group: str) -> None:
        """Mend a stream that was lost, restored or written to, or a ledger that was."""
        config = StreamConfig(name=subjects.roster_stream(group), subjects=[subjects.roster(group)])
        state = await ensure_stream(self._client, config, self._registry)
        count, last = self._ledger.extent(group)
        beyond = state.last_seq > last and await Reader(self._client, subjects.roster_stream(group)).after(last)
        if state.messages != count or state.last_seq < last or beyond:
            await self._realign(group, state.last_seq)
            await self._client.publish(subjects.news(group), b"0")
        self._inspected[group] = time.monotonic()

    async def _realign(self, group: str, last_seq: int) -> None:
        registry, reader = self._registry, Reader(self._client, subjects.roster_stream(group))
        host_key = registry.signing_key.public_key()
        found: dict[str, tuple[Item, int]] = {}
        present, seq, epoch = set(), 0, 0
        while seq < last_seq and (messages := await reader.after(seq)):
            for seq, _, data in messages:
                present.add(seq)
                with suppress(ForgedError):
                    envelope = wire.verify(host_key, data, f"roster {group}", Envelope)
                    item, _ = wire.open_record(envelope, Sealer(registry.group_key(group, envelope.epoch)))
                    epoch = max(epoch, envelope.epoch)
                    if item.id not in found or item.version > found[item.id][0].version:
                        found[item.id] = item, seq
        newest = max((item.version for item, _ in found.values()), default=0)
        with registry.writing():
            self._ledger.realign(group, found, present - {seq for _, seq in found.values()})
            if newest > self._ledger.progress.version:
                log.warning("fleet: this host is older than what it once published; keeping the later revocations")
                self._ledger.advance(version=newest)
                self._planner.note_rollback()
            if (known := registry.get(Group, group)) and epoch > known.epoch:
                registry.put(replace(known, epoch=epoch))
            for door in self._planner.doors.values():
                if door.id in found and not door.revoked:
                    registry.put(replace(door, revoked=True))


async def ensure_stream(client: Client, config: StreamConfig, registry: Registry) -> StreamState:
    js = client.jetstream(timeout=TIMEOUT_S)
    try:
        return (await js.stream_info(str(config.name))).state
    except NotFoundError:
        return (await js.add_stream(config, allow_direct=True, num_replicas=len(registry.settings.servers))).state


def _for_doors(person: Person, groups_with_hours: tuple[str, ...]) -> Person:
    """Without what no door needs to decide."""
    consent = person.consent and replace(person.consent, reference=None)
    groups = [group for group in person.groups if group in groups_with_hours]
    return person.replace(external_id=None, groups=groups, consent=consent, suspension=None)
