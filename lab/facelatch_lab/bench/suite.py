"""Runs the cases against a real gallery that grows as they need."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from edge.bundle.installed import chosen_bundle
from edge.bundle.manifest import Precision
from edge.cameras import CameraSettings
from edge.enrolment import Applicant, Enroller, Photo
from edge.gallery.store import Gallery
from edge.recognizer import Recognizer
from edge.samples import portraits
from edge.terminal import policy
from edge.terminal.config import AccessSettings, TerminalConfig
from facelatch_lab.bench.cases import Case
from facelatch_lab.bench.door import race_at_the_door
from facelatch_lab.bench.fillers import Fillers
from facelatch_lab.bench.peers import Peer, Pipeline, cpu_peers, flat_search
from facelatch_lab.bench.processes import run_command
from facelatch_lab.bench.scenes import scene_frames
from facelatch_lab.bench.timing import Stopwatch, Timing, race

OURS = "facelatch"


@dataclass(frozen=True)
class Settings:
    bundle: Path | None
    backend: str
    precision: Precision | None
    threads: int
    seconds: float  # for each rival in each case
    models: Path | None  # the peers'


class Suite:
    """Keeps its gallery in `folder`. Both portraits are enrolled, so frames end in a match and its exact score."""

    def __init__(self, folder: Path, settings: Settings, resources: ExitStack, say: Callable[[str], None]) -> None:
        bundle = chosen_bundle(settings.bundle)
        self._folder, self._settings = folder, replace(settings, bundle=bundle.folder)
        self._gallery, self._key = folder / "gallery", folder / "key"
        Gallery.open_or_create(self._gallery, bundle.manifest.feature_space, key_file=self._key).close()
        self.recognizer = resources.enter_context(self._open(settings.backend))
        with Enroller(self.recognizer.gallery, [self.recognizer.analyzer]) as enroller:
            for name, portrait in portraits().items():
                enroller.enrol(Applicant(name, [Photo(name, portrait)]))
        self._plain: Recognizer | None = None
        self._peers: list[Peer] = []
        if self.recognizer.backend.description.startswith("cpu"):
            self._peers = list(cpu_peers(settings.models, settings.threads, say))
        else:
            self._plain = resources.enter_context(self._open("plain-tensorrt"))
        resources.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(settings.threads)

    def run(self, cases: Iterable[Case]) -> Iterator[dict[str, Any]]:
        for case in sorted(cases, key=lambda case: case.enrolled):
            Fillers.plain(self.recognizer.bundle).fill(self.recognizer.gallery, case.enrolled)
            for recognizer in filter(None, (self.recognizer, self._plain)):
                recognizer.index.refresh()
            frames = scene_frames(self.recognizer.analyzer, case.size, case.faces, case.masked)
            kinds = {"door": self._door, "frame": self._frames, "stills": self._stills, "search": self._search}
            measure = kinds.get(case.kind, self._process)
            with threadpool_limits(self._settings.threads):
                result = measure(case, frames)
            yield {
                "case": case.name,
                **result,
                "enrolled": case.enrolled,
                "backend": self.recognizer.backend.description,
            }

    def _pipelines(self, case: Case, frame: NDArray[np.uint8]) -> dict[str, Pipeline]:
        """The peers'."""
        canvas, _ = self.recognizer.analyzer.detector.fit(frame)
        peers = {peer.name: peer.pipeline(case.size, canvas, case.enrolled) for peer in self._peers}
        if plain := self._plain:
            peers["the usual TensorRT pipeline"] = lambda frame: len(plain.identify_frame(frame))
        return peers

    def _door(self, case: Case, frames: list[NDArray[np.uint8]]) -> dict[str, Any]:
        settings = self._settings
        chosen: dict[str, Any] = {"bundle": settings.bundle, "backend": settings.backend, "threads": settings.threads}
        access = AccessSettings(factors="face")
        config = TerminalConfig(
            gallery=self._gallery, key_file=self._key, camera=CameraSettings("reel"), access=access, **chosen
        )
        peers = self._pipelines(case, frames[0])
        with mock.patch.object(policy, "Recognizer", partial(Recognizer, precision=settings.precision)):
            return _compare(race_at_the_door(config, OURS, peers, frames, settings.seconds))

    def _stills(self, case: Case, frames: list[NDArray[np.uint8]]) -> dict[str, Any]:
        """What `identify` does for each picture, from the bytes of a JPEG file."""

        def decoding(run: Pipeline) -> Callable[[bytes], int]:
            return lambda file: run(np.asarray(cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR), np.uint8))

        rivals = {name: decoding(run) for name, run in self._pipelines(case, frames[0]).items()}
        rivals[OURS] = lambda file: len(self.recognizer.identify(file))
        files = [cv2.imencode(".jpg", frame)[1].tobytes() for frame in frames]
        return _compare(race(rivals, files, self._settings.seconds))

    def _frames(self, case: Case, frames: list[NDArray[np.uint8]]) -> dict[str, Any]:
        rivals = {OURS: lambda frame: len(self.recognizer.identify_frame(frame))} | self._pipelines(case, frames[0])
        result, stages = _compare(race(rivals, frames, self._settings.seconds)), self._stages(frames)
        outside = (stages.get("search", 0) + stages["other"]) / sum(stages.values())
        return result | {"stages_ms": stages, "outside_networks": outside}

    def _stages(self, frames: list[NDArray[np.uint8]]) -> dict[str, float]:
        """Medians, from a pass of their own."""
        rounds = []
        alone = [self._networks_alone(frame) for frame in frames]
        for frame, networks in list(zip(frames, alone, strict=True)) * 3:
            watch = Stopwatch()
            watch.spent_ms.update(networks)
            with ExitStack() as watched:
                for stage, runner in self.recognizer.analyzer.runners.items():
                    watched.enter_context(watch.watching(stage, runner, "run"))
                watched.enter_context(watch.watching("search", self.recognizer, "judge"))
                start = time.perf_counter()
                self.recognizer.identify_frame(frame)
                total = 1000 * (time.perf_counter() - start)
            rounds.append(watch.spent_ms | {"other": total - sum(watch.spent_ms.values())})
        return {stage: float(np.median([spent.get(stage, 0) for spent in rounds])) for stage in rounds[0]}

    def _networks_alone(self, frame: NDArray[np.uint8]) -> dict[str, float]:
        """On a GPU the networks share their graphs with other work, so each that the frame ran is timed apart."""
        spent: dict[str, float] = defaultdict(float)
        for viewer in self.recognizer.analyzer.viewers.values():
            with mock.patch.object(viewer, "run", wraps=viewer.run) as run:
                self.recognizer.identify_frame(frame)
            for _, views, size in (call.args for call in run.call_args_list):
                for stage, time_ms in viewer.network_ms(len(views), size).items():
                    spent[stage] += time_ms
        return spent

    def _search(self, case: Case, frames: list[NDArray[np.uint8]]) -> dict[str, Any]:
        faces = [match.face for frame in frames for match in self.recognizer.identify_frame(frame)]
        rivals: dict[str, Callable[[Any], int]] = {
            OURS: lambda face: len([self.recognizer.judge(face.map, face.pattern)])
        }
        if flat := flat_search(case.enrolled, self.recognizer.bundle.manifest.embedding_size, self._settings.threads):
            rivals["FAISS flat, unmasked"] = flat
        return _compare(race(rivals, faces, self._settings.seconds))

    def _process(self, case: Case, frames: list[NDArray[np.uint8]]) -> dict[str, Any]:
        settings, photo, peaks = self._settings, self._folder / "photo.jpg", []
        cv2.imwrite(str(photo), frames[0])
        options = {"gallery": self._gallery, "key": self._key, "backend": settings.backend}
        options |= {"bundle": settings.bundle or "", "precision": settings.precision or ""}
        identify = ["identify", photo, *(f"--{name}={value}" for name, value in options.items() if value)]

        def run(arguments: Sequence[object]) -> int:
            peaks.append(run_command(arguments))
            return case.faces

        timings = race({OURS: run}, [["--help"] if case.kind == "help" else identify], 0, turns=1)
        return _compare(timings) | {"memory_mb": peaks[-1]}

    def _open(self, backend: str) -> Recognizer:
        settings = self._settings
        return Recognizer(
            self._gallery,
            bundle=settings.bundle,
            backend=backend,
            key_file=self._key,
            threads=settings.threads,
            precision=settings.precision,
        )


def _compare(timings: Mapping[str, Timing]) -> dict[str, Any]:
    """`peer` is the fastest of those that found about as many faces as we did, if any did."""
    ours, peers = timings[OURS], {name: timing for name, timing in timings.items() if name != OURS}
    result: dict[str, Any] = {
        "ours_ms": ours.median_ms,
        "p99_ms": ours.p99_ms,
        "calls": ours.calls,
        "faces": ours.faces,
    }
    if peers:
        fastest = min(peers, key=lambda name: (peers[name].faces < 0.9 * ours.faces, peers[name].median_ms))
        result |= {"peer": fastest, "peer_ms": peers[fastest].median_ms}
        result["peers"] = {name: asdict(timing) for name, timing in peers.items()}
    return result
