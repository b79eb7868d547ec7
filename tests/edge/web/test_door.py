import base64
import multiprocessing
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edge.vision.pictures import load_picture
from edge.vision.quality import Quality
from edge.web import door_client as remote
from edge.web.door_link import Observation, SeenFace, answer_until_closed
from edge.web.errors import WebError
from edge.web.live import aiming_hints
from tests.edge.terminal.loop.doorway import EMPTY
from tests.edge.web.support import EILEEN, at_the_door, eventually


def test_enrolment_from_the_camera_then_a_masked_grant(door):
    door.picture = at_the_door()
    eventually(lambda: (door.admin.get("/api/door/live").json() or {}).get("visitor"))
    assert door.admin.post("/api/people", data={"name": EILEEN, "camera_seconds": 0.3}).status_code == 201
    door.terminal.enrolling(0)
    door.picture = EMPTY
    screen = door.client("screen")
    eventually(lambda: not door.admin.get("/api/door/live").json()["faces"])
    left_at = door.terminal.snapshot().frame.time
    eventually(lambda: door.terminal.snapshot().frame.time > left_at + door.terminal.config.visit.leave_s)
    door.picture = at_the_door("mask")

    def judged():
        view = door.admin.get("/api/door/live").json()
        return view if view["visitor"] and view["visitor"]["reason"] else None

    view = eventually(judged)
    visitor = view["visitor"]
    assert (visitor["candidate"], visitor["reason"]) == (EILEEN, "match")
    assert visitor["score"] > visitor["threshold"] and {6, 7, 8} <= set(visitor["occluded_blocks"])
    assert load_picture(base64.b64decode(view["jpeg"])).shape == (480, 640, 3)
    shown = eventually(lambda: (message := screen.get("/api/screen").json())["state"] == "welcome" and message)
    assert shown == {
        "door": "door",
        "state": "welcome",
        "text": "Welcome",
        "name": EILEEN,
        "out_of_service": "Out of service",
    }
    door.admin.patch(f"/api/people/{door.events(type='granted')[0]['person_id']}", json={"suspended": True})
    eventually(lambda: (view := judged()) and view["visitor"]["reason"] == "suspended")


def test_commands_are_the_terminals_and_are_logged(door):
    assert door.admin.post("/api/door/unlock").status_code == 200
    assert door.admin.put("/api/door/mode", json={"mode": "lockdown"}).json()["mode"] == "lockdown"
    assert door.admin.get("/api/screen").json()["state"] == "lockdown"
    refused = door.admin.post("/api/door/unlock")
    assert (refused.status_code, "lockdown" in refused.text) == (409, True)
    logged = door.events(type=["granted", "mode", "denied"])
    assert [event["reason"] for event in logged] == ["lockdown", "lockdown", "remote"]
    assert all(event["details"]["actor"].startswith("token:") for event in logged)


def test_a_dead_camera_shows_no_stale_picture(door):
    eventually(lambda: door.admin.get("/api/door/live").json())
    door.picture = None
    eventually(lambda: door.admin.get("/api/door/live").json() is None and door.admin.get("/healthz").is_error)
    assert door.admin.get("/api/health").json()["parts"]["camera"] == "unplugged"
    eventually(lambda: door.admin.get("/api/screen").json()["state"] == "out_of_service")


