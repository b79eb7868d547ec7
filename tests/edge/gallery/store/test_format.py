"""format1/ was written by the first release, with random bytes for a map. Every release must open it: never redo it."""

import json
import shutil
from pathlib import Path

import pytest

from edge.gallery.backup import restore
from edge.gallery.integrity import find_damage
from edge.gallery.records import Consent, Person, TemplateEntry, parse_moment
from edge.gallery.store import ConflictError, Gallery

FIXTURE = Path(__file__).with_name("format1")
START = parse_moment("2026-01-01T00:00Z")
PERSON = Person(
    id="a" * 32,
    name="José Ñúñez",
    external_id="007",
    card="123/45678",
    groups=("lab",),
    valid_from=START,
    valid_until=parse_moment("2090-01-01T00:00Z"),
    schedule="nights",
    consent=Consent(given_at=START, reference="form 12"),
    retain_until=parse_moment("2091-01-01T00:00Z"),
    suspended=True,
    long_unlock=True,
    enrolled_at=START,
    revision=1,
)


@pytest.mark.parametrize("source", ["gallery", "backup"])
def test_format_1_opens(folder, tmp_path, source):
    key = tmp_path / "key"
    if source == "gallery":
        folder.mkdir()
        shutil.copy(FIXTURE / "gallery.db", folder)
        shutil.copy(FIXTURE / "key.json", key)
        key.chmod(0o600)
    else:
        restore(FIXTURE / "backup.zip", folder, "format 1 fixture", key_file=key, trust_backup=True)

    with Gallery.open(folder, key_file=key, feature_space="format-1-fixture") as gallery:
        assert find_damage(gallery) == []
        assert gallery.person_by_card("8106606") == gallery.person_by_external_id("007") == PERSON
        (face,) = gallery.templates_of(PERSON.id)
        assert (face.data[:8].hex(), face.shape, face.scale) == ("5f82c2d9cfeb0fa3", (4, 4, 4), 0.25)
        assert (face.quality, face.crop, face.source_digest) == (0.5, b"crop", "digest")
        assert {change.person_id: change.templates for change in gallery.changes(0, "space")} == {
            PERSON.id: (TemplateEntry("c" * 32, 7, b"sketch"),),
            "b" * 32: (),
        }
        assert str(gallery.schedule("nights").windows[0]) == "mon,tue,wed,thu,fri 22:00-06:00"
        assert (gallery.subkey("audit")[:8].hex(), gallery.state("stream")) == ("26f29ea28c573815", b"41")
        assert json.loads(gallery.unseal_for(PERSON.id, gallery.journal()[1].sealed))["note"] == "eyepatch"
        with pytest.raises(ConflictError, match="erased"):
            gallery.add_person(Person(id="b" * 32, name="Gone"))
