"""`facelatch-export train`. PyTorch is imported only by the commands that train."""

from dataclasses import asdict
from pathlib import Path

import click

from edge.cli.options import (
    EXISTING_FILE,
    EXISTING_FOLDER,
    FILE,
    announce_backend,
    bundle_option,
    json_option,
    print_json,
)
from export.train.options import device_option, seed_option
from export.train.stage_cli import COMMANDS

fairface_option = click.option("--fairface", type=EXISTING_FOLDER, help="FairFace's train folder, for more faces.")


@click.group(commands=COMMANDS)
def train() -> None:
    """Train the networks, and measure them."""


@train.command()
@click.argument("data", type=EXISTING_FOLDER)
@click.option("--out", type=FILE, required=True, help="The ONNX file to write. Its checkpoint is beside it, as .pt.")
@click.option("--steps", type=click.IntRange(1), default=16_000, show_default=True)
@click.option("--batch", type=click.IntRange(2, 4096), default=48, show_default=True)
@fairface_option
@seed_option
@device_option
def occlusion(data: Path, out: Path, steps: int, batch: int, fairface: Path | None, seed: int, device: str) -> None:
    """Train the occlusion network on the sets in DATA. Run it again to go on after an interruption."""
    from export.occluders import Occluders
    from export.train.loop import Plan, choose_device
    from export.train.occlusion import train_occlusion
    from export.train.occlusion_faces import read_faces

    if out.suffix != ".onnx" or not out.parent.is_dir():
        raise click.BadParameter(f"{out} must end in .onnx, in a folder that exists", param_hint="--out")
    chosen, faces = choose_device(device), read_faces(data, "train", fairface)
    click.echo(f"on {chosen}: " + ", ".join(f"{len(found):,} {sort}" for sort, found in faces.items()), err=True)
    real_cloth = [face[76:104, 40:72] for face in faces.get("masked", [])[::3]]
    occluders = Occluders(data / "occluders", data / "scenes", "train", textures=real_cloth)
    train_occlusion(faces, occluders, Plan(steps, batch, seed), chosen, out)
    click.echo(f"wrote {out}")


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
    from edge.bundle import Bundle
    from edge.vision.analyzer import Analyzer
    from export.train import occlusion_report as report

    opened = Bundle(bundle)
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
