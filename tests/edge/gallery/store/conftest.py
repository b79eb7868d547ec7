import numpy as np
import pytest

from edge.gallery import archive
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery


@pytest.fixture(autouse=True)
def cheap_passphrases(monkeypatch):
    monkeypatch.setattr(archive, "SCRYPT_LOG2_COST", 4)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "gallery"


@pytest.fixture
def gallery(folder):
    with Gallery.open_or_create(folder, "trunk-a", keep_crops=True) as opened:
        yield opened


@pytest.fixture
def template():
    random = np.random.default_rng(0)
    return lambda shape=(128, 7, 7), **fields: Template.from_map(random.normal(size=shape), **fields)


@pytest.fixture
def enrol(gallery, template):
    return lambda name="Ada", **fields: gallery.add_person(Person(name=name, **fields), [template(crop=b"a crop")])
