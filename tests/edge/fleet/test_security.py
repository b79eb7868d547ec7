"""What a server, a stolen door and an old backup cannot do. Each test plays that part on its own loopback server."""

import asyncio
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edge.fleet import bus, publisher, subjects, wire
from edge.fleet.certificates import CLIENT, Authority, user_name
from edge.fleet.ledger import Ledger
from edge.fleet.registry import Door, Registry
from edge.fleet.wire import Enrolment, Envelope, FleetError, ForgedError, Item
from edge.gallery import lease
from edge.gallery.backup import back_up, restore
from edge.gallery.crypto import Sealer
from edge.gallery.records import Person, utc_now
from edge.gallery.store import Gallery
from tests.edge.fleet.rig import SPACE, face, until
from tests.edge.fleet.test_roster import in_step

pytestmark = pytest.mark.fleet
PASSPHRASE = "a long enough passphrase"


def store(fleet, *messages):
    async def publish(client):
        for data in messages:
            await client.jetstream().publish(subjects.roster(fleet.group.id), data)
        await client.publish(subjects.news(fleet.group.id), b"1")
        await client.flush()

    fleet.call(publish)


def test_the_server_stores_nothing_readable_and_erasure_overwrites_every_version(fleet):
    def current():
        (row,) = Ledger(fleet.registry).about(ada.id)
        return next(message.data for message in fleet.stream() if message.seq == row.seq)

    photo = face(2000)
    ada, door = fleet.enrol("Ada Lovelace", photo), fleet.door("front").start()
    fleet.enrol("Bob", face(2000))
    fleet.host.start()
    in_step(fleet, door)
    versions = {current()}
    fleet.amend(ada, card="1/1")
    in_step(fleet, door)
    versions |= {current()}
    stored = fleet.servers[0].stored_bytes
    assert len(versions) == 2
    until(lambda: any(data in stored() for data in versions))
    assert not any(secret in stored() for secret in (b"Lovelace", photo.data[:16], ada.id.encode()))

    fleet.host.gallery.erase(ada.id)
    until(lambda: door.gallery.erased_for_good(ada.id))
    until(lambda: not any(data[at : at + 32] in stored() for data in versions for at in (100, 1000)), 20)
    assert {event.name for event in door.events(person_id=ada.id)} == {None}


def test_replayed_and_forged_records_change_nothing(fleet):
    (ada, bob, eve), door = fleet.enrol_many(3), fleet.door("front").start()
    fleet.host.start()
    in_step(fleet, door)
    old = [message.data for message in fleet.stream()]
    fleet.amend(ada, suspended=True)
    fleet.host.gallery.erase(bob.id)
    fleet.host.gallery.erase(eve.id, for_good=False)
    in_step(fleet, door)
    fleet.host.stop()

    place, mallory = door.mirror.place, Person(name="Mallory")  # all that a stolen door of the group knows
    item, body = Item(mallory.id, "person", 1 << 60), Enrolment(mallory, [face()], SPACE)
    envelope = wire.seal_record(place.epoch, Sealer(place.group_key), item, body)
    forged = wire.sign(Ed25519PrivateKey.generate(), envelope, f"roster {fleet.group.id}")
    misplaced = wire.sign(fleet.registry.signing_key, envelope, "roster of another group")
    store(fleet, *old, forged, misplaced, b"", old[-1][:-1])
    until(lambda: door.mirror.place.cursor == fleet.stream()[-1].seq)
    assert door.contents() == fleet.host.contents()

    fleet.host.start()
    until(lambda: len(fleet.stream()) == 4)  # the schedules and three people: the host clears the rest away
    in_step(fleet, door)


def test_a_withheld_revocation_stops_the_lease_from_being_renewed(fleet, monkeypatch):
    (ada, bob), door = fleet.enrol_many(2), fleet.door("front").start()
    fleet.host.start()
    in_step(fleet, door)
    door.stop()
    fleet.amend(ada, suspended=True)
    ledger = Ledger(fleet.registry)
    until(lambda: ledger.about(ada.id)[0].seq > 3)
    seq = ledger.about(ada.id)[0].seq
    fleet.call(lambda client: client.jetstream().delete_msg(subjects.roster_stream(fleet.group.id), seq))
    held = lease.read(door.gallery)
    fleet.amend(bob, name="Bob")
    confirmations = []
    confirm = type(door.mirror).confirm
    monkeypatch.setattr(
        type(door.mirror), "confirm", lambda *args: confirmations.append(confirm(*args)) or confirmations[-1]
    )
    door.start()
    until(lambda: len(confirmations) >= 3 and "Bob" in door.names())
    assert lease.read(door.gallery) == held

    monkeypatch.setattr(publisher, "INSPECT_EVERY_S", 0.1)  # the host notices, and sends it again
    in_step(fleet, door)


