"""Against libosdp's own control panel, over a pseudo-terminal. Run on Python 3.10 and 3.11 to cover both its APIs."""

import os
import random
import select
import termios
import threading
import time
import tty
from binascii import crc_hqx
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.errors import ConfigError
from edge.terminal.doors import DoorError, Grant, osdp_panel
from edge.terminal.doors.osdp_packets import PacketFilter
from tests.edge.terminal.doors.support import soon, until

osdp = pytest.importorskip("osdp", reason="needs the `doors` extra")
TYPED = hasattr(osdp, "commands")
KEY, CARD, CARD_DATA = bytes(range(16)), "123/45678", bytes.fromhex("BDD93740")
RED, GREEN = 1, 2


class Cable(osdp.Channel):
    def __init__(self, port):
        super().__init__()
        self.port, self.heard = port, bytearray()
        self.plug()

    def plug(self):
        self.panel_end, self.reader_end = os.openpty()
        tty.setraw(self.reader_end)
        self.port.unlink(missing_ok=True)
        self.port.symlink_to(os.ttyname(self.reader_end))

    def unplug(self):
        self.port.unlink()
        os.close(self.panel_end)
        os.close(self.reader_end)

    def read(self, max_bytes, timeout_s=0):
        data = os.read(self.panel_end, max_bytes) if select.select([self.panel_end], [], [], timeout_s)[0] else b""
        self.heard += data
        return data

    def write(self, buf):
        return os.write(self.panel_end, buf)

    def flush(self):
        pass


class Panel:
    def __init__(self, cable, key, address, flags):
        self.address, self.received = address, []
        self.polling = threading.Lock()  # hold it to make the panel fall silent
        info = osdp.PDInfo(address, cable, scbk=key, flags=flags)
        self.cp = osdp.ControlPanel([info], log_level=osdp.LogLevel.Emergency)
        self.cp.lock = threading.RLock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _run(self):
        while not self._stop.wait(0.003):
            with self.polling, self.cp.lock:
                self.cp.ctx.refresh()
            while (event := self.cp.get_event(self.address, timeout=-1)) is not None:
                self.received.append(event)

    def stop(self):
        self._stop.set()
        self._thread.join()

    def field(self, name):
        values = [getattr(event, name, None) if TYPED else event.get(name) for event in self.received]
        return [value for value in values if value is not None]

    def command(self, kind, **fields):
        typed = TYPED and getattr(osdp.commands, kind)(**fields)
        assert self.cp.submit_command(self.address, typed or {"command": getattr(osdp.Command, kind), **fields})

    def led(self, colour, temporary):
        look = {"on_color": colour, "off_color": 0, "on_count": 10, "off_count": 0}
        if not TYPED:
            look |= {"temporary": temporary, "control_code": 2 if temporary else 1, "timer_count": 20}
        elif temporary:
            look = {"temporary": osdp.commands.TemporaryLEDParams(timer_count=20, **look)}
        else:
            look = {"permanent": osdp.commands.PermanentLEDParams(**look)}
        self.command("LED", reader=0, led_number=0, **look)


class Bus:
    def __init__(self, folder, open_doors):
        self.cable, self.key_file = Cable(folder / "rs485"), folder / "osdp.key"
        self.key_file.write_text(KEY.hex(" ").upper() + "\r\n")
        self._open_doors, self.panel = open_doors, None

    def start_reader(self, inputs=None, **more):
        section = {"port": str(self.cable.port), "key_file": str(self.key_file), "address": 3}
        self.doors = self._open_doors(osdp=section | more, inputs=inputs)
        return self.doors

    def start_panel(self, key=KEY, address=3, flags=(osdp.LibFlag.EnforceSecure,)):
        self.stop_panel()
        self.cable.read(4096, 0.05)
        self.panel = Panel(self.cable, key, address, list(flags))
        return self.panel

    def stop_panel(self):
        if self.panel:
            self.panel.stop()

    def connect(self, **panel):
        self.start_panel(**panel)
        until(lambda: self.panel.cp.is_online(self.panel.address) and self.doors.health()["osdp"] is None)
        return self.panel

    def assert_only_a_fresh_card_arrives(self):
        self.doors.grant(Grant(card="1/1", expires_at=soon(5)))
        assert until(lambda: self.panel.field("data")) == [bytes.fromhex("80800080")]


@pytest.fixture
def bus(tmp_path, open_doors):
    bus = Bus(tmp_path, open_doors)
    yield bus
    bus.stop_panel()
    bus.cable.unplug()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(osdp_panel, "OFFLINE_S", 0.5)
    monkeypatch.setattr(osdp_panel, "POLLED_WITHIN_S", 0.4)


