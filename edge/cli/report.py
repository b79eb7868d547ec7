"""`facelatch report`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge.cli.audit import with_log, write_out
from edge.cli.options import FILE, json_option

if TYPE_CHECKING:
    from edge.terminal.audit import AuditLog

FORMS = ("html", "csv", "json")


@click.command()
@click.option("--month", metavar="YYYY-MM", help="[this month]")
@click.option("--zone", help="The time zone of its days, such as Europe/Madrid [this machine's].")
@click.option("--door", help="Only the door of this name.")
@click.option("--format", "form", type=click.Choice(FORMS), help="[as the file's name ends, else csv]")
@click.option("--output", "-o", type=FILE, help="A new file [standard output].")
@json_option
@with_log
def report(
    log: "AuditLog",
    month: str | None,
    zone: str | None,
    door: str | None,
    form: str | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Sum up a month: entries, refusals, time at the door, who has not come, and whose access ends soon."""
    import msgspec

    from edge.terminal.report import monthly_report
    from edge.terminal.report_formats import as_csv, as_html

    made = monthly_report(log, month, zone, door)
    form = "json" if as_json else form or (output.suffix[1:].lower() if output else "csv")
    if form == "json":
        write_out([msgspec.json.encode(made), "\n"], output)
    else:
        write_out([as_html(made)] if form in ("html", "htm") else as_csv(made), output)
