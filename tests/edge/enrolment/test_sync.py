import csv
import json
import random
from datetime import date

import openpyxl
import pytest

from edge.enrolment import read_roster
from edge.enrolment.sync import Sync
from edge.errors import ConfirmationError
from edge.gallery.access import AccessCheck
from edge.gallery.cards import card_value
from edge.gallery.editor import Edit, Editor
from edge.gallery.records import Person, Template

HEADER = ["Employee No", "Name", "Department", "Facility Code", "Card Number", "Status", "Leaving date"]


def save(path, rows, header=HEADER):
    if path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=";").writerows([header, *rows])
    else:
        book = openpyxl.Workbook()
        for row in [["Staff list"], [], header, *rows]:
            book.active.append(row)
        book.save(path)
    return path


def row(number, card=None, name=None, status="Active", last_day=None):
    return [
        f"{number:04}",
        name or f"Person {number}",
        "Ward",
        45,
        number + 1 if card is None else card,
        status,
        last_day,
    ]


@pytest.fixture
def staff(gallery):
    """People with a stand-in for a face, since a list needs no photo of those who are enrolled."""

    def enrol(numbers):
        with gallery.transaction():
            for number in numbers:
                person = Person(name=f"Person {number}", external_id=f"{number:04}", card=f"45/{number + 1}")
                gallery.add_person(person, [Template(data=b"1", shape=(1,), scale=1)])

    return enrol


@pytest.fixture
def sync(facelatch, gallery, tmp_path):
    def run(rows, *options, suffix=".csv", header=HEADER, **typed):
        path = save(tmp_path / f"staff{suffix}", rows, header)
        return facelatch("gallery", "import", path, "--sync", "--gallery", gallery.folder, *options, **typed)

    return run


def admitted(gallery):
    people = list(gallery.people())
    return {
        person.external_id: (person.name, person.card and card_value(person.card))
        for person, barred in zip(people, AccessCheck(gallery).why_each_barred(people), strict=True)
        if not barred
    }


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("size", [50, pytest.param(800, marks=pytest.mark.slow)])
def test_twelve_weekly_lists(gallery, staff, sync, suffix, size):
    """Joiners here enter by card, as there are too few faces to go round; one with a face joins in the next test."""
    chance, header = random.Random(size), [*HEADER, "Without face"]
    staff(range(size))
    active, gone = {number: [*row(number), None] for number in range(size)}, {}
    for week in range(12):
        for number in chance.sample(sorted(gone), min(len(gone), 2)):
            active[number] = gone.pop(number)
            active[number][4] = 30_000 + 100 * week + number % 100 if active[number][7] is None else 0
        leavers = chance.sample(sorted(active), 3)
        gone |= {number: active.pop(number) for number in leavers}
        active[size + week] = [*row(size + week, card=gone[leavers[0]][4] or 20_000 + week), "card"]
        first, second, third, renamed = (active[number] for number in chance.sample(sorted(active), 4))
        first[4], second[4], third[4], renamed[1] = second[4], first[4], 0, f"Renée Łoś {week}"
        terminated, dated = (gone[number] for number in leavers[:2])
        rows = [*active.values(), [*terminated[:5], "Terminated", None, None], [*dated[:6], date(2026, 1, 31), None]]
        chance.shuffle(rows)

        before = gallery.revision()
        tried = sync(rows, "--dry-run", suffix=suffix, header=header)
        assert gallery.revision() == before
        done = sync(rows, suffix=suffix, header=header)
        assert done.exit_code == 0, done.output
        changes = [[line for line in result.stdout.splitlines() if line.startswith("  ")] for result in (tried, done)]
        assert changes[0] == changes[1] != []
        assert admitted(gallery) == {one[0]: (one[1], 45 << 16 | one[4] if one[4] else None) for one in active.values()}

    before = gallery.revision(), gallery.journal()
    again = sync(rows, suffix=suffix, header=header)
    assert (again.exit_code, again.stdout, (gallery.revision(), gallery.journal())) == (0, "", before)
    assert gallery.count() == size + 12


