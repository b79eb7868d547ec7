"""A copy of all that a gallery holds on one person, for their request of access."""

from typing import Any

import msgspec

from edge.gallery.records import utc_now
from edge.gallery.store import Gallery


def export_person(gallery: Gallery, person_id: str) -> dict[str, Any]:
    """Plain JSON values; maps and crops are in Base64. The export is itself logged."""
    with gallery.session(write=True) as session:
        owner, person = session.owner(person_id), gallery.person(person_id)
        assert person is not None
        gallery.log(session, "person_exported", owner)
        return msgspec.to_builtins(
            {
                "format": 1,
                "exported_at": utc_now(),
                "person": person.to_json(),
                "schedule": gallery.schedule(person.schedule) if person.schedule else None,
                "feature_space": gallery.feature_space,
                "templates": gallery.templates_of(person_id),
            }
        )
