import base64
import json
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import numpy as np
import pytest

from edge.gallery.pins import pin_matches
from edge.gallery.records import MAX_LOOKS, Person, Template, utc_now
from edge.gallery.store import Gallery
from edge.system.clock import KernelTime

NAMES = ["=SUM(1)", "[bold]A/B[/bold]", "John Smith", "John Smith", "José Ñúñez", "O'Brien", "김민준"]


@pytest.fixture
def gallery(tmp_path):
    with Gallery.open_or_create(tmp_path / "gallery", "trunk") as opened:
        for name in reversed(NAMES):
            opened.add_person(Person(name=name), [Template.from_map(np.arange(8.0))])
        yield opened


@pytest.fixture
def run(facelatch, gallery):
    def run(*args, code=0, **kwargs):
        result = facelatch("gallery", *args, "--gallery", gallery.folder, **kwargs)
        assert result.exit_code == code, result.output
        if "--json" in args:
            return [json.loads(line) for line in result.stdout.splitlines()]
        return result.output

    return run


def test_list_and_search_keep_names_as_text(run):
    assert [person["name"] for person in run("list", "--json")] == NAMES
    assert all(name in run("list") for name in NAMES)
    assert [person["name"] for person in run("search", "nunez", "--json")] == ["José Ñúñez"]


def test_no_command_makes_a_gallery(facelatch, tmp_path):
    result = facelatch("gallery", "list", "--gallery", tmp_path / "typo")
    assert (result.exit_code, "no gallery" in result.stderr, (tmp_path / "typo").exists()) == (2, True, False)


def test_remove_asks_and_never_guesses(run, gallery):
    assert "could be 2 people" in run("remove", "John Smith", "--yes", code=2)
    assert "nobody has" in run("remove", "Nobody", "--yes", code=2)
    run("remove", "O'Brien", input="n\n", code=1)
    assert gallery.count() == 7
    smith = gallery.people_named("John Smith")[0]
    run("remove", smith.id, "--yes")
    assert (gallery.count(), gallery.person(smith.id)) == (6, None)


def test_edit_sets_and_clears_fields(run):
    run("schedule", "set", "always", "daily 00:00-24:00", "--zone", "Europe/Madrid")
    run("edit", "O'Brien", "--external-id", "007", "--card", "1/2", "--add-group", "lab", "--schedule", "always")
    run("edit", "007", "--consent-given", "2020-01-01", "--consent-reference", "form 12", "--long-unlock")
    run("rename", "007", "O'Neill")
    (shown,) = run("show", "007", "--json")
    assert (shown["name"], shown["card"], shown["groups"], shown["access"]) == ("O'Neill", "1/2", ["lab"], "allowed")
    assert "form 12" in run("show", "007")
    assert len(run("list", "--group", "lab", "--json")) == 1
    assert "belongs to O'Neill" in run("edit", "김민준", "--card", "65538", code=2)
    assert "has passed" in run("edit", "007", "--retain-until", "2020-01-01", code=2)
    assert "say what" in run("edit", "007", code=2)
    assert "in use" in run("schedule", "remove", "always", code=2)
    run("edit", "007", "--schedule", "", "--no-long-unlock", "--remove-group", "lab")
    run("schedule", "remove", "always")
    assert run("schedule", "list", "--json") == []


def test_ways_to_shut_somebody_out(run):
    for args, access in [
        (["suspend"], "suspended"),
        (["reinstate"], "allowed"),
        (["edit", "--valid-until", "2020-01-01"], "expired"),
        (["edit", "--valid-until", f"{utc_now().astimezone():%Y-%m-%d}"], "allowed"),
        (["edit", "--withdraw-consent"], "consent_withdrawn"),
        (["edit", "--card", "5"], "consent_withdrawn"),
        (["edit", "--consent-given", "2020-01-01"], "allowed"),
    ]:
        run(*args, "O'Brien")
        assert run("show", "O'Brien", "--json")[0]["access"] == access


def test_a_groups_hours_and_holidays(run):
    today = utc_now().date()
    run("edit", "O'Brien", "--add-group", "nurses")
    for command, access in [
        (("schedule", "set", "shift", f"{today:%a} 00:00-24:00", "--zone", "UTC", "--group", "nurses"), "allowed"),
        (("holiday", "add", today, "Founding day"), "outside_schedule"),
        (("schedule", "set", "shift", "hol 00:00-24:00", "--zone", "UTC"), "allowed"),
        (("holiday", "remove", today), "outside_schedule"),
    ]:
        run(*command)
        others = {person["name"]: person["access"] for person in run("list", "--json")}
        assert (others.pop("O'Brien"), set(others.values())) == (access, {"allowed"})
    assert "take it off first" in run("schedule", "remove", "shift", code=2)


def test_many_are_edited_at_once_or_not_at_all(run, gallery):
    run("edit", "O'Brien", "김민준", "--add-group", "temps")
    assert "their own card" in run("edit", "--in-group", "temps", "--card", "5", code=2)
    assert "shut out 2 of the 7" in run("edit", "--in-group", "temps", "--valid-until", "2020-01-01", input="n", code=1)
    assert {person["access"] for person in run("list", "--json")} == {"allowed"}
    run("suspend", "--in-group", "temps", "--yes")
    assert {person.name for person in gallery.people() if person.suspended} == {"O'Brien", "김민준"}
    assert run("reinstate", "--everybody").count("reinstated") == 2


