"""`facelatch fleet`: the commands of the administration host. A door's are in `fleet_door`."""

import functools
from collections.abc import Callable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.fleet_door import door_status, join, retrunk, sync
from edge.cli.gallery.common import confirm, confirming, with_gallery, yes_option
from edge.cli.gallery.enrolling import large_option
from edge.cli.options import FILE, FOLDER, bundle_option, json_option, print_json, print_table
from edge.errors import ConfigError
from edge.system.text import printable

if TYPE_CHECKING:
    from edge.fleet.admin import Admin
    from edge.fleet.overview import DoorStatus
    from edge.fleet.registry import Registry
    from edge.gallery.store import Gallery

DAY_S = 86_400


def days(text: str) -> float:
    if not 0.01 <= (number := float(text)) <= 366:
        raise ValueError("it must be 0.01 to 366 days")
    return number


def with_registry(command: Callable[..., None]) -> Callable[..., None]:
    @with_gallery
    @functools.wraps(command)
    def run(gallery: "Gallery", **options: Any) -> None:
        from edge.fleet.registry import Registry

        with Registry(gallery) as registry:
            command(registry, **options)

    return run


def with_admin(command: Callable[..., None]) -> Callable[..., None]:
    """Passes an `Admin` first, and warns if nothing is running to publish its change."""

    @with_registry
    @functools.wraps(command)
    def run(registry: "Registry", **options: Any) -> None:
        from edge.fleet.admin import Admin
        from edge.fleet.overview import host_problem

        command(Admin(registry), **options)
        if problem := host_problem(registry):
            click.echo(f"warning: {problem}", err=True)

    return run


@click.group(commands=[join, retrunk, sync])
def fleet() -> None:
    """Enrol once for every door, through NATS JetStream."""


@fleet.command()
@click.argument("folder", type=FOLDER)
@click.option("--server", "servers", multiple=True, required=True, metavar="HOST[:PORT]", help="Once, or 3 or 5 times.")
@click.option("--listen", metavar="ADDRESS", help="Where the servers listen, such as 0.0.0.0 [each one's own HOST].")
@click.option("--max-age", type=days, default="7", show_default=True, help="Days that a cut-off door keeps working.")
@with_gallery
def init(gallery: "Gallery", folder: Path, servers: tuple[str, ...], listen: str | None, max_age: float) -> None:
    """Make this gallery a fleet's administration host.

    Writes each server's config, certificates and users under FOLDER.
    """
    from edge.fleet import admin

    places = admin.init(gallery, folder, servers, listen=listen, max_age_s=max_age * DAY_S)
    for server, place in zip(servers, places, strict=True):
        click.echo(f"copy {place} to {server}, and run `nats-server -c nats.conf` in it")
    click.echo("then, here: `facelatch fleet sync`, `facelatch fleet group set` and `facelatch fleet invite`")


@fleet.group()
def group() -> None:
    """Door groups: doors that admit the same people."""


@group.command("set")
@click.argument("name")
@click.option("--admit", "admits", multiple=True, metavar="GROUP", help="People in this group. May be repeated.")
@click.option("--everybody", is_flag=True, help="All the people in the gallery.")
@yes_option
@with_admin
def set_group(admin: "Admin", name: str, admits: tuple[str, ...], everybody: bool, yes: bool) -> None:
    """Add a door group, or change whom it admits."""
    if bool(admits) == everybody:
        raise click.UsageError("give either --admit or --everybody")
    stored = confirming(lambda confirmed: admin.set_group(name, admits or None, confirmed=confirmed), yes)
    click.echo(f"{stored.name} admits {_admitted(stored.admits)}")


@group.command("list")
@json_option
@with_registry
def list_groups(registry: "Registry", as_json: bool) -> None:
    """List the door groups."""
    from edge.fleet.registry import Group

    for each in registry.all(Group):
        if as_json:
            print_json({"id": each.id, "name": each.name, "admits": each.admits, "key_epoch": each.epoch})
        else:
            click.echo(f"{each.name} admits {_admitted(each.admits)}")


@group.command("remove")
@click.argument("name")
@with_admin
def remove_group(admin: "Admin", name: str) -> None:
    """Remove a door group that has no doors, and its stream."""
    admin.remove_group(name)
    click.echo("removed")


@fleet.command()
@click.argument("name")
@click.option("--group", "group_name", required=True, help="Its door group.")
@click.option("--output", "-o", type=FILE, required=True, help="A new file. It holds the door's secrets.")
@with_admin
def invite(admin: "Admin", name: str, group_name: str, output: Path) -> None:
    """Add a door, and write the invitation that it joins with."""
    admin.invite(name, group_name, output)
    click.echo(f"take {output} to the door, run `facelatch fleet join` with it, and delete it")
    click.echo(_reload_advice(admin))


