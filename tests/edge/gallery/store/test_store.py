import json
import sqlite3
from contextlib import closing, suppress
from datetime import timedelta

import pytest

from edge.errors import GalleryError
from edge.gallery import reader
from edge.gallery.integrity import find_damage
from edge.gallery.records import Person, utc_now
from edge.gallery.schedules import Schedule, Window
from edge.gallery.store import ConflictError, Gallery


def test_what_is_stored_comes_back(gallery, folder, template):
    face = template(pattern=7, quality=0.5, crop=b"crop", source_digest="abc")
    person = gallery.add_person(Person(name="김민준", external_id="007", card="123/45678", groups=("lab",)), [face])
    with Gallery.open(folder, feature_space="trunk-a") as again:
        assert again.person(person.id) == again.person_by_card("8106606") == person
        assert (again.person_by_external_id("007"), again.person_by_external_id("7")) == (person, None)
        assert again.templates_of(person.id) == [face]
        assert [(found.data, found.crop) for found in again.templates(["gone", face.id]).values()] == [
            (face.data, None)
        ]


def test_opening_creates_nothing(folder, private_home):
    with pytest.raises(GalleryError, match="no gallery"):
        Gallery.open(folder)
    assert not folder.exists()
    assert not list(private_home.iterdir())


def test_another_trunk_and_a_later_format_are_refused(gallery, folder):
    with pytest.raises(GalleryError, match="gallery re-embed"):
        Gallery.open_or_create(folder, "trunk-b")
    with closing(sqlite3.connect(folder / "gallery.db")) as sql:
        sql.execute("PRAGMA user_version = 99")
    with pytest.raises(GalleryError, match="format 99"):
        Gallery.open(folder)


def test_cards_and_external_ids_are_unique_until_erased(gallery, enrol):
    first = enrol(card="1/1", external_id="007")
    for taken in ({"card": "65537"}, {"external_id": "007"}):
        with pytest.raises(ConflictError, match="belongs to Ada"):
            enrol("Bo", **taken)
    gallery.erase(first.id)
    assert gallery.person_by_card("1/1") is None
    assert enrol("Bo", card="1/1", external_id="007") == gallery.person_by_card("1/1")


def test_a_stale_edit_cannot_undo_a_suspension(gallery, enrol):
    person = enrol()
    gallery.update_person(person.replace(suspended=True))
    with pytest.raises(ConflictError):
        gallery.update_person(person.replace(name="Ada L"))
    assert gallery.person(person.id).suspended
    assert [len(change.templates) for change in gallery.changes()] == [1]  # still searchable


def test_a_refusal_inside_a_batch_undoes_only_itself(gallery, enrol, template):
    with gallery.transaction():
        enrol("Ada")
        with pytest.raises(GalleryError, match="6272 values"):
            gallery.add_person(Person(name="Bo"), [template(), template((3, 3))])
        enrol("Cy")
    assert [person.name for person in gallery.people()] == ["Ada", "Cy"]
    assert (gallery.template_count(), len(gallery.journal()), find_damage(gallery)) == (2, 2, [])


def test_an_undone_batch_leaves_no_trace(gallery, enrol):
    with suppress(KeyError), gallery.transaction():
        enrol()
        gallery.search()
        raise KeyError
    assert (gallery.revision(), gallery.journal(), gallery.search().total) == (0, [], 0)
    bo = enrol("Bo")
    assert gallery.search().people == [bo]


def test_search_pages_by_name_and_follows_changes(gallery, enrol):
    jose, zed = enrol("José Ñúñez", groups=("lab",)), enrol("zed", external_id="007")
    smiths = {enrol("John Smith"), enrol("John Smith")}
    assert set(gallery.people_named("John Smith")) == smiths
    assert gallery.search("NUNEZ jo").people == gallery.search(group="lab").people == [jose]
    assert gallery.search("007").people == [zed]
    assert gallery.search("%").total == 0
    page = gallery.search(offset=2, limit=1)
    assert (page.people, page.total) == ([jose], 4)
    gallery.update_person(zed.replace(name="Abe"))
    gallery.erase(jose.id)
    assert [person.name for person in gallery.search().people] == ["Abe", "John Smith", "John Smith"]


