"""The `facelatch fleet` commands that are run at a door, and the service that doors and the host share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge.cli.gallery.common import confirm, with_gallery, yes_option
from edge.cli.options import EXISTING_FILE, bundle_option, gallery_option, key_option, print_json

if TYPE_CHECKING:
    from edge.gallery.store import Gallery


@click.command()
@click.argument("invitation_file", metavar="INVITATION", type=EXISTING_FILE)
@gallery_option
@key_option
@bundle_option
@yes_option
def join(invitation_file: Path, gallery: Path, key: Path | None, bundle: Path | None, yes: bool) -> None:
    """Make this gallery a door's copy of the fleet's roster. It is made if there is none."""
    from edge.bundle.installed import chosen_bundle
    from edge.fleet import joining
    from edge.fleet.sync_process import require_extra
    from edge.gallery.store import Gallery

    require_extra()
    invitation = joining.read_invitation(invitation_file)
    if not Gallery.exists(gallery):
        Gallery.open_or_create(gallery, chosen_bundle(bundle).manifest.feature_space, key_file=key).close()
    with Gallery.open(gallery, key_file=key) as opened:
        if people := opened.count():
            confirm(f"The {people:,} people here will be refused until the fleet's host has admitted them. Join?", yes)
        joining.join(opened, invitation)
    click.echo(f"joined as {invitation.name!r}: `facelatch run` now syncs. Delete {invitation_file}.")


@click.command()
@bundle_option
@yes_option
@with_gallery
def retrunk(gallery: "Gallery", bundle: Path | None, yes: bool) -> None:
    """Move a door to another bundle's trunk, and load its templates anew."""
    from edge.bundle.installed import chosen_bundle
    from edge.fleet.joining import change_trunk

    space = chosen_bundle(bundle).manifest.feature_space
    confirm("This door will admit nobody until it has loaded the roster again. Go on?", yes)
    change_trunk(gallery, space)
    click.echo("start the terminal with that bundle")


@click.command()
@with_gallery
def sync(gallery: "Gallery") -> None:
    """Publish the host's changes, or follow them at a door, until stopped.

    `facelatch run` and `serve` do this by themselves.
    """
    from edge.fleet.sync_process import require_extra

    require_extra()
    from edge.fleet import service

    service.run(gallery)


def door_status(gallery: "Gallery", as_json: bool) -> bool:
    """Print it, and say whether all is well."""
    from edge.fleet.mirror import invitation_of
    from edge.gallery import lease
    from edge.gallery.lease_watch import LeaseWatch, span
    from edge.system.clock import Clock

    invitation, held = invitation_of(gallery), lease.read(gallery)
    assert held is not None
    watch = LeaseWatch(gallery, Clock(trust="always"))
    age_s, problem = watch.age_s(held), watch.problem()
    facts = {"name": invitation.name, "servers": invitation.credentials.servers, "people": gallery.count()}
    if as_json:
        print_json(facts | {"roster_age_s": age_s, "max_age_s": held.max_age_s, "problem": problem})
    else:
        click.echo(
            f"{invitation.name}, through {', '.join(invitation.credentials.servers)}; people: {facts['people']:,}"
        )
        click.echo(problem or f"the roster was confirmed within the last {span(age_s or 0)}")
    return problem is None
