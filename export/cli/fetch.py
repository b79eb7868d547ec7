"""`facelatch-export fetch`."""

from pathlib import Path

import click

from edge.cli.options import EXISTING_FOLDER, FOLDER
from export.cli.sources import announce


@click.command()
@click.argument("name", type=click.Choice(["sface", "duo"]), default="sface")
@click.option("--models", type=EXISTING_FOLDER, help="Take the makers' files from here or a folder in it [download].")
@click.option(
    "--faces",
    type=click.Path(exists=True, path_type=Path),
    help="FairFace's Parquet file, or a folder for each sex and origin with a photo a person [download].",
)
@click.option("--out", type=FOLDER, help="The bundle's folder [installed in your data folder].")
def fetch(name: str, models: Path | None, faces: Path | None, out: Path | None) -> None:
    """Download open networks and build a door bundle from them, with masks, thresholds and liveness.

    Every part of `sface` has permissive terms. `duo` adds a second network, and is more accurate.
    """
    from edge.bundle.installed import bundles_folder
    from export.fetch import fetch_bundle

    announce(fetch_bundle(name, out or bundles_folder() / name, models, faces, click.echo).folder)
    if out is None:
        click.echo("new galleries now use it; move an older one to it with `facelatch gallery re-embed`")
