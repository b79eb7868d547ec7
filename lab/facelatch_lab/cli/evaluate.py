"""`facelatch eval`."""

import pkgutil
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge.cli.options import (
    EXISTING_FILE,
    EXISTING_FOLDER,
    FILE,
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
    from export.evaluation.subjects import Subjects

DEFAULT_GALLERY = 100
# The sets that each method is measured on. A companion's experiment is the function of that name in its module.
METHODS = {
    "main": ("lfw", "ar", "mfr2", "folder"),
    "landmarks": ("helen",),
    "robust-coding": ("ckplus", "ar"),
    "mixed-dictionary": ("ar", "lfw"),
    "srdanet": ("yaleb", "orl", "ar"),
}
PROTOCOLS = list(dict.fromkeys(name for names in METHODS.values() for name in names))


@click.command("eval")
@click.argument("protocol", type=click.Choice(PROTOCOLS))
@click.argument("folder", type=EXISTING_FOLDER)
@click.option("--enrolled", type=click.IntRange(1), multiple=True, help="A gallery size to try; may repeat [100].")
@click.option("--strangers", type=EXISTING_FOLDER, multiple=True, help="More impostors, in a folder for each group.")
@click.option("--distractors", type=EXISTING_FOLDER, help="Folders of other people, a photo each, to fill galleries.")
@click.option("--photos", type=click.IntRange(1, 10), default=1, help="How many to enrol of each person [1].")
@click.option("--failures", type=FILE, help="Write each wrong decision to this CSV file.")
@click.option("--aligner", type=EXISTING_FILE, help="Align with a file from `fit landmarks`.")
@click.option("--occlusion", type=EXISTING_FILE, help="Find covered blocks with a file from `fit occlusion`.")
@click.option("--method", type=click.Choice(list(METHODS)), help="Run a companion's experiment [the first that fits].")
@click.option("--model", type=EXISTING_FILE, help="The fitted file that a companion's experiment tests.")
@click.option(
    "--calibrate-on", type=EXISTING_FOLDER, help="Strangers: also try a companion matcher's thresholds on ar."
)
@click.option("--sweep", is_flag=True, help="Try a companion's other settings.")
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
    photos: int,
    failures: Path | None,
    aligner: Path | None,
    occlusion: Path | None,
    method: str | None,
    model: Path | None,
    calibrate_on: Path | None,
    sweep: bool,
    bundle: Path | None,
    backend: str,
    precision: "Precision | None",
    as_json: bool,
) -> None:
    """Measure accuracy with masks on and off, or a companion method's. `folder` is any set with a folder a person."""
    from edge.backends import open_backend
    from edge.bundle.installed import chosen_bundle
    from edge.vision.analyzer import Analyzer
    from export.evaluation.subjects import Subjects

    method = method or next(name for name, protocols in METHODS.items() if protocol in protocols)
    if protocol not in METHODS[method]:
        raise click.UsageError(f"{method} is measured on {', '.join(METHODS[method])}")
    if method == "main" and (model or calibrate_on or sweep):
        raise click.UsageError("--model, --calibrate-on and --sweep are for a companion; name it with --method")
    if method != "main" and (enrolled or strangers or distractors or failures or photos > 1):
        raise click.UsageError("--enrolled, --strangers, --distractors, --photos and --failures are for the main path")
    opened = chosen_bundle(bundle)
    with closing(open_backend(opened, backend, precision=precision)) as runtime:
        announce_backend(runtime.description)
        if aligner or occlusion:
            from facelatch_lab.methods.substitutes import SubstitutedAnalyzer

            subjects = Subjects(SubstitutedAnalyzer(opened, runtime, aligner, occlusion))
        else:
            subjects = Subjects(Analyzer(opened, runtime))
        if method == "main":
            _main_path(subjects, protocol, folder, enrolled, strangers, distractors, photos, failures, as_json)
            return
        from facelatch_lab.cli.fit import read_faces
        from facelatch_lab.evaluation.methods.common import Trial

        experiment = pkgutil.resolve_name(f"facelatch_lab.evaluation.methods.{method.replace('-', '_')}:{protocol}")
        impostors = read_faces(calibrate_on, subjects.analyzer) if calibrate_on else None
        measures = list(experiment(Trial(folder, subjects, model, impostors, sweep)))
    if as_json:
        for measure in measures:
            print_json(asdict(measure))
        return
    rows = [[m.condition, m.method, m.measure, f"{m.value:,.2f} {m.unit}", f"{m.total:,}"] for m in measures]
    print_table(["photos", "method", "measure", "value", "of"], rows)


def _main_path(
    subjects: "Subjects",
    protocol: str,
    folder: Path,
    enrolled: tuple[int, ...],
    strangers: tuple[Path, ...],
    distractors: Path | None,
    photos: int,
    failures: Path | None,
    as_json: bool,
) -> None:
    from edge.spreadsheet import csv_lines
    from export.evaluation.datasets import READERS, photos_by_folder, with_references
    from facelatch_lab.evaluation.door import Failure
    from facelatch_lab.evaluation.protocols import at_the_door, matching, read_strangers

    dataset = READERS[protocol](folder)
    fillers = [path for paths in photos_by_folder(distractors).values() for path in paths] if distractors else []
    people = len({photo.person for photo in dataset.references}) + len(fillers)
    impostors = [attempt for root in strangers for attempt in read_strangers(subjects, root)]
    figures, wrong, dataset = list(matching(subjects, dataset)), list[Failure](), with_references(dataset, photos)
    for size in enrolled or [min(people, DEFAULT_GALLERY)]:
        figures += at_the_door(subjects, dataset, size, impostors, fillers, photos=photos, failures=wrong)
    if failures:
        failures.write_text("".join(csv_lines(Failure._fields, wrong)), "utf-8", "replace", newline="")
    if as_json:
        for figure in figures:
            print_json(figure.to_json())
        return
    rows = [[f.condition, f.measure, str(f.masks_on), str(f.masks_off or ""), f"{f.masks_on.total:,}"] for f in figures]
    print_table(["photos", "measure", "masks on", "masks off", "of"], rows, "Per cent, with 95% intervals")
