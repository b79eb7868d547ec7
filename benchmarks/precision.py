"""What INT8 costs in accuracy, on validation faces: `python benchmarks/precision.py DATA/people`."""

from pathlib import Path

import click
import numpy as np

from edge.bundle import Bundle
from edge.bundle.patterns import CLEAR, EYES, MOUTH, NOSE, describe
from edge.cli.options import EXISTING_FOLDER, bundle_option
from edge.evaluation.metrics import true_accepts
from export.assembly import analyzer_of
from export.covering import PatternCovers
from export.faces import load_people

PATTERNS = (CLEAR, NOSE | MOUTH, EYES)
RATES = (1e-3, 1e-4, 1e-5)


@click.command(help=__doc__)
@click.argument("people", type=EXISTING_FOLDER)
@click.option("--faces", default=3000, show_default=True)
@bundle_option
def main(people: Path, faces: int, bundle: Path | None) -> None:
    opened = Bundle(bundle)
    analyzers = {precision: analyzer_of(opened, precision) for precision in ("float", "int8")}
    loaded = load_people(people, analyzers["int8"], faces)
    covers = PatternCovers(PATTERNS, opened.masks.geometry, np.random.default_rng(0))
    bare = {precision: analyzer.maps(loaded.crops) for precision, analyzer in analyzers.items()}
    pairs = ~np.eye(len(loaded), dtype=bool)
    genuine = (loaded.people[:, None] == loaded.people)[pairs]
    for pattern in PATTERNS:
        crops = covers.cover(loaded.crops, pattern)
        for precision, analyzer in analyzers.items():
            probes = analyzer.head.embed(analyzer.maps(crops) if pattern else bare[precision], pattern)
            scores = (probes @ analyzer.head.embed(bare[precision], pattern).T)[pairs]
            rates = (f"FAR {rate:g}: {true_accepts(scores, genuine, rate)}" for rate in RATES)
            print(describe(pattern), precision, *rates, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
