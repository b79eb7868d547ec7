"""Real processes, on loopback."""

import os
import signal
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from edge.gallery.store import Gallery
from edge.web.routing import POOL_SIZES
from tests.edge.web.support import EILEEN, PASSWORD, children_of, door_config, eventually, jpeg, running, write_visits


@pytest.fixture
def client_of(tmp_path, facelatch):
    def client_of(server, role="administrator"):
        token = facelatch("web", "token", "test", "--role", role, "--gallery", tmp_path / "gallery").stdout.strip()
        return httpx2.Client(
            base_url=server.url, headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
        )

    return client_of


def test_serve_over_tls(tmp_path, facelatch):
    assert "fingerprint" in facelatch("web", "certificate", "door.example", "-o", tmp_path).stdout
    assert "--overwrite" in facelatch("web", "certificate", "-o", tmp_path).stderr
    assert (tmp_path / "web.key").stat().st_mode & 0o077 == 0
    tls = ("--certificate", tmp_path / "web.crt", "--certificate-key", tmp_path / "web.key")
    trust = ssl.create_default_context(cafile=tmp_path / "web.crt")
    with (
        running(tmp_path, "serve", "--gallery", tmp_path / "gallery", *tls) as server,
        httpx2.Client(base_url=server.url, verify=trust, timeout=60, trust_env=False) as client,
    ):
        statuses = [client.get(path).status_code for path in ("/healthz", "/api/people", "/api/events")]
        assert statuses == [200, 401, 401]
        assert client.get("/healthz", headers={"Host": "door.example"}).status_code == 200
        credentials = {"name": "ada", "password": PASSWORD}
        client.post("/api/setup", json=credentials | {"token": server.printed(r"#/setup/(\S+)\n")}).raise_for_status()
        assert "Secure" in client.post("/api/session", json=credentials).headers["Set-Cookie"]
        assert client.get("/api/people").json() == {"people": [], "total": 0}


def test_mistakes_stop_the_start_and_create_nothing(tmp_path, facelatch):
    (junk := tmp_path / "junk").write_text("junk")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, cause in [
            (("--host", "0.0.0.0"), "without TLS"),
            (("--port", taken.getsockname()[1]), "in use"),
            (("--certificate", junk), "both a certificate and its key"),
            (("--certificate", junk, "--certificate-key", junk), "cannot use the certificate"),
        ]:
            result = facelatch("serve", "--gallery", tmp_path / "gallery", *options)
            assert (result.exit_code, cause in result.stderr) == (2, True)
    assert not (tmp_path / "gallery").exists()
    assert "not a host name" in facelatch("web", "certificate", "https://door", "-o", tmp_path).stderr


def test_overload_is_refused_and_a_revoked_stream_ends(tmp_path, client_of):
    with running(tmp_path, "serve", "--gallery", tmp_path / "gallery") as server, client_of(server) as admin:
        photo = {"photo": jpeg(EILEEN)}
        with ThreadPoolExecutor(20) as pool:
            statuses = list(pool.map(lambda _: admin.post("/api/identify", files=photo).status_code, range(20)))
        assert set(statuses) == {200, 503} and statuses.count(200) >= POOL_SIZES["faces"]
        with client_of(server, "viewer") as viewer, viewer.stream("GET", "/api/events/stream") as stream:
            lines = stream.iter_lines()
            admin.post("/api/tokens", json={"name": "seen", "role": "screen"})
            assert "token_added" in next(line for line in lines if line.startswith("data:"))
            admin.delete(f"/api/tokens/{admin.get('/api/tokens').json()[1]['id']}")
            assert "token_added" not in "".join(lines)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the child in /proc")
def test_the_door_outlives_its_server_and_the_server_not_the_door(tmp_path, bundle, client_of):
    Gallery.open_or_create(tmp_path / "gallery", bundle.manifest.feature_space).close()
    config = door_config(tmp_path, write_visits(tmp_path / "visits.mp4", 40, fps=1, size=(160, 120)))
    with running(tmp_path, "run", "--config", config, "--real-time") as server, client_of(server) as admin:
        assert admin.put("/api/door/mode", json={"mode": "lockdown"}).is_success
        (first,) = children_of(server.process.pid)
        os.kill(first, signal.SIGKILL)
        server.printed("(starting it again)")
        assert admin.get("/api/door").json()["mode"] == "lockdown"
        (second,) = children_of(server.process.pid)
    eventually(lambda: not Path(f"/proc/{second}").exists())


@pytest.mark.parametrize("examples", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_schemathesis_finds_no_server_error(tmp_path, client_of, examples):
    with running(tmp_path, "serve", "--gallery", tmp_path / "gallery") as server, client_of(server) as admin:
        person = admin.post("/api/people", data={"name": EILEEN}, files={"photos": jpeg(EILEEN)}).json()["id"]
        upload = admin.post("/api/imports").json()["id"]
        # Real ids take it past the 404s. The routes that would use them up get made-up ones.
        (tmp_path / "schemathesis.toml").write_text(
            '[[operations]]\nexclude-method = "DELETE"\n'
            f'parameters = {{ "path.person_id" = "{person}", "path.import_id" = "{upload}", "query.seconds" = 0 }}\n'
            '[[operations]]\ninclude-method = "DELETE"\n'  # or it finds its own token in the list, and revokes it
            'parameters = { "path.token_id" = "0", "path.import_id" = "0" }\n'
        )
        options = {
            "--header": f"Authorization: {admin.headers['Authorization']}",
            "--checks": "not_a_server_error,status_code_conformance,response_schema_conformance",
            "--phases": "examples,fuzzing" if examples < 100 else "examples,coverage,fuzzing",
            "--max-examples": examples,
            "--seed": 1,
            "--suppress-health-check": "all",
        }
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/api/openapi.json"]
        command += [f"{option}={value}" for option, value in options.items()]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        print(result.stdout[-6000:], result.stderr)
        assert result.returncode == 0
        assert admin.get(f"/api/people/{person}").status_code in (200, 404)  # its token was good to the end
