"""`facelatch-export liveness`."""

from pathlib import Path
from typing import Literal

import click

from edge.cli.options import FOLDER, bundle_option


def _split_scales(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[tuple[Path, float]]:
    try:
        return [(Path(path), float(scale)) for path, scale in (value.rsplit(":", 1) for value in values)]
    except ValueError:
        raise click.BadParameter(
            "write the file, a colon and its crop's scale, such as minifasnet_v2.onnx:2.7"
        ) from None


@click.command()
@click.option(
    "--model",
    "models",
    metavar="FILE.onnx:SCALE",
    multiple=True,
    required=True,
    callback=_split_scales,
    help="A classifier, and how much it grows the face box. Repeat it to average several.",
)
@bundle_option
@click.option("--out", type=FOLDER, required=True, help="The new bundle's folder.")
@click.option("--live-class", default=1, show_default=True, help="The logit that means a live face.")
@click.option("--channels", type=click.Choice(["BGR", "RGB"]), default="BGR", show_default=True)
@click.option("--mean", default=0.0, show_default=True, help="The models take (pixel - mean) / std.")
@click.option("--std", type=click.FloatRange(min=0, min_open=True), default=1.0, show_default=True)
@click.option("--licence", default="not stated", help="The models' terms, recorded in the manifest.")
def liveness(
    models: list[tuple[Path, float]],
    bundle: Path | None,
    out: Path,
    live_class: int,
    channels: Literal["BGR", "RGB"],
    mean: float,
    std: float,
    licence: str,
) -> None:
    """Copy a bundle and add a liveness check to it. The defaults suit MiniFASNet."""
    from edge.bundle.installed import chosen_bundle
    from export.graphs.liveness import LivenessModel, add_liveness
    from export.graphs.surgery import Preprocessing

    preprocessing = Preprocessing(channels, mean, std)
    described = [LivenessModel(path, scale, live_class, preprocessing) for path, scale in models]
    made = add_liveness(chosen_bundle(bundle), described, out, licence)
    click.echo(f"wrote {made.folder} with {', '.join(made.manifest.liveness)}; galleries need no change")