def test_cards_go_encrypted_and_each_gets_the_panels_verdict(bus, seen):
    doors, panel = bus.start_reader(verdict_s=0.8), bus.connect()
    answers = [
        ("panel_granted", lambda: panel.led(GREEN, temporary=True)),
        ("panel_denied", lambda: panel.led(RED, temporary=True)),
        ("panel_granted", lambda: panel.command("Output", output_no=0, control_code=5, timer_count=50)),
        ("panel_silent", lambda: panel.led(RED, temporary=False)),
    ]
    for count, (_, answer) in enumerate(answers, 1):
        doors.grant(Grant(card=CARD, name=str(count)))
        until(lambda count=count: len(panel.field("data")) == count)
        answer()
        until(lambda count=count: len(seen.events) == count)
    assert [(event.name, event.type) for event in seen.events] == [(str(n), a[0]) for n, a in enumerate(answers, 1)]
    assert panel.field("data") == [CARD_DATA] * 4 and panel.field("bits" if TYPED else "length") == [26] * 4
    assert CARD_DATA not in bus.cable.heard


def test_a_card_from_before_the_panel_came_is_never_delivered(bus, seen):
    bus.start_reader().grant(Grant(card=CARD, expires_at=soon(60)))
    seen.wait("undelivered", "panel_offline")
    bus.connect()
    bus.assert_only_a_fresh_card_arrives()


@pytest.mark.parametrize("reason", ["expired", "lockdown"])
def test_a_card_the_panel_has_not_collected_is_taken_back(bus, seen, reason):
    doors, panel = bus.start_reader(), bus.connect()
    with panel.polling:
        time.sleep(0.05)
        doors.grant(Grant(card=CARD, expires_at=soon(0.1 if reason == "expired" else 60)))
        if reason == "lockdown":
            time.sleep(0.05)
            doors.set_mode("lockdown")
            doors.set_mode("normal")
        seen.wait("undelivered", reason)
    bus.assert_only_a_fresh_card_arrives()


def test_a_restarted_panel_gets_no_old_card(bus, seen, impatient):
    doors = bus.start_reader()
    bus.connect().stop()
    time.sleep(0.05)
    doors.grant(Grant(card=CARD, expires_at=soon(60)))
    seen.wait("undelivered", "panel_offline")
    seen.wait("fault", "panel_offline")
    bus.connect()
    bus.assert_only_a_fresh_card_arrives()
    seen.wait("recovered")


def test_a_lost_reply_is_not_repeated_once_its_card_has_expired(bus):
    doors, panel = bus.start_reader(), bus.connect()
    panel.stop()
    time.sleep(0.05)
    grant = Grant(card=CARD, expires_at=soon(0.6))
    doors.grant(grant)
    time.sleep(0.1)
    with mock.patch.object(bus.cable, "write", side_effect=len) as write:
        until(lambda: panel.cp.ctx.refresh() or write.called)
    poll = write.call_args.args[0]
    bus.cable.write(poll)
    lost = bus.cable.read(4096, 5)
    assert len(lost) > len(poll)  # not a bare acknowledgement: it holds the card
    until(lambda: grant.expired)
    bus.cable.write(poll)
    assert bus.cable.read(4096, 0.3) != lost


@pytest.mark.parametrize("key", [None, bytes(16), bytes(range(0x30, 0x40))], ids=["plain", "wrong", "default"])
def test_a_panel_without_our_key_gets_nothing_and_sets_nothing(bus, seen, impatient, key):
    doors, saved = bus.start_reader(install_mode=True), bus.key_file.read_text()  # left on after commissioning
    panel = bus.start_panel(key, flags=[])
    seen.wait("fault")
    doors.grant(Grant(card=CARD))
    seen.wait("undelivered", "panel_offline")
    assert bus.cable.heard and not panel.field("data") and bus.key_file.read_text() == saved


def test_commissioning_survives_a_restart(bus, seen):
    bus.key_file.unlink()
    with pytest.raises(ConfigError, match="cannot read"):
        bus.start_reader()
    doors, panel = bus.start_reader(install_mode=True), bus.connect(flags=[])
    assert bytes.fromhex(bus.key_file.read_text()) == KEY and bus.key_file.stat().st_mode & 0o777 == 0o600
    panel.command("Comset", address=9, baud_rate=38400)
    until(lambda: termios.tcgetattr(bus.cable.reader_end)[4] == termios.B38400)
    doors.close()
    assert [event.reason for event in seen.of("admin")] == ["osdp_key_set", "osdp_comset"]
    assert KEY.hex() not in repr(seen.events)

    bus.stop_panel()
    bus.start_reader()
    bus.connect(address=9)
    bus.assert_only_a_fresh_card_arrives()
    bus.stop_panel()
    bus.doors.close()
    bus.start_reader(address=4)  # an edited config wins again
    bus.connect(address=4)


def test_tamper_reaches_the_panel(chip, bus):
    bus.start_reader({"chip": chip.path, "tamper": 1})
    panel = bus.connect()
    chip.set(1, 1)
    until(lambda: panel.field("report") == [b"\1\0"])
    panel.command("Status", type=osdp.StatusReportType.Local, report=b"")
    until(lambda: panel.field("report")[1:][-1:] == [b"\1\0"])
    chip.set(1, 0)
    until(lambda: panel.field("report")[-1] == b"\0\0")


