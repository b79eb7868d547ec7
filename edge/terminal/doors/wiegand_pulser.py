"""The process that makes Wiegand pulses: beside inference, one interpreter cannot keep to 100 microseconds.

It reads its settings and then one Order a line from standard input, and answers each with one Outcome.
"""

import gc
import os
import signal
import sys
import time
from itertools import pairwise

import msgspec

from edge.terminal.doors.gpio import Lines
from edge.terminal.doors.records import DoorError
from edge.terminal.doors.settings import WiegandSettings

MAX_PULSE_US = 100
MAX_INTERVAL_US = 20_000
_PRIORITY = 50


class Order(msgspec.Struct, frozen=True):
    frame: str
    expires_at: float  # the monotonic clock is the same in every process


class Outcome(msgspec.Struct, frozen=True):
    error: str = ""
    expired: bool = False
    realtime: bool = False
    # Clocked from before one write to after the next, so the wire's pulses are no longer than these.
    pulses_us: list[float] = []
    longest_interval_us: float = 0.0

    @property
    def overran(self) -> bool:
        return max(self.pulses_us, default=0) > MAX_PULSE_US or self.longest_interval_us > MAX_INTERVAL_US


def send(lines: Lines, settings: WiegandSettings, frame: str, realtime: bool) -> Outcome:
    """A frame is finished even after an overrun: cut short, 34 bits could read as another person's 26."""
    clock, spans = time.perf_counter_ns, []
    for bit in frame:
        line = settings.d1 if bit == "1" else settings.d0
        time.sleep(settings.interval_us / 1e6)
        lines.write(line, False)  # changes nothing, but after a sleep the first write is the slow one
        start = clock()
        try:
            lines.write(line, True)
            end = clock() + settings.pulse_us * 1000
            while clock() < end:
                pass
        finally:
            lines.write(line, False)
        spans.append((start, clock()))
    return Outcome(
        realtime=realtime,
        pulses_us=[(end - start) / 1000 for start, end in spans],
        longest_interval_us=max(after[0] - before[1] for before, after in pairwise(spans)) / 1000,
    )


def _become_realtime() -> bool:
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(_PRIORITY))
    except OSError:
        return False  # the Outcome says so
    return True


def _answer(outcome: Outcome) -> None:
    os.write(sys.stdout.fileno(), msgspec.json.encode(outcome) + b"\n")


def main() -> None:
    # Signals sent to the whole service must not cut a frame; this process ends when its input does.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    settings = msgspec.json.decode(sys.stdin.buffer.readline(), type=WiegandSettings)
    try:
        lines = Lines.outputs(settings.chip, [settings.d0, settings.d1], active_low=not settings.inverted)
    except DoorError as error:
        _answer(Outcome(error=str(error)))
        return
    gc.disable()
    realtime = _become_realtime()
    _answer(Outcome(realtime=realtime))
    try:
        for line in sys.stdin.buffer:
            order = msgspec.json.decode(line, type=Order)
            fresh = time.monotonic() < order.expires_at
            _answer(send(lines, settings, order.frame, realtime) if fresh else Outcome(expired=True))
    except OSError as error:
        _answer(Outcome(error=f"cannot drive the Wiegand lines: {error}"))
    finally:
        lines.close()


if __name__ == "__main__":
    main()
