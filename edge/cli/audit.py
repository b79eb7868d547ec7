"""`facelatch audit`."""

import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from edge.cli.gallery.common import confirm, find_person, with_gallery, yes_option
from edge.cli.options import EXISTING_FILE, FILE, json_option, print_json
from edge.system.text import printable
from edge.terminal.events import EVENT_TYPES

if TYPE_CHECKING:
    from edge.gallery.store import Gallery
    from edge.terminal.audit import AuditLog, Entry, Filter

MAX_HEAD_BYTES = 4096


def moment(text: str) -> datetime:
    """An ISO 8601 date or time, in UTC unless it says otherwise."""
    parsed = datetime.fromisoformat(re.sub("[Zz]$", "+00:00", text))  # Python 3.10 does not read the Z
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=timezone.utc)


def with_log(command: Callable[..., None]) -> Callable[..., None]:
    @with_gallery
    @functools.wraps(command)
    def run(gallery: "Gallery", **options: Any) -> None:
        from edge.terminal.audit import AuditLog

        with AuditLog(gallery) as log:
            command(log, **options)

    return run


def with_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the filters, and passes the open log and the filter first."""

    @click.option("--type", "types", type=click.Choice(EVENT_TYPES), multiple=True, metavar="TYPE", help="Repeatable.")
    @click.option("--person", help="An id, external id or name; for somebody erased, the id.")
    @click.option("--door", help="The door's name.")
    @click.option("--reason", help="Such as spoof or person_added.")
    @click.option("--since", "start", type=moment, metavar="TIME", help="Such as 2027-01-31 or 2027-01-31T08:00; UTC.")
    @click.option("--before", "end", type=moment, metavar="TIME", help="Up to this time, which is left out.")
    @with_log
    @functools.wraps(command)
    def run(log: "AuditLog", person: str | None, **options: Any) -> None:
        from edge.terminal.audit import Filter

        if person is not None and not re.fullmatch("[0-9a-f]{32}", person):
            person = find_person(log.gallery, person).id
        tests = {name: options.pop(name) for name in ("types", "door", "reason", "start", "end")}
        command(log, Filter(person_id=person, **tests), **options)

    return run


@click.group()
def audit() -> None:
    """Read, export, verify and prune the audit log."""


@audit.command("list")
@click.option("--limit", "-n", type=click.IntRange(1, 10_000), default=50, show_default=True)
@click.option("--below", type=click.IntRange(1), metavar="SEQ", help="Only entries numbered below this: the next page.")
@json_option
@with_filter
def list_entries(log: "AuditLog", where: "Filter", limit: int, below: int | None, as_json: bool) -> None:
    """Show the latest entries, the newest last."""
    from edge.terminal.audit.formats import as_record

    damaged: list[int] = []
    for entry in _noting_damage(reversed(log.page(where, before=below, limit=limit)), damaged):
        if as_json:
            print_json(as_record(entry))
        else:
            click.echo(_describe(entry))
    _exit_if(damaged)


@audit.command()
@click.option(
    "--format", "form", type=click.Choice(["csv", "json"]), help="[json for a .json or .jsonl file, else csv]"
)
@click.option("--output", "-o", type=FILE, help="A new file, for your eyes only [standard output].")
@json_option
@with_filter
def export(log: "AuditLog", where: "Filter", form: str | None, output: Path | None, as_json: bool) -> None:
    """Write every matching entry, oldest first, as CSV or JSON Lines."""
    from edge.terminal.audit.formats import as_csv, as_json_lines

    form = form or (output.suffix[1:].lower() if output else "csv")
    render = as_json_lines if as_json or form in ("json", "jsonl") else as_csv
    damaged: list[int] = []
    write_out(render(_noting_damage(log.entries(where), damaged)), output)
    _exit_if(damaged)


@audit.command()
@click.option("--days", type=click.IntRange(1, 3650), default=30, show_default=True)
@json_option
@with_log
def retries(log: "AuditLog", days: int, as_json: bool) -> None:
    """List the people who most often need a second try. A new photo usually helps them."""
    from edge.terminal.report import second_tries

    for person in second_tries(log, days):
        if as_json:
            print_json(msgspec.to_builtins(person))
        else:
            click.echo(f"{person.second_tries:>5} of {person.entries:<5} {person.name}")


@audit.command()
@click.argument("seq", type=click.IntRange(1))
@click.option("--output", "-o", type=FILE, required=True, help="A new JPEG file, which does not expire.")
@with_log
def picture(log: "AuditLog", seq: int, output: Path) -> None:
    """Save the picture that was kept with a refusal. That it was saved is logged."""
    from edge.terminal.audit import AuditError
    from edge.terminal.events import Event
    from edge.terminal.pictures import RefusalPictures

    event = next((entry.event for entry in log.since(seq - 1, 1) if entry.seq == seq), None)
    jpeg = event and RefusalPictures(log.gallery).read(str(event.details.get("picture")), event.person_id)
    if not jpeg:
        raise AuditError(f"entry {seq} has no picture, or it has expired; see `refusal_picture_days`")
    log.append(Event(type="admin", reason="picture_saved", details={"actor": log.gallery.actor, "entry": seq}))
    write_out([jpeg], output)


@audit.command()
@click.option("--output", "-o", type=FILE, help="A new file [standard output].")
@with_log
def head(log: "AuditLog", output: Path | None) -> None:
    """Print a signed note of the last entry.

    Keep it off the terminal: with it, `verify --head` notices even a whole folder put back to an earlier state.
    """
    write_out([msgspec.json.encode(log.head()).decode() + "\n"], output)


@audit.command()
@click.option("--head", "head_file", type=EXISTING_FILE, help="A file from `facelatch audit head`.")
@click.option("--acknowledge", is_flag=True, help="Record that the entries lost so far are known about.")
@json_option
@with_log
def verify(log: "AuditLog", head_file: Path | None, acknowledge: bool, as_json: bool) -> None:
    """Check that no entry was altered, removed or reordered.

    Exits with 1 if one was.
    """
    from edge.terminal.audit import AuditError, LogHead

    earlier = None
    if head_file:
        try:
            with head_file.open(encoding="utf-8-sig") as file:
                earlier = msgspec.json.decode(file.read(MAX_HEAD_BYTES), type=LogHead)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise AuditError(f"{head_file} is not a head from `facelatch audit head`: {error}") from error
    if acknowledge:
        log.acknowledge_loss()
    verdict = log.verify(earlier)
    if as_json:
        print_json({"ok": verdict.ok, **msgspec.to_builtins(verdict)})
    elif not verdict.ok:
        click.echo(f"NOT INTACT: {verdict.problem}")
    else:
        click.echo(f"intact; entries: {verdict.entries:,}; removed by retention: {verdict.pruned:,}")
        if earlier and not verdict.head_checked:
            click.echo("the head was not compared, as its entry has been pruned")
    if not verdict.ok:
        raise SystemExit(1)


@audit.command()
@click.option("--keep-days", type=click.IntRange(0, 36500), required=True, help="Remove what is older than this.")
@click.option("--through", type=click.IntRange(0), default=0, metavar="SEQ", help="And all up to this entry.")
@yes_option
@with_log
def prune(log: "AuditLog", keep_days: int, through: int, yes: bool) -> None:
    """Remove old entries, leaving a signed checkpoint."""
    from edge.gallery.timekeeping import GalleryClock

    clock = GalleryClock(log.gallery, history=log.days_in_use())
    before = clock.remember() - timedelta(days=keep_days)
    if doubt := clock.erasure_doubt():
        click.echo(f"warning: {doubt}, so the days are counted from that time", err=True)
    also = f", and all up to number {through}" if through else ""
    confirm(f"Remove for good the entries from before {before:%Y-%m-%d %H:%M} UTC{also}?", yes)
    click.echo(f"entries removed: {log.prune(before, through=through):,}")


def _describe(entry: "Entry") -> str:
    event = entry.event
    who = f"(erased {event.person_id})" if entry.erased else event.name or event.person_id
    details = " ".join(f"{key}={value}" for key, value in event.details.items())
    words = "  ".join(filter(None, (event.door, event.reason, who, details)))
    return f"{entry.seq:>8}  {event.time:%Y-%m-%d %H:%M:%S}Z  {event.type:<11}  {printable(words)}".rstrip()


def write_out(lines: Iterable[str | bytes], output: Path | None) -> None:
    from edge.system.files import replacing

    encoded = (line.encode() if isinstance(line, str) else line for line in lines)
    if output is None:
        sys.stdout.buffer.writelines(encoded)
    elif output.exists():
        raise click.BadParameter(f"{output} exists already", param_hint="--output")
    else:
        with replacing(output) as draft, draft.open("wb") as file:
            file.writelines(encoded)


def _noting_damage(entries: Iterable["Entry"], damaged: list[int]) -> Iterator["Entry"]:
    for entry in entries:
        if entry.damaged:
            damaged.append(entry.seq)
        yield entry


def _exit_if(damaged: list[int]) -> None:
    if damaged:
        click.echo(f"damaged entries: {len(damaged):,}, from {damaged[0]}; run `facelatch audit verify`", err=True)
        raise SystemExit(1)
