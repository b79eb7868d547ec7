"""`facelatch gallery import`."""

import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.gallery.enrolling import describe, enrolment_options, progress_bar
from edge.cli.options import EXISTING_FOLDER, FILE, announce_backend

if TYPE_CHECKING:
    from edge.enrolment import Applicant, Enroller, Outcome, Rules


@click.command("import")
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option("--report", type=FILE, help="Write a CSV with a row for each photo.")
@click.option("--update", is_flag=True, help="Write the CSV's names and details over those in the gallery.")
@click.option("--allow-removed", is_flag=True, help="Enrol again people and photos that were removed.")
@click.option("--flat", is_flag=True, help="Folder: each photo in it is a person, named by the file.")
@click.option("--photos", type=EXISTING_FOLDER, help="CSV: where the photos are [beside the file].")
@click.option("--encoding", help="CSV: such as cp1252 or utf-16 [UTF-8].")
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="CSV: how to read 01/02/2030.")
@click.option("--time-zone", metavar="ZONE", help="CSV: the zone of its dates, such as Europe/Madrid [this machine's].")
@click.option("--column", "columns", multiple=True, metavar="HEADING=FIELD", help="CSV: what a column holds.")
@click.option("--threads", type=click.IntRange(1, 64), help="[one for each core]")
@enrolment_options
def import_people(
    opener: Callable[..., AbstractContextManager["Enroller"]],
    rules: "Rules",
    source: Path,
    report: Path | None,
    update: bool,
    allow_removed: bool,
    threads: int | None,
    dry_run: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Enrol from a folder for each person, or from a CSV file with photos.

    Running it again adds only what is new. Exits 0 if all went in, and 1 if some were refused.
    """
    from edge.enrolment.report import CsvReport

    if report and report.exists() and report.samefile(source):
        raise click.UsageError("the report would overwrite the file being imported")
    applicants = _read(source, **reading)
    rules = replace(rules, update=update, allow_removed=allow_removed)
    people: Counter[str] = Counter()
    photos: Counter[str] = Counter()
    with ExitStack() as resources:
        writer = None
        if report:  # Excel needs the byte-order mark to read UTF-8
            file = resources.enter_context(open(report, "w", encoding="utf-8-sig", newline="", opener=_private))
            writer = CsvReport(file)
        enroller = resources.enter_context(opener(threads=threads))
        announce_backend(enroller.backend_description)
        started = time.monotonic()
        for outcome in _shown(enroller.enrol_all(applicants, rules, dry_run=dry_run), applicants, dry_run, as_json):
            people[outcome.status] += 1
            photos.update(photo.status for photo in outcome.photos)
            if writer:
                writer.write(outcome)
        if photos["added"] and not dry_run:
            enroller.prepare_search()
    summary = f"people: {_tally(people)}; photos: {_tally(photos)}; {time.monotonic() - started:.1f} s"
    click.echo(f"dry run, nothing was written. {summary}" if dry_run else summary, err=True)
    if people["refused"] or photos["refused"]:
        raise SystemExit(1)


def _read(source: Path, flat: bool, time_zone: str | None, columns: tuple[str, ...], **csv: Any) -> list["Applicant"]:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    from edge.enrolment import read_folders, read_roster

    if source.is_dir():
        if time_zone or columns or any(csv.values()):
            raise click.UsageError(f"{source} is a folder, and those options are for a CSV file")
        return read_folders(source, flat=flat)
    try:
        zone = ZoneInfo(time_zone) if time_zone else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise click.UsageError(f"there is no time zone called {time_zone!r}") from None
    if not all("=" in column for column in columns):
        raise click.UsageError("--column is written HEADING=FIELD, as in 'Last day=valid_until'")
    fields = {heading: field for heading, _, field in (column.rpartition("=") for column in columns)}
    roster = read_roster(source, zone=zone, columns=fields, **csv)
    if ignored := ", ".join(map(repr, roster.ignored_columns)):
        click.echo(f"warning: ignoring the columns {ignored}; to use one, pass --column HEADING=FIELD", err=True)
    return roster.applicants


def _shown(
    outcomes: Iterator["Outcome"], applicants: list["Applicant"], dry_run: bool, as_json: bool
) -> Iterator["Outcome"]:
    """Print each outcome as it passes, above a progress bar."""
    shares_the_screen = sys.stdout.isatty()
    with progress_bar() as progress:
        task = progress.add_task("photos", total=sum(len(applicant.photos) for applicant in applicants))
        for applicant, outcome in zip(applicants, outcomes, strict=True):
            text = json.dumps(outcome.to_json()) if as_json else "\n".join(describe(outcome, dry_run=dry_run))
            if shares_the_screen and not progress.disable:
                progress.console.out(text, highlight=False)
            else:
                click.echo(text)
            progress.advance(task, len(applicant.photos))
            yield outcome


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items())) or "none"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