def test_a_door_may_use_only_its_own_subjects(fleet, monkeypatch):
    other = fleet.admin.set_group("lab", None)
    front, lab = fleet.door("front").start(), fleet.door("lab", "lab")
    fleet.host.start()
    in_step(fleet, front)
    ours, theirs = front.mirror.invitation.credentials, lab.mirror.invitation.credentials.user
    assert fleet.stream(credentials=ours)
    stream = subjects.roster_stream(fleet.group.id)

    async def refusals(client):
        async def refused(act, subject):
            await act(subject)
            for _ in range(200):
                if "permissions violation" in (error := str(client.last_error)) and f'"{subject.lower()}"' in error:
                    return True
                await asyncio.sleep(0.02)
            return False

        writes = [subjects.roster(fleet.group.id), subjects.events(theirs), subjects.confirmation(ours.user)]
        writes += [subjects.read(subjects.roster_stream(other.id)), subjects.read(subjects.EVENT_STREAM)]
        writes += [f"$JS.API.STREAM.PURGE.{stream}", f"$JS.API.CONSUMER.CREATE.{stream}"]
        reads = [subjects.roster(other.id), subjects.confirmation(theirs), f"{subjects.inbox(theirs)}.>", ">"]
        return [await refused(client.publish, name) for name in writes] + [
            await refused(client.subscribe, name) for name in reads
        ]

    assert all(fleet.call(refusals, ours))
    with pytest.raises(ForgedError):  # nor would the server's help be of use
        record = until(lambda: fleet.stream(subjects.roster_stream(other.id)))[0].data
        envelope = wire.verify(front.mirror.host_key, record, f"roster {other.id}", Envelope)
        wire.open_record(envelope, Sealer(front.mirror.place.group_key))


def test_revoking_a_door_changes_every_key_that_it_had(fleet, monkeypatch):
    monkeypatch.setattr(publisher, "PURGE_FROM", 10)
    fleet.enrol_many(20)
    stolen, honest, front = fleet.door("stolen").start(), fleet.door("honest").start(), fleet.door("front").start()
    fleet.host.start()
    in_step(fleet, stolen, honest, front)
    stolen.stop()
    mirror = stolen.mirror
    fleet.admin.revoke_door("stolen")
    fleet.admin.revoke_door("honest")
    ada = fleet.enrol("Ada")
    in_step(fleet, front)
    until(lambda: not honest.names())
    assert honest.obstacle(ada) == "door_revoked"
    until(lambda: len(fleet.stream()) == 24)  # 21 people, the schedules and two revocations
    for message in fleet.stream():
        envelope = wire.verify(mirror.host_key, message.data, f"roster {fleet.group.id}", Envelope)
        with pytest.raises(ForgedError):
            wire.open_record(envelope, Sealer(mirror.place.group_key))
    fleet.reload()
    with pytest.raises(FleetError, match=r"not in its users\.conf"):
        fleet.stream(credentials=mirror.invitation.credentials)


def test_a_restored_door_admits_nobody_until_it_has_caught_up(fleet, tmp_path):
    fleet.admin.set_group("all", ["staff"])
    ada, bob = fleet.enrol("Ada", groups=("staff",)), fleet.enrol("Bob", groups=("staff",))
    door = fleet.door("front").start()
    fleet.host.start()
    in_step(fleet, door)
    back_up(door.gallery, tmp_path / "backup", PASSPHRASE)
    fleet.amend(bob, groups=())
    until(lambda: door.names() == {"Ada"})
    door.stop()
    restore(tmp_path / "backup", door.folder, PASSPHRASE, key_file=door.key_file, replace=True)
    assert door.obstacle(bob) == door.obstacle(ada) == "roster_stale"
    door.start()
    until(lambda: door.obstacle(ada) is None)
    assert door.names() == {"Ada"}


