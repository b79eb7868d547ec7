import hashlib
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from export import download, hub
from export.errors import ExportError

CONTENT = b"a stand-in for the weights" * 100
PATH = "/opencv/face_recognition_sface/resolve/{}/face_recognition_sface_2021dec.onnx"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers["Range"][6:-1]) if server.takes_ranges else 0
        server.requests.append((start, self.headers["Authorization"]))
        content = server.files.get(self.path, b"")[start:]
        self.send_response(404 if self.path not in server.files else 206 if server.takes_ranges else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: server.cut_after])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"the test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server(monkeypatch):
    pinned = replace(hub.RELEASES["sface"], size=len(CONTENT), sha256=hashlib.sha256(CONTENT).hexdigest())
    monkeypatch.setitem(hub.RELEASES, "sface", pinned)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {PATH.format(pinned.revision): CONTENT}, []
        server.cut_after, server.takes_ranges = None, True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_TOKEN", "made-up")
        yield server
        server.shutdown()


def fetched():
    return hub.locate("trunk", "sface", "not stated")


def files_in(home):
    return [path.name for path in home.rglob("*") if path.is_file()]


def test_a_release_is_fetched_once_and_without_the_users_token(server):
    for _ in range(2):
        source = fetched()
        assert (source.path.read_bytes(), source.licence) == (CONTENT, "Apache-2.0")
    assert server.requests == [(0, None)]


def test_a_cut_connection_is_resumed(server):
    server.cut_after = 1000
    assert fetched().path.read_bytes() == CONTENT
    assert [start for start, _ in server.requests] == [0, 1000, 2000]


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_an_interrupted_run_is_resumed(server, monkeypatch, takes_ranges):
    def interrupted(url, partial, size):
        partial.write_bytes(CONTENT[:700])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(download, "_append", interrupted)
        fetched()
    server.takes_ranges = takes_ranges
    assert fetched().path.read_bytes() == CONTENT
    assert server.requests == [(700 * takes_ranges, None)]


@pytest.mark.parametrize(
    ("content", "cut_after", "message"),
    [
        (CONTENT[::-1], None, "is not the pinned"),
        (CONTENT * 1000, None, "is not the pinned"),
        (CONTENT, 10, "cut off, with 40 of 2,600 bytes"),
        (None, None, "answered 404"),
    ],
    ids=["other bytes", "far longer", "cut off", "missing"],
)
def test_a_failed_download_names_its_cause_and_leaves_nothing(server, private_home, content, cut_after, message):
    server.files = dict.fromkeys(server.files, content) if content else {}
    server.cut_after = cut_after
    with pytest.raises(ExportError, match=f"{message}.*--models"):
        fetched()
    assert files_in(private_home) == []


def test_a_folder_is_searched_by_hash_and_the_hub_left_alone(server, tmp_path):
    (tmp_path / "other.onnx").write_bytes(CONTENT[::-1])
    with pytest.raises(ExportError, match="pinned SHA-256"):
        hub.locate("trunk", "sface", "not stated", tmp_path)
    (tmp_path / "deeper").mkdir()
    (tmp_path / "deeper/renamed").write_bytes(CONTENT)
    assert hub.locate("trunk", "sface", "not stated", tmp_path).path.name == "renamed"
    assert hub.locate("trunk", str(tmp_path / "deeper/renamed"), "mine").licence == "Apache-2.0"
    assert hub.locate("trunk", str(tmp_path / "other.onnx"), "mine").licence == "mine"
    assert server.requests == []


def test_a_name_is_for_its_own_stage():
    with pytest.raises(ExportError, match="no trunk file yunet"):
        hub.locate("trunk", "yunet", "not stated")


@pytest.mark.parametrize("name", sorted(hub.RELEASES.keys() - {"sface", "fairface"}))
def test_the_pins_are_those_of_the_makers_files(models, name):
    assert hub.RELEASES[name].get(models).is_file()
