import base64
import json
import os
import random
import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing, suppress

import pytest

from edge.errors import GalleryError
from edge.gallery import vault
from edge.gallery.crypto import WRAPPED_KEY_BYTES, DamagedError, Sealer, derive
from edge.gallery.integrity import find_damage, find_exposure
from edge.gallery.records import Person
from edge.gallery.store import Gallery


def on_disk(*folders):
    """Read by another process: closing a database's file in this one would drop SQLite's locks."""
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file() and path.name != "reserve"]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def run_sql(gallery, statement, *values):
    with closing(sqlite3.connect(gallery.database.path, isolation_level=None)) as sql:
        return sql.execute(statement, values).fetchall()


def ciphertexts(gallery, person):
    """Each with its context: wrapped key, record, template, crop, sketch."""
    query = (
        "SELECT t.id, wrapped, p.record, t.record, crop, sketch FROM people p JOIN keys USING (slot) "
        "JOIN templates t USING (slot) JOIN sketches USING (slot) WHERE p.id = ?"
    )
    ((name, *blobs),) = run_sql(gallery, query, person.id)
    contexts = [f"key {person.id}", f"person {person.id}", f"template {name}", f"crop {name}", f"sketch {name} s"]
    return list(zip(blobs, contexts, strict=True))


def readable(gallery, person, sealed, home):
    """How many ciphertexts open with a key that survives, trying every stretch of the files as a wrapped key."""
    masters = [base64.b64decode(key["secret"]) for key in json.loads(gallery.key_file.path.read_bytes())["keys"]]
    keys = [*masters, *(derive(master, "wrap") for master in masters), derive(gallery._secret, "common")]
    with gallery.session() as session:
        others = "SELECT id, wrapped FROM people JOIN keys USING (slot) WHERE record IS NOT NULL AND id != ?"
        keys += [session.unwrap(*row) for row in session.sql.execute(others, (person.id,))]
    raw = on_disk(gallery.folder, home)
    stretches = {raw[start : start + WRAPPED_KEY_BYTES] for start in range(len(raw))}
    for master in map(vault.wrapper, masters):
        for stretch in stretches:
            with suppress(DamagedError):
                keys.append(master.unseal(stretch, f"key {person.id}"))
    opened = set()
    for key in keys:
        for blob, context in sealed:
            with suppress(DamagedError):
                Sealer(key).unseal(blob, context)
                opened.add(context)
    return len(opened)


def test_no_surviving_key_opens_what_was_erased(gallery, folder, template, private_home):
    ada, _ = (gallery.add_person(Person(name=name), [template((8,), crop=b"crop")]) for name in ("Ada", "Bo"))
    gallery.save_sketches("s", {gallery.template_entries(ada.id)[0].id: b"sketch"})
    sealed = [*ciphertexts(gallery, ada)[1:], (gallery.journal()[0].sealed, f"data of {ada.id}")]
    with Gallery.open(folder) as door:
        assert door.person(ada.id)
        gallery.database.empty_log(1000)
        assert readable(gallery, ada, sealed, private_home) == 5  # the search does find a key that is there
        gallery.update_person(ada.replace(name="Ada L"))
        gallery.erase(ada.id)
        assert readable(gallery, ada, sealed, private_home) == 0
        assert door.person(ada.id) is None


def test_erasure_leaves_no_copy_of_a_key_or_map_in_a_busy_gallery(gallery, folder, enrol):
    with gallery.transaction():
        people = [enrol(f"P{number}") for number in range(300)]
        gallery.save_sketches("s", {change.templates[0].id: os.urandom(1000) for change in gallery.changes()})
    random.Random(0).shuffle(people)
    keys = {person.id: ciphertexts(gallery, person)[0][0] for person in people}
    maps = [ciphertexts(gallery, person)[2][0][-32:] for person in people[:200]]
    for batch in (people[:100], people[100:200]):
        with gallery.transaction():
            for person in batch:
                gallery.erase(person.id)
                enrol()
    raw = on_disk(folder)
    assert [keys[person.id] in raw for person in people] == 200 * [False] + 100 * [True]
    assert not any(tail in raw for tail in maps)


def test_an_erasure_held_up_by_a_reader_is_reported_and_finished_later(gallery, folder, enrol, monkeypatch):
    monkeypatch.setattr(vault, "_SCRUB_WAIT_MS", 20)
    ada = enrol()
    ((wrapped,),) = run_sql(gallery, "SELECT wrapped FROM keys")
    with Gallery.open(folder) as slow, slow.snapshot():
        gallery.erase(ada.id)
        assert gallery.erasure_pending
        assert "write-ahead log" in find_exposure(gallery)[0]
        assert wrapped in on_disk(folder)
    gallery.purge_due()
    assert not gallery.erasure_pending
    assert wrapped not in on_disk(folder)


