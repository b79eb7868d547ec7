"""The roster's way from the host to the doors."""

import shutil
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edge.errors import GalleryError
from edge.fleet import joining, overview, subjects
from edge.fleet.ledger import Ledger
from edge.fleet.registry import Group
from edge.gallery import lease
from edge.gallery.records import Consent, Person, utc_now
from edge.gallery.schedules import Schedule, Window
from tests.edge.fleet.rig import face, until

pytestmark = pytest.mark.fleet


def in_step(fleet, *doors):
    """The doors hold the host's people, and a confirmation from after this moment says so."""
    since = utc_now()
    for door in doors:
        until(lambda door=door: (lease.read(door.gallery).confirmed_at or since) > since)
        assert door.contents() == fleet.host.contents(fleet.registry.get(Group, fleet.group.id))


def test_a_door_gets_only_its_people_and_only_what_it_needs(fleet):
    fleet.admin.set_group("lab", ["chemists"])
    front, lab = fleet.door("front").start(), fleet.door("lab", "lab").start()
    fleet.host.gallery.set_keep_crops(True)
    consent = Consent(given_at=utc_now(), reference="form 7")
    photo = replace(face(), crop=b"a photo")
    ada = fleet.enrol("Ada", photo, groups=("chemists",), external_id="007", card="1/2", consent=consent)
    fleet.enrol("Bob")
    assert lab.obstacle(ada) == "roster_stale"
    fleet.host.start()
    until(lambda: lab.obstacle(ada) is None and front.names() == {"Ada", "Bob"})
    assert lab.names() == {"Ada"}
    copy = lab.gallery.person(ada.id)
    assert (copy.card, copy.external_id, copy.groups, copy.consent.reference) == ("1/2", None, (), None)
    assert lab.gallery.templates_of(ada.id) == [replace(photo, crop=None)]

    fleet.amend(ada, groups=())
    until(lambda: not lab.names())
    fleet.amend(ada, groups=("chemists",))
    until(lambda: lab.names() == {"Ada"})
    fleet.admin.set_group("lab", None)
    until(lambda: lab.names() == {"Ada", "Bob"})
    fleet.admin.set_group("lab", ["nobody's"], confirmed=True)
    until(lambda: not lab.names())


def test_a_door_that_missed_1000_changes_resumes_and_applies_each_once(fleet):
    people, door = fleet.enrol_many(600), fleet.door("front").start()
    fleet.host.start()
    in_step(fleet, door)
    door.stop()
    before = len(door.events())
    with fleet.host.gallery.transaction():
        for person in people[:400]:
            fleet.amend(person, suspended=True)
        for person in people[400:500]:
            fleet.host.gallery.erase(person.id)
    fleet.enrol_many(500)
    in_step(fleet, door.start())
    reasons = [event.reason for event in door.events()[before:]]
    counts = {reason: reasons.count(reason) for reason in set(reasons)}
    assert counts == {"person_suspended": 400, "person_erased": 100, "person_added": 500}


def test_any_history_ends_with_equal_galleries(fleet):
    """Cards change hands and schedules come and go while one of the doors is away."""
    gallery, watching, away = fleet.host.gallery, fleet.door("watching").start(), fleet.door("away")
    fleet.host.start()
    steps = st.tuples(st.sampled_from(["add", "card", "erase", "face", "schedule", "unschedule"]), st.integers(0, 5))

    @settings(max_examples=6, suppress_health_check=list(HealthCheck))
    @given(st.lists(steps, min_size=12, max_size=30))
    def play(history):
        for action, number in history:
            people = list(gallery.people())
            if action == "add" or not people:
                fleet.enrol(f"Person {number}")
                continue
            person, name = people[number % len(people)], f"shift {number % 2}"
            if action == "card":
                if holder := gallery.person_by_card(str(number % 2 + 1)):
                    fleet.amend(holder, card=None)
                fleet.amend(person, card=str(number % 2 + 1))
            elif action == "erase":
                gallery.erase(person.id)
            elif action == "face":
                gallery.remove_template(gallery.template_entries(person.id)[0].id)
                gallery.add_templates(person.id, [face()])
            elif action == "schedule":
                gallery.put_schedule(Schedule(name=name, zone="UTC", windows=(Window((number,), 0, 60),)))
                fleet.amend(person, schedule=name)
            elif gallery.schedule(name):
                for user in people:
                    fleet.amend(user, schedule=None if user.schedule == name else user.schedule)
                gallery.remove_schedule(name)
        in_step(fleet, watching, away.start())
        away.stop()
        for door in (watching, away):
            hours = {each.name: each.windows for each in door.gallery.schedules() if each.windows}
            assert hours == {each.name: each.windows for each in gallery.schedules()}

    play()


