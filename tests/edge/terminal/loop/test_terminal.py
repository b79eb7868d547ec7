import json
import subprocess
import sys
import time
from datetime import timedelta
from http.client import HTTPConnection

import cv2
import pytest

from edge.errors import BundleError, ConfigError
from edge.gallery.capacity import face_limit
from edge.gallery.pins import hash_pin
from edge.gallery.records import Person
from edge.terminal.audit import AuditLog
from edge.terminal.doors import Card, Command, DoorError
from edge.terminal.events import Event, utc_now
from edge.terminal.screen import Message, Screen
from tests.edge.terminal.loop.doorway import EILEEN, FPS, GRACE, HEIGHT, WIDTH, FakeTime, nobody, scene, stand, until

QUICK = {"pause_s": 0.3}


def mode(site, name):
    return lambda: site.terminal.set_mode(name, "guard")


def outputs(chip, tmp_path):
    (secret := tmp_path / "secret").write_text("0123456789abcdef" * 2)
    return {
        "relay": {"chip": chip.path, "line": 7},
        "wiegand": {"chip": chip.path, "d0": 1, "d1": 2},
        "osdp": {"port": str(tmp_path / "tty"), "key_file": str(secret)},
        "mqtt": {"host": "broker.invalid"},
        "webhook": {"url": "https://receiver.invalid/", "secret_file": str(secret)},
    }


@pytest.mark.parametrize("output", ["relay", "wiegand", "osdp", "mqtt", "webhook"])
def test_no_output_starts_on_the_face_alone_without_liveness(site, chip, tmp_path, output):
    with pytest.raises(ConfigError, match="photos_may_open_the_door"):
        site.run(live=True, **{output: outputs(chip, tmp_path)[output]})


def test_liveness_must_be_there_and_on(site, chip, tmp_path, live_bundle):
    relay = outputs(chip, tmp_path)["relay"]
    with pytest.raises(ConfigError, match="photos_may_open_the_door"):
        site.run(live=True, relay=relay, bundle=live_bundle, liveness={"enabled": False})
    with pytest.raises(BundleError, match="no liveness stage"):
        site.run(live=True, relay=relay, liveness={"enabled": True})


def test_a_card_from_the_reader_and_a_face_open_the_relay(site, chip, tmp_path):
    settings = {"access": {"factors": "card_and_face"}, "relay": outputs(chip, tmp_path)["relay"], "visit": QUICK}
    with pytest.raises(ConfigError, match="needs a card reader"):
        site.run(live=True, **settings)
    chip.set(1, 1), chip.set(2, 1)
    swipe = lambda: chip.pulse([1 + int(bit) for bit in Card.parse("1/1").frame(26)])  # noqa: E731
    reader = {"chip": chip.path, "d0": 1, "d1": 2}
    assert site.run(nobody(0.2), swipe, site.visit(), live=True, wiegand_reader=reader, **settings) == [EILEEN]
    assert [level for _, level in chip.history(7)] == [0, 1, 0]


def test_a_lockdown_outlives_a_restart_and_a_new_name_and_hold_open_does_not(site):
    def unlock_is_refused():
        with pytest.raises(DoorError, match="lockdown"):
            site.terminal.unlock("guard")

    def end():
        site.terminal.end_lockdown("guard")

    site.run(mode(site, "lockdown"), live=True)
    assert site.run(site.visit(), unlock_is_refused, live=True, visit=QUICK, name="new") == ["lockdown", "lockdown"]
    site.run(end)  # a replay has no say over the real door
    assert site.run(end, mode(site, "hold_open"), lambda: site.terminal.unlock("guard"), live=True) == ["remote"]
    site.run(live=True)
    log = site.logged()
    assert [e.reason for e in log if e.type == "started"] == ["normal", "lockdown", "normal", "lockdown", "normal"]
    assert [e.details["actor"] for e in log if e.type in ("mode", "granted")] == ["guard"] * 4


def test_a_lockdown_stored_under_a_doors_name_is_kept(site):
    (site.folder / "lockdown-0123456789abcdef").touch()
    site.run(live=True)
    assert site.reasons("started") == ["lockdown"]


@pytest.mark.parametrize("other", ["normal", "hold_open"])
def test_no_other_mode_ends_a_lockdown(site, other):
    def ask():
        with pytest.raises(DoorError, match="end the lockdown first"):
            site.terminal.set_mode(other, "guard")
        assert site.terminal.status().mode == "lockdown"

    site.run(mode(site, "lockdown"), ask, live=True)


