"""One face over libosdp's two APIs: dicts in 3.2 (Python 3.10, so JetPack 6) and typed records in 4."""

from collections.abc import Callable
from typing import Any, Protocol

from edge.terminal.doors.extras import require

_RED, _GREEN = 1, 2
_TEMPORARY_SET = 2
_OUTPUT_ON = {2, 4, 5}  # permanent, permanent after the timer, and timed


class Listener(Protocol):
    """Called from inside `Device.refresh`. False refuses the panel's command."""

    tampered: bool

    def on_verdict(self, granted: bool) -> None: ...
    def on_card_sent(self) -> None: ...
    def on_key(self, key: bytes) -> bool: ...
    def on_comset(self, address: int, baud: int) -> bool: ...
    def on_comset_done(self, baud: int) -> None: ...


class Device:
    """A peripheral that runs on its caller's thread, so that a card can be withdrawn just before any poll."""

    def __init__(
        self,
        address: int,
        key: bytes,
        read: Callable[[int], bytes],
        write: Callable[[bytes], int],
        listener: Listener,
        *,
        install_mode: bool,
    ) -> None:
        self._osdp = osdp = require("osdp")
        self._typed = hasattr(osdp, "commands")
        self._listener = listener
        self.tamper_told = False
        methods = {
            "read": lambda _, size: read(size),
            "write": lambda _, data: write(data),
            "flush": lambda _: None,
        }
        self._channel = type("Port", (osdp.Channel,), methods)()
        flag = osdp.LibFlag.InstallMode if install_mode else osdp.LibFlag.EnforceSecure
        can = osdp.Capability
        self._device = osdp.PeripheralDevice(
            osdp.PDInfo(address, self._channel, scbk=key, name="facelatch", flags=[flag]),
            osdp.PDCapabilities(
                [
                    (can.CardDataFormat, 1, 0),
                    (can.LEDControl, 4, 1),
                    (can.AudibleControl, 1, 1),
                    (can.OutputControl, 4, 1),
                ]
            ),
            log_level=osdp.LogLevel.Critical,
            command_handler=self._on_record if self._typed else self._on_dict,
            event_completion_handler=self._on_completion,
        )

    @property
    def secure(self) -> bool:
        return bool(self._device.ctx.is_sc_active())

    def refresh(self) -> None:
        """Answer at most one packet."""
        self._device.ctx.refresh()
        while self._device.get_command(timeout=-1) is not None:
            pass  # the library also keeps every command in a queue without a limit

    def submit_card(self, frame: str) -> bool:
        osdp, size = self._osdp, (len(frame) + 7) // 8
        data = int(frame.ljust(8 * size, "0"), 2).to_bytes(size, "big")
        card = {"format": osdp.CardFormat.Wiegand, "data": data, "reader_no": 0, "direction": 0}
        if self._typed:
            return bool(self._device.submit_event(osdp.events.CardRead(bits=len(frame), **card)))
        return bool(self._device.ctx.submit_event({"event": osdp.Event.CardRead, "length": len(frame), **card}))

    def submit_tamper(self) -> None:
        self.tamper_told = self._listener.tampered
        status = {"type": self._osdp.StatusReportType.Local, "report": bytes([self.tamper_told, 0])}
        if self._typed:
            self._device.submit_event(self._osdp.events.Status(**status))
        else:
            self._device.ctx.submit_event({"event": self._osdp.Event.Status, **status})

    def withdraw(self) -> None:
        """Drop whatever the panel has not yet collected."""
        self._device.ctx.flush_events()

    def _on_completion(self, event: Any, status: int) -> None:
        osdp = self._osdp
        is_card = isinstance(event, osdp.events.CardRead) if self._typed else event["event"] == osdp.Event.CardRead
        delivered = status == osdp.CompletionStatus.Ok
        if is_card and delivered:
            self._listener.on_card_sent()
        elif not is_card and not delivered:
            self.tamper_told = not self._listener.tampered  # tell it again

    def _on_record(self, command: Any) -> Any:
        osdp, listener, accepted = self._osdp, self._listener, True
        match command:
            case osdp.commands.LED(temporary=flash, permanent=steady):
                if flash and flash.control_code == _TEMPORARY_SET:
                    self._on_led(flash.on_color, temporary=True)
                elif steady:
                    self._on_led(steady.on_color, temporary=False)
            case osdp.commands.Output(control_code=code) if code in _OUTPUT_ON:
                listener.on_verdict(True)
            case osdp.commands.Keyset(data=key):
                accepted = listener.on_key(key)
            case osdp.commands.Comset(address=address, baud_rate=baud):
                accepted = listener.on_comset(address, baud)
            case osdp.commands.ComsetDone(baud_rate=baud):
                listener.on_comset_done(baud)
            case osdp.commands.Status(type=kind):
                local = kind == osdp.StatusReportType.Local
                return osdp.commands.Status(type=kind, report=bytes([listener.tampered, 0] if local else [0]))
        if not accepted:
            raise osdp.NakError(osdp.NakCode.Record)
        return None

    def _on_dict(self, command: dict[str, Any]) -> tuple[int, None]:
        kinds, listener, accepted = self._osdp.Command, self._listener, True
        match command["command"]:
            case kinds.LED if command["control_code"] == (_TEMPORARY_SET if command["temporary"] else 1):
                self._on_led(command["on_color"], temporary=command["temporary"])
            case kinds.Output if command["control_code"] in _OUTPUT_ON:
                listener.on_verdict(True)
            case kinds.Keyset:
                accepted = listener.on_key(command["data"])
            case kinds.Comset:
                accepted = listener.on_comset(command["address"], command["baud_rate"])
            case kinds.ComsetDone:
                listener.on_comset_done(command["baud_rate"])
            case kinds.Status if command["type"] == self._osdp.StatusReportType.Local:
                self.tamper_told = False  # 3.2 answers "no tamper" whatever we return, so a correction follows
        return (0 if accepted else -1), None

    def _on_led(self, colour: int, *, temporary: bool) -> None:
        # A steady red is how most panels show an idle door, so only a timed one is a refusal.
        if colour == _GREEN or (colour == _RED and temporary):
            self._listener.on_verdict(colour == _GREEN)
