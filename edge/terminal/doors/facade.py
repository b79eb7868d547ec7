"""One door and all that is wired to it, behind calls that never block."""

import atexit
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, get_args

from edge.terminal.doors.cards import Card, CardError
from edge.terminal.doors.inputs import Input, Inputs, wired
from edge.terminal.doors.lock import Lock
from edge.terminal.doors.notifier import Notifier
from edge.terminal.doors.payload import Payload
from edge.terminal.doors.records import Command, DoorError, Emit, Grant, Mode, Status
from edge.terminal.doors.settings import DoorSettings, InputSettings
from edge.terminal.doors.wiegand_reader import WiegandReader
from edge.terminal.events import Event

if TYPE_CHECKING:
    from edge.terminal.doors.mqtt import Mqtt
    from edge.terminal.doors.osdp_panel import OsdpPanel
    from edge.terminal.doors.webhook import Webhook
    from edge.terminal.doors.wiegand import WiegandPanel


def _ignore(*_: object) -> None:
    pass


class Doors:
    """Opening it locks the door, and so does closing it. The package's docstring shows its use."""

    def __init__(
        self,
        settings: DoorSettings,
        *,
        on_event: Emit = _ignore,
        on_card: Callable[[Card, float], None] = _ignore,
        on_key: Callable[[str, float], None] = _ignore,
        on_command: Callable[[Command], None] = _ignore,
    ) -> None:
        self.settings = settings
        self._on_card, self._on_key = on_card, on_key
        self._on_command = on_command
        self._input_settings = settings.inputs or InputSettings()
        self._inputs: dict[Input, bool] = {}
        self._mode: Mode = "normal"
        self._mutex = threading.RLock()  # so that no grant slips past a lockdown or a close
        self._closed = False
        self._wiegand: WiegandPanel | None = None
        self._osdp: OsdpPanel | None = None
        self._mqtt: Mqtt | None = None
        self._webhook: Webhook | None = None
        self._notifier = Notifier(settings.name, on_event)
        self._notifier.on_health = self._show_status
        self._hardware, self._network = ExitStack(), ExitStack()
        try:
            self._open_hardware()
            self._open_network()
        except BaseException:
            self.close()
            raise
        atexit.register(self.close)
        if settings.relay:  # by default SIGTERM ends Python with no unwinding, which would leave the relay as it is
            _replace_sigterm(signal.SIG_DFL, _exit_on_signal)

    @property
    def mode(self) -> Mode:
        return self._mode

    @property
    def inputs(self) -> dict[Input, bool]:
        """Whether each wired input is active: open, pressed, tampered with, lit."""
        return dict(self._inputs)

    @property
    def wiegand_timing(self) -> str | None:
        """The measured pulses of the last card sent, in words."""
        return self._wiegand.timing if self._wiegand else None

    @property
    def webhook_busy(self) -> bool:
        """Whether events still wait for the receiver's answer."""
        return self._webhook is not None and self._webhook.busy

    def obstacle(self, card: str | None) -> str | None:
        """Why a grant to this card's holder could not be acted on. Ask first, so as to log a refusal, not a grant."""
        if self._closed:
            return "stopping"
        if self._mode == "lockdown":
            return "lockdown"
        if panel := self.settings.panel:
            if not card:
                return "no_card"
            try:
                Card.parse(card).frame(panel.bits)
            except CardError:
                return "bad_card"
        return None

    def grant(self, grant: Grant) -> bool:
        """Release the lock, or send the card to the panel, and say whether that is under way.

        What goes wrong, now or later, comes back as an `undelivered` event.
        """
        with self._mutex:
            if reason := "expired" if grant.expired else self.obstacle(grant.card):
                self._notifier.event("undelivered", reason, grant)
            elif (link := self._wiegand or self._osdp) and self.settings.panel and grant.card:
                link.cards.offer(grant, Card.parse(grant.card).frame(self.settings.panel.bits))
            else:
                self._lock.grant(grant)
        return reason is None

    def set_mode(self, mode: Mode, *, only_from: Mode | None = None) -> bool:
        """Lockdown also ends the grants in progress. Where a panel drives the lock, hold_open changes nothing.

        Returns False if the mode is no longer `only_from`, since another thread has changed it.
        """
        if mode not in get_args(Mode):
            raise DoorError(f"unknown mode {mode!r}; choose from {', '.join(get_args(Mode))}")
        with self._mutex:
            if only_from not in (None, self._mode):
                return False
            self._mode = mode
            if not (link := self._wiegand or self._osdp):
                self._lock.set_mode(mode)
            elif mode == "lockdown":
                link.cards.cancel("lockdown")
        self._status_changed()
        return True

    def publish(self, event: Event) -> None:
        """Send a logged event to MQTT and the webhook. A `granted` one goes out at once or never."""
        if not (self._mqtt or self._webhook):
            return
        payload = Payload.of(event)
        if payload.is_grant and (self._mode == "lockdown" or self._closed):
            return
        if self._mqtt:
            self._mqtt.publish(payload)
        # News of the webhook itself could fail or succeed in turn, and so feed on itself.
        if self._webhook and event.details.get("part") != "webhook":
            self._webhook.publish(payload)

    def health(self) -> dict[str, str | None]:
        """What is wrong with each configured part, or None."""
        self._lock.check()
        return self._notifier.health()

    def status(self) -> Status:
        problem = any(self._notifier.health().values())
        return Status(self._mode, self._lock.unlocked, self._inputs.get("contact"), self._inputs.get("tamper"), problem)

    def close(self) -> None:
        with self._mutex:
            if self._closed:
                return
            self._closed = True
        # The lock first; the network last, so that it can carry the final events.
        with self._network, closing(self._notifier):
            self._hardware.close()
        atexit.unregister(self.close)
        if self.settings.relay:
            _replace_sigterm(_exit_on_signal, signal.SIG_DFL)

    def __enter__(self) -> "Doors":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_hardware(self) -> None:
        settings, notifier, inputs = self.settings, self._notifier, self._input_settings
        # First, as a crash may have left the relay energised and anything below may fail.
        self._lock = Lock(settings.relay, inputs.held_s, notifier, self._status_changed)
        try:
            if settings.wiegand:
                from edge.terminal.doors.wiegand import WiegandPanel

                self._wiegand = WiegandPanel(settings.wiegand, notifier, has_led=inputs.panel_led is not None)
                self._hardware.callback(self._wiegand.close)
            if settings.osdp:
                from edge.terminal.doors.osdp_panel import OsdpPanel

                self._osdp = OsdpPanel(settings.osdp, notifier)
                self._hardware.callback(self._osdp.close)
            if wired(inputs):
                self._hardware.callback(Inputs(inputs, notifier, self._input_changed).close)
            if settings.wiegand_reader:
                reader = WiegandReader(settings.wiegand_reader, notifier, self._on_card, self._on_key)
                self._hardware.callback(reader.close)
        finally:
            self._hardware.callback(self._lock.close)  # last in, so first out

    def _open_network(self) -> None:
        if self.settings.webhook:
            from edge.terminal.doors.webhook import Webhook

            self._webhook = Webhook(self.settings.webhook, self._notifier)
            self._network.callback(self._webhook.close)
        if self.settings.mqtt:
            from edge.terminal.doors.mqtt import Mqtt

            self._mqtt = Mqtt(self.settings, self.settings.mqtt, self._notifier, self.status, self._command_received)
            self._network.callback(self._mqtt.close)

    def _input_changed(self, name: Input, active: bool, at_start: bool) -> None:
        self._inputs[name] = active
        if name == "contact":
            self._lock.set_contact(active)
        elif name == "tamper":
            if self._osdp:
                self._osdp.tampered = active
            if active:
                self._notifier.event("tamper", "at_start" if at_start else "")
            elif not at_start:
                self._notifier.event("recovered", part="tamper")
        elif active and not at_start:  # a button that is stuck, or shorted, must not open the door at boot
            if name == "exit_button":
                self._lock.request_exit(unlock=self._input_settings.exit_unlocks)
            elif self._wiegand:
                self._wiegand.cards.verdict(True)
        self._status_changed()

    def _command_received(self, command: Command) -> None:
        self._notifier.call(lambda: self._on_command(command))

    def _status_changed(self) -> None:
        if self._mqtt:
            self._notifier.call(self._show_status)

    def _show_status(self) -> None:
        if self._mqtt:
            self._mqtt.show_status()


def _replace_sigterm(expected: object, handler: signal.Handlers | Callable[[int, object], None]) -> None:
    """A handler of the program's own is left alone."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is expected:
        signal.signal(signal.SIGTERM, handler)


def _exit_on_signal(number: int, _frame: object) -> None:
    sys.exit(128 + number)
