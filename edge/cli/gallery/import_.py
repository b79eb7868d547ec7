"""`facelatch gallery import`."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.gallery.common import confirm, yes_option
from edge.cli.gallery.enrolling import describe, enrolment_options, progress_bar
from edge.cli.options import EXISTING_FOLDER, FILE, announce_backend
from edge.system.files import private

if TYPE_CHECKING:
    from edge.enrolment import Enroller, Outcome, Rules
    from edge.enrolment.staff_list import StaffList


@click.command("import")
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option("--report", type=FILE, help="Write a CSV with a row for each photo.")
@click.option("--sync", is_flag=True, help="Make the gallery follow the list: suspend leavers and whoever is missing.")
@click.option("--update", is_flag=True, help="Write the list's details over those stored; with --sync, add new photos.")
@click.option("--allow-removed", is_flag=True, help="Enrol again people and photos that were removed.")
@click.option("--trust-names", is_flag=True, help="Take a row for the one person of its name, without an id or a face.")
@click.option("--flat", is_flag=True, help="Folder: each photo in it is a person, named by the file.")
@click.option("--photos", type=EXISTING_FOLDER, help="List: where the photos are [beside the file].")
@click.option("--encoding", help="List: such as cp1252 or utf-16 [UTF-8].")
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="List: how to read 01/02/2030.")
@click.option("--time-zone", metavar="ZONE", help="List: the zone of its dates, as Europe/Madrid [this machine's].")
@click.option("--column", "columns", multiple=True, metavar="HEADING=FIELD", help="List: what a column holds.")
@click.option("--ignore-column", "ignored", multiple=True, metavar="HEADING", help="List: a column to pass over.")
@click.option("--status", "statuses", multiple=True, metavar="TEXT=active|inactive", help="List: what a status means.")
@yes_option
@click.option("--threads", type=click.IntRange(1, 64), help="[one for each core]")
@enrolment_options
def import_people(
    opener: Callable[..., AbstractContextManager["Enroller"]],
    rules: "Rules",
    source: Path,
    report: Path | None,
    sync: bool,
    update: bool,
    allow_removed: bool,
    trust_names: bool,
    flat: bool,
    yes: bool,
    threads: int | None,
    dry_run: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Enrol from a folder for each person, or from a staff list: a CSV file or an .xlsx workbook.

    Running it again adds only what is new. What you say of the columns is remembered for the next list.
    Exits 0 if all went in, and 1 if some were refused.
    """
    from edge.enrolment import read_folders
    from edge.enrolment.report import CsvReport
    from edge.enrolment.sync import Sync

    if report and report.exists() and report.samefile(source):
        raise click.UsageError("the report would overwrite the file being imported")
    if source.is_dir() and (sync or any(reading.values())):
        raise click.UsageError(f"{source} is a folder, and those options are for a staff list")
    staff = None if source.is_dir() else _read_list(source, **reading)
    applicants = staff.applicants if staff else read_folders(source, flat=flat)
    rules = replace(rules, update=update, allow_removed=allow_removed, trust_names=trust_names)
    people: Counter[str] = Counter()
    photos: Counter[str] = Counter()
    with ExitStack() as resources:
        writer = None
        if report:  # Excel needs the byte-order mark to read UTF-8
            file = resources.enter_context(open(report, "w", encoding="utf-8-sig", newline="", opener=private))
            writer = CsvReport(file)
        enroller = resources.enter_context(opener(threads=threads))
        announce_backend(enroller.backend_description)
        started = time.monotonic()
        if staff and sync:
            plan = Sync(enroller, staff, rules)
            if plan.question and dry_run:
                click.echo(f"warning: {plan.question}, so it will need confirming", err=True)
            elif plan.question:
                confirm(f"{plan.question.capitalize()}. Go on?", yes)
            outcomes, total = plan.run(dry_run=dry_run, confirmed=True), len(plan)
        else:
            outcomes, total = enroller.enrol_all(applicants, rules, dry_run=dry_run), len(applicants)
        for outcome in _shown(outcomes, total, dry_run, as_json, only_news=sync):
            people[outcome.status] += 1
            photos.update(photo.status for photo in outcome.photos)
            if writer:
                writer.write(outcome)
        if staff and enroller.gallery and not dry_run:
            staff.layout.remember(enroller.gallery)
    summary = f"people: {_tally(people)}; photos: {_tally(photos)}; {time.monotonic() - started:.1f} s"
    click.echo(f"dry run, nothing was written. {summary}" if dry_run else summary, err=True)
    if people["refused"] or photos["refused"]:
        raise SystemExit(1)


def _read_list(
    source: Path,
    time_zone: str | None,
    columns: tuple[str, ...],
    ignored: tuple[str, ...],
    statuses: tuple[str, ...],
    **options: Any,
) -> "StaffList":
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    from edge.enrolment.staff_list import Layout, read_roster
    from edge.enrolment.staff_list.columns import IGNORE
    from edge.gallery.store import Gallery

    try:
        zone = ZoneInfo(time_zone) if time_zone else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise click.UsageError(f"there is no time zone called {time_zone!r}") from None
    if not all("=" in column for column in columns):
        raise click.UsageError("--column is written HEADING=FIELD, as in 'Last day=valid_until'")
    if not all(status.endswith(("=active", "=inactive")) for status in statuses):
        raise click.UsageError("--status is written as 'On leave=active' or 'On leave=inactive'")
    fields = {heading: field for heading, _, field in (column.rpartition("=") for column in columns)}
    active = {status.rpartition("=")[0]: status.endswith("=active") for status in statuses}
    remembered, given = None, click.get_current_context().params
    if Gallery.exists(given["gallery"]):
        with Gallery.open(given["gallery"], key_file=given["key"]) as gallery:
            remembered = Layout.of(gallery)
    fields |= dict.fromkeys(ignored, IGNORE)
    staff = read_roster(source, zone=zone, columns=fields, statuses=active, remembered=remembered, **options)
    if names := ", ".join(map(repr, staff.ignored_columns)):
        click.echo(f"warning: ignoring the columns {names}; to use one, pass --column HEADING=FIELD", err=True)
    return staff


def _shown(
    outcomes: Iterator["Outcome"], total: int, dry_run: bool, as_json: bool, only_news: bool
) -> Iterator["Outcome"]:
    """Print each outcome as it passes, above a progress bar."""
    shares_the_screen = sys.stdout.isatty()
    with progress_bar() as progress:
        for outcome in progress.track(outcomes, total, description="people"):
            is_news = outcome.status not in ("unchanged", "skipped") or outcome.warnings or not outcome.complete
            if as_json or is_news or not only_news:
                text = json.dumps(outcome.to_json()) if as_json else "\n".join(describe(outcome, dry_run=dry_run))
                if shares_the_screen and not progress.disable:
                    progress.console.out(text, highlight=False)
                else:
                    click.echo(text)
            yield outcome


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items())) or "none"
