"""Cards to a Wiegand panel, through a pulser process that is restarted if it dies or hangs."""

import select
import subprocess
import threading

import msgspec

from edge.system.processes import Child, Supervisor, python_command
from edge.terminal.doors import wiegand_pulser
from edge.terminal.doors.card_queue import CardQueue
from edge.terminal.doors.notifier import Notifier
from edge.terminal.doors.records import DoorError, Grant
from edge.terminal.doors.settings import WiegandSettings
from edge.terminal.doors.wiegand_pulser import Order, Outcome

_START_S = 20.0
_FRAME_S = 2.0  # the slowest frame takes 0.7 s
_BETWEEN_FRAMES_S = 0.1  # a panel finds a frame's end by the silence after it
_RETRY_S = 1.0
_STOPPED = "the Wiegand process stopped"


class Pulser:
    def __init__(self, settings: WiegandSettings) -> None:
        self.child = Child(python_command(wiegand_pulser.__name__), stdout=subprocess.PIPE, grace_s=_FRAME_S)
        self._ask(settings, _START_S)

    def send(self, order: Order) -> Outcome:
        return self._ask(order, _FRAME_S)

    def _ask(self, message: msgspec.Struct, timeout_s: float) -> Outcome:
        assert self.child.output
        self.child.send_line(msgspec.json.encode(message))
        answer = self.child.output.readline() if select.select([self.child.output], [], [], timeout_s)[0] else b""
        outcome = msgspec.json.decode(answer, type=Outcome) if answer else Outcome(error=_STOPPED)
        if outcome.error:
            self.child.kill()  # so that it cannot send the card late
            self.child.close()
            raise DoorError(outcome.error)
        return outcome


class WiegandPanel:
    def __init__(self, settings: WiegandSettings, notifier: Notifier, *, has_led: bool) -> None:
        self.cards = CardQueue(notifier, settings.verdict_s)
        self.timing: str | None = None  # of the last card
        self._settings = settings
        self._notifier = notifier
        self._has_led = has_led
        self._pulser = Pulser(settings)  # here, so that a wrong pin stops the start
        self._stopped = False
        notifier.watch("wiegand")
        self._sender = Supervisor("door-wiegand", self._run, self._failed, first_wait_s=0.05, longest_wait_s=_RETRY_S)

    def close(self) -> None:
        self._sender.close()
        self.cards.cancel("stopping")
        self.cards.silent("stopping")
        self._pulser.child.close()

    def _run(self, stopping: threading.Event) -> None:
        if self._stopped:
            self._pulser.child.close()
            self._pulser, self._stopped = Pulser(self._settings), False
            self.cards.cancel("panel_offline")
            self._notifier.ok("wiegand")
        while not stopping.is_set():
            if not self._pulser.child.alive:
                raise DoorError(_STOPPED)
            if card := self.cards.take(0.05):
                self._send(*card)
                stopping.wait(_BETWEEN_FRAMES_S)

    def _failed(self, error: Exception) -> None:
        self._stopped = True
        self._notifier.fault("wiegand", "process_died", str(error))
        self.cards.cancel("panel_offline")

    def _send(self, grant: Grant, frame: str) -> None:
        try:
            outcome = self._pulser.send(Order(frame, grant.expires_at))
        except DoorError as error:
            self._notifier.fault("wiegand", "send_failed", str(error))
            self._notifier.event("undelivered", "send_failed", grant)
            return
        if outcome.expired:
            self._notifier.event("undelivered", "expired", grant)
            return
        self.timing = _describe(outcome)
        self.cards.sent(grant)
        if outcome.overran:  # not sent again: the panel may well have read it
            self._notifier.fault("wiegand", "overrun", self.timing)
        else:
            self._notifier.ok("wiegand")
        if not self._has_led:
            self.cards.silent("one_way")


def _describe(outcome: Outcome) -> str:
    return (
        f"pulses of {min(outcome.pulses_us):.0f} to {max(outcome.pulses_us):.0f} us "
        f"(limit {wiegand_pulser.MAX_PULSE_US}), gaps up to {outcome.longest_interval_us:.0f} us "
        f"(limit {wiegand_pulser.MAX_INTERVAL_US}), {'with' if outcome.realtime else 'without'} real-time priority"
    )
