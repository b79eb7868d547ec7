"""What the gallery's commands share."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from edge.cli.options import gallery_option, key_option, loading
from edge.errors import ConfirmationError, GalleryError

if TYPE_CHECKING:
    from edge.gallery.records import Person
    from edge.gallery.store import Gallery

Result = TypeVar("Result")

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
note_option = click.option("--note", help="Why; kept in the audit log, and erased with the person.")


def with_gallery(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --gallery and --key, and passes the open gallery first."""

    @gallery_option
    @key_option
    @functools.wraps(command)
    def run(gallery: Any, key: Any, **options: Any) -> None:
        with loading():
            from edge.gallery.store import Gallery

        with Gallery.open(gallery, key_file=key) as opened:
            command(opened, **options)

    return run


def find_person(gallery: "Gallery", who: str) -> "Person":
    """By id, else by external id or exact name, so long as that means one person."""
    from edge.gallery.records import clean_text

    who = clean_text(who, "a person's id or name")
    if person := gallery.person(who):
        return person
    found = {match.id: match for match in (gallery.person_by_external_id(who), *gallery.people_named(who)) if match}
    if not found:
        raise GalleryError(f"nobody has the id, external id or name {who!r}; try `facelatch gallery search`")
    if len(found) > 1:
        raise GalleryError(f"{who!r} could be {len(found)} people; give one id: {', '.join(list(found)[:10])}")
    return found.popitem()[1]


def confirm(question: str, yes: bool) -> None:
    if not yes:
        click.confirm(question, abort=True, err=True)


def confirming(change: Callable[[bool], Result], yes: bool) -> Result:
    """`change` takes whether it is confirmed. It is tried first, and the user is asked only if it must be."""
    try:
        return change(yes)
    except ConfirmationError as error:
        click.confirm(f"{str(error)[0].upper()}{str(error)[1:]}. Go on?", abort=True, err=True)
    return change(True)


def after_change(gallery: "Gallery") -> None:
    """Apply the retention dates that have surely passed, and say what could not be finished."""
    from edge.gallery.timekeeping import GalleryClock

    clock = GalleryClock(gallery)
    if purged := gallery.purge_due(clock.remember()):
        click.echo(f"also erased, as their retention had passed: {len(purged)}", err=True)
    if (doubt := clock.erasure_doubt()) and (due := gallery.due_for_purge(clock.now())):
        click.echo(
            f"warning: past their retention but not erased: {len(due)}, as {doubt}; if the date is right, run "
            f"`facelatch gallery purge --today {clock.now().astimezone():%Y-%m-%d}`",
            err=True,
        )
    try:
        gallery.record_revocations()
        if not gallery.key_file.can_record_erasures:
            raise GalleryError("the key's folder is read-only")
    except (GalleryError, OSError) as error:
        click.echo(f"warning: only the gallery's folder remembers this change ({error}); make a new backup", err=True)
    if not gallery.finish_erasure(wait=False):
        click.echo(
            "warning: another program is reading the gallery, so old pages stay on disk until the next change "
            "or `facelatch gallery check`",
            err=True,
        )
