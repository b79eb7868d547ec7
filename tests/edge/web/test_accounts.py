import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from edge.gallery.backup import back_up, restore
from edge.gallery.store import Gallery
from edge.terminal.audit import AuditError, AuditLog
from edge.web import accounts, routing
from edge.web.app import ROUTERS
from edge.web.database import open_database
from edge.web.errors import WebError
from edge.web.services import Services
from edge.web.settings import ServerSettings
from tests.edge.web.conftest import Web
from tests.edge.web.support import PASSWORD

ROLES = [None, "screen", "viewer", "operator", "administrator"]
# Written out, not read from the routes: opening one up must take a change here too.
LEAST_ROLES = {
    None: "GET /, GET /screen, GET /worker.js, GET /healthz, GET /api/setup, POST /api/setup, POST /api/session",
    "screen": "GET /api/screen",
    "viewer": """GET /api/session, DELETE /api/session, PUT /api/session/password, GET /api/people, GET /api/people/x,
        GET /api/people/x/templates, GET /api/schedules, GET /api/events, GET /api/events/stream, GET /api/door,
        GET /api/door/live, GET /api/health, GET /api/health/latency, GET /api/openapi.json, GET /api/fleet,
        GET /api/holidays, GET /api/checklist, GET /api/report, GET /api/report/second-tries,
        GET /api/door/picture-check""",
    "operator": """POST /api/people, PATCH /api/people/x, POST /api/people/x/templates, POST /api/identify,
        DELETE /api/people/x/templates/x, POST /api/people/x/verify, PUT /api/schedules, DELETE /api/schedules,
        GET /api/imports, POST /api/imports, GET /api/imports/x, DELETE /api/imports/x, PUT /api/imports/x/files,
        POST /api/imports/x/run, GET /api/imports/x/outcomes, GET /api/imports/x/report, GET /api/events/export,
        POST /api/door/unlock, PUT /api/door/mode, POST /api/fleet/requests/x, DELETE /api/fleet/requests/x,
        DELETE /api/door/lockdown, PATCH /api/people, POST /api/schedules, POST /api/schedules/effect,
        POST /api/holidays, DELETE /api/holidays/x, POST /api/door/card, GET /api/events/x/picture""",
    "administrator": """DELETE /api/people/x, POST /api/people/x/export, GET /api/events/verify, POST /api/backup,
        GET /api/accounts, POST /api/accounts, PATCH /api/accounts/x, DELETE /api/accounts/x, GET /api/tokens,
        POST /api/tokens, DELETE /api/tokens/x, PUT /api/fleet/groups, DELETE /api/fleet/doors/x,
        POST /api/fleet/groups, POST /api/fleet/groups/effect""",
}
AUDITORS = """GET /api/session, DELETE /api/session, PUT /api/session/password, GET /api/events, GET /api/events/stream,
    GET /api/events/export, GET /api/events/verify"""
ROUTES = {tuple(route.split()): role for role, routes in LEAST_ROLES.items() for route in routes.split(",")}


@pytest.fixture
def ada(web):
    web.services.accounts.add("ada", "administrator", PASSWORD, "test")
    return web.log_in("ada")


def attempt(web, name="ada", password="wrong", address="127.0.0.1"):
    return web.client(address=address).post("/api/session", json={"name": name, "password": password})


def test_every_route_is_listed():
    routes = (route for router in ROUTERS for route in router.routes)
    assert {(method, re.sub(r"{\w+}", "x", route.path)) for route in routes for method in route.methods} == set(ROUTES)


@pytest.mark.parametrize("role", [*ROLES, "auditor"])
def test_each_role_reaches_its_routes_and_no_others(web, role):
    with web.client(role) as client:
        for (method, path), least in ROUTES.items():
            status = client.request(method, path, params={"seconds": 0}).status_code
            audits = least is None or f"{method} {path}" in re.split(r",\s+", AUDITORS)
            if audits if role == "auditor" else ROLES.index(role) >= ROLES.index(least):
                assert status in (200, 201, 204, 404, 409, 422), (method, path)
            else:
                assert status == (403 if role else 401), (method, path)


