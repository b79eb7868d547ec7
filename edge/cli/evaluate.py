"""`facelatch eval`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge.cli.options import (
    EXISTING_FOLDER,
    announce_backend,
    backend_option,
    bundle_option,
    json_option,
    precision_option,
    print_json,
    print_table,
)

if TYPE_CHECKING:
    from edge.bundle.manifest import Precision

DEFAULT_GALLERY = 100


@click.command("eval")
@click.argument("protocol", type=click.Choice(["lfw", "ar", "mfr2", "folder"]))
@click.argument("folder", type=EXISTING_FOLDER)
@click.option("--enrolled", type=click.IntRange(1), multiple=True, help="A gallery size to try; may repeat [100].")
@click.option("--strangers", type=EXISTING_FOLDER, multiple=True, help="More impostors, in a folder for each group.")
@click.option("--distractors", type=EXISTING_FOLDER, help="Folders of other people, a photo each, to fill galleries.")
@bundle_option
@backend_option
@precision_option
@json_option
def evaluate(
    protocol: str,
    folder: Path,
    enrolled: tuple[int, ...],
    strangers: tuple[Path, ...],
    distractors: Path | None,
    bundle: Path | None,
    backend: str,
    precision: "Precision | None",
    as_json: bool,
) -> None:
    """Measure accuracy with masks on and off. `folder` is any set with a folder for each person."""
    from edge.backends import open_backend
    from edge.bundle import Bundle
    from edge.evaluation.datasets import READERS, photos_by_folder
    from edge.evaluation.protocols import at_the_door, matching, read_strangers
    from edge.evaluation.subjects import Subjects
    from edge.vision.analyzer import Analyzer

    dataset, opened = READERS[protocol](folder), Bundle(bundle)
    fillers = [path for paths in photos_by_folder(distractors).values() for path in paths] if distractors else []
    people = len({photo.person for photo in dataset.references}) + len(fillers)
    with closing(open_backend(opened, backend, precision=precision)) as runtime:
        announce_backend(runtime.description)
        subjects = Subjects(Analyzer(opened, runtime))
        impostors = [attempt for root in strangers for attempt in read_strangers(subjects, root)]
        figures = list(matching(subjects, dataset))
        for size in enrolled or [min(people, DEFAULT_GALLERY)]:
            figures += at_the_door(subjects, dataset, size, impostors, fillers)
    if as_json:
        for figure in figures:
            print_json(figure.to_json())
        return
    rows = [[f.condition, f.measure, str(f.masks_on), str(f.masks_off or ""), f"{f.masks_on.total:,}"] for f in figures]
    print_table(["photos", "measure", "masks on", "masks off", "of"], rows, "Per cent, with 95% intervals")
