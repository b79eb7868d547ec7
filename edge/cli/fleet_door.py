"""The `facelatch fleet` commands that are run at a door, and the service that doors and the host share."""

import importlib.util
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge.cli.gallery.common import confirm, with_gallery, yes_option
from edge.cli.options import EXISTING_FILE, bundle_option, gallery_option, key_option, print_json
from edge.errors import ConfigError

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
    from edge.gallery.store import Gallery

    _require_extra()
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
@click.option("--companion", is_flag=True, hidden=True)
@with_gallery
def sync(gallery: "Gallery", companion: bool) -> None:
    """Publish the host's changes, or follow them at a door, until stopped.

    `facelatch run` and `serve` do this by themselves.
    """
    import asyncio
    from contextlib import suppress

    import msgspec

    _require_extra()
    from edge.fleet import service
    from edge.fleet.companion import Vitals

    vitals = Vitals()

    def listen_to_parent() -> None:
        nonlocal vitals
        try:
            # Unbuffered, since a thread inside `sys.stdin` would abort the interpreter's exit.
            with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as lines:
                for line in lines:
                    vitals = msgspec.json.decode(line, type=Vitals)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    async def until_stopped() -> None:
        task = asyncio.ensure_future(service.sync(gallery, lambda: vitals))
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns of nothing whenever a TLS connection ends
    if companion:
        os.nice(10)
        threading.Thread(target=listen_to_parent, daemon=True).start()
    asyncio.run(until_stopped())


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


def _require_extra() -> None:
    if importlib.util.find_spec("nats") is None:
        raise ConfigError("a fleet needs the fleet extra: pip install '.[fleet]'")
