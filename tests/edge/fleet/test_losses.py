"""What was taken away stays away: through approvals, copies of the host, and doors that are cut off."""

import shutil
from datetime import date, timedelta

import pytest

from edge.fleet import overview
from edge.fleet.admin import Admin
from edge.fleet.registry import Door, Group, Registry, Request, Sighting
from edge.fleet.wire import FleetError
from edge.gallery import archive
from edge.gallery.backup import back_up, restore
from edge.gallery.editor import Edit, Editor
from edge.gallery.records import Person, utc_now
from edge.gallery.schedules import Schedule, Window
from edge.gallery.store import ConflictError, Gallery

from .rig import face, until

pytestmark = pytest.mark.fleet
PASSPHRASE = "a long passphrase"


@pytest.fixture(autouse=True)
def cheap_passphrases(monkeypatch):
    monkeypatch.setattr(archive, "SCRYPT_LOG2_COST", 4)


def waiting_at(fleet, door, *names):
    people = [
        door.gallery.add_person(Person(name=name, card=str(card)), [face()]) for card, name in enumerate(names, 1)
    ]
    until(lambda: len(overview.requests(fleet.registry)) == len(names))
    return people


def test_what_is_done_to_somebody_who_waits_outlasts_the_approval(fleet):
    door, host = fleet.door("front").start(), fleet.host.start().gallery
    edited, erased, twice, edited_late, erased_late = waiting_at(fleet, door, *"ABCDE")
    Editor(door.gallery).edit(edited.id, Edit(name="Ada", card=None, suspended=True))
    door.gallery.erase(erased.id)
    until(lambda: {request.name for request in overview.requests(fleet.registry)} == {"Ada", *"CDE"})
    person = fleet.admin.requests.approve(edited.id, [], None).person
    assert (person.card, person.suspended) == (None, True)

    host.erase(fleet.enrol("C").id)
    for gone in (erased, twice):
        with pytest.raises(FleetError):
            fleet.admin.requests.approve(gone.id, [], None)
    until(lambda: door.gallery.person(twice.id) is None and not host.states("erased name "))

    door.stop()
    Editor(door.gallery).edit(edited_late.id, Edit(valid_until="2020-01-01"))
    door.gallery.erase(erased_late.id)
    for late in (edited_late, erased_late):
        fleet.admin.requests.approve(late.id, [], None)
    door.start()
    until(lambda: host.erased_for_good(erased_late.id) and door.gallery.person(edited_late.id).suspended)
    until(lambda: not any(request.digest for request in fleet.registry.all(Request)))


def test_the_host_says_that_a_revoked_door_has_not_heard(fleet, facelatch):
    door = fleet.door("front").start()
    fleet.host.start()
    until(lambda: any(sighting.admits_until for sighting in fleet.registry.all(Sighting)))
    door.stop()
    assert "can admit people up to" in facelatch("fleet", "revoke-door", "front", "-y", *fleet.host.options).stdout
    [status] = overview.doors(fleet.registry)
    assert status.state == "revoking"
    assert abs(status.admits_until - utc_now() - timedelta(days=7)) < timedelta(minutes=1)
    assert facelatch("fleet", "status", *fleet.host.options).exit_code == 1
    door.start()
    until(lambda: overview.doors(fleet.registry)[0].state == "revoked")


def test_a_restored_copy_keeps_out_of_the_fleet_until_it_takes_over(fleet, facelatch, tmp_path):
    fleet.door("stolen")
    back_up(fleet.host.gallery, tmp_path / "backup", PASSPHRASE)
    assert restore(tmp_path / "backup", tmp_path / "trial", PASSPHRASE, key_file=tmp_path / "trial.key").is_copy
    stolen = fleet.admin.revoke_door("stolen")
    users = (fleet.servers[0].folder / "users.conf").read_text()
    options = ("--gallery", tmp_path / "trial", "--key", tmp_path / "trial.key")
    for command in (["sync"], ["invite", "new", "--group", "all", "-o", tmp_path / "invitation"], ["status"]):
        assert "take-over" in facelatch("fleet", *command, *options).stderr
    assert (fleet.servers[0].folder / "users.conf").read_text() == users

    shutil.rmtree(fleet.host.folder)
    assert facelatch("gallery", "take-over", "--yes", *options).exit_code == 0
    with Gallery.open(tmp_path / "trial", key_file=tmp_path / "trial.key") as gallery, Registry(gallery) as registry:
        Admin(registry)
        assert (registry.get(Door, stolen.id).revoked, registry.get(Group, stolen.group).epoch) == (True, 2)


def test_doors_get_groups_hours_and_holidays_and_keep_their_looks_to_themselves(fleet):
    ada, host = fleet.enrol("Ada", groups=("cleaners", "union")), fleet.host.start().gallery
    door, other = fleet.door("front").start(), fleet.door("back").start()
    until(lambda: door.names() and other.names())
    look = door.gallery.add_look(ada.id, face())
    host.add_look(ada.id, face())
    host.set_holidays({date(2030, 12, 25): "Christmas"})
    host.put_schedule(
        Schedule(name="evenings", zone="UTC", windows=[Window.parse("wed 18:00-22:00")], groups=["cleaners"])
    )
    for node in (door, other):
        [hours] = until(lambda node=node: node.gallery.hours_of(node.gallery.person(ada.id)))
        assert (node.gallery.person(ada.id).groups, hours.holidays) == (("cleaners",), {date(2030, 12, 25)})
    learned = [
        [one.id for one in node.gallery.templates_of(ada.id) if one.origin == "learned"] for node in (door, other)
    ]
    assert learned == [[look.id], []]


def test_a_host_that_was_lost_with_its_servers_admits_nobody_unchecked(fleet, tmp_path):
    ada, host, door = fleet.enrol("Ada"), fleet.host.start(), fleet.door("front").start()
    until(lambda: door.obstacle(ada) is None)
    back_up(host.gallery, tmp_path / "backup", PASSPHRASE)
    fleet.amend(ada, suspended=True)
    until(lambda: door.gallery.person(ada.id).suspended)
    fleet.registry.close()
    host.close()
    fleet.servers[0].kill()
    for lost in (host.folder, fleet.servers[0].folder / "data"):
        shutil.rmtree(lost)
    host.gallery.key_file.revocation_list.unlink()
    restore(tmp_path / "backup", host.folder, PASSPHRASE, key_file=host.key_file)
    host.gallery = Gallery.open(host.folder, key_file=host.key_file)
    assert not host.gallery.person(ada.id).suspended
    fleet.servers[0].start()
    host.start()
    until(lambda: host.gallery.person(ada.id).suspended)


def test_a_mistyped_door_group_shuts_nobody_out_unconfirmed(fleet, facelatch):
    fleet.enrol("Ada", groups=("nurses",))
    fleet.door("front")
    command = ("fleet", "group", "set", "all", *fleet.host.options, "--admit")
    assert "shut out 1 of the 1" in facelatch(*command, "nruses", input="n\n").stderr
    assert fleet.registry.get(Group, fleet.group.id).admits is None
    assert facelatch(*command, "nurses").exit_code == 0


def test_a_new_door_group_never_replaces_one(fleet):
    with pytest.raises(ConflictError, match="already"):
        fleet.admin.set_group("all", ["chemists"], new=True)
    assert fleet.registry.get(Group, fleet.group.id).admits is None
