import contextlib
import hashlib
import hmac
import json
import ssl
import threading
import time
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from edge.errors import ConfigError
from edge.terminal.doors import Grant, webhook
from edge.terminal.events import Event, utc_now
from tests.edge.terminal.doors.support import until

SECRET = "0123456789abcdef"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, answer = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server.answer
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body, answer=answer))
        if answer == "trickle":
            with contextlib.suppress(OSError):
                while self.server.answer == "trickle":
                    self.wfile.write(b"H")
                    time.sleep(0.05)
            return
        self.send_response(answer)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, certificate):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate.cert, certificate.key)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.requests, server.answer = [], 204
        server.accepted = lambda: [json.loads(r.body)["type"] for r in server.requests if r.answer == 204]
        (tmp_path / "secret").write_text(SECRET + "\n")
        server.settings = {
            "url": f"https://127.0.0.1:{server.server_port}/hook?token=hunter2",
            "secret_file": str(tmp_path / "secret"),
            "ca_file": str(certificate.cert),
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.answer = 204
        server.shutdown()


def test_a_grant_is_signed_and_says_when_it_expires(server, open_doors):
    event = Event(type="granted", door="lobby", name='Zoë "\r\nX: y')
    open_doors(webhook=server.settings).publish(event)
    (request,) = until(lambda: server.requests)
    stamp, body = request.headers["Facelatch-Timestamp"], json.loads(request.body)
    digest = hmac.new(SECRET.encode(), stamp.encode() + b"." + request.body, hashlib.sha256).hexdigest()
    assert request.headers["Facelatch-Signature"] == f"sha256={digest}" and abs(int(stamp) - time.time()) < 60
    assert (request.path, body["name"]) == ("/hook?token=hunter2", event.name)
    lifetime = datetime.fromisoformat(body["expires"].replace("Z", "+00:00")) - event.time
    assert lifetime.total_seconds() == pytest.approx(2, abs=0.001)


def test_alarms_are_retried_under_one_id_and_grants_are_not(server, open_doors, seen):
    doors, server.answer = open_doors(webhook=server.settings), 503
    doors.publish(Event(type="granted"))
    doors.publish(Event(type="forced"))
    until(lambda: len(server.requests) >= 2)
    server.answer = 204
    seen.wait("recovered")
    doors.close()
    assert server.accepted() == ["forced"] and len({request.body for request in server.requests}) == 2
    assert len(seen.of("fault")) == 1 and "hunter2" not in repr(seen.events)


def test_old_grants_and_those_in_lockdown_are_not_sent(server, open_doors):
    doors = open_doors(webhook=server.settings)
    for shift in (-3, 3):
        doors.publish(Event(type="granted", time=utc_now() + timedelta(seconds=shift)))
    doors.set_mode("lockdown")
    doors.publish(Event(type="granted"))
    doors.publish(Event(type="mode"))
    until(server.accepted)
    doors.close()
    assert server.accepted() == ["mode"]


def test_redirects_are_not_followed(server, open_doors, seen):
    doors, server.answer = open_doors(webhook=server.settings), 307
    doors.publish(Event(type="forced"))
    assert "307" in seen.wait("fault", "refused").details["message"]
    doors.close()
    assert len(server.requests) == 1


def test_a_receiver_that_never_finishes_blocks_nothing(server, open_doors, seen, monkeypatch):
    monkeypatch.setattr(webhook, "MAX_WAITING_EVENTS", 3)
    doors, server.answer = open_doors(webhook=server.settings | {"timeout_s": 0.3}), "trickle"
    doors.publish(Event(type="denied"))
    seen.wait("fault", "unreachable")
    for _ in range(100):
        doors.publish(Event(type="denied"))
    doors.grant(Grant())
    until(lambda: doors.status().unlocked)
    server.answer = 204
    seen.wait("recovered")
    doors.close()
    assert len(server.accepted()) == 4


def test_an_unknown_certificate_gets_nothing(server, open_doors, seen):
    open_doors(webhook=server.settings | {"ca_file": None}).publish(Event(type="granted"))
    assert "certificate verify failed" in seen.wait("fault").details["message"]
    assert not server.requests


def test_a_short_secret_is_refused(server, open_doors, tmp_path):
    (tmp_path / "secret").write_text("short")
    with pytest.raises(ConfigError, match="at least 16"):
        open_doors(webhook=server.settings)
