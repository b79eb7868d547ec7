"""A name is never an identity, a refusal changes nothing, and what restricts access applies even so."""

import json
from datetime import timedelta

import cv2
import numpy as np
import pytest

from edge.enrolment import Applicant, Photo, Rules
from edge.gallery.capacity import DoorRules, declare
from edge.gallery.records import Person, utc_now
from edge.gallery.thresholds import Thresholds


@pytest.fixture
def run(facelatch, gallery, shots, tmp_path):
    for who in ("collins", "hopper"):
        for take in (0, 1):
            shots.save(tmp_path / f"{who}{take}.jpg", who, take)
    (tmp_path / "wall.png").write_bytes(cv2.imencode(".png", np.zeros((200, 200, 3), np.uint8))[1].tobytes())
    return lambda *args, **options: facelatch("gallery", *args, "--gallery", gallery.folder, **options)


@pytest.fixture
def load(run, tmp_path):
    def imported(text, *options):
        (tmp_path / "staff.csv").write_text(text)
        return run("import", tmp_path / "staff.csv", *options)

    return imported


@pytest.fixture
def admitted(facelatch, gallery, tmp_path):
    def by_another_photo(who):
        result = facelatch("identify", tmp_path / f"{who}1.jpg", "--gallery", gallery.folder, "--json")
        return json.loads(result.stdout)["faces"][0]["accepted"]

    return by_another_photo


def test_a_namesakes_face_never_joins_a_record(enroller, gallery, data):
    """Each of these strangers is given the name of each member in turn."""
    folders = sorted((data / "ar").glob("m-*"))[:24]
    photos = [Photo.at(min(folder.iterdir())) for folder in folders]
    members = [enroller.enrol(Applicant(f"Member {n}", [photo])) for n, photo in enumerate(photos[:12])]
    faces = [enroller.checker.submit(photo, Rules()).result().result for photo in photos[12:]]
    count = gallery.template_count()
    tries = [Applicant(member.name, [Photo("stranger", face)]) for member in members if member.id for face in faces]
    assert len(tries) > 100
    assert {outcome.status for outcome in enroller.enrol_all(tries, Rules(update=True))} == {"refused"}
    assert gallery.template_count() == count


def test_a_name_with_the_right_face_adds_a_photo(run, gallery, tmp_path):
    run("add", "Collins", tmp_path / "collins0.jpg")
    assert "updated Collins: 1 photo" in run("add", "Collins", tmp_path / "collins1.jpg").stdout


@pytest.mark.parametrize("photo", ["wall.png", "hopper0.jpg"])
@pytest.mark.parametrize("id_option", [(), ("--external-id", "7")])
def test_a_refused_enrolment_changes_nothing(run, gallery, tmp_path, photo, id_option):
    run("add", "Collins", tmp_path / "collins0.jpg", "--card", "1/2", "--group", "lab", *id_option)
    [before] = gallery.people()
    other = ("--card", "9", "--group", "roof", "--valid-until", "2020-01-01")
    assert run("add", "Collins", tmp_path / photo, *other, *id_option).exit_code == 1
    assert list(gallery.people()) == [before]


@pytest.mark.parametrize("rows", ["Sam,collins0.jpg,\nSam,hopper0.jpg,", "Sam,collins0.jpg,5\nSam,collins1.jpg,6"])
def test_two_rows_of_one_name_do_not_become_one_person(load, gallery, rows):
    result = load(f"name,photo,card\n{rows}\n")
    assert (result.exit_code, gallery.count()) == (1, 0)
    assert "conflict: line 2 and line 3 have the same name" in result.stdout


def test_rows_of_one_name_and_one_face_are_one_person(load, gallery):
    assert load("name,photo\nSam,collins0.jpg\nSam,collins1.jpg\n").exit_code == 0
    assert (gallery.count(), gallery.template_count()) == (1, 2)


def test_a_name_alone_gives_no_card(load, gallery):
    load("name,photo\nCollins,collins0.jpg\n")
    assert "--trust-names" in load("name,card\nCollins,5\n", "--update").stdout
    assert gallery.person_by_card("5") is None
    load("name,card\nCollins,5\n", "--update", "--trust-names")
    assert gallery.person_by_card("5").name == "Collins"


