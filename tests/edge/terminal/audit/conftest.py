import pytest

from edge.gallery.records import Person
from edge.gallery.store import Gallery
from edge.terminal.audit import AuditLog


@pytest.fixture
def gallery(tmp_path):
    with Gallery.open_or_create(tmp_path / "gallery", "space") as opened:
        yield opened


@pytest.fixture
def ada(gallery):
    return gallery.add_person(Person(name="Ada Lovelace"))


@pytest.fixture
def log(gallery):
    with AuditLog(gallery, reserve_bytes=4096) as opened:
        yield opened
