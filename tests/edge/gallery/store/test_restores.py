"""No restore widens anybody's access or erases them, and no backup replaces a better one."""

import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from edge.gallery import carry_over
from edge.gallery.access import AccessCheck
from edge.gallery.integrity import find_damage, find_exposure
from edge.gallery.records import utc_now
from edge.gallery.store import Gallery
from edge.gallery.vault import RESTORE_FOLDER
from edge.system.clock import KernelTime
from edge.terminal.audit import AuditLog, find_log_damage

CHANGES = {
    "suspended": ("suspend",),
    "withdrew": ("edit", "--withdraw-consent"),
    "left": ("edit", "--valid-until", "2020-01-01"),
    "postponed": ("edit", "--valid-from", "2090-01-01"),
    "lost card": ("edit", "--card", ""),
    "moved": ("edit", "--remove-group", "lab"),
    "erased": ("remove", "--yes"),
}


@pytest.fixture
def run(facelatch, folder, tmp_path, monkeypatch):
    (tmp_path / "phrase").write_text("a long passphrase")
    monkeypatch.setenv("FACELATCH_PASSPHRASE_FILE", str(tmp_path / "phrase"))

    def run(*args, code=0, gallery=folder):
        result = facelatch("gallery", *args, "--gallery", gallery)
        assert result.exit_code == code, result.output
        return result.output

    return run


def admitted(folder):
    with Gallery.open(folder) as gallery:
        assert find_damage(gallery) + find_exposure(gallery) == []
        check = AccessCheck(gallery)
        return {one.name: (one.card, one.groups) for one in gallery.people() if not check.why_barred(one)}


@pytest.mark.parametrize("mishap", ["none", "damaged", "folder lost", "another folder", "files copied back"])
def test_access_that_was_taken_away_stays_away(run, gallery, enrol, folder, tmp_path, mishap):
    for card, name in enumerate(["stays", *CHANGES], 1):
        enrol(name, card=str(card), groups=("lab",))
    run("backup", tmp_path / "backup")
    gallery.close()
    shutil.copytree(folder, tmp_path / "files", ignore=shutil.ignore_patterns("revocations*"))
    for name, change in CHANGES.items():
        run(*change, name)
    expected = {"stays": ("1", ("lab",)), "lost card": (None, ("lab",)), "moved": ("7", ())}
    assert admitted(folder) == expected

    if mishap == "damaged":
        (folder / "gallery.db").write_bytes(b"\xff" * 50_000)
    if mishap in ("folder lost", "files copied back"):
        shutil.rmtree(folder)
    if mishap == "files copied back":
        shutil.copytree(tmp_path / "files", folder)
    else:
        folder = tmp_path / "trial" if mishap == "another folder" else folder
        run("restore", tmp_path / "backup", "--yes", gallery=folder)
    assert admitted(folder) == expected
    assert "erased" not in run("list", gallery=folder)


def test_after_the_loss_of_a_whole_machine_everybody_is_in_doubt(run, enrol, tmp_path, private_home, folder):
    enrol("Ada")
    enrol("Bo", suspended=True)
    run("backup", tmp_path / "backup")
    for options, expected in [((), []), (("--trust-backup",), ["Ada"])]:
        for lost in (folder, private_home):
            shutil.rmtree(lost)
        assert ("suspended Ada" in run("restore", tmp_path / "backup", *options)) == (not options)
        assert list(admitted(folder)) == expected
        if not options:
            run("reinstate", "--after-restore")
            assert list(admitted(folder)) == ["Ada"]


@pytest.mark.parametrize("machine_lost", [False, True])
def test_a_retention_date_that_was_put_off_erases_nobody(
    run, enrol, folder, tmp_path, private_home, monkeypatch, machine_lost
):
    enrol("Ada", retain_until=utc_now() + timedelta(1))
    run("backup", tmp_path / "backup")
    run("edit", "Ada", "--retain-until", "2090-01-01")
    later = utc_now() + timedelta(3)
    monkeypatch.setattr(KernelTime, "wall_s", lambda _: later.timestamp())
    monkeypatch.setattr(carry_over, "utc_now", lambda: later)
    for lost in (folder, private_home)[: 1 + machine_lost]:
        shutil.rmtree(lost)
    run("restore", tmp_path / "backup")
    assert "erased: 0" in run("purge")
    assert list(admitted(folder)) == ([] if machine_lost else ["Ada"])


def test_a_removed_photo_and_changed_hours_are_not_restored(run, gallery, enrol, template, tmp_path):
    run("schedule", "set", "shift", "daily 00:00-24:00", "--zone", "UTC")
    ada = enrol("Ada", schedule="shift")
    gallery.add_templates(ada.id, [wrong := template()])
    run("backup", tmp_path / "backup")
    run("remove-template", wrong.id, "--yes")
    run("schedule", "set", "shift", "mon 08:00-09:00", "--zone", "UTC")
    run("restore", tmp_path / "backup", "--yes")
    assert len(gallery.templates_of(ada.id)) == 1
    assert "mon 08:00-09:00" in run("schedule", "list")


def test_an_erasure_reaches_what_a_killed_restore_left(run, enrol, folder):
    enrol("Ada")
    (folder / RESTORE_FOLDER).mkdir()
    shutil.copy(folder / "gallery.db", folder / RESTORE_FOLDER)
    run("remove", "Ada", "--yes")
    assert not (folder / RESTORE_FOLDER).exists()


@pytest.mark.parametrize("damage", ["pages", "entry", "deleted"])
def test_a_damaged_log_never_replaces_a_good_backup(run, gallery, enrol, folder, tmp_path, damage):
    enrol("Ada")
    run("backup", tmp_path / "backup")
    good, log = (tmp_path / "backup").read_bytes(), folder / "audit.db"
    if damage == "pages":
        log.write_bytes(log.read_bytes()[:4096] + b"\xff" * 30_000)
    elif damage == "deleted":
        log.unlink()
    else:
        with closing(sqlite3.connect(log, isolation_level=None)) as sql:
            sql.execute("UPDATE entries SET time = time + 1")
    assert "was kept" in run("backup", tmp_path / "backup", "--overwrite", code=2)
    assert (tmp_path / "backup").read_bytes() == good


def test_changes_reach_the_log_after_restores_on_a_clock_that_went_back(run, enrol, folder, tmp_path, monkeypatch):
    enrol("Ada")
    run("backup", tmp_path / "backup")
    for command in ("suspend", "reinstate"):
        (folder / "gallery.db").write_bytes(b"\xff" * 50_000)
        run("restore", tmp_path / "backup", "--yes")
        run(command, "Ada")
        with Gallery.open(folder) as gallery, AuditLog(gallery) as log:
            assert (log.last().event.reason[:14], find_log_damage(gallery)) == (f"person_{command}"[:14], None)
        monkeypatch.setattr("time.time_ns", lambda: 0)
