"""Each fault is injected under a running terminal. None may open the door wrongly or lose a log entry."""

import os
import signal
import socket
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest

from edge.errors import BackendError
from edge.system.sqlite import Database
from edge.terminal.audit import AuditError
from edge.terminal.doors import DoorError
from edge.terminal.events import utc_now
from tests.edge.terminal.loop.doorway import EILEEN, GRACE, nobody, scene, stand, until

RELAY = 7
QUICK = {"pause_s": 0.3, "leave_s": 0.5}
DOOR_PROCESS = """
import itertools, sys
import edge.terminal.loop
from edge.cli import main
from tests.edge.terminal.loop.doorway import ScriptedCamera, scene
edge.terminal.loop.open_camera = lambda _: ScriptedCamera(itertools.repeat(scene("Eileen Collins")), live=True)
main(["run", "--config", sys.argv[1]])
"""


@pytest.fixture
def door(site, chip):
    """Runs a live terminal on a relay, then checks that it is locked and that every event is in the log."""

    def run(*script, **settings):
        relay = {"relay": {"chip": chip.path, "line": RELAY, "unlock_s": 0.15}, "visit": QUICK}
        before = len(site.logged())
        decisions = site.run(*script, live=True, access={"photos_may_open_the_door": True}, **relay | settings)
        assert chip.level(RELAY) == 0
        summary = lambda events: sorted((e.time, e.type, e.reason) for e in events if e.type != "hint")  # noqa: E731
        assert summary(site.logged()[before:]) == summary(site.events)
        return decisions

    return run


def openings(chip):
    return sum(level for _, level in chip.history(RELAY))


def test_the_grant_is_on_disk_before_the_relay_moves(site, door, chip, monkeypatch):
    levels, write = [], Database.write

    def slow_write(*args, **kwargs):
        result = write(*args, **kwargs)
        time.sleep(0.1)
        levels.append(openings(chip))
        return result

    script = lambda: monkeypatch.setattr(Database, "write", slow_write), site.visit()
    assert (door(*script), levels[0], openings(chip)) == ([EILEEN], 0, 1)


def test_a_camera_that_drops_out_is_a_fault_and_the_pause_starts_again(site, door, chip):
    seen = []
    note = lambda: seen.append((site.terminal.health()["camera"], site.terminal.screen().state))  # noqa: E731
    script = stand(EILEEN, 0.2), [None] * 5, note, stand(EILEEN, 0.2), note
    assert door(*script, until(lambda: site.reasons("recovered"))) == []
    assert seen == [("unplugged", "out_of_service"), (None, "hold_still")]
    assert (site.reasons("fault"), site.reasons("recovered"), openings(chip)) == (["camera"], ["camera"], 0)


def test_old_frames_open_nothing(site, door, chip):
    decisions = door(lambda: setattr(site.camera, "delay_s", 1.2), site.visit())
    assert (decisions, openings(chip)) == (["stale"], 0)


def test_a_grant_that_expires_behind_a_stalled_disk_is_dropped(site, door, chip, monkeypatch):
    write, stalls = Database.write, [2.1]

    def stalled_write(*args, **kwargs):
        time.sleep(stalls.pop() if stalls else 0)
        return write(*args, **kwargs)

    door(lambda: monkeypatch.setattr(Database, "write", stalled_write), site.visit())
    assert (site.reasons("undelivered"), openings(chip)) == (["expired"], 0)


def test_a_failed_disk_refuses_entry_and_the_log_catches_up(site, door, chip, monkeypatch):
    def fail(*_, **__):
        raise AuditError("the disk is full")

    def try_commands():
        with pytest.raises(DoorError, match="log failed"):
            site.terminal.unlock("guard")
        site.terminal.set_mode("lockdown", "guard")
        with pytest.raises(DoorError, match="stays in lockdown"):
            site.terminal.end_lockdown("guard")
        assert site.terminal.health()["audit"] == "the disk is full"

    with monkeypatch.context() as disk:
        script = lambda: disk.setattr(Database, "write", fail), site.visit(), try_commands, disk.undo
        assert door(*script) == ["log_failed", "log_failed"]
    assert (site.reasons("fault"), site.reasons("mode"), openings(chip)) == (["audit"], ["lockdown"], 0)


@pytest.mark.parametrize(
    ("stage", "part"), [("trunk", "recognition"), ("occlusion", "recognition"), ("liveness1", "liveness")]
)
def test_a_nan_denies_and_the_loop_goes_on(site, door, chip, networks, live_bundle, stage, part):
    opened = []
    script = lambda: networks.spoil(stage), site.visit(), lambda: opened.append(openings(chip)), networks.edits.clear
    assert door(*script, site.visit(), bundle=live_bundle) == ["fault", EILEEN]
    assert (opened, site.reasons("fault"), openings(chip)) == ([0], [part], 1)


