"""`facelatch-export inspect`."""

from pathlib import Path
from typing import Any

import click

from edge.cli.options import FOLDER, bundle_option, json_option, print_json, print_table

GALLERY_SIZES = (100, 1_000, 10_000)


@click.command()
@click.argument("folder", type=FOLDER, required=False)
@bundle_option
@json_option
def inspect(folder: Path | None, bundle: Path | None, as_json: bool) -> None:
    """Check every file of a bundle (by default the installed one, or else the starter), and describe it."""
    facts = _describe(folder or bundle)
    if as_json:
        return print_json(facts)
    use = "for evaluation only" if facts["evaluation_only"] else "licensed for commercial use, by its maker's word"
    click.echo(f"{facts['name']} (format {facts['format']}): {use}")
    click.echo(f"feature space {facts['feature_space']}")
    click.echo(f"map {'x'.join(map(str, facts['map_shape']))}, embedding {facts['embedding_size']}")
    click.echo(f"a template takes {facts['template_bytes']:,} bytes")
    click.echo(f"calibrated on {facts['impostor_pairs']:,} impostor pairs, for {facts['largest_gallery']:,} people")
    stages = [[name, ", ".join(s["graphs"]), s["source"], s["licence"]] for name, s in facts["stages"].items()]
    print_table(["stage", "precisions", "source", "licence"], stages)
    rows = [
        [row["name"], f"{row['dropped']:.0%}", *(f"{value:.3f}" for value in row["thresholds"].values())]
        for row in facts["patterns"]
    ]
    bar = "margin" if facts["cohort_rule"] else "threshold"  # over both faces' nearness to other people; or a cosine
    return print_table(["pattern", "dropped", *(f"{bar} at {size:,}" for size in GALLERY_SIZES)], rows)


def _describe(folder: Path | None) -> dict[str, Any]:
    import msgspec

    from edge.bundle.installed import chosen_bundle
    from edge.bundle.patterns import blocks_of, describe
    from edge.gallery.thresholds import Thresholds

    bundle = chosen_bundle(folder)
    manifest, thresholds = bundle.manifest, Thresholds(bundle.manifest.calibration)
    for name in manifest.files:
        bundle.read(name)
    patterns = [
        {
            "name": describe(pattern),
            "blocks": blocks_of(pattern),
            "dropped": 1 - float(bundle.masks.compose(pattern).mean()),
            "thresholds": {size: thresholds.margin(pattern, size) for size in GALLERY_SIZES},
        }
        for pattern in manifest.calibration.scores
    ]
    facts = {key: value for key, value in msgspec.to_builtins(manifest).items() if key != "calibration"}
    return facts | {
        "template_bytes": len(bundle.head) - 1,
        "cohort_rule": manifest.calibration.cohort is not None,
        "impostor_pairs": manifest.calibration.pairs,
        "largest_gallery": thresholds.largest_gallery(),
        "patterns": patterns,
    }
