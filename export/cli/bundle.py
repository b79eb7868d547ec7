"""`facelatch-export bundle`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from edge.bundle.patterns import BLOCKS
from edge.cli.options import EXISTING_FOLDER
from export.cli.sources import Sources, announce, source_options, strangers_option, strangers_or_fairface

FILE_OR_FOLDER = click.Path(exists=True, path_type=Path)


def shares_by_block(context: click.Context, option: click.Parameter, text: str) -> list[float]:
    shares = [click.FloatRange(0, 0.9)(word, option, context) for word in text.split(",")]
    if len(shares) not in (1, 3, BLOCKS):
        raise click.BadParameter(f"expected 1, 3 or {BLOCKS} shares, got {len(shares)}")
    return [share for share in shares for _ in range(BLOCKS // len(shares))]


@click.command()
@source_options
@click.option(
    "--dictionary",
    type=FILE_OR_FOLDER,
    required=True,
    help="Nine mean masks, as .npy or a folder of mean_mask.txt; or a bundle's masks.bin.",
)
@click.option(
    "--discard",
    default="0.05",
    show_default=True,
    callback=shares_by_block,
    help="The share of the map that a block drops: one number, or three (eyes,nose,mouth), or nine. The default suits "
    "a frozen trunk; one that was fine-tuned under its masks can drop more.",
)
@click.option("--faces", type=EXISTING_FOLDER, help="More faces for INT8 and whitening: a folder a person.")
@strangers_option
@click.option("--whiten/--no-whiten", default=True, help="Damp directions that faces share.")
def bundle(
    dictionary: Path,
    discard: list[float],
    faces: Path | None,
    strangers: Path | None,
    int8: bool,
    whiten: bool,
    **given: Any,
) -> None:
    """Write a bundle from a trunk and its dictionary: manifest, ONNX graphs, mask file and calibrated thresholds."""
    from export.assembly import build_bundle
    from export.dictionary import read_masks

    sources = Sources(**given)
    parts, _ = sources.load()
    masks = read_masks(dictionary, parts.trunk.map_shape, parts.trunk.feature_space, discard)
    parts = replace(parts, keep=masks.keep, fill=masks.fill)
    build_bundle(
        parts, sources.out, strangers_or_fairface(strangers), people=faces, int8=int8, whiten=whiten, say=click.echo
    )
    announce(sources.out)
