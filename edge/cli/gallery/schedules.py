"""`facelatch gallery schedule` and `holiday`."""

from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING

import click

from edge.cli.gallery.common import with_gallery
from edge.cli.options import json_option, print_json
from edge.errors import GalleryError

if TYPE_CHECKING:
    from edge.gallery.schedules import Schedule
    from edge.gallery.store import Gallery

_DAY = click.DateTime(["%Y-%m-%d"])


@click.group()
def schedule() -> None:
    """Weekly hours, for groups, or for one person with `edit --schedule`."""


@schedule.command("set")
@click.argument("name")
@click.argument("windows", nargs=-1, required=True)
@click.option("--zone", required=True, help="Such as Europe/Madrid. The hours follow its summer time.")
@click.option("--group", "groups", multiple=True, help='A group that has these hours; "" for none [as before].')
@with_gallery
def set_schedule(gallery: "Gallery", name: str, windows: tuple[str, ...], zone: str, groups: tuple[str, ...]) -> None:
    """Add or replace a schedule.

    Each window is quoted, as "mon-fri 08:00-18:00", "sat,sun,hol 22:00-06:00" or "daily 00:00-24:00".
    """
    from edge.gallery.editor import Editor
    from edge.gallery.schedules import Schedule, Window

    stored = gallery.schedule(name)
    groups = stored.groups if stored and not groups else tuple(filter(None, groups))
    given = Schedule(name=name, zone=zone, windows=tuple(map(Window.parse, windows)), groups=groups)
    click.echo(_line(Editor(gallery).put_schedule(given)))
    for group in given.groups:
        if not gallery.search(group=group, limit=0).total:
            click.echo(f"warning: nobody is in the group {group!r}", err=True)


@schedule.command("list")
@json_option
@with_gallery
def list_schedules(gallery: "Gallery", as_json: bool) -> None:
    """List the schedules."""
    for each in gallery.schedules():
        if as_json:
            windows = [str(window) for window in each.windows]
            facts = {"name": each.name, "zone": each.zone, "windows": windows, "groups": each.groups}
            print_json({**facts, "revision": each.revision})
        else:
            click.echo(_line(each))


@schedule.command("remove")
@click.argument("name")
@with_gallery
def remove_schedule(gallery: "Gallery", name: str) -> None:
    """Remove a schedule that nobody has."""
    gallery.remove_schedule(name)
    click.echo(f"removed the schedule {name}")


@click.group()
def holiday() -> None:
    """Days on which only windows for `hol` or `daily` apply."""


@holiday.command("add")
@click.argument("first", metavar="DAY", type=_DAY)
@click.argument("name", default="holiday")
@click.option("--until", "last", metavar="DAY", type=_DAY, help="The last day of several.")
@with_gallery
def add_holiday(gallery: "Gallery", first: datetime, name: str, last: datetime | None) -> None:
    """Make a day, such as 2030-12-25, a holiday."""
    days = _days(first, last)
    with gallery.transaction():
        gallery.set_holidays(gallery.holidays() | dict.fromkeys(days, name))
    click.echo(f"holidays added: {len(days)}")


@holiday.command("remove")
@click.argument("first", metavar="DAY", type=_DAY)
@click.option("--until", "last", metavar="DAY", type=_DAY, help="The last day of several.")
@with_gallery
def remove_holiday(gallery: "Gallery", first: datetime, last: datetime | None) -> None:
    """Make a holiday an ordinary day again."""
    with gallery.transaction():
        holidays = gallery.holidays()
        if not (days := holidays.keys() & _days(first, last)):
            raise GalleryError("that is no holiday; see `facelatch gallery holiday list`")
        gallery.set_holidays({day: name for day, name in holidays.items() if day not in days})
    click.echo(f"holidays removed: {len(days)}")


@holiday.command("list")
@json_option
@with_gallery
def list_holidays(gallery: "Gallery", as_json: bool) -> None:
    """List the holidays."""
    for day, name in gallery.holidays().items():
        if as_json:
            print_json({"day": day.isoformat(), "name": name})
        else:
            click.echo(f"{day}  {name}")


def _days(first: datetime, last: datetime | None) -> list[date]:
    if not 0 <= (more := ((last or first) - first).days) <= 366:
        raise click.UsageError("--until is on or after the first day, and within a year of it")
    return [first.date() + timedelta(step) for step in range(more + 1)]


def _line(shown: "Schedule") -> str:
    groups = f"; for the groups {', '.join(shown.groups)}" if shown.groups else ""
    return f"{shown.name} ({shown.zone}): {'; '.join(map(str, shown.windows))}{groups}"
