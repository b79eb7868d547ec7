import os
import signal
import time

import pytest

from edge.terminal.doors import Card, DoorError, Grant
from tests.edge.terminal.doors.support import soon, until

D0, D1, LED = 4, 5, 6
CARD, FRAME = "123/45678", "10111101110110010011011101"


@pytest.fixture
def panel(chip, open_doors):
    return lambda inputs=None, **more: open_doors(wiegand={"chip": chip.path, "d0": D0, "d1": D1} | more, inputs=inputs)


def on_the_wire(chip, active=0):
    return "".join("01"[line == D1] for _, line, level in chip.changes() if line in (D0, D1) and level == active)


@pytest.mark.parametrize(
    ("card", "frame", "inverted"), [(CARD, FRAME, False), ("1234/45678", "1000001001101001010110010011011100", True)]
)
def test_a_card_is_pulsed_by_another_process(chip, panel, seen, card, frame, inverted):
    doors = panel(bits=len(frame), inverted=inverted)
    doors.grant(Grant(card=card, name="Ada"))
    assert seen.wait("panel_silent", "one_way").name == "Ada"
    assert on_the_wire(chip, active=inverted) == frame
    assert chip.holder(D0) != os.getpid() and "pulses of" in doors.wiegand_timing
    history = chip.history(D1)[1:]
    assert min(end[0] - start[0] for start, end in zip(history[::2], history[1::2], strict=True)) >= 50e-6
    doors.close()
    assert chip.level(D0) == chip.level(D1) == (not inverted)


def test_nothing_is_sent_for_a_missing_unfit_or_stale_card(chip, panel, seen):
    doors = panel()
    for grant in [Grant(), Grant(card="256/1"), Grant(card="abc"), Grant(card=CARD, expires_at=soon(-1))]:
        doors.grant(grant)
    doors.close()
    assert [event.reason for event in seen.of("undelivered")] == ["no_card", "bad_card", "bad_card", "expired"]
    assert on_the_wire(chip) == ""


def test_an_overrun_is_reported_and_the_card_not_repeated(chip, panel, seen):
    doors = panel()
    chip.break_down("slow")
    doors.grant(Grant(card=CARD))
    assert "limit 100" in seen.wait("fault", "overrun").details["message"]
    doors.close()
    assert on_the_wire(chip) == FRAME


def test_the_panels_led_is_its_verdict(chip, panel, seen):
    chip.set(LED, 1)
    doors = panel({"chip": chip.path, "panel_led": LED}, verdict_s=0.7)
    doors.grant(Grant(card=CARD, name="Ada"))
    until(lambda: doors.wiegand_timing)
    chip.set(LED, 0)
    assert seen.wait("panel_granted").name == "Ada"
    doors.grant(Grant(card=CARD, name="Bob"))  # the LED is still lit for Ada
    assert seen.wait("panel_silent", "no_answer").name == "Bob"


def test_a_dead_pulser_is_replaced(chip, panel, seen):
    doors = panel()
    os.kill(chip.holder(D0), signal.SIGKILL)
    seen.wait("recovered")
    doors.grant(Grant(card=CARD))
    seen.wait("panel_silent")
    assert on_the_wire(chip) == FRAME and seen.events[0].reason == "process_died"


def test_a_stalled_pulser_drops_the_card(chip, panel, seen):
    doors = panel()
    os.kill(chip.holder(D0), signal.SIGSTOP)
    doors.grant(Grant(card=CARD, expires_at=soon(0.2)))
    time.sleep(0.3)
    os.kill(chip.holder(D0), signal.SIGCONT)
    seen.wait("undelivered", "expired")
    assert on_the_wire(chip) == ""


def test_a_wrong_line_stops_the_start(panel):
    with pytest.raises(DoorError, match="GPIO line 4, 99"):
        panel(d1=99)


def test_the_reader_passes_good_cards_and_keys_only(chip, open_doors, seen):
    open_doors(wiegand_reader={"chip": chip.path, "d0": D0, "d1": D1})

    def present(frame):
        time.sleep(0.15)
        chip.pulse([D1 if bit == "1" else D0 for bit in frame])

    for frame in [FRAME, "0110", "101", "01001011", "0" + FRAME[1:], FRAME + "1", Card.parse("1234/45678").frame(34)]:
        present(frame)
    until(lambda: len(seen.cards) == 2)
    assert [str(card) for card in seen.cards] == [CARD, "1234/45678"]
    assert (seen.keys, [event.reason for event in seen.events]) == (["6", "#"], ["unreadable_card"] * 2)
