"""How many people a gallery may hold before its door stops admitting anybody by their face alone."""

import msgspec

from edge.bundle import Bundle
from edge.gallery.thresholds import DEFAULT_FALSE_ACCEPT_RATE, Thresholds
from edge.gallery.vault import Vault

TOO_MANY = (
    "the gallery holds as many people as this bundle can admit by face alone; with one more, the door would ask "
    "everybody for a card"
)
_STATE = "door rules"


class DoorRules(msgspec.Struct, frozen=True, kw_only=True):
    """What enrolment needs to know of the door. Until a terminal has said, it has the default settings."""

    false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE
    attempts: float = 2.0  # the independent tries that one visit is worth
    limited: bool = True  # past the limit it asks everybody for a card, which it does not do now


def declare(gallery: Vault, rules: DoorRules) -> None:
    if rules != _declared(gallery):
        gallery.set_state(_STATE, msgspec.msgpack.encode(rules))


def face_limit(gallery: Vault | None, bundle: Bundle) -> int | None:
    """In people who have a template. None if the door does not mind how many there are."""
    rules = _declared(gallery)
    thresholds = Thresholds(bundle.manifest.calibration, rules.false_accept_rate)
    return thresholds.largest_gallery(rules.attempts) if rules.limited else None


def _declared(gallery: Vault | None) -> DoorRules:
    stored = gallery and gallery.state(_STATE)
    return msgspec.msgpack.decode(stored, type=DoorRules) if stored else DoorRules()
