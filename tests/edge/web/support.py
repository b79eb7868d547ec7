"""Public-domain photos, a video made from them, and real servers on loopback."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from edge.backends import open_backend
from edge.bundle import Bundle
from edge.samples import portraits, wearing
from edge.vision.analyzer import Analyzer

EILEEN, GRACE = "Eileen Collins", "Grace Hopper"
PASSWORD = "correct horse battery"
AWKWARD_NAMES = ['<img src=x onerror="alert(1)">', "=HYPERLINK(\"x\",'y')", "Robert'); DROP TABLE people;--"]
FACELATCH = [sys.executable, "-c", "from edge.cli import main; main()"]


@cache
def _face(name):
    bundle = Bundle()
    return Analyzer(bundle, open_backend(bundle, "cpu", threads=1)).find_in_photo(portraits()[name])[0]


def picture(name, cover=None):
    return wearing(portraits()[name], _face(name).landmarks, cover) if cover else portraits()[name]


@cache
def jpeg(name, cover=None, quality=92):
    return cv2.imencode(".jpg", picture(name, cover), [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def at_the_door(cover=None, size=(640, 480)):
    """Eileen Collins's head and shoulders, as a door's camera would frame them."""
    return cv2.resize(picture(EILEEN, cover)[:300, 30:430], size, interpolation=cv2.INTER_CUBIC)


def write_visits(path, visits, cover="mask", stay_s=3.0, away_s=1.0, fps=8, size=(640, 480)):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), fps, size)
    visitor = at_the_door(cover, size)
    for frame in ([visitor] * round(stay_s * fps) + [np.full_like(visitor, 128)] * round(away_s * fps)) * visits:
        writer.write(frame)
    writer.release()
    return path


def eventually(find, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def children_of(pid):
    statuses = Path("/proc").glob("[0-9]*/status")
    found = subprocess.run(["grep", "-slx", f"PPid:.{pid}", *statuses], capture_output=True, text=True).stdout
    return [int(Path(line).parent.name) for line in found.split()]


class Server:
    def __init__(self, process, log):
        self.process, self._log = process, log
        self.url = self.printed(r"console: (\S+)\n")

    def printed(self, pattern):
        def search():
            assert self.process.poll() is None, self.output
            return re.search(pattern, self.output)

        return eventually(search, 120)[1]

    @property
    def output(self):
        return self._log.read_text()


@contextmanager
def running(folder, *arguments):
    """A `facelatch` process on a port of the system's choosing. It must end cleanly, and log no traceback."""
    log = folder / "server.log"
    with log.open("w") as errors:
        command = [*FACELATCH, *map(str, arguments), "--port", "0"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
    try:
        yield Server(process, log)
        process.terminate()
        assert process.wait(30) == 0
        assert "Traceback" not in log.read_text(), log.read_text()
    finally:
        process.kill()
        process.wait()


def door_config(folder, video):
    """Quick visits with no back-off. The server keeps its priority, or a busy test machine would starve it."""
    path = folder / "terminal.toml"
    path.write_text(
        f'name = "front door"\ngallery = "gallery"\nthreads = 1\n[camera]\nsource = "{video}"\n'
        "[visit]\nleave_s = 0.5\nbackoff_after = 20\nbackoff_s = 1\n[web]\nlow_priority = false\n"
    )
    return path
