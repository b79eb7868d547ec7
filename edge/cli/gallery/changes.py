"""Commands that change or erase people. WHO is an id, an external id or a name."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from edge.cli.gallery.common import (
    after_change,
    confirm,
    confirming,
    find_person,
    note_option,
    with_gallery,
    yes_option,
)
from edge.errors import GalleryError

if TYPE_CHECKING:
    from edge.gallery.editor import Edit
    from edge.gallery.store import Gallery


def people_options(command: Callable[..., None]) -> Callable[..., None]:
    """For a change to any number of people."""
    who = click.argument("who", nargs=-1)
    group = click.option("--in-group", metavar="GROUP", help="Change every member of this group.")
    everybody = click.option("--everybody", is_flag=True, help="Change all the people in the gallery.")
    return who(group(everybody(note_option(yes_option(with_gallery(command))))))


def detail_options(command: Callable[..., None]) -> Callable[..., None]:
    """What both `add` and `edit` can set. They are named as the fields of `Edit`."""
    options = (
        click.option("--external-id", help="Your own id for them, such as a staff number."),
        click.option("--card", help="As it is printed: 123/45678, 8106606 or 0x7BB26E."),
        click.option("--valid-from", metavar="DATE", help="Their first day, or an ISO time."),
        click.option("--valid-until", metavar="DATE", help="Their last day, or an ISO time."),
        click.option("--schedule", metavar="NAME", help="Their own hours, in place of their groups'."),
        click.option("--retain-until", metavar="DATE", help="They are erased after this day."),
        click.option("--consent-given", metavar="DATE", help="When they consented."),
        click.option("--consent-reference", help="Where the proof of consent is."),
        click.option(
            "--without-face", type=click.Choice(["card", "card-and-pin", "no"]), help="What else lets them in."
        ),
        click.option("--pin", is_flag=True, default=None, help="Ask for a new PIN."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def edit_from(options: dict[str, Any]) -> "Edit":
    from edge.gallery.editor import Edit

    given = {field: value for field, value in options.items() if value not in (None, ())}
    if way := given.get("without_face"):
        given["without_face"] = None if way == "no" else way.replace("-", "_")
    if given.get("pin"):  # never an argument, which other users and the shell's history would see
        given["pin"] = click.prompt("PIN", hide_input=True, confirmation_prompt=True, err=True)
    return Edit(**given)


@click.command()
@click.option("--name")
@click.option("--add-group", "add_groups", multiple=True, metavar="GROUP")
@click.option("--remove-group", "remove_groups", multiple=True, metavar="GROUP")
@detail_options
@click.option("--long-unlock/--no-long-unlock", default=None, help="Keep the door unlocked for its longer time.")
@click.option("--withdraw-consent", is_flag=True, default=None, help="Shuts them out at once.")
@people_options
def edit(gallery: "Gallery", **options: Any) -> None:
    """Change the details of one person, or of many at once.

    WHO is an id, an external id or a name. An empty value, such as --card "", clears a field.
    """
    whom = {name: options.pop(name) for name in ("who", "in_group", "everybody", "note", "yes")}
    if all(value in (None, ()) for value in options.values()):
        raise click.UsageError("say what to change")
    _apply(gallery, edit_from(options), "updated", **whom)


@click.command()
@click.argument("who")
@click.argument("name")
@note_option
@with_gallery
def rename(gallery: "Gallery", who: str, name: str, note: str | None) -> None:
    """Change a person's name. Their id stays."""
    _apply(gallery, edit_from({"name": name}), "renamed to", (who,), note=note)


@click.command()
@people_options
def suspend(gallery: "Gallery", **whom: Any) -> None:
    """Shut people out until `reinstate`.

    They are still recognised, so they cannot be taken for a look-alike.
    """
    _apply(gallery, edit_from({"suspended": True}), "suspended", **whom)


@click.command()
@click.option("--after-restore", is_flag=True, help="Reinstate all those whom a restore suspended.")
@people_options
def reinstate(gallery: "Gallery", after_restore: bool, who: tuple[str, ...], **whom: Any) -> None:
    """End people's suspension."""
    from edge.gallery.carry_over import BY_RESTORE

    if after_restore:
        who += tuple(person.id for person in gallery.people() if (person.suspension or "").startswith(BY_RESTORE))
        if not who:
            raise GalleryError("nobody is suspended because of a restore")
    _apply(gallery, edit_from({"suspended": False}), "reinstated", who, **whom)


@click.command()
@click.argument("who")
@yes_option
@with_gallery
def remove(gallery: "Gallery", who: str, yes: bool) -> None:
    """Erase a person for good.

    WHO is an id, an external id or a name. Restoring a backup does not bring them back.
    """
    from edge.gallery.crypto import DamagedError
    from edge.gallery.editor import Editor

    try:
        person = find_person(gallery, who)
        person_id, label = person.id, f"{person.name} ({person.id})"
    except DamagedError:  # a damaged record can still be erased by its id
        person_id = label = who
    confirm(f"Erase {label} for good?", yes)
    Editor(gallery).erase(person_id)
    click.echo(f"erased {label}")
    after_change(gallery)


@click.command()
@click.argument("template_id")
@yes_option
@note_option
@with_gallery
def remove_template(gallery: "Gallery", template_id: str, yes: bool, note: str | None) -> None:
    """Delete one template. `show` lists their ids."""
    from edge.gallery.editor import Editor

    confirm(f"Delete the template {template_id!r}?", yes)
    Editor(gallery, note=note).remove_template(template_id)
    click.echo(f"deleted the template {template_id}")
    after_change(gallery)


@click.command()
@click.option("--dry-run", is_flag=True, help="Only list them.")
@click.option("--today", type=click.DateTime(["%Y-%m-%d"]), help="Today's date, to confirm a clock that has leapt.")
@with_gallery
def purge(gallery: "Gallery", dry_run: bool, today: datetime | None) -> None:
    """Erase everybody whose retention date has passed."""
    from edge.gallery.timekeeping import GalleryClock

    clock = GalleryClock(gallery)
    if today and today.date() != (date := clock.now().astimezone().date()):
        raise GalleryError(f"nobody was erased: the clock says that today is {date}; set it right first")
    if dry_run:
        for person in gallery.due_for_purge(clock.now() if today else clock.reached()):
            click.echo(f"would erase {person.name} ({person.id})")
        return
    if today:
        clock.confirm()
    click.echo(f"erased: {len(gallery.purge_due(clock.remember()))}")
    after_change(gallery)


def _apply(
    gallery: "Gallery",
    edit: "Edit",
    done: str,
    who: tuple[str, ...],
    in_group: str | None = None,
    everybody: bool = False,
    note: str | None = None,
    yes: bool = False,
) -> None:
    from edge.gallery.editor import Editor

    people = [find_person(gallery, each) for each in who]
    if in_group or everybody:
        people += gallery.search(group=in_group, limit=None).people
        if not people:
            raise GalleryError(f"nobody is in the group {in_group!r}" if in_group else "the gallery is empty")
    if not people:
        raise click.UsageError("name somebody, or give --in-group or --everybody")
    ids = [person.id for person in people]
    changed = confirming(lambda confirmed: Editor(gallery, note=note, confirmed=confirmed).edit_many(ids, edit), yes)
    for person in changed:
        click.echo(f"{done} {person.name} ({person.id})")
    if not changed:
        click.echo(f"no change to {people[0].name} ({ids[0]})" if len(people) == 1 else "no change")
    after_change(gallery)
