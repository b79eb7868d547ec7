import csv
import io
import json
import struct
import time
import zlib
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edge.gallery import lease
from edge.gallery.backup import restore
from edge.gallery.records import Person, utc_now
from edge.gallery.timekeeping import TerminalClock
from edge.system.clock import KernelTime
from edge.web.services import Services
from tests.edge.terminal.loop.doorway import FakeTime
from tests.edge.web.support import AWKWARD_NAMES, EILEEN, GRACE, PASSWORD, jpeg


@pytest.fixture
def eileen(web):
    return f"/api/people/{web.enrol(EILEEN, card='1/1').json()['id']}"


def identify(web, photo):
    return web.admin.post("/api/identify", files={"photo": photo}).raise_for_status().json()["faces"][0]


def test_identification_is_the_command_lines(web, eileen, facelatch, tmp_path):
    (tmp_path / "masked.jpg").write_bytes(jpeg(EILEEN, "mask"))
    printed = facelatch("identify", tmp_path / "masked.jpg", "--gallery", web.services.gallery.folder, "--json").stdout
    face = identify(web, jpeg(EILEEN, "mask"))
    assert len(face.pop("outlines")) == len(face["occluded_blocks"]) >= 3
    assert face == json.loads(printed)["faces"][0]
    assert (face["accepted"], face["candidate"]) == (True, EILEEN)


def test_verification_suspension_and_erasure(web, eileen):
    def verified(name):
        return web.admin.post(f"{eileen}/verify", files={"photo": jpeg(name)}).json()["accepted"]

    assert [verified(EILEEN), verified(GRACE)] == [True, False]
    assert web.admin.patch(eileen, json={"suspended": True, "note": "left"}).json()["access"] == "suspended"
    assert (verified(EILEEN), identify(web, jpeg(EILEEN))["reason"]) == (False, "suspended")
    assert web.events(reason="person_suspended")[0]["details"]["note"] == "left"
    assert web.admin.post(f"{eileen}/export").json()["person"]["name"] == EILEEN
    assert web.admin.delete(eileen).status_code == 204
    assert (web.admin.get(eileen).status_code, identify(web, jpeg(EILEEN))["candidate"]) == (404, None)
    changes = web.events(person_id=eileen.rpartition("/")[2])
    assert [event["reason"] for event in changes] == [
        "person_erased",
        "person_exported",
        "person_suspended",
        "person_added",
    ]
    assert all(event["details"]["actor"].startswith("token:test administrator") for event in changes)
    assert EILEEN not in web.admin.get("/api/events/export").text


def test_each_refusal_has_its_reason(web, eileen):
    refused = web.enrol(GRACE, jpeg(GRACE, "mask"), b"not a picture", jpeg(EILEEN, quality=80))
    assert refused.status_code == 422
    assert [photo["reason"] for photo in refused.json()["photos"]] == ["occluded", "unreadable", "already_enrolled"]
    assert "card belongs to" in web.enrol(GRACE, card="1/1").json()["detail"]
    assert "not a date" in web.enrol(GRACE, valid_until="soon").json()["detail"]
    assert "at least one photo" in web.admin.post("/api/people", data={"name": GRACE}).json()["detail"]
    assert web.enrol(GRACE, dry_run=True).json()["status"] == "added"
    assert web.services.gallery.count() == 1
    assert web.enrol(GRACE, jpeg(GRACE, "mask"), allow_occluded="a dressing").status_code == 201
    assert "a dressing" in web.events(reason="person_added")[0]["details"]["note"]


