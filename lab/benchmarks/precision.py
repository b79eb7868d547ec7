"""What INT8 costs in accuracy, on validation faces: `python lab/benchmarks/precision.py DATA/people`."""

from pathlib import Path

import click
import numpy as np

from edge.bundle import Bundle
from edge.bundle.patterns import CLEAR, EYES, MOUTH, NOSE, describe
from edge.cli.options import EXISTING_FOLDER, bundle_option
from edge.gallery.thresholds import Thresholds
from edge.vision.analyzer import Analyzer
from edge.vision.embedding import unit
from export.covering import PatternCovers
from export.draft import analyzer_of
from export.engines.int8 import QdqBackend
from export.evaluation.metrics import true_accepts
from export.faces import load_people

PATTERNS = (CLEAR, NOSE | MOUTH, EYES)
RATES = (1e-3, 1e-4, 1e-5)
QUANTISED = {
    "int8": lambda bundle: analyzer_of(bundle, "int8"),
    "tensorrt-int8": lambda bundle: Analyzer(bundle, QdqBackend(bundle)),  # its graph, in ONNX Runtime
}


@click.command(help=__doc__)
@click.argument("people", type=EXISTING_FOLDER)
@click.option("--faces", default=3000, show_default=True)
@click.option("--only", type=click.Choice(list(QUANTISED)), help="Compare only this with float.")
@bundle_option
def main(people: Path, faces: int, only: str | None, bundle: Path | None) -> None:
    opened = Bundle(bundle)
    exact, calibration = analyzer_of(opened, "float"), opened.manifest.calibration
    analyzers = {"float": exact} | {name: make(opened) for name, make in QUANTISED.items() if only in (name, None)}
    loaded = load_people(people, exact, faces)
    covers = PatternCovers(PATTERNS, opened.masks.geometry, np.random.default_rng(0))
    bare = {precision: analyzer.maps(loaded.crops) for precision, analyzer in analyzers.items()}
    # As a gallery stores them: averaged with the mirror image's.
    mirrored = np.ascontiguousarray(loaded.crops[:, :, ::-1])
    stored = {precision: (bare[precision] + analyzer.maps(mirrored)) / 2 for precision, analyzer in analyzers.items()}
    pairs = ~np.eye(len(loaded), dtype=bool)
    genuine = (loaded.people[:, None] == loaded.people)[pairs]
    for pattern in PATTERNS:
        crops = covers.cover(loaded.crops, pattern)
        for precision, analyzer in analyzers.items():
            probes = exact.head.project(analyzer.maps(crops) if pattern else bare[precision], pattern)
            for enrolled_in in dict.fromkeys([precision, "float"]):
                enrolled = exact.head.project(stored[enrolled_in], pattern)
                scores = (unit(probes) @ unit(enrolled).T)[pairs]
                rates = (f"FAR {rate:g}: {true_accepts(scores, genuine, rate)}" for rate in RATES)
                passed = scores >= Thresholds(calibration).calibrated(pattern, 1)
                shipped = f"at the bundle's 1e-5: {100 * passed[genuine].mean():.2f}, FAR {passed[~genuine].mean():.2e}"
                print(describe(pattern), f"{precision} on {enrolled_in}", *rates, shipped, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
