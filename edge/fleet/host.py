"""The administration host's service: it publishes the roster, signs confirmations, and takes events and requests."""

import asyncio
import logging
from datetime import timedelta

from msgspec.structs import replace
from nats.aio.client import Client
from nats.aio.subscription import Subscription

from edge.fleet import bus, subjects, wire
from edge.fleet.collector import Collector
from edge.fleet.ledger import Ledger
from edge.fleet.planner import Planner
from edge.fleet.publisher import Publisher
from edge.fleet.registry import Door, Group, Pulse, Registry, Sighting
from edge.fleet.requests import Requests
from edge.fleet.wire import Channel, Confirmation, Enrolment, ForgedError, Report
from edge.gallery.records import utc_now
from edge.terminal.audit import AuditLog

FLUSH_S = 0.5
PULSE_S = 10.0

log = logging.getLogger(__name__)


class Host:
    def __init__(self, registry: Registry, audit: AuditLog) -> None:
        self._registry, self._gallery = registry, registry.gallery
        self._collector = Collector(registry, audit)
        self._requests = Requests(registry)
        self._sightings: dict[str, Sighting] = {}

    async def run(self) -> None:
        """Until cancelled."""
        await bus.stay_connected(self._registry.credentials(), self._serve, self._note_problem)

    async def _serve(self, client: Client) -> None:
        self._registry.apply_revocations()
        ledger = Ledger(self._registry)
        publisher = Publisher(client, self._registry, ledger, Planner(self._registry, ledger))
        reports, requests = await client.subscribe(subjects.report("*")), await client.subscribe(subjects.request("*"))
        await bus.together(
            publisher.run(),
            self._collector.run(client),
            self._answer(client, reports, publisher, ledger),
            self._take_requests(requests),
            self._keep_records(),
        )

    async def _answer(self, client: Client, reports: Subscription, publisher: Publisher, ledger: Ledger) -> None:
        async for message in reports.messages:
            if opened := self._open(message.subject, message.data, Report):
                door, report = opened
                confirmation = self._confirmation(door, report, publisher, ledger)
                sealed = self._channel(door).seal(confirmation)
                signed = wire.sign(self._registry.signing_key, sealed, wire.confirmation_context(door.id))
                await client.publish(subjects.confirmation(door.id), signed)  # never a subject that the sender chose
                self._note_sighting(door, report, confirmation)
            await asyncio.sleep(0)

    def _note_sighting(self, door: Door, report: Report, confirmation: Confirmation) -> None:
        last = self._sightings.get(door.id) or self._registry.get(Sighting, door.id)
        limits = [last.admits_until if last else None]
        if confirmation.digest:
            limits.append(confirmation.issued_at + timedelta(seconds=confirmation.max_age_s))
        until = max(filter(None, limits), default=None)
        self._sightings[door.id] = Sighting(id=door.id, at=utc_now(), report=report, admits_until=until)

    def _confirmation(self, door: Door, report: Report, publisher: Publisher, ledger: Ledger) -> Confirmation:
        registry = self._registry
        confirmation = Confirmation(nonce=report.nonce, issued_at=utc_now(), max_age_s=registry.settings.max_age_s)
        with registry.database.transaction(write=False):  # a revocation and its new key are one change
            door, group = registry.get(Door, door.id) or door, registry.get(Group, door.group)
        if door.revoked or group is None:
            return replace(confirmation, revoked=True)
        if not publisher.has_inspected(group.id):  # a restored host does not yet know which doors were revoked
            return confirmation
        wanted, settled = self._requests.answer(door, group, report)
        return replace(
            confirmation,
            epoch=group.epoch,
            group_key=registry.group_key(group.id, group.epoch),
            version=ledger.progress.version,
            digest=ledger.digest(group.id) if publisher.vouches_for(group.id) else None,
            feature_space=self._gallery.feature_space,
            events_taken=self._collector.taken(door.id, report.log),
            wanted=wanted,
            settled=settled,
        )

    async def _take_requests(self, requests: Subscription) -> None:
        async for message in requests.messages:
            if opened := self._open(message.subject, message.data, Enrolment):
                self._requests.take(*opened)

    async def _keep_records(self) -> None:
        """One commit serves all the doors that have reported meanwhile."""
        clock, pulse_due = asyncio.get_running_loop().time, 0.0
        while True:
            await asyncio.sleep(FLUSH_S)
            if self._sightings or clock() >= pulse_due:
                self._registry.put(Pulse(at=utc_now(), problem=None), *self._sightings.values())
                self._requests.tidy({door: sighting.report for door, sighting in self._sightings.items()})
                self._sightings, pulse_due = {}, clock() + PULSE_S

    def _note_problem(self, problem: str) -> None:
        self._registry.put(Pulse(at=utc_now(), problem=problem))

    def _channel(self, door: Door) -> Channel:
        return Channel(self._registry.door_secret(door.id))

    def _open(self, subject: str, data: bytes, kind: type[wire.Message]) -> tuple[Door, wire.Message] | None:
        if door := self._registry.get(Door, subjects.sender(subject)):
            try:
                return door, self._channel(door).open(data, kind)
            except ForgedError as error:
                log.warning("fleet: dropped a message in the name of %r: %s", door.name, error)
        return None