def test_changes_stream_in_batches_with_sketches(gallery, enrol, template, monkeypatch):
    monkeypatch.setattr(reader, "_BATCH", 2)
    people = [enrol(f"P{number}") for number in range(5)]
    assert list(gallery.people()) == people
    first, revision = gallery.template_entries(people[0].id)[0].id, gallery.revision()
    gallery.save_sketches("head-1", {first: b"sketch", "gone": b"x"})
    assert gallery.revision() == revision
    assert [change.templates[0].sketch for change in gallery.changes(0, "head-1")] == [b"sketch"] + 4 * [None]
    assert next(gallery.changes(0, "head-2")).templates[0].sketch is None

    gallery.add_templates(people[0].id, [template(pattern=7)])
    gallery.remove_template(first)
    gallery.erase(people[3].id)
    changes = [(c.person_id, c.erased, [t.pattern for t in c.templates]) for c in gallery.changes(revision)]
    assert changes == [(people[0].id, False, [7]), (people[3].id, True, [])]
    assert find_damage(gallery) == []


def test_the_journal_names_each_change_and_forgets_the_erased(gallery, enrol):
    with gallery.transaction(actor="reception", note="wears an eyepatch"):
        person = enrol()
    gallery.update_person(person.replace(suspended=True))
    added = gallery.journal()[0]
    assert (added.actor, added.details) == ("reception", {})
    assert json.loads(gallery.unseal_for(person.id, added.sealed))["note"] == "wears an eyepatch"
    gallery.erase(person.id)
    assert gallery.unseal_for(person.id, added.sealed) is None
    assert [entry.action for entry in gallery.journal(1)] == ["person_suspended", "person_erased"]
    gallery.trim_journal(3)
    enrol()
    assert [entry.sequence for entry in gallery.journal()] == [4]


def test_purge_erases_exactly_those_who_are_due(gallery, enrol):
    now = utc_now()
    due, _, _ = enrol(retain_until=now), enrol(retain_until=now + timedelta(seconds=1)), enrol()
    assert gallery.purge_due(now) == [due.id]
    assert (gallery.count(), gallery.purge_due(now)) == (2, [])


def test_schedules(gallery, enrol):
    with pytest.raises(GalleryError, match="no schedule"):
        enrol(schedule="days")
    days = gallery.put_schedule(Schedule(name="days", zone="UTC", windows=(Window.parse("daily 08:00-18:00"),)))
    person = enrol(schedule="days")
    assert gallery.hours_of(person) == [days]
    assert gallery.put_schedule(days).revision == 2
    with pytest.raises(ConflictError):
        gallery.put_schedule(days)
    with pytest.raises(ConflictError, match="in use"):
        gallery.remove_schedule("days")
    gallery.erase(person.id)
    gallery.remove_schedule("days")
    assert gallery.schedules() == []


def test_crops_are_kept_only_by_choice(gallery, enrol):
    before = enrol()
    gallery.set_keep_crops(False)
    assert [gallery.templates_of(person.id)[0].crop for person in (before, enrol())] == [None, None]


def test_a_swap_is_whole_and_stops_readers_of_the_old_trunk(gallery, folder, enrol, template):
    people = [enrol("Ada"), enrol("Bo")]
    with Gallery.open(folder, feature_space="trunk-a") as door:
        before = door.revision(), door.generation()
        with pytest.raises(GalleryError, match="nothing was changed"):
            gallery.swap_templates("trunk-b", [(people[0].id, [template((4, 4))])])
        with pytest.raises(ConflictError):
            gallery.swap_templates("trunk-b", [], expected_revision=1)
        assert (door.revision(), door.generation()) == before
        gallery.swap_templates("trunk-b", ((person.id, [template((4, 4))]) for person in gallery.people()))
        with pytest.raises(GalleryError, match="another trunk"):
            door.revision()
    assert gallery.templates_of(people[1].id)[0].shape == (4, 4)
    assert gallery.generation() != before[1]
    assert not gallery.erasure_pending


def test_a_person_can_be_copied_to_a_door_dropped_and_sent_again(gallery, tmp_path, enrol):
    person = gallery.update_person(enrol().replace(name="Ada L"))
    with Gallery.open_or_create(tmp_path / "door", "trunk-a") as door:

        def send():
            return door.add_person(person, gallery.templates_of(person.id))

        with door.transaction():
            assert send() == person
            door.set_state("stream", b"41")
        door.erase(person.id, for_good=False)
        send()
        door.erase(person.id)
        with pytest.raises(ConflictError, match="for good"):
            send()
        assert (door.state("stream"), find_damage(door)) == (b"41", [])


def test_a_reader_stops_when_its_gallery_is_taken_away(gallery, folder):
    folder.rename(folder.with_name("moved"))
    with pytest.raises(GalleryError, match="moved, deleted or replaced"):
        gallery.revision()