def test_a_pin_is_asked_for_and_never_shown(run, gallery):
    command = ("edit", "O'Brien", "--card", "5", "--without-face", "card-and-pin")
    assert "need a PIN" in run(*command, code=2)
    assert "choose another" in run(*command, "--pin", input="1234\n1234\n", code=2)
    run(*command, "--pin", input="739104\n739104\n")
    stored = gallery.person_by_card("5").pin_hash
    assert (pin_matches("739104", stored), pin_matches("739105", stored)) == (True, False)
    shown = run("export", "O'Brien") + run("show", "O'Brien")
    assert not any(secret in shown for secret in ("739104", base64.b64encode(stored).decode()))


def test_learned_looks_are_shown_capped_and_removed(run, gallery):
    [person] = gallery.people_named("O'Brien")

    def origins():
        return {one["id"]: one["origin"] for one in run("show", person.id, "--json")[0]["templates"]}

    [photo] = origins()
    looks = [gallery.add_look(person.id, Template.from_map(np.arange(8.0))).id for _ in range(MAX_LOOKS + 1)]
    assert origins() == {photo: "photo", **dict.fromkeys(looks[1:], "learned")}
    assert "learned at the door" in run("show", person.id)
    run("remove-template", looks[-1], "--yes")
    assert list(origins()) == [photo, *looks[1:-1]]
    gallery.purge_due(utc_now() + timedelta(days=61))
    assert list(origins()) == [photo]
    gallery.add_look(person.id, Template.from_map(np.arange(8.0)))
    run("remove-template", photo, "--yes")
    assert origins() == {}


def test_export_and_remove_template(run, gallery, tmp_path):
    run("export", "김민준", "-o", tmp_path / "out.json")
    exported = json.loads((tmp_path / "out.json").read_bytes())
    (template,) = gallery.templates_of(exported["person"]["id"])
    assert base64.b64decode(exported["templates"][0]["data"]) == template.data
    assert [event["reason"] for event in exported["events"]] == ["person_added", "person_exported"]
    run("remove-template", template.id, "--yes")
    assert run("show", "김민준", "--json")[0]["templates"] == []


@pytest.mark.parametrize("command", [["purge"], ["suspend", "O'Brien"]])
def test_retention_is_applied(run, gallery, command, monkeypatch):
    monkeypatch.setattr(KernelTime, "synchronised", lambda _: True)
    due = gallery.add_person(Person(name="Due", retain_until=utc_now() - timedelta(days=1)))
    assert due.id in run("purge", "--dry-run")
    assert gallery.person(due.id)
    run(*command)
    assert gallery.person(due.id) is None


def test_a_clock_that_leapt_ahead_erases_nobody_until_it_is_confirmed(run, gallery, monkeypatch):
    staying = gallery.add_person(Person(name="Staying", retain_until=utc_now() + timedelta(days=30)))
    right, wrong = utc_now().timestamp(), utc_now() + timedelta(days=3000)
    monkeypatch.setattr("edge.gallery.store.utc_now", lambda: wrong)
    monkeypatch.setattr(KernelTime, "wall_s", lambda _: wrong.timestamp())
    monkeypatch.setattr(KernelTime, "hardware_s", lambda _: [right])
    monkeypatch.setattr(KernelTime, "synchronised", lambda _: False)
    for command in (["suspend", "O'Brien"], ["remove", "O'Brien", "--yes"], ["rotate-key"]):
        assert "past their retention but not erased: 1" in run(*command)
    assert gallery.person(staying.id)
    assert "erased: 0" in run("purge")
    assert "the clock says" in run("purge", "--today", f"{utc_now():%Y-%m-%d}", code=2)
    assert gallery.person(staying.id)
    run("purge", "--today", f"{wrong.astimezone():%Y-%m-%d}")
    assert gallery.person(staying.id) is None


def test_backup_rotate_lose_and_restore(run, gallery, tmp_path):
    (tmp_path / "phrase").write_bytes(b"\xef\xbb\xbfa long passphrase\r\n")
    run("backup", tmp_path / "backup", "--passphrase-file", tmp_path / "phrase")
    assert "--overwrite" in run("backup", tmp_path / "backup", code=2)
    run("rotate-key")
    run("remove", "O'Brien", "--yes")
    run("restore", tmp_path / "backup", input="n\n", code=1)
    gallery.close()
    shutil.rmtree(gallery.folder)
    assert "erased again: 1" in run("restore", tmp_path / "backup", input="a long passphrase\n")
    run("keep-crops", "on")
    (report,) = run("check", "--json")
    assert (report["ok"], report["people"], report["keep_crops"]) == (True, 6, True)


def test_a_damaged_person_is_named_and_can_be_removed(run, gallery):
    person = next(gallery.people())
    with closing(sqlite3.connect(gallery.database.path, isolation_level=None)) as sql:
        sql.execute("UPDATE people SET record = zeroblob(50) WHERE id = ?", (person.id,))
    assert person.id in run("check", code=1)
    run("remove", person.id, "--yes")
    assert "no problems" in run("check")
