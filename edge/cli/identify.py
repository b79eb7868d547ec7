"""`facelatch identify` and `facelatch verify`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.options import FOLDER, announce_backend, json_option, loading, print_json, recognizer_options
from edge.errors import PictureError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from edge.recognizer import Match, Recognizer

PICTURE = click.Path(path_type=Path)
annotate_option = click.option("--annotate", type=FOLDER, help="Write each picture here, with its faces marked.")


@click.command()
@click.argument("pictures", nargs=-1, required=True, type=PICTURE)
@recognizer_options
@annotate_option
@json_option
def identify(pictures: tuple[Path, ...], annotate: Path | None, as_json: bool, **settings: Any) -> None:
    """Say who is in each picture. Exits 1 if a picture cannot be read; no face or no match is not an error."""
    with _open(settings) as recognizer:
        results = [_report(path, recognizer.identify, annotate, as_json) for path in pictures]
    if None in results:
        raise SystemExit(1)


@click.command()
@click.argument("picture", type=PICTURE)
@click.argument("person_id", metavar="ID")
@recognizer_options
@annotate_option
@json_option
def verify(picture: Path, person_id: str, annotate: Path | None, as_json: bool, **settings: Any) -> None:
    """Check that the largest face in a picture is the person with this id or staff number. Exits 0 only if it is."""
    with _open(settings) as recognizer:
        matches = _report(
            picture, lambda photo: [*filter(None, [recognizer.verify(photo, person_id)])], annotate, as_json
        )
    if not (matches and matches[0].accepted):
        raise SystemExit(1)


def _open(settings: dict[str, Any]) -> "Recognizer":
    with loading():
        from edge.recognizer import Recognizer

        recognizer = Recognizer(**settings)
    announce_backend(recognizer.backend.description)
    return recognizer


def _report(
    path: Path, recognise: "Callable[[NDArray[np.uint8]], list[Match]]", annotate: Path | None, as_json: bool
) -> "list[Match] | None":
    from edge.vision.pictures import load_picture

    try:
        picture = load_picture(path)
    except PictureError as error:
        print_json({"source": str(path), "error": str(error)}) if as_json else click.echo(f"Error: {error}", err=True)
        return None
    matches = recognise(picture)
    if as_json:
        print_json({"source": str(path), "faces": [match.to_json() for match in matches]})
    else:
        for line in [match.summary() for match in matches] or ["no face"]:
            click.echo(f"{click.format_filename(path)}: {line}")
    if annotate:
        from edge.annotation import draw_matches, save_new

        save_new(draw_matches(picture, matches), annotate, path.stem)
    return matches
