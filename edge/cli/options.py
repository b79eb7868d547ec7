"""Options and output that the commands share."""

import json
from pathlib import Path
from typing import Any

import click

FOLDER = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

bundle_option = click.option("--bundle", type=FOLDER, envvar="FACELATCH_BUNDLE", help="Bundle folder [the starter].")
backend_option = click.option(
    "--backend",
    type=click.Choice(["auto", "tensorrt", "cpu"]),
    default="auto",
    envvar="FACELATCH_BACKEND",
    help="auto is TensorRT where it is installed and on any Jetson, else the CPU.",
)
gallery_option = click.option(
    "--gallery", type=FOLDER, required=True, envvar="FACELATCH_GALLERY", help="Gallery folder."
)
key_option = click.option(
    "--key",
    type=FILE,
    envvar="FACELATCH_KEY",
    help="The gallery's master key [its file in your config folder].",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")


def print_json(record: Any) -> None:
    click.echo(json.dumps(record, allow_nan=False))


def announce_backend(description: str) -> None:
    """Every run names its back end, on standard error so that JSON output stays clean."""
    click.echo(f"back end: {description}", err=True)