def test_a_route_that_names_no_role_cannot_be_made():
    with pytest.raises(TypeError, match="who may call it"):
        routing.guarded_router("new").get("/new")(lambda: None)


def test_the_set_up_token_works_once(web):
    def set_up(token, password=PASSWORD):
        return web.client().post("/api/setup", json={"token": token, "name": "Ada", "password": password}).status_code

    replaced, token = web.services.accounts.new_set_up_token(), web.services.accounts.new_set_up_token()
    assert [set_up(""), set_up(replaced), set_up(token, "short"), set_up(token), set_up(token)] == [
        403,
        403,
        422,
        201,
        403,
    ]
    assert web.log_in("ADA ").get("/api/session").json()["role"] == "administrator"
    with pytest.raises(WebError, match="set up already"):
        web.services.accounts.new_set_up_token()


def test_a_session_changes_nothing_without_its_csrf_token(web, ada):
    other = web.log_in("ada").headers["X-CSRF-Token"]
    for method, path in (route for route, role in ROUTES.items() if role and route[0] != "GET"):
        for token in ("", other):
            assert ada.request(method, path, headers={"X-CSRF-Token": token}).status_code == 403
    assert ada.post("/api/imports").status_code == 201


def test_other_hosts_and_origins_are_refused(web, ada):
    for host, status in {"localhost:1": 200, "[::1]:80": 200, "rebound.example": 400, "localhost.example": 400}.items():
        assert ada.get("/api/people", headers={"Host": host}).status_code == status
    for origin, status in {"http://localhost": 200, "http://localhost:81": 403, "null": 403}.items():
        credentials = {"name": "ada", "password": PASSWORD}
        assert web.client().post("/api/session", json=credentials, headers={"Origin": origin}).status_code == status


def test_replies_confine_the_browser(web, ada):
    for path in ("/", "/static/console.js", "/api/people", "/nothing"):
        assert "default-src 'none'" in web.client().get(path).headers["Content-Security-Policy"]
    assert ada.get("/api/people").headers["Cache-Control"] == "no-store"
    assert re.search("HttpOnly.*SameSite=strict", attempt(web, password=PASSWORD).headers["Set-Cookie"])


def test_guessing_is_limited_without_shutting_the_owner_out(web, ada):
    assert [attempt(web).status_code for _ in range(6)] == [401] * 5 + [429]
    assert int(attempt(web, password=PASSWORD).headers["Retry-After"]) > 800
    assert attempt(web, password=PASSWORD, address="127.0.0.2").status_code == 200
    assert [attempt(web, f"name{number}").status_code for number in range(16)] == [401] * 15 + [429]
    failed = [event["details"].get("account") for event in web.events(reason="log_in_failed")]
    assert failed == [None] * 15 + ["ada"] * 5


def test_the_command_line_lets_a_locked_out_administrator_back_in(web, ada, facelatch):
    for number in range(accounts.FAILURES_OF_NAME):
        attempt(web, address=f"127.0.1.{number}")
    assert attempt(web, password=PASSWORD).status_code == 429
    typed = "a brand new password\n" * 2
    assert facelatch("web", "reset-admin", "ada", "--gallery", web.services.gallery.folder, input=typed).exit_code == 0
    assert ada.get("/api/people").status_code == 401
    assert attempt(web, password="a brand new password").status_code == 200


