import math
import signal
import subprocess
import sys
import threading
import time

import pytest

from edge.terminal.doors import DoorError, Grant, notifier
from edge.terminal.doors.lock import hold_locked
from edge.terminal.doors.settings import RelaySettings
from tests.edge.terminal.doors.support import soon, until

RELAY, CONTACT, BUTTON, TAMPER = 7, 1, 2, 3


@pytest.fixture
def door(chip, open_doors):
    chip.set(BUTTON, 1)

    def door(relay=None, inputs=None, **rest):
        return open_doors(
            relay={"chip": chip.path, "line": RELAY} | (relay or {}),
            inputs={"chip": chip.path, "contact": CONTACT, "exit_button": BUTTON, "tamper": "PIN.3"} | (inputs or {}),
            **rest,
        )

    yield door
    chip.mend()


def levels(chip):
    return [level for _, level in chip.history(RELAY)]


def test_a_simulated_door_unlocks_and_relocks(open_doors):
    doors = open_doors()
    assert doors.health() == {} and not doors.status().unlocked
    doors.grant(Grant(unlock_s=0.3))
    until(lambda: doors.status().unlocked)
    until(lambda: not doors.status().unlocked)


@pytest.mark.parametrize("active_low", [False, True])
def test_the_relay_starts_locked_without_a_blip_and_pulses_once(chip, door, seen, active_low):
    doors = door({"active_low": active_low, "unlock_s": 0.2})
    assert levels(chip) == [active_low]
    granted_at = time.monotonic()
    doors.grant(Grant())
    until(lambda: len(levels(chip)) == 3)
    doors.close()
    assert levels(chip) == [active_low, not active_low, active_low]
    assert chip.history(RELAY)[2][0] >= granted_at + 0.2


def test_a_passage_is_named_and_relocks_on_closing(chip, door, seen):
    door({"unlock_s": 60}).grant(Grant(person_id="p1", name="Ada"))
    until(lambda: chip.level(RELAY))
    chip.set(CONTACT, 1)
    opened = seen.wait("opened")
    assert (opened.door, opened.person_id, opened.name) == ("lobby", "p1", "Ada")
    chip.set(CONTACT, 0)
    until(lambda: not chip.level(RELAY))


def test_alarms(chip, door, seen):
    doors = door(inputs={"held_s": 0.1})
    chip.set(CONTACT, 1)
    seen.wait("held")
    chip.set(TAMPER, 1)
    seen.wait("tamper")
    assert doors.inputs == {"contact": True, "exit_button": False, "tamper": True}
    chip.set(TAMPER, 0)
    seen.wait("recovered")
    assert [event.type for event in seen.events] == ["forced", "held", "tamper", "recovered"]
    assert levels(chip) == [0]


def test_a_bouncing_contact_is_no_alarm(chip, door, seen):
    door(inputs={"debounce_ms": 500})
    for level in [1, 0] * 3:
        chip.set(CONTACT, level)
        time.sleep(0.03)
    chip.set(TAMPER, 1)
    seen.wait("tamper")
    assert len(seen.events) == 1


@pytest.mark.parametrize("unlocks", [False, True])
def test_the_exit_button_unlocks_only_if_set_to_and_never_at_boot(chip, door, seen, unlocks):
    chip.set(BUTTON, 0)
    doors = door(inputs={"exit_unlocks": unlocks})
    chip.set(BUTTON, 1)
    until(lambda: not doors.inputs["exit_button"])
    assert levels(chip) == [0] and not seen.events
    chip.set(BUTTON, 0)
    seen.wait("exit")
    chip.set(CONTACT, 1)
    seen.wait("opened")
    until(lambda: chip.level(RELAY) == unlocks)


