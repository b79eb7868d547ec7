import multiprocessing
import threading
from contextlib import ExitStack, closing

import msgspec
import pytest
from argon2 import PasswordHasher, profiles
from starlette.testclient import TestClient

from edge.gallery.store import Gallery
from edge.terminal.config import TerminalConfig
from edge.terminal.loop import Terminal
from edge.web import accounts
from edge.web.app import create_app
from edge.web.door_client import DoorClient
from edge.web.door_link import answer_until_closed
from edge.web.services import Services
from edge.web.settings import ServerSettings
from tests.edge.terminal.loop.doorway import EMPTY, FakeTime, ScriptedCamera
from tests.edge.web.support import PASSWORD, jpeg


class Web:
    """The application in this process, and clients of it."""

    def __init__(self, services):
        self.services, self.app = services, create_app(services)
        self.admin = self.client("administrator")

    def client(self, role=None, address="127.0.0.1"):
        secret = role and self.services.accounts.add_token(f"test {role}", role, "test")[1]
        headers = {"Authorization": f"Bearer {secret}"} if role else {}
        return TestClient(self.app, "http://localhost", headers=headers, client=(address, 1))

    def log_in(self, name, password=PASSWORD):
        client = self.client()
        session = client.post("/api/session", json={"name": name, "password": password}).raise_for_status().json()
        client.headers["X-CSRF-Token"] = session["csrf_token"]
        return client

    def enrol(self, name, *photos, **fields):
        files = [("photos", (f"{at}.jpg", photo)) for at, photo in enumerate(photos or [jpeg(name)])]
        return self.admin.post("/api/people", data={"name": name, **fields}, files=files)

    def events(self, **where):
        return self.admin.get("/api/events", params=where).raise_for_status().json()["events"]


@pytest.fixture
def quick_hashes(monkeypatch):
    monkeypatch.setattr(accounts, "PasswordHasher", lambda: PasswordHasher.from_parameters(profiles.CHEAPEST))


@pytest.fixture
def web(tmp_path, quick_hashes):
    with closing(Services(ServerSettings(gallery=str(tmp_path / "gallery"), backend="cpu"))) as services:
        yield Web(services)


@pytest.fixture
def door(tmp_path, bundle, quick_hashes):
    """`web`, linked to a real terminal whose camera shows `door.picture`."""
    folder = tmp_path / "gallery"
    Gallery.open_or_create(folder, bundle.manifest.feature_space).close()
    ours, theirs = zip(multiprocessing.Pipe(), multiprocessing.Pipe(), strict=True)
    settings = {"gallery": folder, "backend": "cpu", "threads": 1, "metrics": {"enabled": False}}
    settings["visit"] = {"leave_s": 0.5, "backoff_after": 20}

    def pictures():
        while True:
            yield web.picture

    with ExitStack() as stack:
        config = msgspec.convert(settings, TerminalConfig)
        terminal = stack.enter_context(
            Terminal(config, camera=ScriptedCamera(pictures(), True), time_source=FakeTime())
        )
        threads = [threading.Thread(target=answer_until_closed, args=(end, terminal)) for end in ours]
        for thread, end in zip(threads, theirs, strict=True):
            thread.start()
            stack.callback(thread.join)
            stack.callback(end.close)
        services = stack.enter_context(
            closing(Services(ServerSettings(gallery=str(folder), backend="cpu"), DoorClient(*theirs)))
        )
        web = Web(services)
        web.picture, web.terminal, web.lines = EMPTY, terminal, theirs
        loop = threading.Thread(target=terminal.run)
        loop.start()
        stack.callback(loop.join)
        stack.callback(terminal.stop)
        yield web
