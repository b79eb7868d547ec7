"""The terminal as an OSDP reader on a panel's RS-485 bus. Cards travel only in the secure channel."""

import math
import secrets
import select
import termios
import threading
import time

import msgspec

from edge.terminal.doors import osdp_store
from edge.terminal.doors.card_queue import CardQueue
from edge.terminal.doors.extras import require
from edge.terminal.doors.notifier import Notifier
from edge.terminal.doors.osdp_library import Device
from edge.terminal.doors.osdp_packets import PacketFilter
from edge.terminal.doors.records import DoorError, Grant
from edge.terminal.doors.settings import OsdpSettings

OFFLINE_S = 8.0  # the standard's limit
POLLED_WITHIN_S = 1.0  # a panel quieter than this is offered no card; libosdp still calls it online
_SERVICE_S = 0.02
_RETRY_S = 1.0
_READ_BYTES = 4096
_PORT_ERRORS = (OSError, termios.error)


class OsdpPanel:
    def __init__(self, settings: OsdpSettings, notifier: Notifier) -> None:
        self.cards = CardQueue(notifier, settings.verdict_s)
        self.tampered = False
        self._settings = settings
        self._notifier = notifier
        self._key = osdp_store.load_key(settings)
        self._address, self._baud = osdp_store.load_comset(settings)
        self._offered: tuple[Grant, int] | None = None  # in the library's queue, and the cancellations by then
        self._last_packet = b""
        self._card_packet: tuple[bytes, Grant] | None = None
        self._answered_at = -math.inf
        self._healthy_at = time.monotonic()
        self._port_error: Exception | None = None
        self._stop = threading.Event()
        self._connect()
        notifier.watch("osdp", "waiting for the panel")
        self._thread = threading.Thread(target=self._run, name="door-osdp", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join(2)

    def on_verdict(self, granted: bool) -> None:
        if self._trusted:
            self.cards.verdict(granted)

    def on_card_sent(self) -> None:
        if self._offered:
            grant, self._offered = self._offered[0], None
            self._card_packet = (self._last_packet, grant)
            self.cards.sent(grant)

    def on_key(self, key: bytes) -> bool:
        if key == osdp_store.DEFAULT_KEY:
            return False
        try:
            osdp_store.save_key(self._settings, key)  # before the panel hears yes, or a restart would lock it out
        except OSError as error:
            self._notifier.fault("osdp_store", "write_failed", f"cannot save the panel's key: {error}")
            return False
        self._key = key
        self._notifier.ok("osdp_store")
        self._notifier.event("admin", "osdp_key_set")
        return True

    def on_comset(self, address: int, baud: int) -> bool:
        if self._key and not self._trusted:
            return False
        try:
            osdp_store.save_comset(self._settings, address, baud)
        except msgspec.ValidationError:
            return False
        except OSError as error:
            self._notifier.fault("osdp_store", "write_failed", f"cannot save the panel's address and baud: {error}")
            return False
        self._address = address
        self._notifier.ok("osdp_store")
        self._notifier.event("admin", "osdp_comset", address=address, baud=baud)
        return True

    def on_comset_done(self, baud: int) -> None:
        self._baud = baud

    @property
    def _trusted(self) -> bool:
        return self._key is not None and self._device.secure

    def _connect(self) -> None:
        # Until the panel sets a key, ours is a random one that nobody knows.
        key = self._key or secrets.token_bytes(16)
        self._device = Device(self._address, key, self._read, self._write, self, install_mode=self._key is None)
        try:
            self._port = require("serial").Serial(
                self._settings.port, self._baud, timeout=0, write_timeout=0.2, exclusive=True
            )
        except _PORT_ERRORS as error:
            raise DoorError(f"cannot open the OSDP port {self._settings.port}: {error}") from error
        self._port_error, self._packets, self._unread = None, PacketFilter(), b""

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self._serve()
            except _PORT_ERRORS as error:
                self._notifier.fault("osdp", "port_failed", f"the OSDP port {self._settings.port} failed: {error}")
                self._reconnect()
        self._hang_up("stopping")

    def _hang_up(self, reason: str) -> None:
        self._withdraw(reason)
        self.cards.cancel(reason)
        self.cards.silent(reason)
        self._port.close()

    def _reconnect(self) -> None:
        self._hang_up("panel_offline")
        while not self._stop.wait(_RETRY_S):
            self.cards.cancel("panel_offline")
            try:
                self._connect()
            except DoorError:
                continue
            return

    def _serve(self) -> None:
        select.select([self._port], [], [], _SERVICE_S)
        now = time.monotonic()
        live = self._trusted and now - self._answered_at < POLLED_WITHIN_S
        if live:
            self._healthy_at = now
            self._notifier.ok("osdp")
            if self._device.tamper_told != self.tampered:
                self._device.submit_tamper()
        else:
            self._device.tamper_told = self._device.tamper_told and self._trusted  # a new session is told again
            if now - self._healthy_at > OFFLINE_S:
                self._report_offline(now)
        self._offer(live)
        self._device.refresh()
        if self._port_error:
            raise self._port_error
        if self._port.baudrate != self._baud:
            self._port.flush()  # the reply to COMSET leaves at the old speed
            self._port.baudrate = self._baud

    def _report_offline(self, now: float) -> None:
        if now - self._answered_at < OFFLINE_S:
            self._notifier.fault("osdp", "not_secure", "the panel has no secure channel with us; check the key")
        else:
            self._notifier.fault(
                "osdp", "panel_offline", f"no panel polls address {self._address} at {self._baud} baud"
            )

    def _offer(self, live: bool) -> None:
        """libosdp would keep a card until some panel polls, however much later. So take back what is stale."""
        if not self._offered and (card := self.cards.take()):
            self._offered = (card[0], self.cards.cancellations)
            if live and not self._device.submit_card(card[1]):
                self._withdraw("send_failed")
        if not self._offered:
            return
        if not live:
            self._withdraw("panel_offline")
        elif self._offered[0].expired:
            self._withdraw("expired")
        elif self._offered[1] != self.cards.cancellations:
            self._withdraw("lockdown")

    def _withdraw(self, reason: str) -> None:
        if self._offered:
            self._device.withdraw()
            self._notifier.event("undelivered", reason, self._offered[0])
            self._offered = None

    # An exception cannot cross the C library, so these two keep it for `_serve`.

    def _read(self, size: int) -> bytes:
        try:
            if not self._unread:
                self._unread = self._packets.feed(self._port.read(_READ_BYTES), self._address) or b""
        except _PORT_ERRORS as error:
            self._port_error = error
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def _write(self, packet: bytes) -> int:
        # A panel that missed a reply asks for it again, and the library repeats it byte for byte, card and all.
        if self._card_packet and packet == self._card_packet[0] and self._card_packet[1].expired:
            return len(packet)
        try:
            self._port.write(packet)
        except _PORT_ERRORS as error:
            self._port_error = error
            return -1
        self._last_packet, self._answered_at = bytes(packet), time.monotonic()
        return len(packet)