def test_a_search_that_fails_gives_no_attempt_back(site, monkeypatch):
    searches = []

    def fail(*_, **__):
        searches.append(1)
        raise ZeroDivisionError

    script = lambda: monkeypatch.setattr(site.terminal.recognizer, "judge", fail), stand(EILEEN, 8)
    assert (set(site.run(*script)), len(searches), site.reasons("fault")) == ({"fault"}, 3, ["search"])


def test_the_watchdog_is_fed_only_while_frames_get_through(site, networks, monkeypatch):
    def fail(_):
        raise BackendError("the GPU is gone")

    def heard():
        heard.batches.append(set())
        while True:
            try:
                heard.batches[-1].add(systemd.recv(100).decode())
            except BlockingIOError:
                return

    heard.batches = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        systemd.bind(f"\0facelatch-test-{os.getpid()}")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@facelatch-test-{os.getpid()}")
        monkeypatch.setenv("WATCHDOG_USEC", "1")
        site.run(nobody(0.2), heard, lambda: networks.edits.update(detector=fail), nobody(3), heard)
    assert {"READY=1", "WATCHDOG=1"} <= heard.batches[0]
    assert (heard.batches[1], site.reasons("fault")) == (set(), ["detection"])


def test_a_clock_jump_refuses_dated_access_and_erases_nobody(site, door, chip, monkeypatch):
    monkeypatch.setattr("edge.terminal.housekeeping.PURGE_EVERY_S", 0)
    site.amend(valid_from=utc_now() + timedelta(days=30), retain_until=utc_now() + timedelta(days=60))
    site.enrol(GRACE)

    def jump():
        site.time.is_synchronised, site.time.ahead_s = False, 500 * 86400

    script = nobody(0.2), jump, site.visit(), until(lambda: site.reasons("fault")), nobody(0.6), site.visit(GRACE)
    assert door(*script) == ["clock_untrusted", GRACE]
    assert (site.reasons("fault"), site.gallery.count(), openings(chip)) == (["clock"], 2, 1)


def test_a_broker_that_is_down_does_not_hold_up_the_door(site, door, chip):
    with socket.socket() as broker:
        broker.bind(("127.0.0.1", 0))  # ours, and not listening
        mqtt = {"host": "127.0.0.1", "port": broker.getsockname()[1], "tls": False}
        assert door(site.visit(), until(lambda: site.reasons("fault")), mqtt=mqtt) == [EILEEN]
    assert (openings(chip), {event.details["part"] for event in site.events if event.type == "fault"}) == (1, {"mqtt"})


def test_a_panel_that_is_away_gets_no_card_and_nobody_is_welcomed(site, door, tmp_path):
    panel, port = os.openpty()
    (key := tmp_path / "osdp.key").write_text("0123456789abcdef" * 2)
    shown = set()

    def watch():
        shown.add(site.terminal.screen().state)
        return "refused" in shown

    try:
        osdp = {"port": os.ttyname(port), "key_file": str(key)}
        assert door(until(watch, scene(EILEEN)), relay=None, osdp=osdp) == [EILEEN]
    finally:
        os.close(panel)
        os.close(port)
    assert len(site.reasons("undelivered")) == 1
    assert "welcome" not in shown


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_process_stopped_during_a_grant(site, door, chip, tmp_path, how):
    (config := tmp_path / "terminal.toml").write_text(
        f'gallery = "gallery"\nbackend = "cpu"\nthreads = 1\n[metrics]\nenabled = false\n'
        f'[access]\nphotos_may_open_the_door = true\n[relay]\nchip = "{chip.path}"\nline = {RELAY}\nunlock_s = 60\n'
    )
    with subprocess.Popen([sys.executable, "-c", DOOR_PROCESS, config], cwd=Path(__file__).parents[4]) as process:
        try:
            for _ in until(lambda: chip.level(RELAY)):
                time.sleep(0.01)
        finally:
            process.send_signal(how)
    assert [event.name for event in site.logged() if event.type == "granted"] == [EILEEN]
    if how == signal.SIGTERM:
        assert (process.returncode, chip.level(RELAY), site.logged()[-1].type) == (0, 0, "stopped")
    else:
        assert chip.level(RELAY) == 1  # until the next start, even one that fails
        with pytest.raises(Exception, match="cannot use the bundle"):
            door(bundle=tmp_path / "missing")
        assert (chip.level(RELAY), door(nobody(0.2)), openings(chip)) == (0, [], 1)
