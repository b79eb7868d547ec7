"""Changes to a person's record of consent."""

from edge.errors import GalleryError
from edge.gallery.records import Consent, Person, parse_moment, utc_now


def amended_consent(person: Person, given: str | None, reference: str | None, withdraw: bool) -> Consent | None:
    """A date `given` records a new consent. A `reference` of None keeps the old one, and an empty one clears it."""
    old = person.consent
    if given is not None:
        old = Consent(given_at=parse_moment(given))
    elif old is None and reference is not None:
        raise GalleryError("no consent is on record; give its date with --consent-given")
    elif old is None:
        return Consent(given_at=person.enrolled_at, withdrawn_at=utc_now()) if withdraw else None
    return Consent(
        given_at=old.given_at,
        reference=old.reference if reference is None else reference or None,
        withdrawn_at=old.withdrawn_at or (utc_now() if withdraw else None),
    )