@fleet.command("revoke-door")
@click.argument("name")
@yes_option
@with_admin
def revoke_door(admin: "Admin", name: str, yes: bool) -> None:
    """Shut a door out for good, and give its group and their people new keys."""
    from edge.fleet import overview

    confirm(f"Revoke the door {name!r}?", yes)
    door = admin.revoke_door(name)
    click.echo(f"revoked {door.name}; it can read nothing that is published from now on")
    if until := next(each.admits_until for each in overview.doors(admin.registry) if each.id == door.id):
        click.echo(
            f"until it hears of this, it can admit people up to {until:%Y-%m-%d %H:%M} UTC; `facelatch fleet status` "
            "shows when it has, and it cannot hear once the servers are reloaded"
        )
    click.echo(_reload_advice(admin))


@fleet.command("max-age")
@click.argument("limit", metavar="DAYS", type=days)
@with_admin
def set_max_age(admin: "Admin", limit: float) -> None:
    """Set how long a door that is cut off keeps working."""
    admin.set_max_age(limit * DAY_S)
    click.echo(f"from its next confirmation, a door refuses everybody after {limit:g} days without another")


@fleet.command()
@json_option
@with_gallery
def status(gallery: "Gallery", as_json: bool) -> None:
    """Show every door, or at a door, its own state.

    Exits with 1 if anything needs attention.
    """
    import msgspec

    from edge.fleet import overview
    from edge.fleet.registry import Registry

    if not gallery.is_fleet_host:
        raise SystemExit(0 if door_status(gallery, as_json) else 1)
    with Registry(gallery) as registry:
        doors, problem, waiting = overview.doors(registry), overview.host_problem(registry), overview.requests(registry)
    if as_json:
        for door in doors:
            print_json(msgspec.to_builtins(door))
    else:
        print_table(("Door", "Group", "State", "Seen (UTC)", "Lag", "People", "Bundle", "Problems"), map(_row, doors))
    if waiting:
        click.echo(f"enrolments waiting: {len(waiting)}; see `facelatch fleet requests`", err=True)
    if problem:
        click.echo(f"warning: {problem}", err=True)
    if problem or any(door.state not in ("ok", "revoked") for door in doors):
        raise SystemExit(1)


@fleet.command()
@json_option
@with_registry
def requests(registry: "Registry", as_json: bool) -> None:
    """List the enrolments that were made at doors and wait for approval."""
    import msgspec

    from edge.fleet import overview

    waiting = overview.requests(registry)
    if as_json:
        for request in waiting:
            print_json(msgspec.to_builtins(request))
        return
    rows = (
        (each.id, each.name, each.external_id or "", each.card or "", each.door, _admitted(each.door_admits))
        for each in waiting
    )
    print_table(("Id", "Name", "External id", "Card", "Door", "That door admits"), rows)


@fleet.command()
@click.argument("request_id", metavar="ID")
@click.option("--group", "groups", multiple=True, help="The person's groups, which decide their doors. Repeatable.")
@click.option("--allow-lookalike", metavar="REASON", help="Take a face that matches somebody else's, as a twin's.")
@large_option
@bundle_option
@with_admin
def approve(
    admin: "Admin",
    request_id: str,
    groups: tuple[str, ...],
    allow_lookalike: str | None,
    allow_large: bool,
    bundle: Path | None,
) -> None:
    """Enrol the person of a request, unless the face is somebody else's."""
    from edge.enrolment.lookalikes import Lookalikes
    from edge.fleet.registry import Group
    from edge.gallery.bundles import bundle_for

    gallery = admin.registry.gallery
    opened = bundle_for(gallery.folder, bundle, gallery.key_file.path)
    fits = opened.manifest.feature_space == gallery.feature_space
    if not fits and (bundle or not allow_lookalike):
        raise ConfigError(
            f"the gallery holds faces from another trunk than that of {bundle or 'any installed bundle'}; pass its "
            "--bundle, so that the face can be compared with everybody's"
        )
    with closing(Lookalikes.on_cpu(gallery, opened)) if fits else nullcontext() as lookalikes:
        person, alike = admin.requests.approve(request_id, groups, lookalikes, allow_lookalike, allow_large)
    click.echo(f"enrolled {person.name}, in {', '.join(person.groups) or 'no group'}")
    if not any(each.takes(person) for each in admin.registry.all(Group)):
        click.echo("warning: no door admits them; give them a group with `facelatch gallery edit`", err=True)
    for other in alike:
        click.echo(f"warning: looks like {other.name}; check that they are two people", err=True)


@fleet.command()
@click.argument("request_id", metavar="ID")
@with_admin
def reject(admin: "Admin", request_id: str) -> None:
    """Refuse a request, and erase it here and at its door."""
    admin.reject(request_id)
    click.echo("rejected")


def _admitted(admits: tuple[str, ...] | None) -> str:
    return "everybody" if admits is None else ", ".join(admits)


def _reload_advice(admin: "Admin") -> str:
    return f"copy users.conf from {admin.server_folders()[0]} to each server, and reload it (SIGHUP)"


def _row(door: "DoorStatus") -> list[str]:
    seen = door.seen_at and f"{door.seen_at:%Y-%m-%d %H:%M:%S}"
    problems = "; ".join(f"{part}: {problem}" for part, problem in door.problems.items())
    cells = (door.name, door.group, door.state.replace("_", " "), seen, door.lag, door.people, door.bundle, problems)
    return ["" if cell is None else printable(str(cell)) for cell in cells]  # a door wrote some