def test_killing_the_leader_during_an_import_loses_nothing(new_fleet):
    with new_fleet(servers=3) as fleet:
        doors = [fleet.door(name).start() for name in "abc"]
        fleet.host.start()
        in_step(fleet, *doors)
        leader, ledger = fleet.leader(), Ledger(fleet.registry)
        fleet.enrol_many(800)
        until(lambda: ledger.extent(fleet.group.id)[0] > 100, pause_s=0.002)
        leader.kill()
        acknowledged = {row.seq for row in ledger.of_group(fleet.group.id) if row.kind == "person"}
        assert 100 <= len(acknowledged) < 800
        fleet.enrol_many(50)
        in_step(fleet, *doors)
        # Still at their first place: they outlived the leader, and were not sent again.
        assert acknowledged <= {row.seq for row in ledger.of_group(fleet.group.id)}
        assert doors[0].gallery.count() == 850


def test_a_server_that_lost_everything_is_filled_again(fleet):
    (ada, bob, _), door = fleet.enrol_many(3), fleet.door("front").start()
    fleet.host.start()
    fleet.amend(ada, name="Ada")
    in_step(fleet, door)
    fleet.servers[0].kill()
    shutil.rmtree(fleet.servers[0].folder / "data")
    fleet.host.gallery.erase(bob.id)
    fleet.servers[0].start()
    in_step(fleet, door)
    in_step(fleet, fleet.door("new").start())


def test_a_door_on_another_trunk_is_flagged_and_takes_no_templates(fleet):
    ada, bob = fleet.enrol("Ada", face(), face()), fleet.enrol("Bob")
    door, gallery = fleet.door("front").start(), fleet.host.gallery
    fleet.host.start()
    in_step(fleet, door)
    kept, _ = gallery.templates_of(ada.id)
    renewed = [(ada.id, [replace(face(32), created_at=kept.created_at)]), (bob.id, [face(32)])]
    gallery.swap_templates("the second trunk", renewed)
    eve = fleet.enrol("Eve", face(32))
    fleet.amend(bob, suspended=True)
    until(lambda: "Eve" in door.names() and door.gallery.person(bob.id).suspended)
    until(lambda: door.gallery.templates_of(ada.id) == [kept])
    assert door.gallery.templates_of(eve.id) == []
    until(lambda: overview.doors(fleet.registry)[0].state == "other_trunk")

    joining.change_trunk(door.gallery, "the second trunk")
    in_step(fleet, door)
    until(lambda: overview.doors(fleet.registry)[0].state == "ok")


def test_the_fleets_people_cannot_be_changed_at_a_door(fleet):
    ada, door = fleet.enrol("Ada", suspended=True, retain_until=utc_now() + timedelta(days=1)), fleet.door("front")
    fleet.host.start()
    in_step(fleet, door.start())
    gallery = door.gallery
    for change in (
        lambda: gallery.update_person(gallery.person(ada.id).replace(suspended=False)),
        lambda: gallery.add_templates(ada.id, [face()]),
        lambda: gallery.remove_template(gallery.template_entries(ada.id)[0].id),
        lambda: gallery.erase(ada.id),
        lambda: gallery.put_schedule(Schedule(name="nights", zone="UTC", windows=())),
    ):
        with pytest.raises(GalleryError, match="at the administration host"):
            change()
    assert gallery.purge_due(utc_now() + timedelta(days=2)) == [ada.id]
    fleet.amend(ada, retain_until=None)
    in_step(fleet, door)


def test_an_enrolment_at_a_door_waits_for_the_hosts_approval(fleet):
    fleet.admin.set_group("lab", ["chemists"])
    lab, front = fleet.door("lab", "lab").start(), fleet.door("front").start()
    fleet.host.start()
    people = [Person(name=name, groups=("directors",)) for name in ("Ada", "Bob", "Eve")]
    ada, bob, eve = (lab.gallery.add_person(person, [face()]) for person in people)
    until(lambda: len(overview.requests(fleet.registry)) == 3 and lab.obstacle(ada) == "awaiting_approval")
    assert not fleet.host.names() | front.names()

    assert fleet.admin.requests.approve(ada.id, ["chemists"], None).person.groups == ("chemists",)
    fleet.admin.requests.approve(bob.id, [], None)
    fleet.admin.reject(eve.id)
    until(lambda: lab.obstacle(ada) is None and lab.names() == {"Ada"})
    in_step(fleet, front)
    assert front.names() == {"Ada", "Bob"}
    assert overview.requests(fleet.registry) == []


def test_a_removed_group_leaves_no_stream(fleet):
    group = fleet.admin.set_group("spare", None)
    fleet.host.start()

    def exists():
        streams = fleet.call(lambda client: client.jetstream().streams_info())
        return subjects.roster_stream(group.id) in {stream.config.name for stream in streams}

    until(lambda: exists() and Ledger(fleet.registry).extent(group.id)[0])
    fleet.admin.remove_group("spare")
    until(lambda: not exists())