def test_access_ends_at_once(web, ada, monkeypatch):
    def works(token):
        return web.client().get("/api/people", headers={"Authorization": f"Bearer {token['secret']}"}).is_success

    ada.post("/api/accounts", json={"name": "bob", "password": PASSWORD, "role": "administrator"}).raise_for_status()
    bob = web.log_in("bob")
    bobs, revoked, brief = (
        maker.post("/api/tokens", json={"name": "script", "role": "viewer", "days": 1}).json()
        for maker in (bob, ada, ada)
    )
    assert all(map(works, (bobs, revoked, brief)))
    ada.patch("/api/accounts/bob", json={"role": "viewer"})
    assert (bob.get("/api/accounts").status_code, works(bobs)) == (403, False)
    ada.delete("/api/accounts/bob")
    ada.delete(f"/api/tokens/{revoked['id']}")
    assert [bob.get("/api/people").status_code, *map(works, (bobs, revoked, brief))] == [401, False, False, True]
    tomorrow = time.time() + 86_401
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert (works(brief), ada.get("/api/people").status_code) == (False, 401)
    logged = {event["reason"] for event in web.events() if event["details"]["actor"] == "web:ada"}
    assert logged == {
        "logged_in",
        "account_added",
        "account_changed",
        "account_removed",
        "token_added",
        "token_revoked",
    }


def test_logging_out_and_changing_the_password_end_sessions(web, ada):
    cookies, other = dict(ada.cookies), web.log_in("ada")
    ada.delete("/api/session")
    ada.cookies.update(cookies)
    assert ada.get("/api/session").status_code == 401
    change = {"current": "wrong", "new": "cafe\u0301 au lait, twice"}
    assert other.put("/api/session/password", json=change).status_code == 403
    assert other.put("/api/session/password", json=change | {"current": PASSWORD}).status_code == 204
    assert other.get("/api/session").status_code == 401
    assert attempt(web, password="caf\u00e9 au lait, twice").status_code == 200


def test_the_last_administrator_stays(ada):
    assert ada.delete("/api/accounts/ada").status_code == 409
    assert ada.patch("/api/accounts/ada", json={"role": "viewer"}).status_code == 409
    assert ada.get("/api/accounts").json()[0]["role"] == "administrator"


def test_without_the_log_access_is_taken_but_not_given(web, monkeypatch):
    def fail(_):
        raise AuditError("the disk is full")

    monkeypatch.setattr(web.services.audit, "append", fail)
    assert web.admin.post("/api/tokens", json={"name": "new", "role": "viewer"}).status_code == 503
    (own,) = web.admin.get("/api/tokens").json()
    web.admin.delete(f"/api/tokens/{own['id']}")
    assert web.admin.get("/api/tokens").status_code == 401


def test_no_secret_is_stored(web, ada):
    stored = b"".join(path.read_bytes() for path in web.services.gallery.folder.glob("web.db*"))
    assert b"$argon2id$" in stored
    for secret in (PASSWORD, ada.cookies[routing.COOKIE], web.admin.headers["Authorization"].split()[1]):
        assert secret.encode() not in stored


def test_accounts_written_by_release_0_2_0_open_whole(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "gallery")
    (key_file := (folder / "key.json").rename(tmp_path / "key.json")).chmod(0o600)
    secrets = json.loads((folder / "secrets.json").read_text())
    monkeypatch.setattr(time, "time", lambda: secrets["written_at"] + 60)
    with Gallery.open(folder, key_file=key_file) as gallery, AuditLog(gallery) as log:
        with closing(accounts.Accounts(log)) as stored:
            roles = {account.name: account.role for account in stored.accounts()}
            assert roles == {"ada": "administrator", "desk": "viewer", "zoë": "operator"}
            assert stored.by_session(secrets["session"]).name == "zoë"
            assert [stored.by_token(secrets[name]).role for name in ("screen", "script")] == ["screen", "operator"]
            assert stored.by_token(secrets["revoked"]) is None
            assert stored.log_in("ada", PASSWORD, "127.0.0.1").role == "administrator"
            stored.remove("desk", "test")
        with closing(accounts.Accounts(log)) as stored:
            assert [account.name for account in stored.accounts()] == ["ada", "zoë"]