def test_stale_grants_and_lockdown(chip, door, seen):
    doors = door()
    doors.grant(Grant(expires_at=soon(-0.01)))
    doors.grant(Grant(expires_at=math.nan))
    doors.set_mode("lockdown")
    assert doors.obstacle(None) == "lockdown"
    doors.grant(Grant())
    seen.wait("undelivered", count=3)
    assert [event.reason for event in seen.events] == ["expired", "expired", "lockdown"]
    assert levels(chip) == [0]
    doors.set_mode("hold_open")
    until(lambda: chip.level(RELAY))
    doors.close()
    assert levels(chip) == [0, 1, 0]


@pytest.mark.parametrize("unlock_s", [0, -1, math.nan, math.inf])
def test_an_endless_or_senseless_unlock_is_refused(unlock_s):
    with pytest.raises(DoorError, match="unlock time"):
        Grant(unlock_s=unlock_s)


def test_a_failed_unlock_is_not_made_good_later(chip, door, seen):
    doors = door()
    chip.break_down()
    doors.grant(Grant())
    seen.wait("undelivered", "relay_failed")
    until(lambda: doors.health()["inputs"])
    assert "cannot" in doors.health()["relay"]
    chip.mend()
    seen.wait("recovered", count=2)
    assert levels(chip) == [0] and len(seen.of("fault")) == 2


def test_a_failed_relock_is_retried(chip, door, seen):
    doors = door()
    doors.set_mode("hold_open")
    until(lambda: chip.level(RELAY))
    chip.break_down()
    doors.set_mode("normal")
    seen.wait("fault", "write_failed")
    chip.mend()
    until(lambda: not chip.level(RELAY))


def test_a_hanging_driver_blocks_nobody_and_its_grants_lapse(chip, door, seen):
    doors = door({"unlock_s": 60})
    chip.break_down("hang")
    for _ in range(30):
        doors.grant(Grant(expires_at=soon(0.5)))
    until(lambda: doors.health()["relay"])
    chip.mend()
    seen.wait("undelivered", count=30)
    until(lambda: not chip.level(RELAY) and not doors.health()["relay"])


def test_a_stuck_or_failing_terminal_does_not_delay_the_relock(chip, door, seen, monkeypatch):
    monkeypatch.setattr(notifier, "MAX_WAITING_CALLS", 5)
    release = threading.Event()

    def on_event(event):
        seen.events.append(event)
        release.wait(10)
        raise OSError("disk full")

    doors = door({"unlock_s": 0.1}, on_event=on_event)
    for _ in range(20):
        doors.grant(Grant(expires_at=0))
    doors.grant(Grant())
    until(lambda: levels(chip) == [0, 1, 0])
    assert doors.health()["reports"]
    release.set()
    assert seen.wait("fault", "overflow").details["lost"] == 20 - len(seen.of("undelivered"))


def test_a_wrong_or_busy_line_is_named_and_frees_the_rest(chip, door):
    with pytest.raises(DoorError, match=r"PIN\.99.*gpioinfo"):
        door(inputs={"contact": "PIN.99"})
    door()
    with pytest.raises(DoorError, match="another program holds it"):
        door()


HOLDER = """
import sys
from edge.terminal.doors import Doors, DoorSettings, Grant
from edge.terminal.doors.settings import RelaySettings
doors = Doors(DoorSettings(relay=RelaySettings(chip=sys.argv[1], line=7)))
doors.grant(Grant(unlock_s=60))
raise RuntimeError(sys.stdin.read())
"""


@pytest.mark.parametrize("end", ["sigterm", "exception", "kill_then_lock", "kill_then_start"])
def test_locked_however_the_process_ends(chip, door, end):
    command = [sys.executable, "-c", HOLDER, chip.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        until(lambda: chip.level(RELAY))
        if end != "exception":
            process.send_signal(signal.SIGTERM if end == "sigterm" else signal.SIGKILL)
            process.wait(10)
    if end.startswith("kill"):
        assert chip.level(RELAY) == 1
        hold_locked(RelaySettings(chip=chip.path, line=RELAY)).close() if end == "kill_then_lock" else door()
    assert levels(chip) == [0, 1, 0]
