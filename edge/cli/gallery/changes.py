"""Commands that change or erase people. WHO is an id, an external id or a name."""

from typing import TYPE_CHECKING, Any

import click

from edge.cli.gallery.common import after_change, confirm, find_person, note_option, with_gallery, yes_option
from edge.errors import GalleryError

if TYPE_CHECKING:
    from edge.gallery.records import Person
    from edge.gallery.store import Gallery


@click.command()
@click.argument("who")
@click.option("--name")
@click.option("--external-id", help="Your own id for them, such as a staff number.")
@click.option("--card", help="123/45678, or one decimal number.")
@click.option("--add-group", multiple=True, metavar="GROUP")
@click.option("--remove-group", multiple=True, metavar="GROUP")
@click.option("--valid-from", metavar="DATE", help="Their first day, or an ISO time.")
@click.option("--valid-until", metavar="DATE", help="Their last day, or an ISO time.")
@click.option("--schedule", metavar="NAME")
@click.option("--retain-until", metavar="DATE", help="They are erased after this day.")
@click.option("--long-unlock/--no-long-unlock", default=None, help="Keep the door unlocked for its longer time.")
@click.option("--consent-given", metavar="DATE", help="Record a new consent.")
@click.option("--consent-reference", help="Where the proof of consent is.")
@click.option("--withdraw-consent", is_flag=True, help="Shuts them out at once.")
@note_option
@with_gallery
def edit(gallery: "Gallery", who: str, note: str | None, **options: Any) -> None:
    """Change a person's details.

    WHO is an id, an external id or a name. An empty value, such as --card "", clears a field.
    """
    from edge.gallery.consent import amended_consent
    from edge.gallery.records import clean_text, parse_moment, utc_now

    if all(value in (None, ()) or (value is False and key == "withdraw_consent") for key, value in options.items()):
        raise click.UsageError("say what to change")
    person = find_person(gallery, who)
    changes = {field: options[field] for field in ("name", "long_unlock") if options[field] is not None}
    for field in ("external_id", "card", "schedule"):
        if options[field] is not None:
            changes[field] = options[field] or None
    for field in ("valid_from", "valid_until", "retain_until"):
        if options[field] is not None:
            changes[field] = parse_moment(options[field], end=field != "valid_from") if options[field] else None
    if changes.get("retain_until") and changes["retain_until"] <= utc_now():
        raise GalleryError("that retention date has passed; to erase somebody now, run `facelatch gallery remove`")
    leaving = {clean_text(group, "a group") for group in options["remove_group"]}
    if unknown := leaving - set(person.groups):
        raise GalleryError(f"{person.name} is not in the group {unknown.pop()!r}")
    groups = (*(group for group in person.groups if group not in leaving), *options["add_group"])
    consent = amended_consent(
        person, options["consent_given"], options["consent_reference"], options["withdraw_consent"]
    )
    _update(gallery, person.replace(**changes, groups=groups, consent=consent), note, "updated")


@click.command()
@click.argument("who")
@click.argument("name")
@note_option
@with_gallery
def rename(gallery: "Gallery", who: str, name: str, note: str | None) -> None:
    """Change a person's name. Their id stays."""
    _update(gallery, find_person(gallery, who).replace(name=name), note, "renamed to")


@click.command()
@click.argument("who")
@note_option
@with_gallery
def suspend(gallery: "Gallery", who: str, note: str | None) -> None:
    """Shut a person out until `reinstate`.

    They are still recognised, so they cannot be taken for a look-alike.
    """
    _update(gallery, find_person(gallery, who).replace(suspended=True), note, "suspended")


@click.command()
@click.argument("who")
@note_option
@with_gallery
def reinstate(gallery: "Gallery", who: str, note: str | None) -> None:
    """End a person's suspension."""
    _update(gallery, find_person(gallery, who).replace(suspended=False), note, "reinstated")


@click.command()
@click.argument("who")
@yes_option
@with_gallery
def remove(gallery: "Gallery", who: str, yes: bool) -> None:
    """Erase a person for good.

    WHO is an id, an external id or a name. Restoring a backup does not bring them back.
    """
    from edge.gallery.crypto import DamagedError

    try:
        person = find_person(gallery, who)
        person_id, label = person.id, f"{person.name} ({person.id})"
    except DamagedError:  # a damaged record can still be erased by its id
        person_id = label = who
    confirm(f"Erase {label} for good?", yes)
    gallery.erase(person_id)
    click.echo(f"erased {label}")
    if not gallery.key_file.can_record_erasures:
        click.echo(
            "warning: the key's folder is read-only, so only the gallery remembers this erasure; make a new backup",
            err=True,
        )
    after_change(gallery)


@click.command()
@click.argument("template_id")
@yes_option
@note_option
@with_gallery
def remove_template(gallery: "Gallery", template_id: str, yes: bool, note: str | None) -> None:
    """Delete one template. `show` lists their ids."""
    confirm(f"Delete the template {template_id!r}?", yes)
    gallery.remove_template(template_id, note=note)
    click.echo(f"deleted the template {template_id}")
    after_change(gallery)


@click.command()
@click.option("--dry-run", is_flag=True, help="Only list them.")
@with_gallery
def purge(gallery: "Gallery", dry_run: bool) -> None:
    """Erase everybody whose retention date has passed."""
    if dry_run:
        for person in gallery.due_for_purge():
            click.echo(f"would erase {person.name} ({person.id})")
        return
    click.echo(f"erased: {len(gallery.purge_due())}")
    after_change(gallery)


def _update(gallery: "Gallery", person: "Person", note: str | None, done: str) -> None:
    stored = gallery.update_person(person, note=note)
    click.echo(f"{done if stored.revision > person.revision else 'no change to'} {person.name} ({person.id})")
    after_change(gallery)