def test_nothing_personal_is_in_the_clear_and_files_are_private(gallery, folder, template, private_home):
    face = template(crop=b"a crop of a face", source_digest="digest-of-photo")
    person = Person(name="Ada Lovelace", external_id="staff-007", card="123/45678", groups=("analysts",))
    gallery.add_person(person, [face], note="an eyepatch")
    gallery.save_sketches("s", {face.id: b"a sketch of a face"})
    raw = on_disk(folder, private_home)
    assert person.id.encode() in raw
    for secret in (b"Lovelace", b"staff-007", b"123/45678", b"analysts", b"of a face", b"digest-of", b"eyepatch"):
        assert secret not in raw
    assert face.data[:32] not in raw
    gallery.erase(person.id)
    for place in (folder, gallery.key_file.path.parent):
        assert stat.S_IMODE(place.stat().st_mode) == 0o700
        assert {stat.S_IMODE(path.stat().st_mode) for path in place.iterdir()} == {0o600}


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE people SET record = (SELECT record FROM people WHERE slot = 2) WHERE slot = 1",
        "UPDATE people SET roster = substr(roster, 2) WHERE slot = 1",
        "UPDATE keys SET wrapped = (SELECT wrapped FROM keys WHERE slot = 2) WHERE slot = 1",
        "UPDATE templates SET slot = 3 - slot",
        "UPDATE templates SET crop = zeroblob(40) WHERE slot = 1",
        "DELETE FROM templates WHERE slot = 1",
        "UPDATE people SET card_tag = NULL WHERE slot = 1",
    ],
)
def test_the_check_names_a_damaged_person_who_can_then_be_erased(gallery, enrol, statement):
    ada, _ = enrol("Ada", card="1"), enrol("Bo")
    assert find_damage(gallery) == []
    run_sql(gallery, statement)
    assert ada.id in find_damage(gallery)[0]
    gallery.erase(ada.id)
    assert not any(ada.id in fault for fault in find_damage(gallery))


def test_a_card_cannot_be_pointed_at_somebody_else(gallery, enrol):
    enrol("Ada", card="1"), enrol("Bo")
    ((tag,),) = run_sql(gallery, "SELECT card_tag FROM people WHERE slot = 1")
    run_sql(gallery, "UPDATE people SET card_tag = iif(slot = 2, ?, NULL)", tag)
    with pytest.raises(DamagedError):
        gallery.person_by_card("1")


def test_a_missing_key_is_never_made_anew(gallery, folder):
    gallery.key_file.path.unlink()
    with pytest.raises(GalleryError, match="is missing"):
        Gallery.open_or_create(folder, "trunk-a")
    assert not gallery.key_file.path.exists()


def test_bad_keys_are_refused_by_name(gallery, folder, tmp_path):
    with pytest.raises(GalleryError, match="inside the gallery's folder"):
        Gallery.open_or_create(tmp_path / "new", "trunk-a", key_file=tmp_path / "new" / "keys" / "key")
    assert not (tmp_path / "new").exists()
    Gallery.open_or_create(tmp_path / "other", "trunk-a", key_file=tmp_path / "key").close()
    with pytest.raises(GalleryError, match="not this gallery's key"):
        Gallery.open(folder, key_file=tmp_path / "key")
    (tmp_path / "key").write_text("notes")
    with pytest.raises(GalleryError, match="not a facelatch key"):
        Gallery.open_or_create(tmp_path / "new", "trunk-a", key_file=tmp_path / "key")
    assert (tmp_path / "key").read_text() == "notes"
    gallery.key_file.path.chmod(0o644)
    with pytest.raises(GalleryError, match="chmod 600"):
        Gallery.open(folder)


def test_a_moved_gallery_opens_and_so_does_one_with_a_read_only_key(gallery, folder, tmp_path, enrol):
    ada = enrol()
    gallery.close()
    moved = folder.rename(tmp_path / "a #1? 100% é")
    Gallery.open(moved).close()
    credential = tmp_path / "credentials" / "key"
    credential.parent.mkdir()
    shutil.move(gallery.key_file.path, credential)
    credential.chmod(0o440)
    credential.parent.chmod(0o500)
    with Gallery.open(moved, key_file=credential) as again:
        again.erase(ada.id)
        assert not again.erasure_pending


def test_rotation_retires_the_old_key_under_a_running_reader(gallery, folder, tmp_path, enrol):
    ada = enrol()
    old = shutil.copy(gallery.key_file.path, tmp_path / "old.key")
    ((wrapped,),) = run_sql(gallery, "SELECT wrapped FROM keys")
    with Gallery.open(folder) as door:
        subkey, sealed = door.subkey("audit"), door.seal_for(ada.id, b"entered")
        gallery.rotate_key()
        assert (door.person(ada.id), door.unseal_for(ada.id, sealed)) == (ada, b"entered")
    with Gallery.open(folder) as again:
        assert again.subkey("audit") == subkey != again.subkey("other")
    with pytest.raises(GalleryError, match="before a rotation"):
        Gallery.open(folder, key_file=old)
    assert len(json.loads(gallery.key_file.path.read_bytes())["keys"]) == 1
    assert wrapped not in on_disk(folder)


def test_rotation_spares_galleries_that_share_the_key_file(tmp_path):
    key = tmp_path / "key"
    for name in ("a", "b"):
        Gallery.open_or_create(tmp_path / name, "trunk-a", key_file=key).close()
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    for name in ("copy", "b", "a"):
        with Gallery.open(tmp_path / name, key_file=key) as gallery:
            gallery.rotate_key()
    for name in ("copy", "b", "a"):
        with Gallery.open(tmp_path / name, key_file=key) as gallery:
            assert find_damage(gallery) == []
