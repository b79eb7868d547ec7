"""The door terminal on real footage: its latency, its memory over a million frames, and its liveness check.

python lab/benchmarks/terminal.py latency DATA [--bundle WITH_LIVENESS]
python lab/benchmarks/terminal.py soak DATA [--frames N]
python lab/benchmarks/terminal.py liveness DATA --bundle WITH_LIVENESS
python lab/benchmarks/terminal.py attempts DATA
"""

import itertools
import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import cv2
import numpy as np

from edge.backends import open_backend
from edge.backends.base import Runner
from edge.backends.cpu import CpuBackend
from edge.backends.views import shrink
from edge.bundle import Bundle
from edge.bundle.patterns import CLEAR, MOUTH, NOSE, describe
from edge.cameras import CameraSettings, open_camera
from edge.cameras.base import Image
from edge.cli.options import EXISTING_FOLDER, backend_option, bundle_option
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery
from edge.terminal.config import LivenessSettings, TerminalConfig
from edge.terminal.events import Event
from edge.terminal.loop import Terminal
from edge.vision.alignment import similarity
from edge.vision.analyzer import Analyzer
from edge.vision.liveness import Liveness
from facelatch_lab.bench.door import Reel

BARE = ["videos/unmasked_man.mp4", "spoof/real.mp4"]
MASKED = ["videos/masked_woman.mp4", "videos/putting_on_mask.mp4"]
MASK_IS_ON = {"videos/putting_on_mask.mp4": 60}
REPLAY = "spoof/fake.mp4"

data_argument = click.argument("data", type=EXISTING_FOLDER)


