"""Options and output that the commands share."""

import gc
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

FOLDER = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

bundle_option = click.option(
    "--bundle", type=FOLDER, envvar="FACELATCH_BUNDLE", help="Bundle folder [the installed one, else the starter]."
)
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
_KEY_HELP = "The gallery's master key [its file in your config folder]."
key_option = click.option("--key", type=FILE, envvar="FACELATCH_KEY", help=_KEY_HELP)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")


precision_option = click.option(
    "--precision", type=click.Choice(["int8", "float"]), help="The networks' precision [the fastest that is safe]."
)
rate_option = click.option(
    "--false-accept-rate", type=float, default=1e-3, show_default=True, help="Share of strangers' attempts to allow."
)


def recognizer_options(command: Callable[..., None]) -> Callable[..., None]:
    """Options named as the keyword arguments of `Recognizer`."""
    key_file = click.option("--key", "key_file", type=FILE, envvar="FACELATCH_KEY", help=_KEY_HELP)
    for option in (rate_option, precision_option, backend_option, bundle_option, key_file, gallery_option):
        command = option(command)
    return command


@contextmanager
def loading() -> Iterator[None]:
    """For imports and long reads, which make many objects and no garbage, so the collector need not look."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # with the next line, this makes them all old without visiting them
        gc.unfreeze()
        gc.enable()


def print_json(record: Any) -> None:
    click.echo(json.dumps(record, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], title: str | None = None) -> None:
    """Cells are plain text, never markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table)


def announce_backend(description: str) -> None:
    """Every run names its back end, on standard error so that JSON output stays clean."""
    click.echo(f"back end: {description}", err=True)
