"""Lines through libgpiod. True always means active; the kernel applies `active_low`."""

import errno
from collections.abc import Mapping, Sequence
from typing import Any

from edge.terminal.doors.extras import require
from edge.terminal.doors.records import DoorError
from edge.terminal.doors.settings import Bias, Line

_EDGE_BUFFER = 256  # several Wiegand frames; the kernel's default holds less than one

_ADVICE = {
    errno.EBUSY: "another program holds it, perhaps the running terminal",
    errno.EACCES: "add this user to the group that owns the chip",
}


class Lines:
    """Lines of one chip, held until `close`. Once they are open, a driver's failure is an OSError."""

    def __init__(self, chip: str, config: Mapping[Line, Any]) -> None:
        gpiod = require("gpiod")
        self._values = {False: gpiod.line.Value.INACTIVE, True: gpiod.line.Value.ACTIVE}
        try:
            self._request = gpiod.request_lines(
                chip, consumer="facelatch", config=dict(config), event_buffer_size=_EDGE_BUFFER
            )
        except OSError as error:
            cause = _ADVICE.get(error.errno or 0, "check the names with gpioinfo")
            raise DoorError(f"cannot open {_describe(chip, config)}: {error.strerror}; {cause}") from error
        except ValueError as error:
            raise DoorError(f"cannot open {_describe(chip, config)}: {error}") from error
        self._index = {offset: index for index, offset in enumerate(self._request.offsets)}

    @classmethod
    def outputs(cls, chip: str, lines: Sequence[Line], *, active_low: bool) -> "Lines":
        """Open the lines inactive. The level is part of the request, so a relay does not blip."""
        gpiod = _gpiod()
        settings = gpiod.LineSettings(
            direction=gpiod.line.Direction.OUTPUT, active_low=active_low, output_value=gpiod.line.Value.INACTIVE
        )
        return cls(chip, dict.fromkeys(lines, settings))

    @classmethod
    def inputs(cls, chip: str, active_low: Mapping[Line, bool], bias: Bias, *, edges: bool = False) -> "Lines":
        gpiod = _gpiod()
        config = {
            line: gpiod.LineSettings(
                direction=gpiod.line.Direction.INPUT,
                active_low=low,
                bias=gpiod.line.Bias[bias.upper()],
                edge_detection=gpiod.line.Edge.RISING if edges else gpiod.line.Edge.NONE,
            )
            for line, low in active_low.items()
        }
        return cls(chip, config)

    def write(self, line: Line, active: bool) -> None:
        self._request.set_value(line, self._values[active])

    def read(self) -> list[bool]:
        """Each line's state, in the order they were opened."""
        return [value is self._values[True] for value in self._request.get_values()]

    def activations(self, timeout_s: float) -> list[tuple[float, int]]:
        """Wait for lines to become active: the kernel's monotonic time of each edge, and which line it was."""
        if not self._request.wait_edge_events(timeout_s):
            return []
        return [(edge.timestamp_ns / 1e9, self._index[edge.line_offset]) for edge in self._request.read_edge_events()]

    def close(self) -> None:
        self._request.release()


def _gpiod() -> Any:
    gpiod = require("gpiod")
    if not hasattr(gpiod, "request_lines"):  # Ubuntu's python3-libgpiod is 1.x, an unrelated API
        raise DoorError("this gpiod is version 1, and version 2 is needed; run: pip install '.[doors]'")
    return gpiod


def _describe(chip: str, config: Mapping[Line, Any]) -> str:
    return f"GPIO line {', '.join(map(str, config))} of {chip}"
