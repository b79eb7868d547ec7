"""`facelatch gallery schedule`."""

from typing import TYPE_CHECKING

import click

from edge.cli.gallery.common import with_gallery
from edge.cli.options import json_option, print_json

if TYPE_CHECKING:
    from edge.gallery.schedules import Schedule
    from edge.gallery.store import Gallery


@click.group()
def schedule() -> None:
    """Weekly hours, given to people with `edit --schedule`."""


@schedule.command("set")
@click.argument("name")
@click.argument("windows", nargs=-1, required=True)
@click.option("--zone", required=True, help="Such as Europe/Madrid. The hours follow its summer time.")
@with_gallery
def set_schedule(gallery: "Gallery", name: str, windows: tuple[str, ...], zone: str) -> None:
    """Add or replace a schedule.

    Each window is quoted, as "mon-fri 08:00-18:00", "sat,sun 22:00-06:00" or "daily 00:00-24:00".
    """
    from edge.gallery.schedules import Schedule, Window

    click.echo(_line(gallery.put_schedule(Schedule(name=name, zone=zone, windows=tuple(map(Window.parse, windows))))))


@schedule.command("list")
@json_option
@with_gallery
def list_schedules(gallery: "Gallery", as_json: bool) -> None:
    """List the schedules."""
    for each in gallery.schedules():
        if as_json:
            windows = [str(window) for window in each.windows]
            print_json({"name": each.name, "zone": each.zone, "windows": windows, "revision": each.revision})
        else:
            click.echo(_line(each))


@schedule.command("remove")
@click.argument("name")
@with_gallery
def remove_schedule(gallery: "Gallery", name: str) -> None:
    """Remove a schedule that nobody has."""
    gallery.remove_schedule(name)
    click.echo(f"removed the schedule {name}")


def _line(shown: "Schedule") -> str:
    return f"{shown.name} ({shown.zone}): {'; '.join(map(str, shown.windows))}"