@pytest.mark.parametrize("stall_s", [0, 0.3], ids=["on its way", "behind the disk"])
def test_a_late_command_opens_nothing(site, monkeypatch, stall_s):
    def late(command, *arguments):
        def ask():
            with pytest.raises(DoorError, match=r"stale|too late"):
                getattr(site.terminal, command)(*arguments, "guard", time.monotonic() + stall_s / 2)
            states.append((site.terminal.status().mode, site.terminal.status().unlocked))

        return ask

    states, append = [], AuditLog.append
    monkeypatch.setattr(AuditLog, "append", lambda *arguments: time.sleep(stall_s) or append(*arguments))
    site.run(late("unlock"), late("set_mode", "hold_open"), mode(site, "lockdown"), late("end_lockdown"), live=True)
    assert states == [("normal", False), ("normal", False), ("lockdown", False)]


def test_a_late_command_from_the_broker_is_refused_but_a_late_lockdown_holds(site):
    def late(action):
        return lambda: site.terminal._gate.doors._command_received(Command(action, "mqtt", time.monotonic() - 1))

    script = map(late, ["unlock", "hold_open", "lockdown", "end_lockdown"])
    assert site.run(script, until(lambda: len(site.decisions) == 3)) == ["stale", *["command_refused"] * 2]
    assert site.reasons("mode") == ["lockdown"]


def test_the_screen_follows_an_unlock_and_an_enrolment_in_the_sites_words(site):
    shown = []

    def note():
        shown.append(site.terminal.screen().text)

    def unlocked():
        return site.terminal.status().unlocked

    script = lambda: site.terminal.enrolling(60, "nurse"), stand(GRACE, 4), note, lambda: site.terminal.enrolling(0)
    script += stand(GRACE, 3), note, lambda: site.terminal.unlock("guard"), until(unlocked), note
    assert site.run(*script, screen={"unlocked": "Adelante"}) == ["remote"]
    assert (shown, site.reasons("admin")) == (["Enrolling. Look at the camera", "", "Adelante"], ["enrolment_at_door"])


def test_metrics_health_and_the_snapshot(site):
    seen = []

    def get(path):
        link = HTTPConnection("127.0.0.1", site.terminal.metrics_port, timeout=5)
        link.request("GET", path)
        with link.getresponse() as reply:
            seen.append((reply.status, reply.read().decode()))

    def look():
        snapshot = site.terminal.snapshot()
        assert snapshot.visitor is snapshot.faces[0] and snapshot.verdict.score > snapshot.verdict.threshold
        assert site.terminal.screen() == Message("welcome", EILEEN)
        assert site.terminal.status().unlocked
        assert set(site.terminal.metrics.latencies()) == {"frame", "decision"}

    script = (
        site.visit(),
        stand(EILEEN, 0.1),
        look,
        lambda: get("/healthz"),
        [None],
        lambda: get("/healthz"),
        lambda: get("/metrics"),
    )
    site.run(*script, live=True, visit=QUICK)
    assert [status for status, _ in seen] == [200, 503, 200]
    assert json.loads(seen[1][1])["problems"] == {"camera": "unplugged"}
    assert 'facelatch_events_total{reason="match",type="granted"} 1.0' in seen[2][1]
    assert 'facelatch_healthy{part="camera"} 0.0' in seen[2][1]


def test_a_live_terminal_purges_people_and_old_entries_and_a_replay_does_not(site, tmp_path):
    site.enrol(GRACE, retain_until=utc_now())
    site.time.ahead_s = 10 * 86400
    site.run(nobody(0.2), audit={"retention_days": 5})
    assert site.gallery.count() == 2
    site.run(nobody(0.3), live=True, audit={"retention_days": 5})
    with AuditLog(site.gallery) as audit:
        assert (site.gallery.count(), audit.verify().ok, audit.verify().pruned >= 2) == (1, True, True)


def test_enrolment_is_told_how_many_people_this_door_can_take(site, bundle):
    usual = face_limit(site.gallery, bundle)
    site.run(until(lambda: face_limit(site.gallery, bundle) != usual), live=True, access={"false_accept_rate": 1e-4})
    assert face_limit(site.gallery, bundle) == pytest.approx(usual / 10, abs=1)
    site.run(until(lambda: face_limit(site.gallery, bundle) is None), live=True, access={"factors": "face"})


def test_a_terminal_that_starts_years_ahead_erases_no_person_and_no_entry(site):
    site.amend(retain_until=utc_now() + timedelta(days=30))
    site.run(stand(EILEEN, 1))
    site.time = FakeTime(synchronised=False, rtc=[time.time() + 2000 * 86_400])
    site.time.ahead_s = 2000 * 86_400
    assert site.run(site.visit(), live=True, visit=QUICK) == ["clock_untrusted"]
    with AuditLog(site.gallery) as audit:
        assert (site.gallery.count(), audit.verify().pruned) == (1, 0)