def test_a_joiner_takes_a_leavers_card_and_enrolled_people_need_no_photo(gallery, sync, shots, tmp_path):
    header = ["id", "name", "card", "photo"]
    photo = shots.save(tmp_path / "a.jpg", "collins")
    shots.save(tmp_path / "b.jpg", "hopper")
    assert sync([["1", "Collins", "045,12345", "a.jpg"]], header=header).exit_code == 0
    photo.unlink()
    assert sync([["1", "E. Collins", "45:12345", "a.jpg"]], header=header).exit_code == 0
    assert sync([["2", "Hopper", "45-12345", "b.jpg"]], "--yes", header=header).exit_code == 0
    assert admitted(gallery) == {"2": ("Hopper", card_value("45/12345"))}


def test_people_from_folders_get_their_ids_by_their_faces(facelatch, gallery, sync, shots, tmp_path):
    shots.save(tmp_path / "folders" / "Collins" / "a.jpg", "collins")
    facelatch("gallery", "import", tmp_path / "folders", "--gallery", gallery.folder)
    shots.save(tmp_path / "other.jpg", "collins", 1)
    assert sync([["1", "Collins", ""]], header=["id", "name", "photo"]).exit_code == 1
    assert sync([["1", "Collins", "other.jpg"]], header=["id", "name", "photo"]).exit_code == 0
    assert admitted(gallery) == {"1": ("Collins", None)}


def test_somebody_is_not_kept_in_by_a_namesakes_row(facelatch, gallery, sync, shots, tmp_path):
    facelatch("gallery", "add", "Sam", shots.save(tmp_path / "a.jpg", "collins"), "--gallery", gallery.folder)
    shots.save(tmp_path / "b.jpg", "hopper")
    sync([["2", "Sam", "b.jpg"]], header=["id", "name", "photo"])
    assert admitted(gallery) == {"2": ("Sam", None)}


def test_shutting_out_more_than_a_tenth_needs_confirming(gallery, enroller, staff, sync, tmp_path):
    staff(range(20))
    rows = [row(number) for number in range(20)]
    assert "need confirming" in sync(rows[:17], "--dry-run").stderr
    with pytest.raises(ConfirmationError, match="3 of the 20"):
        Sync(enroller, read_roster(tmp_path / "staff.csv")).run()
    assert sync(rows[:17], input="n\n").exit_code == 1
    assert len(admitted(gallery)) == 20
    assert sync(rows[:18]).exit_code == 0
    assert sync(rows[:5], "--yes").exit_code == 0
    assert (len(admitted(gallery)), gallery.count()) == (5, 20)


def test_a_list_ends_only_the_suspensions_that_a_list_made(gallery, staff, sync):
    staff(range(30))
    rows = [row(number) for number in range(30)]
    sync(rows[2:])
    for number in ("0001", "0002"):
        Editor(gallery).edit(gallery.person_by_external_id(number).id, Edit(suspended=True))
    assert sync(rows).stdout.count("suspended, and stay so") == 2
    assert sorted(admitted(gallery))[:2] == ["0000", "0003"]


def test_a_card_in_two_rows_stays_with_its_holder_and_a_bad_row_keeps_its_card(gallery, staff, sync):
    staff(range(3))
    result = sync([row(0), row(1, card=1), row(2, card="1.2E+11")], "--json")
    assert [json.loads(line)["reason"] for line in result.stdout.splitlines()] == [None, "conflict", "invalid"]
    assert [person.card for person in gallery.people()] == ["45/1", None, "45/3"]


def test_what_a_status_means_is_asked_once(gallery, staff, sync):
    staff(range(20))
    rows = [row(0, status="On leave"), *(row(number) for number in range(1, 20))]
    assert "--status 'On leave=active'" in sync(rows).stderr
    sync(rows, "--status", "On leave=inactive")
    assert sync(rows).exit_code == 0
    assert "0000" not in admitted(gallery)
