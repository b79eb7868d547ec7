"""Cards and keys from a Wiegand reader. The kernel stamps and queues the edges, so this thread may run late."""

import threading
from collections.abc import Callable

from edge.terminal.doors.cards import Card, CardError
from edge.terminal.doors.gpio import Lines
from edge.terminal.doors.notifier import Notifier
from edge.terminal.doors.settings import WiegandReaderSettings

_FRAME_GAP_S = 0.04  # bits come at most 20 ms apart
_NOISE_BITS = 8  # stray pulses are no longer than this
# A keypad sends each key as 4 bits, or as 8 with their complement first.
_KEYS = {
    frame: key for code, key in enumerate("0123456789*#") for frame in (f"{code:04b}", f"{15 - code:04b}{code:04b}")
}
_MAX_BITS = 256


class WiegandReader:
    """Calls `on_card` with each card, and `on_key` with each key, and the monotonic time of its last bit."""

    def __init__(
        self,
        settings: WiegandReaderSettings,
        notifier: Notifier,
        on_card: Callable[[Card, float], None],
        on_key: Callable[[str, float], None],
    ) -> None:
        active_low = dict.fromkeys([settings.d0, settings.d1], not settings.inverted)
        self._lines = Lines.inputs(settings.chip, active_low, settings.bias, edges=True)
        self._notifier = notifier
        self._on_card, self._on_key = on_card, on_key
        self._frame = ""
        self._last_bit_at = 0.0
        self._stop = threading.Event()
        notifier.watch("wiegand_reader")
        self._thread = threading.Thread(target=self._run, name="door-reader", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join(1)

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                edges = self._lines.activations(_FRAME_GAP_S)
            except OSError as error:
                self._frame = ""
                self._notifier.fault("wiegand_reader", "read_failed", f"cannot read the card reader: {error}")
                self._stop.wait(1)
                continue
            self._notifier.ok("wiegand_reader")
            if not edges:
                self._end_frame()
            for at, bit in sorted(edges):
                if at - self._last_bit_at > _FRAME_GAP_S:
                    self._end_frame()
                self._frame = f"{self._frame}{bit}"[:_MAX_BITS]
                self._last_bit_at = at
        self._lines.close()

    def _end_frame(self) -> None:
        frame, self._frame = self._frame, ""
        if frame in _KEYS:
            self._on_key(_KEYS[frame], self._last_bit_at)
        if len(frame) <= _NOISE_BITS:
            return
        try:
            self._on_card(Card.from_frame(frame), self._last_bit_at)
        except CardError as error:
            self._notifier.event("denied", "unreadable_card", message=str(error))
