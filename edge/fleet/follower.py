"""A door's service: it follows the roster, keeps its lease fresh, and sends its events and requests."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.errors import Error as JetStreamError

from edge.fleet import bus, subjects, wire
from edge.fleet.mirror import Mirror, invitation_of
from edge.fleet.outbox import Outbox
from edge.fleet.sync_process import Vitals
from edge.fleet.wire import ERASED, MAX_REQUESTS, Channel, Confirmation, Enrolment, FleetError, ForgedError, Report
from edge.gallery import lease, schema
from edge.gallery.records import new_id
from edge.terminal.audit import AuditLog

REPORT_EVERY_S = 60.0
REPORT_SOON_S = 2.0  # while the roster is unconfirmed
REPORT_CHANGE_S = 10.0  # after a change, which all of a group's doors get at once
CONFIRMATION_KEEPS_S = 300.0  # or a server could drag a reading out, and have an old confirmation pass for new
READ_AGAIN_EVERY_S = 600.0
OUTBOX_POLL_S = 0.5
REPLICA_WAITS_S = (0.01, 0.03, 0.1, 0.3, 1.0)  # the news can overtake a replica

log = logging.getLogger(__name__)


async def follow(audit: AuditLog, vitals: Callable[[], Vitals] = Vitals) -> None:
    """Until cancelled, or until the gallery joins anew."""
    invitation = invitation_of(audit.gallery)

    async def until_rejoined() -> None:
        while invitation_of(audit.gallery) == invitation:
            await asyncio.sleep(REPORT_SOON_S)

    async def work(client: Client) -> None:
        await _Connection(client, audit, vitals).run()

    await bus.together(bus.stay_connected(invitation.credentials, work, lambda _: None), until_rejoined())


class _Connection:
    def __init__(self, client: Client, audit: AuditLog, vitals: Callable[[], Vitals]) -> None:
        self._client, self._audit, self._gallery, self._vitals = client, audit, audit.gallery, vitals
        self._mirror, self._outbox = Mirror(audit.gallery), Outbox(audit)
        invitation = self._mirror.invitation
        self._door, self._group = invitation.credentials.user, invitation.group
        self._channel = Channel(invitation.secret)
        self._reader = bus.Reader(client, subjects.roster_stream(self._group))
        self._wake = asyncio.Event()
        self._announced = 0
        self._nonce: str | None = None
        self._confirmation: Confirmation | None = None
        self._report_due = self._reported_at = self._read_again_due = 0.0
        self._patience_s = REPORT_SOON_S
        self._requests: dict[str, str] = {}  # each one's digest, by id
        self._scanned = self._reported_cursor = 0
        self._reported_state: object = None
        self._release = version("facelatch")

    async def run(self) -> None:
        await self._client.subscribe(subjects.news(self._group), cb=self._on_news)
        await self._client.subscribe(subjects.confirmation(self._door), cb=self._on_confirmation)
        await bus.together(self._follow(), self._send_events())

    async def _follow(self) -> None:
        while True:
            self._mirror.check_unchanged()
            if time.monotonic() >= self._report_due:
                await self._report()
                await self._catch_up()
            confirmation, self._confirmation = self._confirmation, None
            if confirmation:
                await self._obey(confirmation)
            elif self._announced:
                await self._catch_up()
            await bus.wait(self._wake, min(self._report_due - time.monotonic(), REPORT_SOON_S))

    async def _on_news(self, message: Msg) -> None:
        """Anybody on the server could have sent it, so it only makes the door look."""
        with suppress(ValueError):
            if seq := int(message.data[:20]):
                self._announced = seq
            else:
                self._report_within(0)
            self._wake.set()

    async def _on_confirmation(self, message: Msg) -> None:
        with suppress(ForgedError):
            sealed = wire.verify(self._mirror.host_key, message.data, wire.confirmation_context(self._door), bytes)
            if (confirmation := self._channel.open(sealed, Confirmation)).nonce == self._nonce:
                self._confirmation, self._nonce = confirmation, None
                self._wake.set()

    async def _catch_up(self) -> None:
        mirror, waits = self._mirror, iter(REPLICA_WAITS_S)
        announced, self._announced = self._announced, 0
        if 0 < announced < mirror.place.cursor:  # perhaps the stream was made anew
            self._report_within(REPORT_SOON_S)
        while mirror.place.group_key and not mirror.needs_key:
            if messages := await self._reader.after(mirror.place.cursor):
                mirror.apply(messages)
                self._audit.sync()  # else the next grant would have to chain these changes in first
                self._report_within(0 if mirror.needs_key else REPORT_CHANGE_S * bus.random.uniform(0.5, 1))
                if time.monotonic() - self._reported_at > REPORT_EVERY_S:
                    await self._report()
            elif announced > mirror.place.cursor and (wait_s := next(waits, None)):
                await asyncio.sleep(wait_s)
            else:
                return

    async def _obey(self, confirmation: Confirmation) -> None:
        mirror, expires_at = self._mirror, time.monotonic() + CONFIRMATION_KEEPS_S

        def confirm() -> bool:
            return confirmation.digest is not None and time.monotonic() < expires_at and mirror.confirm(confirmation)

        if confirmation.revoked:
            mirror.give_up()
            await self._report()
            await self._client.flush()
            raise FleetError("this door was revoked; it needs a new invitation")
        mirror.take_key(confirmation)
        before = lease.read(self._gallery)
        if confirmation.group_key:
            self._outbox.acknowledge(confirmation.events_taken)
        await self._catch_up()
        confirmed = confirm()
        overtaken = mirror.newest > confirmation.version or mirror.needs_key or time.monotonic() > expires_at
        if confirmation.digest and not (confirmed or overtaken) and time.monotonic() >= self._read_again_due:
            log.warning("fleet: the roster differs from the host's; reading it again")
            self._read_again_due = time.monotonic() + READ_AGAIN_EVERY_S
            mirror.read_again()
            await self._catch_up()
            confirmed = confirm()
        if confirmed:
            self._patience_s = REPORT_SOON_S
            is_news = before is None or before.confirmed_at is None or self._reported_cursor != mirror.place.cursor
            self._report_due = time.monotonic() + (0 if is_news else REPORT_EVERY_S * bus.random.uniform(0.9, 1))
        for person_id in confirmation.settled:
            mirror.discard(person_id)
            self._requests.pop(person_id, None)
        for person_id in confirmation.wanted:
            if enrolment := self._enrolment_of(person_id):
                await self._client.publish(subjects.request(self._door), self._channel.seal(enrolment))

    def _enrolment_of(self, person_id: str) -> Enrolment | None:
        person, gallery = self._gallery.person(person_id), self._gallery
        if person is None:
            return None
        return wire.fitted(Enrolment(person, gallery.templates_of(person_id), gallery.feature_space))

    def _report_within(self, seconds: float) -> None:
        soonest = self._reported_at + REPORT_SOON_S / 10
        self._report_due = min(self._report_due, max(time.monotonic() + seconds, soonest))

    async def _report(self) -> None:
        self._find_requests()  # the host must hear of a change here before its decision overwrites that
        requests = dict(sorted(self._requests.items(), key=lambda request: request[1] == ERASED)[:MAX_REQUESTS])
        gallery, vitals, held = self._gallery, self._vitals(), lease.read(self._gallery)
        self._nonce, self._reported_cursor = new_id(), self._mirror.place.cursor
        report = Report(
            nonce=self._nonce,
            cursor=self._reported_cursor,
            people=gallery.count(),
            feature_space=gallery.feature_space,
            confirmed_at=held.confirmed_at if held else None,
            revoked=bool(held and held.revoked),
            log=self._outbox.log,
            unsent_events=self._outbox.unsent(),
            requests=[name for name, digest in requests.items() if digest != ERASED],
            request_digests=requests,
            gallery_format=schema.FORMAT.version,
            release=self._release,
            bundle=vitals.bundle and vitals.bundle[:500],
            problems={part[:500]: problem[:500] for part, problem in list(vitals.problems.items())[:50]},
        )
        self._reported_at, self._reported_state = time.monotonic(), self._state()
        self._report_due = self._reported_at + self._patience_s  # unless the roster is confirmed
        self._patience_s = min(1.5 * self._patience_s, REPORT_EVERY_S)
        await self._client.publish(subjects.report(self._door), self._channel.seal(report))

    def _state(self) -> object:
        """A change in this is reported at once."""
        vitals = self._vitals()
        return dict(self._requests), vitals.bundle, set(vitals.problems)

    def _find_requests(self) -> None:
        """Whoever is in the gallery and not in the roster was enrolled here."""
        if (revision := self._gallery.revision()) != self._scanned:
            for change in self._gallery.changes(self._scanned):
                name = change.person_id
                self._requests.pop(name, None)
                if self._mirror.holds(name):
                    continue
                if enrolment := self._enrolment_of(name):
                    self._requests[name] = enrolment.digest
                elif self._gallery.erased_for_good(name):
                    self._requests[name] = ERASED
            self._scanned = revision

    async def _send_events(self) -> None:
        js = self._client.jetstream(timeout=bus.TIMEOUT_S)
        while True:
            await asyncio.sleep(OUTBOX_POLL_S)
            self._find_requests()
            if self._state() != self._reported_state:
                self._report_within(0)
                self._wake.set()
            try:
                while batch := self._outbox.next_batch():
                    await js.publish(subjects.events(self._door), self._channel.seal(batch))
                    self._outbox.sent(batch)
            except JetStreamError:  # its queue on the server is full, which must not stop the roster
                await asyncio.sleep(REPORT_SOON_S)