def test_an_unplugged_adapter_is_a_fault_and_is_reopened(bus, seen):
    doors = bus.start_reader()
    bus.connect().stop()
    bus.cable.unplug()
    seen.wait("fault", "port_failed")
    doors.grant(Grant(card=CARD, expires_at=soon(60)))
    bus.cable.plug()
    seen.wait("undelivered", "panel_offline")
    time.sleep(0.1)
    bus.connect()
    bus.assert_only_a_fresh_card_arrives()


def test_bad_keys_and_ports_stop_the_start(bus, tmp_path):
    with pytest.raises(DoorError, match="cannot open the OSDP port"):
        bus.start_reader(port=str(tmp_path / "absent"))
    for text, message in [("hunter2", "32 hex digits"), (bytes(range(0x30, 0x40)).hex(), "default key")]:
        bus.key_file.write_text(text)
        with pytest.raises(ConfigError, match=message) as error:
            bus.start_reader()
        assert text not in str(error.value)


class SharedCable(osdp.Channel):
    """Every reader hears all that the panel and the other readers send, in pieces of any size."""

    def __init__(self, cables):
        super().__init__()
        self._cables, self._chance = cables, random.Random(0)
        self._unheard = dict.fromkeys(cables, b"")

    def write(self, buf):
        for cable in self._cables:
            data, self._unheard[cable] = self._unheard[cable] + buf, b""
            cut = self._chance.choice([0, self._chance.randrange(len(data))])
            cable.write(data[:cut])
            time.sleep(0.001)
            cable.write(data[cut:])
        return len(buf)

    def read(self, max_bytes):
        for speaker in self._cables:
            if data := speaker.read(self._chance.randint(1, min(40, max_bytes))):
                for cable in self._cables:  # its own adapter echoes too
                    self._unheard[cable] += data
                return data
        return b""

    def flush(self):
        pass


def test_several_readers_share_one_bus(tmp_path, open_doors, seen):
    (key_file := tmp_path / "osdp.key").write_text(KEY.hex())
    cables = {address: Cable(tmp_path / f"rs485-{address}") for address in (1, 0x53, 7)}
    readers = {
        address: open_doors(
            osdp={"port": str(cable.port), "key_file": str(key_file), "address": address, "verdict_s": 0.05}
        )
        for address, cable in cables.items()
    }
    shared, flags = SharedCable(list(cables.values())), [osdp.LibFlag.EnforceSecure]
    infos = [osdp.PDInfo(address, shared, scbk=KEY, flags=flags) for address in cables]
    panel = osdp.ControlPanel(infos, log_level=osdp.LogLevel.Emergency)
    panel.start()
    try:
        until(lambda: not any(reader.health()["osdp"] for reader in readers.values()), 30)
        for number in range(5):
            for address, reader in readers.items():
                reader.grant(Grant(card=f"{address}/{number}", expires_at=soon(10)))
            for address in readers:
                event = panel.get_event(address, timeout=10)
                data = int.from_bytes(event.data if TYPED else event["data"], "big")
                assert data >> 7 & 0xFFFFFF == address << 16 | number
        assert not seen.of("fault") and not seen.of("undelivered")
    finally:
        panel.stop()
        for address, reader in readers.items():
            reader.close()
            cables[address].unplug()


@given(st.lists(st.tuples(st.sampled_from([3, 4, 0x83]), st.binary(max_size=20), st.binary(max_size=6)), max_size=8))
def test_our_commands_are_found_among_noise_and_other_traffic(traffic):
    def packet(address, body):
        start = bytes([0x53, address, len(body) + 8, 0, 0x04, 0x60, *body])
        return start + crc_hqx(start, 0x1D0F).to_bytes(2, "little")

    stream = b"".join(b"\x53" + noise + b"\0" + packet(address, body) for address, body, noise in traffic)
    packets = PacketFilter()
    found = [ours for byte in stream if (ours := packets.feed(bytes([byte]), 3))]
    assert found == [packet(3, body) for address, body, _ in traffic if address == 3]


def test_noise_and_a_senseless_command_do_not_stop_the_bus(bus):
    bus.key_file.unlink()
    bus.start_reader(install_mode=True)  # which takes plain packets, so this one can be written by hand
    led_that_does_nothing = bytes([0x53, 3, 22, 0, 0x04, 0x69, *bytes(14)])
    bus.cable.write(bytes(range(40)))
    time.sleep(0.1)
    bus.cable.write(b"\xff" + led_that_does_nothing + crc_hqx(led_that_does_nothing, 0x1D0F).to_bytes(2, "little"))
    assert bus.cable.read(4096, 5)
    bus.connect(flags=[])
    bus.assert_only_a_fresh_card_arrives()
