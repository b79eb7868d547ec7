import hashlib
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, hf_hub_url

from export import hub
from export.errors import ExportError

CONTENT = b"a stand-in for the weights"
PATH = "/opencv/face_recognition_sface/resolve/main/face_recognition_sface_2021dec.onnx"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.headers["Authorization"]))
        content = self.server.files.get(self.path, b"")
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", "1" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path, b""))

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


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {PATH: CONTENT}, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        # What HF_ENDPOINT and its fellows set when the library is imported.
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        assert hf_hub_url("a/b", "c").startswith(endpoint)
        monkeypatch.setenv("HF_TOKEN", "made-up")
        pinned = replace(hub.RELEASES["sface"], sha256=hashlib.sha256(CONTENT).hexdigest())
        monkeypatch.setitem(hub.RELEASES, "sface", pinned)
        yield server
        server.shutdown()


def test_a_release_is_fetched_once_and_without_the_users_token(server):
    for _ in range(2):
        source = hub.locate("trunk", "sface", "not stated")
        assert (source.path.read_bytes(), source.licence) == (CONTENT, "Apache-2.0")
    assert server.requests.count(("GET", None)) == 1
    assert not any(token for _, token in server.requests)


def test_other_bytes_are_refused(server):
    server.files[PATH] = b"something else"
    with pytest.raises(ExportError, match="is not the pinned"):
        hub.locate("trunk", "sface", "not stated")


def test_a_hub_without_the_file_names_the_folder_option(server):
    server.files.clear()
    with pytest.raises(ExportError, match=r"out of reach.*--models FOLDER"):
        hub.locate("trunk", "sface", "not stated")


def test_a_folder_is_searched_by_hash_and_the_hub_left_alone(server, tmp_path):
    (tmp_path / "other.onnx").write_bytes(b"something else")
    with pytest.raises(ExportError, match="give its path to --trunk"):
        hub.locate("trunk", "sface", "not stated", tmp_path)
    (tmp_path / "renamed.onnx").write_bytes(CONTENT)
    assert hub.locate("trunk", "sface", "not stated", tmp_path).path.name == "renamed.onnx"
    assert hub.locate("trunk", str(tmp_path / "renamed.onnx"), "mine").licence == "Apache-2.0"
    assert hub.locate("trunk", str(tmp_path / "other.onnx"), "mine").licence == "mine"
    assert not server.requests


def test_a_name_belongs_to_one_stage():
    with pytest.raises(ExportError, match="no trunk file yunet, nor is that the name sface"):
        hub.locate("trunk", "yunet", "not stated")


def test_the_pinned_yunet_is_opencvs_file(models):
    assert hub.locate("detector", "yunet", "not stated", models).path.name == "yunet_2023mar.onnx"
