"""`facelatch-export train`. PyTorch is imported only by the commands that train."""

from dataclasses import asdict
from pathlib import Path

import click

from edge.cli.options import (
    EXISTING_FILE,
    EXISTING_FOLDER,
    announce_backend,
    bundle_option,
    json_option,
    print_json,
)
from export.train.options import fairface_option, seed_option
from export.train.stage_cli import COMMANDS


@click.group(commands=COMMANDS)
def train() -> None:
    """Train the networks, and measure them."""


@train.command("measure-occlusion")
@click.argument("data", type=EXISTING_FOLDER)
@click.option("--model", type=EXISTING_FILE, help="An occlusion network in ONNX [the bundle's].")
@click.option(
    "--split",
    type=click.Choice(["validation", "test"]),
    default="validation",
    show_default=True,
    help="Choose between models on validation; use test only to report.",
)
@bundle_option
@fairface_option
@seed_option
@json_option
def measure_occlusion(
    data: Path, model: Path | None, split: str, bundle: Path | None, fairface: Path | None, seed: int, as_json: bool
) -> None:
    """Report how often real faces in DATA are flagged, and block precision and recall on unseen occluders."""
    from edge.backends import open_backend
    from edge.bundle.installed import chosen_bundle
    from edge.vision.analyzer import Analyzer
    from export.train import occlusion_report as report

    opened = chosen_bundle(bundle)
    analyzer = Analyzer(opened, open_backend(opened, "cpu"))
    announce_backend("cpu")
    cover = report.onnx_coverage(model, opened.masks.geometry) if model else report.bundle_coverage(analyzer)
    if split == "test":
        rates = report.on_test(data, cover, analyzer, seed)
    else:
        rates = report.on_validation(data, cover, fairface, seed)
    if as_json:
        for rate in rates:
            print_json(asdict(rate) | {"interval": rate.interval})
    else:
        report.show(rates)
