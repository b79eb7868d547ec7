"""What is done at a door: joining a fleet, and moving to another trunk."""

import ssl
from pathlib import Path

import msgspec
from msgspec import msgpack

from edge.fleet.certificates import client_context
from edge.fleet.mirror import ACTOR, INVITATION, PLACE, Mirror, Place
from edge.fleet.outbox import Outbox
from edge.fleet.servers import Address
from edge.fleet.wire import FleetError, Invitation
from edge.gallery import lease
from edge.gallery.store import Gallery
from edge.terminal.audit import AuditLog

MAX_INVITATION_BYTES = 1 << 16


def read_invitation(path: Path) -> Invitation:
    try:
        with path.open(encoding="utf-8-sig") as file:
            invitation = msgspec.json.decode(file.read(MAX_INVITATION_BYTES), type=Invitation)
        client_context(invitation.credentials)
    except (msgspec.DecodeError, ValueError, TypeError, ssl.SSLError, RecursionError) as error:
        raise FleetError(f"{path} is not an invitation from `facelatch fleet invite`: {error}") from None
    for server in invitation.credentials.servers:
        Address.parse(server)
    return invitation


def join(gallery: Gallery, invitation: Invitation) -> None:
    """From now on, whoever was enrolled here is a request, and the door admits nobody until a confirmation arrives."""
    if gallery.is_fleet_host:
        raise FleetError(f"{gallery.folder} is a fleet's administration host, and cannot also be one of its doors")
    with AuditLog(gallery) as audit, gallery.session(write=True) as session:
        if lease.read(gallery):
            mirror = Mirror(gallery)
            if mirror.invitation == invitation:
                return
            mirror.give_up()
        gallery.set_state(INVITATION, msgpack.encode(invitation))
        gallery.set_state(PLACE, msgpack.encode(Place(generation=gallery.generation())))
        lease.write(gallery, lease.Lease(gallery.generation()))
        Outbox.begin(audit)
        gallery.log(session, "fleet_joined", None, {"name": invitation.name})


def change_trunk(gallery: Gallery, feature_space: str) -> None:
    """Drop every template. The next sync reads the roster again, and takes those that fit."""
    Mirror(gallery)
    with gallery.mirroring(ACTOR):
        gallery.swap_templates(feature_space, [(person.id, ()) for person in gallery.people()])
