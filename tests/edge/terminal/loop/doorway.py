"""A doorway for tests: public-domain portraits in front of a scripted camera, and taps on the networks."""

import time
from collections import Counter
from functools import cache

import cv2
import numpy as np

from edge.backends import open_backend
from edge.backends.cpu import CpuBackend
from edge.bundle import Bundle
from edge.bundle.patterns import blocks_of
from edge.cameras import Camera, Frame
from edge.samples import portraits
from edge.vision.analyzer import Analyzer

EILEEN, GRACE = "Eileen Collins", "Grace Hopper"
WIDTH, HEIGHT, FPS = 320, 240, 10
WALL, GREEN_SCREEN = (128, 128, 128), (0, 255, 0)
EMPTY = np.full((HEIGHT, WIDTH, 3), WALL, np.uint8)


@cache
def _head(name):
    """The head and shoulders, with the face in the middle and half as wide as the picture.

    The portrait itself is what gets enrolled, so the door sees it mirrored, leaning, narrower and lit from one side.
    """
    portrait, bundle = portraits()[name], Bundle()
    face = Analyzer(bundle, open_backend(bundle, "cpu", threads=1)).find_in_photo(portrait)[0]
    side = round(2 * face.box[2])
    head = cv2.getRectSubPix(portrait, (side, side), face.centre.tolist())[:, ::-1]
    pose = cv2.getRotationMatrix2D((side / 2, side / 2), 7, 1.0)
    pose[0] = 0.92 * pose[0] + (0, 0, 0.04 * side)
    posed = cv2.warpAffine(head, pose, (side, side), borderMode=cv2.BORDER_REFLECT)
    return (255 * (posed / 255) ** 1.25 * np.linspace(0.55, 1, side)[:, None]).astype(np.uint8)


def scene(name, x=0.5, width=70, wall=WALL, onto=None):
    """Somebody whose face is `width` pixels wide, and `x` of the way across."""
    picture = np.full((HEIGHT, WIDTH, 3), wall, np.uint8) if onto is None else onto.copy()
    head = cv2.resize(_head(name), (2 * width, 2 * width), interpolation=cv2.INTER_AREA)
    place = np.float32([[1, 0, round(x * WIDTH) - width], [0, 1, HEIGHT // 2 - width]])
    return cv2.warpAffine(head, place, (WIDTH, HEIGHT), dst=picture, borderMode=cv2.BORDER_TRANSPARENT)


def stand(name, seconds, **where):
    return [scene(name, **where)] * round(seconds * FPS)


def nobody(seconds):
    return [EMPTY] * round(seconds * FPS)


def until(condition, picture=EMPTY):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        yield picture


class ScriptedCamera(Camera):
    """Plays pictures or whole frames. None is a moment with no picture; a function is called in its turn."""

    name = "scripted"

    def __init__(self, script, live):
        self.live, self.delay_s = live, 0.0
        self._script, self._number, self._ended, self._fault = iter(script), -1, False, None

    def read(self, timeout=None):
        for step in self._script:
            if callable(step):
                step()
                continue
            if isinstance(step, Frame):
                return step
            self._number += 1
            self._fault = "unplugged" if step is None else None
            if self.live:
                time.sleep(1 / FPS)
            moment = time.monotonic() - self.delay_s if self.live else self._number / FPS
            return None if step is None else Frame(step, self._number, moment)
        self._ended = True
        return None

    @property
    def ended(self):
        return self._ended

    @property
    def fault(self):
        return self._fault

    def close(self):
        self._ended = True


class Networks:
    """Counts the runs of each stage at the back end's seam, and can replace a stage's output."""

    def __init__(self, monkeypatch):
        self.runs, self.edits = Counter(), {}
        load = CpuBackend.load
        monkeypatch.setattr(CpuBackend, "load", lambda backend, stage: _Tap(self, stage, load(backend, stage)))

    def cover(self, pattern, brow=False):
        """Have the occlusion network report these blocks."""
        covered, geometry = np.zeros((112, 112), np.float32), Bundle().masks.geometry
        for left, top, right, bottom in map(geometry.box, blocks_of(pattern)):
            covered[top:bottom, left:right] = 1
        covered[:39] = brow
        self.edits["occlusion"] = lambda output: np.tile(covered, (len(output), 1, 1, 1))

    def spoil(self, stage):
        self.edits[stage] = lambda output: np.full_like(output, np.nan)


class _Tap:
    def __init__(self, networks, stage, runner):
        self._networks, self._stage, self._runner = networks, stage, runner

    def run(self, images):
        self._networks.runs[self._stage] += 1
        return self._networks.edits.get(self._stage, lambda output: output)(self._runner.run(images))


class FakeTime:
    """The kernel's clocks, with a wall clock that can be set."""

    def __init__(self, synchronised=True, rtc=None):
        self.is_synchronised, self.rtc, self.ahead_s = synchronised, rtc or [], 0.0

    def wall_s(self):
        return time.time() + self.ahead_s

    def uptime_s(self):
        return time.monotonic()

    def synchronised(self):
        return self.is_synchronised

    def hardware_s(self):
        return self.rtc
