"""A GPIO chip in a folder, in place of the C extension under the real `gpiod` package.

    chip = FakeChip(tmp_path / "gpiochip0", monkeypatch)   # `chip.path` is the config's `chip`
    chip.set(3, 1)     # drive an input's wire high; all wires start low
    chip.level(7)      # a wire's level now
    chip.history(7)    # every level it has had, as (monotonic seconds, level)

Child processes see the same chip. As on a board, a line has one holder at a time, and keeps its level when that
holder dies. Line N is also named "PIN.N".
"""

import errno
import fcntl
import os
import struct
import time
from pathlib import Path
from types import SimpleNamespace

import gpiod
from gpiod import _ext
from gpiod.line import Value

LINES = 32
_CHANGE = struct.Struct("qqq")  # nanoseconds, line, level


class FakeChip:
    def __init__(self, folder, monkeypatch):
        self.path, self._folder = str(folder), Path(folder)
        self._folder.mkdir()
        (self._folder / "levels").write_bytes(bytes(LINES))
        (self._folder / "changes").touch()
        (self._folder / "sitecustomize.py").write_text(f"import runpy\nrunpy.run_path({__file__!r})['install']()\n")
        monkeypatch.setenv("PYTHONPATH", self.path, prepend=os.pathsep)
        install(monkeypatch.setattr)

    def level(self, line):
        return (self._folder / "levels").read_bytes()[line]

    def changes(self):
        """Every write to any wire, as (monotonic seconds, line, level)."""
        data = (self._folder / "changes").read_bytes()
        return [(ns / 1e9, line, level) for ns, line, level in _CHANGE.iter_unpack(data)]

    def history(self, line):
        history = []
        for at, changed, level in self.changes():
            if changed == line and not (history and history[-1][1] == level):
                history.append((at, level))
        return history

    def set(self, line, level):
        wires = _Wires(self._folder)
        wires.write(line, level)
        wires.close()

    def pulse(self, lines, interval_s=0.002):
        """Pulse each line low in turn, stamped as a kernel would, however busy this machine is."""
        start, edges = time.monotonic_ns() - int(len(lines) * interval_s * 1e9), b""
        for index, line in enumerate(lines):
            at = start + int(index * interval_s * 1e9)
            edges += _CHANGE.pack(at, line, 0) + _CHANGE.pack(at + 50_000, line, 1)
        with (self._folder / f"edges-{lines[0]}").open("wb") as listener:
            listener.write(edges)

    def break_down(self, how="fail"):
        """Make reads and writes "fail", "hang" or be "slow" until `mend`."""
        (self._folder / how).touch()

    def mend(self):
        for how in ("fail", "hang", "slow"):
            (self._folder / how).unlink(missing_ok=True)

    def holder(self, line):
        """The id of the process that last opened a line."""
        return int((self._folder / f"holder-{line}").read_text())


def install(set_attribute=setattr):
    set_attribute(_ext, "Chip", _Chip)
    set_attribute(_ext, "LineConfig", _LineConfig)
    set_attribute(_ext, "LineSettings", SimpleNamespace)


class _Wires:
    def __init__(self, folder):
        self._levels = os.open(folder / "levels", os.O_RDWR)
        self._changes = os.open(folder / "changes", os.O_WRONLY | os.O_APPEND)

    def read(self, line):
        return os.pread(self._levels, 1, line)[0]

    def write(self, line, level):
        os.write(self._changes, _CHANGE.pack(time.monotonic_ns(), line, level))
        os.pwrite(self._levels, bytes([level]), line)

    def close(self):
        os.close(self._levels)
        os.close(self._changes)


class _LineConfig(dict):
    def add_line_settings(self, offsets, settings):
        self.update(dict.fromkeys(offsets, settings))


class _Chip:
    def __init__(self, path):
        self._folder = Path(path)
        (self._folder / "levels").stat()

    def get_info(self):
        return gpiod.ChipInfo(self._folder.name, "fake", LINES)

    def get_line_name(self, offset):
        return f"PIN.{offset}"

    def line_offset_from_id(self, name):
        for offset in range(LINES):
            if name == self.get_line_name(offset):
                return offset
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))

    def request_lines(self, config, consumer, event_buffer_size):
        return _Request(self._folder, config)

    def close(self):
        pass


class _Request:
    def __init__(self, folder, config):
        self.chip_name, self.offsets = folder.name, list(config)
        self._config, self._held = config, []
        self._fail, self._hang, self._slow = (str(folder / how) for how in ("fail", "hang", "slow"))
        for line in config:
            self._held.append(os.open(folder / f"holder-{line}", os.O_RDWR | os.O_CREAT))
            try:
                fcntl.flock(self._held[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                for descriptor in self._held:
                    os.close(descriptor)
                raise OSError(errno.EBUSY, os.strerror(errno.EBUSY)) from None
            os.write(self._held[-1], b"%10d" % os.getpid())
        self._wires = _Wires(folder)
        edges = folder / f"fifo-{self.offsets[0]}"
        edges.unlink(missing_ok=True)
        os.mkfifo(edges)
        self.fd = os.open(edges, os.O_RDWR)
        for line, settings in config.items():
            if settings.direction == _ext.DIRECTION_OUTPUT:
                self._wires.write(line, settings.output_value ^ settings.active_low)
            (folder / f"edges-{line}").unlink(missing_ok=True)
            (folder / f"edges-{line}").symlink_to(edges)

    def _enter_driver(self):
        while os.access(self._hang, os.F_OK):
            time.sleep(0.01)
        if os.access(self._slow, os.F_OK):
            time.sleep(0.001)
        if os.access(self._fail, os.F_OK):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    def get_values(self, offsets, values):
        self._enter_driver()
        values[:] = [Value(self._wires.read(line) ^ self._config[line].active_low) for line in offsets]

    def set_values(self, values):
        self._enter_driver()
        for line, value in values.items():
            if self._config[line].direction != _ext.DIRECTION_OUTPUT:
                raise OSError(errno.EPERM, os.strerror(errno.EPERM))
            self._wires.write(line, value.value ^ self._config[line].active_low)

    def read_edge_events(self, max_events):
        events = []
        for ns, line, level in _CHANGE.iter_unpack(os.read(self.fd, 2 * _CHANGE.size * (max_events or 64))):
            rising = level ^ self._config[line].active_low
            if self._config[line].edge_detection in (_ext.EDGE_BOTH, _ext.EDGE_RISING if rising else _ext.EDGE_FALLING):
                kind = _ext.EDGE_EVENT_TYPE_RISING if rising else _ext.EDGE_EVENT_TYPE_FALLING
                events.append(gpiod.EdgeEvent(kind, ns, line, 0, 0))
        return events

    def release(self):
        self._wires.close()
        for descriptor in [self.fd, *self._held]:
            os.close(descriptor)