@pytest.mark.parametrize("whole_host_lost", [False, True])
def test_a_restored_host_brings_back_nobody_who_was_revoked(fleet, tmp_path, whole_host_lost):
    fleet.admin.set_group("all", ["staff"])
    names = ("stays", "erased", "suspended", "moved", "expired")
    people = {name: fleet.enrol(name, groups=("staff",)) for name in names}
    host, door = fleet.host.start(), fleet.door("front").start()
    fleet.door("stolen")
    in_step(fleet, door)
    back_up(host.gallery, tmp_path / "backup", PASSPHRASE)
    host.gallery.erase(people["erased"].id)
    fleet.amend(people["suspended"], suspended=True)
    fleet.amend(people["moved"], groups=())
    fleet.amend(people["expired"], valid_until=utc_now())
    fleet.enrol("newcomer", groups=("staff",))
    stolen = fleet.admin.revoke_door("stolen")
    since = utc_now()
    until(lambda: lease.read(door.gallery).confirmed_at > since)

    host.stop()
    if whole_host_lost:
        fleet.registry.close()
        host.gallery.close()
        shutil.rmtree(host.folder)
        (tmp_path / f"{host.gallery.id}.erased").unlink()
        host.gallery.key_file.revocation_list.unlink()
    restore(tmp_path / "backup", host.folder, PASSPHRASE, key_file=host.key_file, replace=True)
    if whole_host_lost:
        host.gallery = Gallery.open(host.folder, key_file=host.key_file)
        fleet.open_registry()
        assert (host.names(), fleet.epoch()) == (set(names), 1)
    host.start()
    in_step(fleet, door, fleet.door("new").start())
    assert {person.name for person in door.gallery.people() if person.has_access(utc_now())} == {"stays"}
    assert "erased" not in host.names()
    assert (fleet.registry.get(Door, stolen.id).revoked, fleet.epoch()) == (True, 2)


def test_a_client_of_another_fleet_is_refused(fleet):
    ours = fleet.registry.credentials()
    pem = Authority(bytes(32), "facelatch clients").issue([user_name(subjects.HOST)], CLIENT)
    stranger = wire.Credentials(user=ours.user, servers=ours.servers, authority=ours.authority, certificate_and_key=pem)
    with pytest.raises(FleetError, match="no server took"):
        asyncio.run(bus.connect(stranger))


def test_a_record_from_before_the_confirmation_is_refused_by_a_door_that_never_saw_its_revocation(fleet):
    ada, ledger = fleet.enrol("Ada"), Ledger(fleet.registry)
    fleet.host.start()
    until(lambda: [row.kind for row in ledger.about(ada.id)] == ["person"])
    old = [message.data for message in fleet.stream()]
    fleet.host.gallery.erase(ada.id)
    until(lambda: ledger.about(ada.id)[0].kind == "erased" and not ledger.replaced(1))
    stream, tombstone = subjects.roster_stream(fleet.group.id), ledger.about(ada.id)[0].seq
    fleet.call(lambda client: client.jetstream().delete_msg(stream, tombstone))
    in_step(fleet, door := fleet.door("new").start())
    store(fleet, *old)
    until(lambda: door.mirror.place.cursor == fleet.stream()[-1].seq)
    assert not door.names()


def test_a_door_drops_whom_the_host_and_the_server_have_both_forgotten(fleet, tmp_path):
    host, door = fleet.host.start(), fleet.door("front").start()
    fleet.enrol("Ada")
    in_step(fleet, door)
    host.stop()
    shutil.copytree(host.folder, tmp_path / "copy")
    host.start()
    fleet.enrol("Bob")
    in_step(fleet, door)
    host.close()
    fleet.registry.close()
    fleet.servers[0].kill()
    for lost in (host.folder, fleet.servers[0].folder / "data"):
        shutil.rmtree(lost)
    host.gallery = Gallery.open((tmp_path / "copy").rename(host.folder), key_file=host.key_file)
    fleet.registry = Registry(host.gallery)  # `in_step` reads it
    fleet.servers[0].start()
    host.start()
    in_step(fleet, door)
    assert door.names() == {"Ada"}
