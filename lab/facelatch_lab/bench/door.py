"""Times the real terminal loop, from the frame that settles a visit to its logged decision."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from unittest import mock

from edge.cameras import Camera, Frame
from edge.cameras.base import Image
from edge.errors import FacelatchError
from edge.terminal.config import TerminalConfig
from edge.terminal.events import Event
from edge.terminal.loop import Terminal
from edge.terminal.policy import Policy
from facelatch_lab.bench.timing import FEWEST_CALLS, TURNS, Timing, timing_of

FPS = 10  # so that the door looks at every frame
LONGEST_VISIT, GAP = 3 * FPS, 3 * FPS  # frames


class Reel(Camera):
    """Frames from memory, as a video file would give them. None stands for a frame that was dropped."""

    live, name, fault = False, "reel", None

    def __init__(self, pictures: "Iterator[Image | None]", fps: float = 25) -> None:
        self._frames = (Frame(one, number, number / fps) for number, one in enumerate(pictures) if one is not None)
        self._ended, self.read_at_s, self.read_at_cpu_s = False, 0.0, 0.0

    def read(self, timeout: float | None = None) -> Frame | None:
        frame = next(self._frames, None)
        self._ended, self.read_at_s, self.read_at_cpu_s = frame is None, time.perf_counter(), time.thread_time()
        return frame

    @property
    def ended(self) -> bool:
        return self._ended

    def close(self) -> None:
        self._ended = True


def race_at_the_door(
    config: TerminalConfig,
    name: str,
    peers: Mapping[str, Callable[[Image], int]],
    frames: Sequence[Image],
    seconds: float,
) -> dict[str, Timing]:
    """Each frame is one visitor. After each visit, every peer is timed on that frame, its second time in a row."""
    granted: list[float] = []
    times, faces = ({rival: list[float]() for rival in (name, *peers)} for _ in range(2))

    def visits() -> "Iterator[Image | None]":
        for number, frame in enumerate(itertools.cycle(frames)):
            if number > TURNS * FEWEST_CALLS and sum(times[name]) >= 1000 * seconds / 4:
                return
            # As for somebody who has not come before. Any commit makes the gallery read their record again.
            terminal.recognizer.index.forget()
            terminal.recognizer.gallery.set_state("benchmark visit", str(number).encode())
            yield from itertools.takewhile(lambda _: not granted, [frame] * LONGEST_VISIT)
            if not granted:
                raise FacelatchError("the benchmark's visitor was not let in")
            times[name].append(granted.pop())
            faces[name].append(1)
            for rival, run in peers.items():
                run(frame)
                start = time.perf_counter()
                faces[rival].append(run(frame))
                times[rival].append(1000 * (time.perf_counter() - start))
            yield from [None] * GAP

    def note(event: Event) -> None:
        if event.type == "granted":
            granted.append(1000 * (time.perf_counter() - reel.read_at_s))

    terminal = Terminal(config, camera=(reel := Reel(visits(), FPS)))
    terminal.listen(note)
    # The frames are stills, which liveness is there to refuse. It runs, and its answer is set aside.
    with mock.patch.object(Policy, "is_live", lambda *_: True), terminal:
        terminal.run()
    return {rival: timing_of(times[rival][1:], sum(faces[rival]) / len(faces[rival])) for rival in times}