def test_a_namesakes_leaving_date_is_not_applied(load, admitted):
    load("name,photo\nSam,collins0.jpg\n")
    assert load("name,photo,end date\nSam,hopper0.jpg,2020-01-01\n", "--update").exit_code == 1
    assert admitted("collins")


LEAVING = [
    ("Status", "Terminated"),
    ("Active", "No"),
    ("Termination Date", "2020-01-31"),
    ("Expiry Time", "2020-01-31 17:00"),
    ("expiry_datetime", "2020-01-31T17:00:00Z"),
    ("Consent", "No"),
]


@pytest.mark.parametrize(("heading", "cell"), LEAVING)
def test_a_leaver_is_not_let_in_by_an_import(load, admitted, heading, cell):
    load(f"id,name,photo,{heading}\n1,Collins,collins0.jpg,{cell}\n2,Hopper,hopper0.jpg,\n")
    assert (admitted("collins"), admitted("hopper")) == (False, True)


@pytest.mark.parametrize(("heading", "cell"), [*LEAVING[::2], LEAVING[-1], ("End date", "last week")])
@pytest.mark.parametrize("row", ["1,E. Collins,missing.jpg,not a card", ",Collins,wall.png,"])
def test_what_restricts_access_applies_though_the_row_fails(load, gallery, heading, cell, row):
    load("id,name,photo\n1,Collins,collins0.jpg\n")
    load(f"id,name,photo,card,{heading}\n{row},{cell}\n", "--update")
    [person] = gallery.people()
    assert (person.name, person.has_access(utc_now())) == ("Collins", False)


def test_an_old_list_does_not_cut_short_an_administrators_extension(load, gallery):
    table = "id,name,photo,valid_until\n1,Collins,collins0.jpg,2080-01-01\n"
    load(table)
    [person] = gallery.people()
    extended = gallery.update_person(person.replace(valid_until=person.valid_until + timedelta(90)))
    assert "which stays" in load(table).stdout
    assert gallery.person(person.id) == extended


def test_a_column_that_may_restrict_stops_the_import_until_it_is_named(load, gallery):
    table = "id,name,photo,Desk,Off payroll\n1,Collins,collins0.jpg,4,2020-01-31\n"
    stopped = load(table)
    assert (stopped.exit_code, gallery.count()) == (2, 0)
    assert all(text in stopped.stderr for text in ("'Off payroll'", "--column", "--ignore-column"))
    assert load(table, "--ignore-column", "Off payroll", "--dry-run").exit_code == 0
    assert load(table).exit_code == 2
    assert load(table, "--column", "Off payroll=valid_until").exit_code == 0
    assert load(table).exit_code == 0
    assert not gallery.person_by_external_id("1").has_access(utc_now())


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_turned_photo_is_enrolled_upright(run, admitted, shots, tmp_path, quarters):
    cv2.imwrite(str(tmp_path / "turned.png"), np.rot90(shots.picture("hopper"), quarters))
    assert run("add", "Hopper", tmp_path / "turned.png").exit_code == 0
    assert admitted("hopper")


def test_an_enrolment_that_would_lock_the_others_out_needs_confirming(run, gallery, tmp_path, monkeypatch):
    monkeypatch.setattr(Thresholds, "largest_gallery", lambda *_: 1)
    assert run("add", "Collins", tmp_path / "collins0.jpg").exit_code == 0
    assert run("add", "Collins", tmp_path / "collins1.jpg").exit_code == 0
    for options in (("--dry-run",), ()):
        assert "--allow-large" in run("add", "Hopper", tmp_path / "hopper0.jpg", *options).stdout
    assert run("add", "Card only", "--card", "5", "--without-face", "card").exit_code == 0
    assert gallery.face_count() == 1
    declare(gallery, DoorRules(limited=False))
    assert run("add", "Hopper", tmp_path / "hopper0.jpg", "--dry-run").exit_code == 0
    declare(gallery, DoorRules())
    assert run("add", "Hopper", tmp_path / "hopper0.jpg", "--allow-large").exit_code == 0


def test_somebody_who_declines_biometrics_is_enrolled_with_a_card_and_no_face(load, gallery):
    gallery.add_person(Person(name="Other"))
    assert load("id,name,photo,card,consent,without face\n1,Collins,collins0.jpg,5,no,card\n").exit_code == 0
    assert (gallery.person_by_card("5").without_face, gallery.template_count()) == ("card", 0)
