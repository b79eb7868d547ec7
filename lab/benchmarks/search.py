"""Search at scale: speed beside FAISS, agreement with brute force, start-up and memory. See docs/search.md.

python lab/benchmarks/search.py DATA CACHE [--size 10000 --size 100000]
"""

import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import click
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from edge.backends import open_backend
from edge.bundle import Bundle
from edge.bundle.patterns import CLEAR, COMMON_PATTERNS, blocks_of, describe
from edge.gallery.index import rare
from edge.gallery.index.cohort import NEAREST
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery
from edge.recognizer import Recognizer
from edge.vision.analyzer import Analyzer
from edge.vision.pictures import load_picture
from facelatch_lab.bench.fillers import Fillers

Maps = NDArray[np.float32]
T = TypeVar("T")
ROUND = 20  # searches that one side makes before the other has its turn
BRUTE_FORCE_BATCH = 2000


def real_faces(data: Path, bundle: Bundle, probes: int) -> tuple[Maps, Maps, dict[int, Maps]]:
    """Maps of each person's first photo, of strangers, and of other photos with each pattern's blocks painted over."""
    with closing(open_backend(bundle, "cpu", threads=1)) as backend:
        analyzer, random = Analyzer(bundle, backend), np.random.default_rng(0)

        def maps(files: Iterable[Path], pattern: int = CLEAR) -> Maps:
            crops = np.stack([load_picture(file) for file in files])
            colours = random.integers(0, 256, (len(crops), 1, 1, 3), np.uint8)
            for left, top, right, bottom in map(bundle.masks.geometry.box, blocks_of(pattern)):
                crops[:, top:bottom, left:right] = colours
            return analyzer.maps(crops)

        albums = [sorted(folder.iterdir()) for folder in sorted((data / "people").iterdir())]
        later = [file for album in albums for file in album[1:]]
        covered = {
            pattern: maps((later[at] for at in random.permutation(len(later))[:probes]), pattern)
            for pattern in bundle.manifest.calibration.scores
        }
        return maps(album[0] for album in albums), maps(sorted(data.glob("strangers/train/*/*.jpg"))), covered


def build(folder: Path, bundle: Bundle, real: Maps, fillers: Fillers, size: int) -> None:
    with Gallery.open_or_create(folder / "gallery", bundle.manifest.feature_space, key_file=folder / "key") as gallery:
        with gallery.transaction():
            for number in range(gallery.count(), min(len(real), size)):
                gallery.add_person(Person(name=f"Real {number}"), [Template.from_map(real[number])])
        fillers.fill(gallery, size)
        with gallery.session(write=True) as session:
            session.sql.execute("DELETE FROM sketches")  # so that the first start is a first start in every run


def start(folder: Path, bundle: Path) -> Recognizer:
    threadpool_limits(1)
    return Recognizer(folder / "gallery", bundle=bundle, backend="cpu", key_file=folder / "key", threads=1)


def milliseconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return (time.perf_counter() - began) * 1e3


def footprint(folder: Path, bundle: Path, probes: dict[int, Maps]) -> str:
    """Start a whole recogniser, then search until the cache of further indexes is full."""
    began = time.perf_counter()
    with start(folder, bundle) as recognizer:
        seconds = time.perf_counter() - began
        recognizer.identify_frame(np.zeros((480, 640, 3), np.uint8))
        templates, built = recognizer.index.people, 0
        for pattern, maps in probes.items():
            built += 0 if pattern in COMMON_PATTERNS else templates * recognizer.bundle.manifest.embedding_size
            searches = templates // rare.SLICE + 3 if built <= rare.CACHE_BYTES else len(maps)
            for probe in itertools.islice(itertools.cycle(maps), searches):
                recognizer.index.search(probe, pattern)
        peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return f"{seconds:.2f} s, peak memory {int(peak) * 1024 / 1e6:.0f} MB"