def test_a_picture_of_too_many_pixels_is_refused_undecoded(web):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0))
    refused = web.admin.post("/api/identify", files={"photo": b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT")})
    assert (refused.status_code, "megapixels" in refused.text) == (422, True)


def test_details_are_stored_and_an_edit_changes_only_what_it_names(web):
    fields = {"groups": ["a", "b"], "valid_until": "2099-01-01T00:00Z", "consent_given": "2020-01-01", "card": "1/2"}
    path = f"/api/people/{web.enrol(EILEEN, external_id='007', long_unlock=True, **fields).json()['id']}"
    before = web.admin.get(path).json()
    assert (before["groups"], before["external_id"], before["long_unlock"]) == (["a", "b"], "007", True)
    assert before["consent"] and before["valid_until"] == "2099-01-01T00:00:00Z"
    assert web.admin.patch(path, json={"card": None, "revision": 1}).json() == before | {"card": None, "revision": 2}
    edits = [{"card": "1/3", "revision": 1}, {"suspend": True}, {"name": " "}, {"retain_until": "2001-01-01"}]
    assert [web.admin.patch(path, json=edit).status_code for edit in edits] == [409, 422, 422, 422]
    assert web.admin.patch(path, json={"withdraw_consent": True}).json()["access"] == "consent_withdrawn"
    assert web.admin.patch(path, json={"consent_given": "2021-01-01"}).json()["access"] == "allowed"


def test_templates_belong_to_their_person(web, eileen):
    added = web.admin.post(f"{eileen}/templates", files={"photos": jpeg(EILEEN, quality=70)})
    assert added.json()["status"] == "updated"
    first, second = web.admin.get(f"{eileen}/templates").json()
    grace = web.enrol(GRACE).json()["id"]
    assert web.admin.delete(f"/api/people/{grace}/templates/{first['id']}").status_code == 404
    assert web.admin.delete(f"{eileen}/templates/{first['id']}").status_code == 204
    assert web.admin.get(f"{eileen}/templates").json() == [second]


def test_search_and_paging(web):
    with web.services.gallery.transaction():
        for number in range(120):
            web.services.gallery.add_person(Person(name=f"Ñúñez {number:03}", groups=("odd",) * (number % 2)))
    page = web.admin.get("/api/people", params={"q": "nunez", "group": "odd", "offset": 50}).json()
    assert (page["total"], len(page["people"]), page["people"][0]["name"]) == (60, 10, "Ñúñez 101")
    seen, where = [], {"reason": "person_added"}
    while (page := web.admin.get("/api/events", params=where).json())["next"]:
        seen, where["before"] = seen + page["events"], page["next"]
    assert len({event["seq"] for event in seen + page["events"]}) == 120


def test_schedules(web, eileen):
    nights = {"name": "nights / weekends", "zone": "Europe/Madrid", "windows": ["fri-sun 22:00-06:00"]}
    assert web.admin.put("/api/schedules", json=nights).json()["windows"] == ["fri,sat,sun 22:00-06:00"]
    mistakes = [{"zone": "Mars"}, {"windows": ["always"]}, {"revision": 9}]
    assert [web.admin.put("/api/schedules", json=nights | wrong).status_code for wrong in mistakes] == [422, 422, 409]
    statuses = []
    for schedule in (nights["name"], None, None):
        web.admin.patch(eileen, json={"schedule": schedule}).raise_for_status()
        statuses.append(web.admin.delete("/api/schedules", params={"name": nights["name"]}).status_code)
    assert statuses == [409, 204, 404]


def test_awkward_names_stay_text(web):
    for name in AWKWARD_NAMES:
        web.services.gallery.add_person(Person(name=name))
        assert web.admin.get("/api/people", params={"q": name}).json()["people"][0]["name"] == name
    exported = web.admin.get("/api/events/export", params={"reason": "person_added"}).content.decode("utf-8-sig")
    names = [row["name"] for row in csv.DictReader(io.StringIO(exported))]
    assert names == [AWKWARD_NAMES[0], "'" + AWKWARD_NAMES[1], AWKWARD_NAMES[2].replace(";--", ";'--")]
    assert web.events()[0]["reason"] == "audit_exported"
    assert web.admin.get("/api/events/verify").json()["ok"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(field=st.sampled_from(["name", "card", "schedule", "valid_from", "consent_given", "note"]), data=st.data())
def test_any_text_is_stored_or_refused(web, field, data):
    person = web.services.gallery.add_person(Person(name="Somebody"))
    text = data.draw(
        st.text(st.characters(codec=None))
        | st.from_regex(r"[09]{3}[19]-(01-01|12-31)(T23:59[+-]23:59)?", fullmatch=True)
    )
    headers = {"Content-Type": "application/json"}
    reply = web.admin.patch(f"/api/people/{person.id}", content=json.dumps({field: text}), headers=headers)
    assert reply.is_success or (reply.status_code in (409, 422) and web.services.gallery.person(person.id) == person)


def test_the_stream_resumes_where_it_stopped(web, eileen):
    def streamed(**request):
        lines = web.admin.get("/api/events/stream", **request).text.splitlines()
        return [json.loads(line[5:])["reason"] for line in lines if line.startswith("data:")]

    assert streamed(params={"seconds": 0}) == []
    assert streamed(params={"seconds": 0, "after": 0}) == ["token_added", "person_added"]
    assert streamed(params={"seconds": 0, "after": 0}, headers={"Last-Event-ID": "1"}) == ["person_added"]


def test_a_backup_restores_people_and_accounts_and_leaves_nothing_behind(web, eileen, tmp_path, private_home):
    (tmp_path / "backup.zip").write_bytes(web.admin.post("/api/backup", json={"passphrase": PASSWORD}).content)
    assert restore(tmp_path / "backup.zip", tmp_path / "restored", PASSWORD, key_file=tmp_path / "key").people == 1
    assert (tmp_path / "restored/web.db").exists()
    assert not list(private_home.rglob("*.zip"))
    assert web.events(reason="backed_up")[0]["details"]["actor"].startswith("token:")


def test_a_lost_gallery_is_unhealthy(web):
    assert web.client().get("/healthz").json() == {"healthy": True}
    (web.services.gallery.folder / "gallery.db").unlink()
    reply = web.client().get("/healthz")
    assert (reply.status_code, reply.json()) == (503, {"healthy": False})
    assert "deleted" in web.admin.get("/api/health").json()["parts"]["gallery"]


def test_retention_is_applied_but_not_by_a_clock_that_has_leapt(web, monkeypatch):
    gallery, next_decade = web.services.gallery, time.time() + 3650 * 86_400
    gallery.add_person(Person(name="Stayer", retain_until=utc_now() + timedelta(days=400)))
    gallery.add_person(Person(name="Leaver", retain_until=utc_now()))
    Services(web.services.settings).close()  # which does its chores once
    assert [person.name for person in gallery.people()] == ["Stayer"]
    monkeypatch.setattr(KernelTime, "wall_s", lambda _: next_decade)
    Services(web.services.settings).close()
    assert gallery.count() == 1


def test_many_are_edited_at_once_and_a_sweep_needs_confirming(web):
    with web.services.gallery.transaction():
        ids = [web.services.gallery.add_person(Person(name=f"Nurse {n:02}", groups=("ward",))).id for n in range(30)]
    moved = web.admin.patch("/api/people", json={"ids": ids[:25], "add_groups": ["nights"]}).json()
    assert (moved["total"], moved["names"][0]) == (25, "Nurse 00")
    sweep = {"ids": ids[:4], "suspended": True}
    refused = web.admin.patch("/api/people", json=sweep)
    assert (refused.status_code, refused.json()["needs_confirming"]) == (409, True)
    assert web.admin.patch("/api/people", json={"ids": [*ids[:1], "nobody"], "suspended": True}).status_code == 404
    assert not any(person.suspended for person in web.services.gallery.people())
    assert web.admin.patch("/api/people", json=sweep, params={"confirm": True}).json()["total"] == 4


def test_a_group_has_hours_and_a_holiday_shuts_it_out(web, eileen):
    web.admin.patch(eileen, json={"groups": ["day shift"]})
    days = {"name": "days", "zone": "UTC", "windows": ["mon-fri 00:00-24:00", "sat,sun 00:00-24:00"]}
    assert web.admin.post("/api/schedules/effect", json=days | {"groups": ["day shift"]}).json()["names"] == [EILEEN]
    assert web.admin.post("/api/schedules", json=days | {"groups": ["day shift"]}).status_code == 201
    assert web.admin.post("/api/schedules", json=days).json()["fields"].keys() == {"name"}
    assert web.admin.put("/api/schedules", json=days).json()["groups"] == ["day shift"]
    today = {"day": str(utc_now().date()), "name": "Founders' day"}
    assert [web.admin.post("/api/holidays", json=today).status_code for _ in range(2)] == [201, 409]
    shown = web.admin.get(eileen).json()
    assert (shown["hours"], shown["access"]) == (["days"], "outside_schedule")
    web.admin.delete(f"/api/holidays/{today['day']}")
    assert web.admin.get(eileen).json()["access"] == "allowed"


def test_a_pin_is_set_and_never_shown(web, eileen):
    assert web.admin.patch(eileen, json={"without_face": "card_and_pin"}).json()["fields"].keys() == {"pin"}
    shown = web.admin.patch(eileen, json={"without_face": "card_and_pin", "pin": "739182"})
    assert shown.json()["has_pin"]
    for reply in (shown, web.admin.post(f"{eileen}/export"), web.admin.get("/api/events/export")):
        assert "739182" not in reply.text and "pin_hash" not in reply.text


def test_a_refused_enrolment_leaves_a_namesake_as_they_were(web, eileen):
    before = web.admin.get(eileen).json()
    details = {"card": "9/9", "groups": ["vault"], "valid_until": "2099-01-01"}
    for photo in (b"not a picture", jpeg(GRACE)):
        assert web.enrol(EILEEN, photo, **details).status_code == 422
        assert web.admin.get(eileen).json() == before


def test_the_doors_clock_and_roster_bar_people_here_too(web, eileen):
    gallery = web.services.gallery

    def answers():
        listed = web.admin.get("/api/people").json()["people"][0]
        return {listed["access"], web.admin.get(eileen).json()["access"], identify(web, jpeg(EILEEN))["reason"]}

    for age_days, answer in ((8, "roster_stale"), (0, "awaiting_approval")):
        lease.write(gallery, lease.Lease(gallery.generation(), confirmed_at=utc_now() - timedelta(days=age_days)))
        assert answers() == {answer}
    with gallery.mirroring("test"):
        gallery.update_person(next(iter(gallery.people())).replace(valid_until=utc_now() + timedelta(days=900)))
    TerminalClock(gallery, trust="checked", source=FakeTime(synchronised=False)).publish(live=True)
    assert answers() == {"clock_untrusted"}


def test_a_mistyped_id_with_no_face_overwrites_nobody(web):
    path = f"/api/people/{web.enrol(EILEEN, external_id='007', card='1/1').json()['id']}"
    before, newcomer = web.admin.get(path).json(), {"name": GRACE, "card": "9/9", "without_face": "card"}
    assert web.admin.post("/api/people", data=newcomer | {"external_id": "007"}).json()["status"] == "unchanged"
    assert web.admin.get(path).json() == before
    assert web.enrol(EILEEN, external_id="007", card="2/2").json()["changes"] == ["card: 1/1 -> 2/2"]
