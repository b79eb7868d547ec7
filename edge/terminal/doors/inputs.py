"""The door contact, exit button, tamper switch and panel LED, sampled and debounced."""

import threading
import time
from collections.abc import Callable
from typing import Literal

from edge.terminal.doors.gpio import Lines
from edge.terminal.doors.notifier import Notifier
from edge.terminal.doors.settings import InputSettings, Line

Input = Literal["contact", "exit_button", "tamper", "panel_led"]

# Sampling, unlike waiting for edges, cannot lose a state and notices a chip that has gone.
_SAMPLE_S = 0.01


def wired(settings: InputSettings) -> dict[Input, tuple[Line, bool]]:
    """Each input in use: its line, and whether it is active when low."""
    inputs: dict[Input, tuple[Line | None, str]] = {
        "contact": (settings.contact, settings.contact_open_when),
        "exit_button": (settings.exit_button, settings.exit_pressed_when),
        "tamper": (settings.tamper, settings.tamper_when),
        "panel_led": (settings.panel_led, settings.panel_led_on_when),
    }
    return {name: (line, level == "low") for name, (line, level) in inputs.items() if line is not None}


class Inputs:
    """Calls `on_change(name, active, at_start)` with each input's first state, then with each settled change."""

    def __init__(
        self, settings: InputSettings, notifier: Notifier, on_change: Callable[[Input, bool, bool], None]
    ) -> None:
        inputs = wired(settings)
        self._names = list(inputs)
        self._lines = Lines.inputs(settings.chip, dict(inputs.values()), settings.bias)
        self._debounce_s = settings.debounce_ms / 1000
        self._notifier = notifier
        self._on_change = on_change
        self._settled: dict[Input, bool] = {}
        self._differs_since: dict[Input, float] = {}
        self._stop = threading.Event()
        notifier.watch("inputs")
        self._sample()
        self._thread = threading.Thread(target=self._run, name="door-inputs", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join(1)

    def _run(self) -> None:
        while not self._stop.wait(_SAMPLE_S):
            self._sample()
        self._lines.close()

    def _sample(self) -> None:
        try:
            levels = self._lines.read()
        except OSError as error:
            self._differs_since.clear()
            self._notifier.fault("inputs", "read_failed", f"cannot read the door's inputs: {error}")
            return
        self._notifier.ok("inputs")
        now = time.monotonic()
        for name, active in zip(self._names, levels, strict=True):
            at_start = name not in self._settled
            if self._settled.get(name) == active:
                self._differs_since.pop(name, None)
            elif at_start or now - self._differs_since.setdefault(name, now) >= self._debounce_s:
                self._differs_since.pop(name, None)
                self._settled[name] = active
                self._on_change(name, active, at_start)