def speed(recognizer: Recognizer, probes: dict[int, Maps], strangers: Maps) -> None:
    """No probe is used twice. FAISS is handed a finished embedding, and ours starts from the map."""
    import faiss

    faiss.omp_set_num_threads(1)
    index, random = recognizer.index, np.random.default_rng(0)
    rows = random.standard_normal((index.people, recognizer.bundle.manifest.embedding_size), np.float32)
    flat = faiss.IndexFlatIP(rows.shape[1])
    flat.add(rows)
    print(f"  median ms, one thread; FAISS {faiss.__version__} IndexFlatIP, unmasked")
    for pattern in (pattern for pattern in COMMON_PATTERNS if pattern in probes):
        for who, maps in (("enrolled", probes[pattern]), ("strangers", strangers)):
            ours, peer = [], []
            for batch in np.array_split(maps, max(len(maps) // ROUND, 1)):
                ours += [milliseconds(partial(index.search, probe, pattern)) for probe in batch]
                peer += [milliseconds(partial(flat.search, row[None], 1)) for row in rows[: len(batch)]]
            print(
                f"    {describe(pattern):16}{who:10} ours {np.median(ours):.2f} (p99 {np.percentile(ours, 99):.2f})"
                f"  FAISS {np.median(peer):.2f}  {np.median(peer) / np.median(ours):.2f}x"
            )
    unseen = [pattern for pattern in probes if pattern not in COMMON_PATTERNS]
    if first := [milliseconds(partial(index.search, probes[pattern][0], pattern)) for pattern in unseen]:
        print(f"    first-seen pattern: median {np.median(first):.1f}, worst of {len(first)} {max(first):.1f}")


def brute_force(recognizer: Recognizer, probes: dict[int, Maps]) -> dict[int, tuple[NDArray[Any], Maps]]:
    """For each pattern, every probe's nearest person and its highest scores, from every stored map in float."""
    gallery, embed = recognizer.gallery, recognizer.analyzer.head.embed
    owners = {entry.id: change.person_id for change in gallery.changes() for entry in change.templates}
    ids, people = list(owners), np.array(list(owners.values()))
    embedded = {pattern: embed(maps, pattern) for pattern, maps in probes.items()}
    found = {pattern: (np.zeros(len(maps), int), np.full((len(maps), 1), -1.0)) for pattern, maps in probes.items()}
    for at in range(0, len(ids), BRUTE_FORCE_BATCH):
        maps = np.stack([one.map for one in gallery.templates(ids[at : at + BRUTE_FORCE_BATCH]).values()])
        for pattern, (nearest, top) in found.items():
            scores = embedded[pattern] @ embed(maps, pattern).T
            nearest = np.where(scores.max(axis=1) > top[:, 0], at + scores.argmax(axis=1), nearest)
            found[pattern] = nearest, -np.sort(-np.hstack([top, scores]))[:, : NEAREST + 1]
    return {pattern: (people[nearest], top) for pattern, (nearest, top) in found.items()}


def agreement(recognizer: Recognizer, probes: dict[int, Maps]) -> None:
    index, total = recognizer.index, np.zeros(2, int)
    print(
        "  same top match as brute force, of the probes over the bundle's threshold; mean error of the cohort's scores"
    )
    for pattern, (people, top) in brute_force(recognizer, probes).items():
        results = [index.search(probe, pattern) for probe in probes[pattern]]
        same = np.array([result.best and result.best.person_id for result in results]) == people
        accepted = top[:, 0] >= recognizer.thresholds.calibrated(pattern, index.people)
        total += (counts := [int((same & accepted).sum()), int(accepted.sum())])
        bias = np.mean([result.others for result in results] - top[:, 1:])
        print(f"    {describe(pattern):26}{counts[0]:5} of {counts[1]:<5} (all probes {same.mean():.1%})  {bias:+.4f}")
    print(f"    {'all':26}{total[0]:5} of {total[1]:<5} = {total[0] / max(total[1], 1):.2%}")


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("cache", type=click.Path(file_okay=False, path_type=Path))
@click.option("--size", "sizes", type=click.IntRange(100), multiple=True, default=(10_000, 100_000), help="Templates.")
@click.option("--probes", "count", type=click.IntRange(1), default=400, help="Probes for each pattern.")
@click.option("--bundle", "bundle_folder", type=click.Path(exists=True, path_type=Path))
def main(data: Path, cache: Path, sizes: tuple[int, ...], count: int, bundle_folder: Path | None) -> None:
    bundle = Bundle(bundle_folder)
    real, strangers, probes = real_faces(data, bundle, count)
    fillers = Fillers.like(np.concatenate([real, strangers[count:]]))
    few = {pattern: maps[:4] for pattern, maps in probes.items()}
    for size in sizes:
        folder = cache / f"{bundle.manifest.feature_space[:12]}-{size}"
        build(folder, bundle, real, fillers, size)
        print(f"{size:,} templates, {min(len(real), size):,} of them real")
        print("  first start, from the maps:", in_new_process(footprint, folder, bundle.folder, {}))
        print("  later start, then every pattern:", in_new_process(footprint, folder, bundle.folder, few))
        with start(folder, bundle.folder) as recognizer:
            speed(recognizer, probes, strangers[:count])
            with mock.patch.object(rare, "CACHE_BYTES", 0):  # the worst case: every rare pattern is shortlisted
                agreement(recognizer, probes)


if __name__ == "__main__":
    main()
