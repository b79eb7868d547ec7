"""A door's copy of its group's roster. Records are applied in one transaction with its place in the stream."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import attrgetter

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import msgpack
from msgspec.structs import replace

from edge.fleet import wire
from edge.fleet.wire import LIVE, Confirmation, Enrolment, Envelope, FleetError, ForgedError, Invitation, Item
from edge.gallery import lease
from edge.gallery.crypto import Sealer
from edge.gallery.editor import Editor
from edge.gallery.lease import ITEM, Lease
from edge.gallery.records import Person
from edge.gallery.schedules import Schedule
from edge.gallery.store import ConflictError, Gallery

ACTOR = "fleet sync"
INVITATION, PLACE = "fleet invitation", "fleet place"

log = logging.getLogger(__name__)


class Place(msgspec.Struct, frozen=True, kw_only=True):
    generation: str
    cursor: int = 0
    epoch: int = 0
    group_key: bytes = b""
    covered: int = 0  # the last confirmation's version: it accounted for every record up to that one
    reapply: bool = False  # the gallery was restored or changed trunk, so a version that it knows is applied again


def invitation_of(gallery: Gallery) -> Invitation:
    if (stored := gallery.state(INVITATION)) is None:
        raise FleetError(f"{gallery.folder} is in no fleet; see `facelatch fleet init` and `join`")
    return msgpack.decode(stored, type=Invitation)


def _digest(items: Iterable[Item]) -> bytes:
    return wire.roster_digest((item.id, item.version) for item in items if item.kind in LIVE)


class Mirror:
    """Make a new one after any error: what it remembers may have been rolled back."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        with gallery.snapshot():
            self.invitation = invitation_of(gallery)
            self.place = msgpack.decode(gallery.state(PLACE) or b"", type=Place)
            self._items = {name: msgpack.decode(item, type=Item) for name, item in gallery.states(ITEM).items()}
            if self.place.generation != (generation := gallery.generation()):
                self.place = replace(self.place, generation=generation, cursor=0, reapply=True)
        self.host_key = Ed25519PublicKey.from_public_bytes(self.invitation.host_key)
        self._seen: set[str] | None = None  # while the stream is being read again from its start
        self._digest: bytes | None = None
        self.newest = 0  # of the versions applied since this was made
        self.needs_key = False

    def holds(self, person_id: str) -> bool:
        return person_id in self._items

    def take_key(self, confirmation: Confirmation) -> None:
        if confirmation.epoch > self.place.epoch:
            self._save(replace(self.place, epoch=confirmation.epoch, group_key=confirmation.group_key))
            self.needs_key = False

    def apply(self, messages: Sequence[tuple[int, str, bytes]]) -> None:
        """Stops at a record under a key that is yet to come."""
        cursor, records = self.place.cursor, []
        for seq, _, data in messages:
            try:
                envelope = wire.verify(self.host_key, data, f"roster {self.invitation.group}", Envelope)
                if envelope.epoch > self.place.epoch:
                    self.needs_key = True
                    break
                if envelope.epoch == self.place.epoch:  # all that was under an older key is sent again
                    records.append(wire.open_record(envelope, Sealer(self.place.group_key)))
            except ForgedError as error:
                log.warning("fleet: skipped message %d: %s", seq, error)
            cursor = seq
        if cursor == self.place.cursor:
            return
        with self._gallery.mirroring(ACTOR):
            self.check_unchanged()
            for item, body in records:
                self._apply(item, body)
            self._save(replace(self.place, cursor=cursor))

    def check_unchanged(self) -> None:
        if self._gallery.generation() != self.place.generation or invitation_of(self._gallery) != self.invitation:
            raise FleetError("the gallery was restored, moved to another trunk or joined anew")

    def confirm(self, confirmation: Confirmation) -> bool:
        """Renew the lease, if the gallery holds exactly the roster that the confirmation describes."""
        self._digest = self._digest or _digest(self._items.values())
        strays = []
        if self._digest != confirmation.digest:
            if self._seen is None:
                return False
            # The server and the host have both lost records: those that a whole reading did not bring must go.
            strays = [item for item in self._items.values() if item.kind in LIVE and item.id not in self._seen]
            if _digest(self._items[name] for name in self._seen) != confirmation.digest:
                return False
        with self._gallery.mirroring(ACTOR):
            self.check_unchanged()
            for item in strays:
                self._apply(Item(item.id, "left", max(item.version, self.place.covered) + 1), b"")
            self._save(replace(self.place, covered=max(self.place.covered, confirmation.version), reapply=False))
            lease.write(
                self._gallery,
                Lease(self.place.generation, confirmation.max_age_s, confirmation.issued_at, confirmation.nonce),
            )
        self._seen = None
        return True

    def read_again(self) -> None:
        self.place, self._seen = replace(self.place, cursor=0), set()

    def give_up(self) -> None:
        """The door was revoked, or is joining anew: it keeps nobody of the fleet's."""
        gallery = self._gallery
        with gallery.mirroring(ACTOR):
            for name in self._items:
                if gallery.person(name):
                    gallery.erase(name, reason="left_the_fleet", for_good=False)
            gallery.delete_states(ITEM)
            self._save(Place(generation=self.place.generation))
            lease.write(gallery, Lease(self.place.generation, revoked=True))
        self._items, self._digest = {}, None

    def discard(self, person_id: str) -> None:
        """A request that was decided, and is not for this door."""
        if not self.holds(person_id) and self._gallery.person(person_id):
            with self._gallery.mirroring(ACTOR):
                self._gallery.erase(person_id, reason="request_settled", for_good=False)

    def _save(self, place: Place) -> None:
        self._gallery.set_state(PLACE, msgpack.encode(place))
        self.place = place

    def _apply(self, item: Item, body: bytes) -> None:
        gallery, known = self._gallery, self._items.get(item.id)
        is_new = item.version > max(known.version if known else 0, self.place.covered)
        if self._seen is not None and (is_new or known):
            self._seen.add(item.id)
        if not (is_new or (self.place.reapply and item == known)):
            return
        if item.kind == "schedules":
            self._put_schedules(msgpack.decode(body, type=list[Schedule]))
        elif item.kind == "person":
            if not (gallery.erased_for_good(item.id) or (known and known.kind == "erased")):
                self._put_person(wire.decode(body, Enrolment), item.version)
        elif gallery.person(item.id):
            gallery.erase(item.id, reason=f"{item.kind}_at_the_host", for_good=item.kind == "erased")
        gallery.set_state(ITEM + item.id, msgpack.encode(item))
        self._items[item.id], self._digest, self.newest = item, None, max(self.newest, item.version)

    def _put_person(self, enrolment: Enrolment, version: int) -> None:
        gallery, person = self._gallery, self._settle_card(enrolment.person, version)
        if person.schedule and gallery.schedule(person.schedule) is None:  # it is further on in the stream
            gallery.put_schedule(Schedule(name=person.schedule, zone="UTC", windows=()))
        usable = enrolment.feature_space == gallery.feature_space
        if (stored := gallery.person(person.id)) is None:
            Editor(gallery).store(person, enrolment.templates if usable else (), new=True)
            return
        # Re-embedding keeps a template's time, so a door on the old trunk keeps just the faces that are still enrolled.
        identity = attrgetter("id" if usable else "created_at")
        held = [template for template in gallery.templates_of(person.id) if template.origin == "photo"]
        sent = set(map(identity, enrolment.templates))
        for template in held:
            if identity(template) not in sent:
                gallery.remove_template(template.id)
        held_ids = {template.id for template in held}
        new = [template for template in enrolment.templates if usable and template.id not in held_ids]
        Editor(gallery).store(person.replace(revision=stored.revision), new, new=False)

    def _settle_card(self, person: Person, version: int) -> Person:
        """A card that has changed hands can arrive before its loss does. The later record has it."""
        holder = self._gallery.person_by_card(person.card) if person.card else None
        if holder is None or holder.id == person.id:
            return person
        if (theirs := self._items.get(holder.id)) and theirs.version > version:
            return person.replace(card=None)
        self._gallery.update_person(holder.replace(card=None))
        return person

    def _put_schedules(self, schedules: list[Schedule]) -> None:
        gallery = self._gallery
        if schedules:
            gallery.set_holidays(dict.fromkeys(schedules[0].holidays, "holiday"))
        stored = {schedule.name: replace(schedule, revision=0) for schedule in gallery.schedules()}
        for schedule in (replace(schedule, revision=0) for schedule in schedules):
            if stored.pop(schedule.name, None) != schedule:
                gallery.put_schedule(schedule)
        for removed in stored.values():
            gallery.put_schedule(replace(removed, windows=(), groups=()))
            with suppress(ConflictError):  # its last user's change is on its way
                gallery.remove_schedule(removed.name)
