"""Marks a gallery as a door's copy of a fleet's roster, and says when the host last vouched for it."""

from datetime import datetime

import msgspec

from edge.gallery.vault import Vault

WEEK_S = 7 * 86_400.0
REGISTRY_FILE = "fleet.db"  # in the folder of a gallery that is the host
STATE = "fleet lease"
ITEM = "fleet item "  # before the id of each person who is the fleet's, not this door's own


class Lease(msgspec.Struct, frozen=True):
    generation: str  # of the gallery: a restore voids the lease
    max_age_s: float = WEEK_S
    confirmed_at: datetime | None = None  # by the host's clock
    nonce: str = ""  # differs from one confirmation to the next
    revoked: bool = False


def read(gallery: Vault) -> Lease | None:
    stored = gallery.state(STATE)
    return None if stored is None else msgspec.msgpack.decode(stored, type=Lease)


def write(gallery: Vault, lease: Lease) -> None:
    gallery.set_state(STATE, msgspec.msgpack.encode(lease))
