import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from edge.backends import open_backend
from edge.bundle import Bundle
from edge.cli import main
from edge.vision.analyzer import Analyzer

SHARED = Path(os.environ.get("FACELATCH_TEST_ASSETS", Path(__file__).parents[2] / "shared"))

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def shared_folder(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"needs {name}/ in the folder that FACELATCH_TEST_ASSETS names")
    return SHARED / name


@pytest.fixture(scope="session")
def data():
    """Public research photos and videos, which may not be redistributed."""
    return shared_folder("data")


@pytest.fixture(scope="session")
def models():
    """Other people's networks."""
    return shared_folder("models")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """Keeps keys and caches out of the real home folder."""
    home = tmp_path_factory.mktemp("home")
    for variable in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(variable, str(home / variable.lower()))
    monkeypatch.setenv("FACELATCH_BACKEND", "cpu")
    return home


@pytest.fixture(scope="session")
def bundle():
    return Bundle()


@pytest.fixture(scope="session")
def analyzer(bundle):
    return Analyzer(bundle, open_backend(bundle, "cpu", threads=1))


@pytest.fixture
def facelatch():
    """Runs the command line in this process."""
    return lambda *args, **kwargs: CliRunner().invoke(
        main, [str(arg) for arg in args], catch_exceptions=False, **kwargs
    )