class Replayed:
    """Runs a network once for each distinct input, and from then on repeats its output."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._outputs: dict[bytes, Any] = {}

    def run(self, images: Image) -> Any:
        key = images[:, ::16, ::16].tobytes()
        if key not in self._outputs:
            self._outputs[key] = self._runner.run(images)
        return self._outputs[key]


def pictures_of(path: Path, start: int = 0, stop: int | None = None, step: int = 1) -> list[Image]:
    with open_camera(path) as video:
        return [frame.image for frame in itertools.islice(video, start, stop, step)]


@contextmanager
def site(photos: list[Image], bundle_folder: Path | None, backend: str) -> Iterator[TerminalConfig]:
    """A simulated door, with the face in each photo enrolled."""
    bundle = Bundle(bundle_folder)
    analyzer = Analyzer(bundle, open_backend(bundle, backend, threads=1))
    with tempfile.TemporaryDirectory() as scratch:
        folder, key = Path(scratch) / "gallery", Path(scratch) / "key"
        with Gallery.open_or_create(folder, bundle.manifest.feature_space, key_file=key) as gallery:
            for number, photo in enumerate(photos):
                (face,) = analyzer.describe(photo, analyzer.find_in_photo(photo)[:1])
                gallery.add_person(Person(name=f"person {number}"), [Template.from_map(face.map)])
        analyzer.backend.close()
        settings: dict[str, Any] = {"bundle": bundle_folder, "backend": backend, "threads": 1}
        yield TerminalConfig(gallery=folder, key_file=key, camera=CameraSettings("reel"), **settings)


@click.group()
def main() -> None:
    pass


@main.command()
@data_argument
@bundle_option
@backend_option
@click.option("--visits", default=20, help="For each video.")
def latency(data: Path, bundle: Path | None, backend: str, visits: int) -> None:
    """From the frame that ends the pause to the grant, logged on disk and handed to the door."""
    for clip in [*BARE, MASKED[1]]:
        start = MASK_IS_ON.get(clip, 0)
        film = pictures_of(data / clip, start, start + 50)
        with site(pictures_of(data / clip, stop=1), bundle, backend) as config:
            click.echo(f"{clip}: {time_visits(config, film, visits)}")


def time_visits(config: TerminalConfig, film: list[Image], visits: int) -> str:
    reel = Reel(itertools.chain.from_iterable([film + [np.zeros_like(film[0])] * 75] * visits))
    outcomes: Counter[str] = Counter()
    cpu_ms = []

    def note(event: Event) -> None:
        if event.type == "granted":
            cpu_ms.append(1000 * (time.thread_time() - reel.read_at_cpu_s))
            outcomes[f"granted at attempt {event.details['attempt']}"] += 1  # only the first ends a pause
        elif event.type == "denied":
            outcomes[event.reason] += 1

    with Terminal(config, camera=reel) as door:
        door.listen(note)
        door.run()
    if not cpu_ms:
        return f"{dict(outcomes)}"
    wall = ", ".join(f"{name} {ms:.1f}" for name, ms in door.metrics.latencies()["decision"].items())
    return f"{dict(outcomes)}; wall ms: {wall}; CPU ms: p50 {statistics.median(cpu_ms):.1f}, max {max(cpu_ms):.1f}"


@main.command()
@data_argument
@click.option("--frames", default=1_000_000)
def soak(data: Path, frames: int) -> None:
    """A member, a stranger and an empty doorway in turn. Network outputs are replayed; all else is real."""
    member, stranger = ([shrink(p, 320, 180) for p in pictures_of(data / c, stop=4)] for c in (BARE[0], MASKED[0]))
    empty = [np.full_like(member[0], 90)] * 425
    cycle = member * 10 + empty + stranger * 30 + empty
    resident_mb: list[float] = []
    decisions: Counter[str] = Counter()

    def film() -> Iterator[Image]:
        for number, picture in zip(range(1, frames + 1), itertools.cycle(cycle)):
            yield picture
            if number % (frames // 10) == 0:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                resident_mb.append(round(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, 1))

    load = CpuBackend.load
    with (
        site(member[:1], None, "cpu") as config,
        patch.object(CpuBackend, "load", lambda backend, stage: Replayed(load(backend, stage))),
        Terminal(config, camera=Reel(film())) as door,
    ):
        door.listen(lambda event: decisions.update([f"{event.type} {event.reason}"]))
        cpu_s = time.process_time()
        door.run()
        cpu_s, verdict = time.process_time() - cpu_s, door.audit.verify()
    click.echo(f"{frames:,} frames ({frames / 25 / 3600:.1f} h at 25 fps) in {cpu_s:.0f} s of CPU")
    click.echo(f"{frames / len(cycle):.1f} cycles: {dict(decisions)}")
    click.echo(f"audit log: {verdict.entries:,} entries, {verdict.problem or 'sound'}")
    click.echo(f"resident MB after each tenth: {resident_mb}")


@main.command()
@data_argument
@bundle_option
@backend_option
def liveness(data: Path, bundle: Path | None, backend: str) -> None:
    """The share of frames, and of three-second visits, that the check takes for artefacts."""
    loaded = Bundle(bundle)
    analyzer = Analyzer(loaded, open_backend(loaded, backend, threads=1))
    check, threshold = Liveness(loaded, analyzer.backend), LivenessSettings().threshold
    cases = [(clip, kind) for clip in BARE for kind in ("", "mask", "sunglasses")]
    for clip, kind in [*cases, *((clip, "") for clip in [*MASKED, REPLAY])]:
        film = pictures_of(data / clip, MASK_IS_ON.get(clip, 0), step=3)
        visits = [film[start : start + 25] for start in range(0, len(film) - 24, 25)]
        if kind:
            visits = [cover(analyzer, visit, data, kind, seed) for seed, visit in enumerate(visits)]
        faces = [(p, found[0].box) for visit in visits for p in visit if (found := analyzer.find_in_frame(p))]
        refused = statistics.mean(check.score(*face) < threshold for face in faces)
        outcomes: Counter[str] = Counter()
        with site(pictures_of(data / clip, stop=1), bundle, backend) as config:
            for visit in visits:
                with Terminal(config, camera=Reel(iter(visit), fps=25 / 3)) as door:
                    events: list[Event] = []
                    door.listen(events.append)
                    door.run()
                outcomes[next((e.reason for e in reversed(events) if e.type in ("granted", "denied")), "none")] += 1
        drawn = f" + drawn {kind}" if kind else ""
        click.echo(f"{clip}{drawn}: {refused:.1%} of {len(faces)} frames; visits {dict(outcomes)}")


@main.command()
@data_argument
@bundle_option
@backend_option
def attempts(data: Path, bundle: Path | None, backend: str) -> None:
    """How many independent attempts a visit's three are worth, on the training people: never on a test set.

    It is how many more impostor pairs pass in any of three attempts than in one, where one in 10,000 passes in one.
    """
    loaded, rng = Bundle(bundle), np.random.default_rng(0)
    analyzer = Analyzer(loaded, open_backend(loaded, backend, threads=1))
    albums = [sorted(folder.glob("*.jpg")) for folder in sorted((data / "people").iterdir())]
    photos = np.array([[cv2.imread(str(path)) for path in album[:5]] for album in albums if len(album) >= 5])
    references = np.stack([analyzer.enrolment_maps(photos[:, index]) for index in (3, 4)])
    visits = {
        "one sighting": [np.stack([moved(crop, rng) for crop in photos[:, 0]]) for _ in range(3)],
        "one sighting, turning": [
            np.stack([moved(crop[:, ::side], rng) for crop in photos[:, 0]]) for side in (1, -1, 1)
        ],
        "three photos": [photos[:, index] for index in range(3)],
    }
    impostors = ~np.eye(len(photos), dtype=bool)
    for name, looks in visits.items():
        maps = np.stack([analyzer.maps(crops) for crops in looks])
        for pattern in (CLEAR, NOSE | MOUTH):
            probes, enrolled = analyzer.head.embed(maps, pattern), analyzer.head.embed(references, pattern)
            scores = np.einsum("apd,rqd->arpq", probes, enrolled, optimize=True)[:, :, impostors]
            passed = scores > np.quantile(scores, 1 - 1e-4)
            worth = passed.any(axis=0).sum() / (passed.sum() / 3)
            alike = np.quantile((probes[0] * probes[1]).sum(axis=1), (0.01, 0.5, 0.99)).round(2)
            click.echo(f"{name}, {describe(pattern)}: worth {worth:.2f}; cosine of two looks (1%, 50%, 99%) {alike}")


def moved(crop: Image, rng: np.random.Generator) -> Image:
    """The same face a second later: other landmarks, light and noise."""
    turn = cv2.getRotationMatrix2D((56, 56), rng.normal(0, 2), rng.normal(1, 0.02))
    turn[:, 2] += rng.normal(0, 1, 2)
    shifted = cv2.warpAffine(np.ascontiguousarray(crop), turn, (112, 112), borderMode=cv2.BORDER_REPLICATE)
    return np.clip(shifted * rng.uniform(0.85, 1.15) + rng.normal(0, 4, crop.shape), 0, 255).astype(np.uint8)


def cover(analyzer: Analyzer, film: list[Image], data: Path, kind: str, seed: int) -> list[Image]:
    """One held-out occluder, following the face through the frames."""
    from export.occluders import Occluders, paste

    layer = Occluders(data / "occluders", data / "scenes", "test").draw(kind, np.random.default_rng(seed))
    layer, covered = cv2.cvtColor(layer, cv2.COLOR_RGBA2BGRA), []
    for picture in film:
        for face in analyzer.find_in_frame(picture)[:1]:
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            covered.append(
                paste(picture, cv2.warpAffine(layer, similarity(face.landmarks), picture.shape[1::-1], flags=flags))
            )
    return covered


if __name__ == "__main__":
    main()