def test_an_unlock_that_was_given_up_never_happens_but_a_lockdown_does(door, monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE_S", -0.5)
    ours, theirs = multiprocessing.Pipe()
    stalled = remote.DoorClient(theirs, theirs)
    for action in ("unlock", "lockdown"):
        with pytest.raises(WebError, match="does not answer"):
            stalled.command(action, "test")
    monkeypatch.setattr(remote, "PATIENCE_S", 30)
    threading.Thread(target=answer_until_closed, args=(ours, door.terminal)).start()
    with theirs:
        assert stalled.command("end_lockdown", "test").status.mode == "normal"  # and not one of the two late answers
    assert [event["reason"] for event in door.events(type="mode")] == ["normal", "lockdown"]
    assert door.events(type="granted") == []


def test_a_command_long_after_the_state_that_it_was_based_on_is_dropped(door):
    as_of = door.admin.get("/api/door").json()["as_of"]
    for late in (as_of - 6, as_of + 1000, "nan"):
        assert door.admin.post("/api/door/unlock", params={"as_of": late}).status_code == 409
        assert door.admin.put("/api/door/mode", params={"as_of": late}, json={"mode": "hold_open"}).status_code == 409
    assert door.admin.put("/api/door/mode", params={"as_of": 0}, json={"mode": "lockdown"}).is_success
    assert door.admin.delete("/api/door/lockdown", params={"as_of": as_of - 6}).status_code == 409
    assert door.events(type="granted") == [] and door.terminal.status().mode == "lockdown"


def test_no_mode_ends_a_lockdown_and_people_are_shown_as_shut_out(door):
    person = f"/api/people/{door.enrol(EILEEN).json()['id']}"
    door.admin.put("/api/door/mode", json={"mode": "lockdown"})
    assert [door.admin.put("/api/door/mode", json={"mode": mode}).status_code for mode in ("hold_open", "normal")] == [
        409
    ] * 2
    assert door.admin.get(person).json()["access"] == "lockdown"
    assert door.admin.delete("/api/door/lockdown").json()["mode"] == "normal"
    assert door.admin.get(person).json()["access"] == "allowed"


def test_only_a_simulated_door_takes_a_card_and_only_in_time(door, monkeypatch):
    door.admin.post("/api/people", data={"name": "Ada", "card": "1/2", "without_face": "card"}).raise_for_status()

    def present(card, **query):
        return door.admin.post("/api/door/card", json={"card": card}, params=query)

    assert present("a card").json()["fields"].keys() == {"card"}
    assert present("1/2", as_of=0).status_code == 409
    with monkeypatch.context() as patch:
        patch.setattr(type(door.terminal.config.doors), "has_real_output", True)
        assert "needs its reader" in present("1/2").json()["detail"]
    assert [present(card).status_code for card in ("1/2", "9/9")] == [202, 202]
    eventually(lambda: door.events(type="denied"))
    decisions = [(event["reason"], event["name"]) for event in door.events(type=["granted", "denied"])]
    assert decisions == [("unknown_card", None), ("card", "Ada")]


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda picture: picture, []),
        (lambda picture: cv2.rotate(picture, cv2.ROTATE_180), ["the camera is upside down"]),
        (lambda picture: cv2.resize(picture, None, fx=0.5, fy=1), ["faces look squeezed"]),
        (lambda picture: cv2.convertScaleAbs(picture, alpha=1.9), ["the face is washed out"]),
    ],
)
def test_the_live_view_names_a_bad_picture(door, spoil, named):
    door.picture = spoil(at_the_door())
    eventually(lambda: (seen := door.terminal.snapshot()) and np.array_equal(seen.frame.image, door.picture))
    assert [finding["message"] for finding in door.admin.get("/api/door/picture-check").json()] == named


def test_clients_share_one_question():
    asked = []
    recent = remote.Cached(lambda: asked.append(1) or len(asked), fresh_s=1000)
    assert [recent.get() for _ in range(20)] == [1] * 20
    recent.forget()
    assert recent.get() == 2


@pytest.mark.parametrize(
    ("box", "changes", "hint"),
    [
        ([260, 150, 120, 160], {}, None),
        ([0, 150, 100, 160], {}, "trigger zone"),
        ([300, 200, 30, 40], {}, "too small"),
        ([260, 0, 120, 160], {}, "Tilt the camera up"),
        ([260, 150, 120, 160], {"pitch": 30}, "Mount it higher"),
        ([260, 150, 120, 160], {"brightness": 30}, "window behind"),
        ([260, 150, 120, 160], {"sharpness": 0.2}, "focus"),
    ],
)
def test_aiming_hints(box, changes, hint):
    quality = replace(Quality(50, 0.55, 130, 40, 10, 0, 0, 0, 0.9), **changes)
    observation = Observation(0, 480, 640, (0.1, 0, 0.9, 1), 0.12, [SeenFace(box, [], True)], 0, quality, None)
    assert [hint in given for given in aiming_hints(observation, 150)] == ([True] if hint else [])