def test_a_restore_brings_back_no_token_account_password_or_session_that_has_ended(web, ada, tmp_path):
    stored = web.services.accounts
    for name in ("leaver", "demoted", "guessed"):
        stored.add(name, "administrator", PASSWORD, "test")
    (revoked, secret), (_, kept), (_, leavers) = (
        stored.add_token("script", "viewer", maker) for maker in ("test", "test", "web:leaver")
    )
    session = ada.cookies[routing.COOKIE]
    back_up(web.services.gallery, tmp_path / "backup.zip", PASSWORD)
    stored.revoke_token(revoked.id, "test")
    stored.remove("leaver", "test")
    stored.change("demoted", "test", role="viewer")
    stored.change("guessed", "test", password="a brand new password")
    ada.delete("/api/session")

    restore(tmp_path / "backup.zip", tmp_path / "restored", PASSWORD)
    with closing(Services(ServerSettings(gallery=str(tmp_path / "restored"), backend="cpu"))) as restored:
        assert [bool(restored.accounts.by_token(one)) for one in (secret, leavers, kept)] == [False, False, True]
        assert [account.name for account in restored.accounts.accounts()] == ["ada"]
        assert restored.accounts.by_session(session) is None
        assert Web(restored).log_in("ada").get("/api/session").json()["is_copy"]


@pytest.mark.parametrize("trusted", [False, True])
def test_a_restore_on_a_new_machine_brings_back_accounts_and_tokens_only_if_trusted(web, ada, tmp_path, trusted):
    secret = web.services.accounts.add_token("script", "operator", "test")[1]
    back_up(web.services.gallery, tmp_path / "backup.zip", PASSWORD)
    shutil.rmtree(web.services.gallery.key_file.path.parent)
    web.services.gallery.folder.rename(tmp_path / "lost")

    restore(tmp_path / "backup.zip", tmp_path / "restored", PASSWORD, trust_backup=trusted)
    settings = ServerSettings(gallery=str(tmp_path / "restored"), backend="cpu")
    with closing(Services(settings)) as restored:
        assert (bool(restored.accounts.by_token(secret)), bool(restored.accounts.accounts())) == (trusted, trusted)
        restored.accounts.reset_administrator("bob", PASSWORD, "test")
        session = restored.accounts.log_in("bob", PASSWORD, "127.0.0.1").session
    with closing(Services(settings)) as restarted:
        assert restarted.accounts.by_session(session).name == "bob"


def test_a_later_format_is_refused(tmp_path):
    open_database(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "web.db")) as sql:
        sql.execute("PRAGMA user_version = 99")
    with pytest.raises(WebError, match="has format 99"):
        open_database(tmp_path)


def test_bodies_are_limited_and_never_quoted(web):
    anonymous, as_json = web.client(), {"Content-Type": "application/json"}
    assert anonymous.post("/api/session", content=b" " * 200_000).status_code == 413
    assert anonymous.post("/api/session", content=iter([b" " * 100_000] * 2)).status_code == 413  # of unknown length
    assert web.admin.post("/api/identify", files={"photo": bytes(routing.PHOTO_BYTES)}).status_code == 413
    assert anonymous.post("/api/session", content="[" * 100_000, headers=as_json).status_code in (400, 422)
    assert anonymous.post("/api/session", content='{"\\ud800": "\\ud800"}', headers=as_json).status_code == 422
    refused = anonymous.post("/api/session", json={"password": PASSWORD})
    assert refused.json() == {"detail": "name: this is needed", "fields": {"name": "this is needed"}}


def test_a_full_pool_refuses_and_leaves_the_others_open(web):
    web.app.state.in_progress["faces"] = routing.POOL_SIZES["faces"]
    busy = web.admin.post("/api/identify", files={"photo": b"x"})
    assert (busy.status_code, busy.headers["Retry-After"]) == (503, "1")
    assert web.admin.get("/api/people").status_code == 200
    assert web.admin.get("/api/people/nobody").status_code == 404
    assert +web.app.state.in_progress == {"faces": routing.POOL_SIZES["faces"]}
