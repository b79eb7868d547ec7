"""Cards to a Wiegand panel, through a pulser process that is restarted if it dies or hangs."""

import select
import subprocess
import sys
import threading
from pathlib import Path

import msgspec

import edge
from edge.terminal.doors import wiegand_pulser
from edge.terminal.doors.panel import Exchange
from edge.terminal.doors.records import DoorError, Grant
from edge.terminal.doors.reports import Reports
from edge.terminal.doors.settings import WiegandSettings
from edge.terminal.doors.wiegand_pulser import Order, Report

_START_S = 20.0
_FRAME_S = 2.0  # the slowest frame takes 0.7 s
_BETWEEN_FRAMES_S = 0.1  # a panel finds a frame's end by the silence after it
_RETRY_S = 1.0


class Pulser:
    def __init__(self, settings: WiegandSettings) -> None:
        command = [sys.executable, "-m", wiegand_pulser.__name__]
        home = Path(edge.__file__).parents[1]  # -m imports from the working folder first, so make that ours
        self._process = subprocess.Popen(command, cwd=home, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._ask(settings, _START_S)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, order: Order) -> Report:
        return self._ask(order, _FRAME_S)

    def close(self) -> None:
        with self._process:  # closes the pipes and reaps
            assert self._process.stdin
            self._process.stdin.close()
            try:
                self._process.wait(_FRAME_S)
            except subprocess.TimeoutExpired:
                self._process.kill()

    def _ask(self, message: msgspec.Struct, timeout_s: float) -> Report:
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(msgspec.json.encode(message) + b"\n")
            ready = select.select([self._process.stdout], [], [], timeout_s)[0]
            answer = self._process.stdout.readline() if ready else b""
        except OSError:
            answer = b""
        report = msgspec.json.decode(answer, type=Report) if answer else Report(error="the Wiegand process stopped")
        if report.error:
            self._process.kill()  # so that it cannot send the card late
            self.close()
            raise DoorError(report.error)
        return report


class WiegandPanel:
    def __init__(self, settings: WiegandSettings, reports: Reports, *, has_led: bool) -> None:
        self.exchange = Exchange(reports, settings.verdict_s)
        self.timing: str | None = None  # of the last card
        self._settings = settings
        self._reports = reports
        self._has_led = has_led
        self._pulser = Pulser(settings)
        self._stop = threading.Event()
        reports.watch("wiegand")
        self._thread = threading.Thread(target=self._run, name="door-wiegand", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join(2 * _FRAME_S)

    def _run(self) -> None:
        while not self._stop.is_set():
            if not self._pulser.alive:
                self._restart()
            elif card := self.exchange.take(0.05):
                self._send(*card)
                self._stop.wait(_BETWEEN_FRAMES_S)
        self.exchange.cancel("stopping")
        self.exchange.silent("stopping")
        self._pulser.close()

    def _restart(self) -> None:
        self._reports.fault("wiegand", "process_died", "the Wiegand process stopped")
        self._pulser.close()
        try:
            self._pulser = Pulser(self._settings)
        except (DoorError, OSError) as error:
            self._reports.fault("wiegand", "process_died", str(error))
            self._stop.wait(_RETRY_S)
        else:
            self._reports.ok("wiegand")
        self.exchange.cancel("panel_offline")

    def _send(self, grant: Grant, frame: str) -> None:
        try:
            report = self._pulser.send(Order(frame, grant.expires_at))
        except DoorError as error:
            self._reports.fault("wiegand", "send_failed", str(error))
            self._reports.event("undelivered", "send_failed", grant)
            return
        if report.expired:
            self._reports.event("undelivered", "expired", grant)
            return
        self.timing = _describe(report)
        self.exchange.sent(grant)
        if report.overran:  # not sent again: the panel may well have read it
            self._reports.fault("wiegand", "overrun", self.timing)
        else:
            self._reports.ok("wiegand")
        if not self._has_led:
            self.exchange.silent("one_way")


def _describe(report: Report) -> str:
    return (
        f"pulses of {min(report.pulses_us):.0f} to {max(report.pulses_us):.0f} us "
        f"(limit {wiegand_pulser.MAX_PULSE_US}), gaps up to {report.longest_interval_us:.0f} us "
        f"(limit {wiegand_pulser.MAX_INTERVAL_US}), {'with' if report.realtime else 'without'} real-time priority"
    )
