import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest

from edge.errors import GalleryError
from edge.gallery.backup import back_up, restore
from edge.gallery.integrity import find_damage, find_exposure
from edge.gallery.store import Gallery

PASSPHRASE = "a long pässphrase"


@pytest.fixture
def people(enrol):
    return [enrol(name, card=str(number)) for number, name in enumerate(["Ada", "Bo", "Cy"])]


@pytest.fixture
def backup(gallery, folder, tmp_path, people):
    with closing(sqlite3.connect(folder / "audit.db", isolation_level=None)) as audit:
        audit.executescript("PRAGMA journal_mode = WAL; CREATE TABLE log (n); INSERT INTO log VALUES (1)")
        assert back_up(gallery, tmp_path / "backup", PASSPHRASE) == 3
        audit.execute("INSERT INTO log VALUES (2)")
    return tmp_path / "backup"


def names(folder, **options):
    with Gallery.open(folder, **options) as gallery:
        assert find_damage(gallery) + find_exposure(gallery) == []
        return [person.name for person in gallery.people()]


def log(folder):
    with closing(sqlite3.connect(folder / "audit.db")) as audit:
        return [n for (n,) in audit.execute("SELECT n FROM log")]


def test_a_dead_unit_is_restored_from_the_file_and_passphrase_alone(gallery, backup, people, tmp_path, private_home):
    shutil.rmtree(private_home)
    new = tmp_path / "new"
    restore(backup, new, PASSPHRASE.replace("ä", "a\u0308"))
    assert (names(new), log(new)) == (["Ada", "Bo", "Cy"], [1])
    with Gallery.open(new) as restored:
        assert restored.templates_of(people[0].id) == gallery.templates_of(people[0].id)
        assert restored.subkey("audit") == gallery.subkey("audit")
        assert restored.journal(gallery.journal()[-1].sequence)[0].action == "restored"
    assert all(path.stat().st_mode & 0o077 == 0 for path in (backup, new, *new.iterdir()))


def test_a_running_reader_sees_a_restore_as_changes(gallery, folder, backup, people, enrol):
    ada, bo, cy = people
    gallery.erase(ada.id)
    gallery.update_person(bo.replace(name="Robert", suspended=True))
    late = enrol("Late", card="0")
    gallery.rotate_key()
    assert gallery.search().total == 3
    revision, generation, journal = gallery.revision(), gallery.generation(), gallery.journal()
    with pytest.raises(GalleryError, match="already"):
        restore(backup, folder, PASSPHRASE)

    done = restore(backup, folder, PASSPHRASE, replace=True)
    assert (done.people, done.carried.erased_again, len(done.carried.restricted), done.dropped) == (2, 1, 1, 1)
    gone = {change.person_id: change.erased for change in gallery.changes(revision)}
    assert gone == {ada.id: True, bo.id: False, cy.id: False, late.id: True}
    assert [(person.name, person.suspended) for person in gallery.search().people] == [("Bo", True), ("Cy", False)]
    assert gallery.generation() != generation
    assert gallery.journal()[: len(journal)] == journal
    assert (names(folder), log(folder)) == (["Bo", "Cy"], [1, 2])


def test_people_dropped_by_an_old_backup_return_with_a_newer_one(gallery, folder, backup, enrol, tmp_path):
    enrol("Late")
    back_up(gallery, tmp_path / "newer", PASSPHRASE)
    restore(backup, folder, PASSPHRASE, replace=True)
    restore(tmp_path / "newer", folder, PASSPHRASE, replace=True)
    assert names(folder) == ["Ada", "Bo", "Cy", "Late"]


@pytest.mark.parametrize("lost", ["folder", "key", "header", "pages"])
def test_erasures_outlive_a_loss(gallery, folder, backup, people, lost):
    gallery.erase(people[0].id)
    gallery.close()
    database = folder / "gallery.db"
    if lost == "folder":
        shutil.rmtree(folder)
    elif lost == "key":
        shutil.rmtree(gallery.key_file.path.parent)
    else:
        database.write_bytes(database.read_bytes()[: 0 if lost == "header" else 8192] + b"\xff" * 200_000)
    assert restore(backup, folder, PASSPHRASE, replace=True).carried.erased_again == 1
    assert names(folder) == ["Bo", "Cy"]


def test_a_trial_restore_does_not_endanger_the_original(gallery, folder, backup, tmp_path):
    restore(backup, tmp_path / "trial", PASSPHRASE)
    with Gallery.open(tmp_path / "trial") as trial:
        trial.rotate_key()
    gallery.rotate_key()
    assert names(folder) == names(tmp_path / "trial") == ["Ada", "Bo", "Cy"]


def test_the_live_key_does_not_open_a_backup(backup, tmp_path):
    with zipfile.ZipFile(backup) as archive:
        archive.extract("gallery.db", tmp_path / "unzipped")
    with pytest.raises(GalleryError, match="not this gallery's key"):
        Gallery.open(tmp_path / "unzipped")


def test_a_bad_backup_changes_nothing(gallery, folder, backup, tmp_path):
    revision = gallery.revision()
    (tmp_path / "cut").write_bytes(backup.read_bytes()[:-5000])
    with zipfile.ZipFile(backup) as source, zipfile.ZipFile(tmp_path / "altered", "w") as altered:
        for name in source.namelist():
            altered.writestr(name, source.read(name).replace(b"CREATE TABLE log", b"create table log"))
    for file, passphrase, message in [
        (backup, "not the passphrase", "passphrase does not open"),
        (tmp_path / "cut", PASSPHRASE, "cut off"),
        (tmp_path / "altered", PASSPHRASE, "another hash"),
    ]:
        with pytest.raises(GalleryError, match=message):
            restore(file, folder, passphrase, replace=True)
    assert gallery.revision() == revision
    Gallery.open_or_create(tmp_path / "other", "trunk-a").close()
    with pytest.raises(GalleryError, match="another gallery"):
        restore(backup, tmp_path / "other", PASSPHRASE, replace=True)


def test_a_good_backup_is_not_replaced_by_a_damaged_one(gallery, folder, backup):
    good = backup.read_bytes()
    with gallery.session(write=True) as session:
        session.sql.execute("UPDATE templates SET record = zeroblob(100) WHERE slot = 1")
    for path, passphrase, message in [
        (backup, PASSPHRASE, "nothing was backed up"),
        (backup, "short", "at least 12"),
        (folder / "gallery.db", PASSPHRASE, "outside"),
    ]:
        with pytest.raises(GalleryError, match=message):
            back_up(gallery, path, passphrase)
    assert backup.read_bytes() == good
    assert not list(backup.parent.glob(".*"))