def test_the_terminals_own_modules_leave_onnx_runtime_to_the_cpu_back_end():
    """Its import aborts on a board with some cores offline, which must not stop a TensorRT door."""
    script = """
import importlib, pkgutil, sys
for package in ("edge.terminal", "edge.cameras"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        importlib.import_module(module.name)
import edge.cli.run, edge.cli.door, edge.cli.doctor, edge.cli.audit, edge.cli.report
sys.exit("onnxruntime" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_clock_behind_the_log_is_not_trusted(site):
    site.amend(valid_until=utc_now() + timedelta(days=1))
    assert site.run(stand(EILEEN, 1)) == [EILEEN]
    site.time.ahead_s = -3 * 86400
    assert site.run(stand(EILEEN, 1)) == ["clock_untrusted"]


@pytest.mark.parametrize(
    ("answer", "state"),
    [("panel_granted", "welcome"), ("panel_denied", "refused"), ("panel_silent", "sent"), ("undelivered", "refused")],
)
def test_the_screen_shows_the_panels_verdict_to_its_person_only(answer, state):
    screen = Screen(panel_decides=True)
    screen.follow(Event(type="granted", person_id="a", name="Ann"))
    screen.follow(Event(type="panel_granted", person_id="b", name="Bo"))
    assert screen.verdict() == Message("checking")
    screen.follow(Event(type=answer, person_id="a", name="Ann"))
    assert screen.verdict().state == state


@pytest.fixture
def film(tmp_path):
    writer = cv2.VideoWriter(str(path := tmp_path / "door.avi"), cv2.VideoWriter_fourcc(*"MJPG"), FPS, (WIDTH, HEIGHT))
    for picture in stand(EILEEN, 1) + nobody(2.5) + stand(GRACE, 1):
        writer.write(picture)
    writer.release()
    return path


def test_the_command_prints_json_lines_and_ends_with_the_file(facelatch, site, film):
    result = facelatch("run", "--source", film, "--gallery", site.folder, "--json")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert [(event["type"], event["name"], event["reason"], event["frame"]) for event in events] == [
        ("started", None, "normal", None),
        ("granted", EILEEN, "match", 5),
        ("denied", None, "unknown", 44),
        ("stopped", None, "end_of_file", None),
    ]


def test_a_simulated_door_can_be_given_a_card_and_a_pin(facelatch, site, film):
    site.gallery.add_person(Person(name="Bo", card="2/2", without_face="card_and_pin", pin_hash=hash_pin("2580")))
    result = facelatch("run", "--source", film, "--gallery", site.folder, "--card", "1/1", "--card", "2/2#2580@3.6")
    assert [line.split(None, 1)[1].split(", ")[:2] for line in result.stdout.splitlines()[1:-1]] == [
        [f"granted     {EILEEN}", "card and face"],
        ["granted     Bo", "card and pin"],
    ]


def test_a_file_touches_no_output_of_the_config(facelatch, site, film, chip, tmp_path):
    (config := tmp_path / "terminal.toml").write_text(f'gallery = "gallery"\n[relay]\nchip = "{chip.path}"\nline = 7\n')
    result = facelatch("run", "--config", config, "--source", film)
    assert (result.exit_code, chip.changes()) == (0, [])
    assert EILEEN in result.stdout and "door: simulated" in result.stderr


def test_the_command_names_what_is_missing(facelatch, site, film, tmp_path):
    for arguments, cause in [
        (["--source", film], "--gallery"),
        (["--source", tmp_path / "none.mp4", "--gallery", site.folder], "none.mp4"),
        (["--source", film, "--gallery", tmp_path / "nowhere"], "nowhere"),
        (["--source", film, "--gallery", site.folder, "--liveness"], "no liveness stage"),
    ]:
        result = facelatch("run", *arguments)
        assert (result.exit_code, result.stdout, cause in result.stderr) == (2, "", True)


def test_a_lone_visitor_is_followed_by_glances_and_a_newcomer_is_still_seen_in_time(site, networks):
    canvases, seen = [], []
    networks.edits["detector"] = lambda output: canvases.append(output.shape[2] * 8) or output
    both = scene(GRACE, x=0.75, onto=scene(EILEEN, x=0.3))
    count = lambda: seen.append(len(site.terminal.snapshot().faces))  # noqa: E731
    assert site.run(stand(EILEEN, 1, x=0.3), [both] * 3, count, [both] * 4, count) == [EILEEN]
    assert canvases[:7] == [256, 96, 96, 256, 96, 96, 256]
    assert seen == [2, 2] and set(canvases[-4:]) == {256}
