"""Moves a gallery to another trunk, from the crops that it kept."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from edge.enrolment.records import EnrolmentError
from edge.gallery.capacity import face_limit
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery
from edge.vision.analyzer import Analyzer
from edge.vision.pictures import decode_picture

_NAMED = 5


def re_embed(
    gallery: Gallery,
    analyzer: Analyzer,
    *,
    drop_uncropped: bool = False,
    allow_large: bool = False,
    advance: Callable[[], None] = lambda: None,
) -> list[Person]:
    """All or nothing. Open the gallery without a feature space; `advance` is called for each person.

    Returns those left without a face, which only `drop_uncropped` allows. Their records stay, to add photos to.
    """
    revision = gallery.revision()
    people, limit = list(gallery.people()), face_limit(gallery, analyzer.bundle)
    if limit is not None and gallery.face_count() > limit and not allow_large:
        raise EnrolmentError(
            f"nothing was changed: this bundle admits at most {limit:,} people by face alone and the gallery has "
            f"{gallery.face_count():,}, so the door would ask everybody for a card; if it may, pass --allow-large"
        )
    if not drop_uncropped and (lacking := [person.name for person in people if _lacks_crops(gallery, person)]):
        more = f" and {len(lacking) - _NAMED:,} more" if len(lacking) > _NAMED else ""
        raise EnrolmentError(
            f"nothing was changed: no crops were kept of {', '.join(lacking[:_NAMED])}{more}; "
            "pass --drop-uncropped, and enrol them again from their photos"
        )
    # The networks run before the write lock is taken, so a revocation is never held up; any change meanwhile makes
    # the swap refuse. Only the new maps wait in memory, and the crops are read again as they are written back.
    renewed: dict[str, dict[str, Template]] = {}
    for person in people:
        if templates := gallery.templates_of(person.id):
            renewed[person.id] = _renew([template for template in templates if template.crop], analyzer)
        advance()

    def with_crops(person_id: str) -> list[Template]:
        new = renewed[person_id]
        return [replace(new[old.id], crop=old.crop) for old in gallery.templates_of(person_id) if old.id in new]

    replacements = ((person_id, with_crops(person_id)) for person_id in renewed)
    gallery.swap_templates(analyzer.bundle.manifest.feature_space, replacements, expected_revision=revision)
    return [person for person in people if renewed.get(person.id) == {}]


def _lacks_crops(gallery: Gallery, person: Person) -> bool:
    """Learned looks have none, and are learned again."""
    return any(template.crop is None and template.origin == "photo" for template in gallery.templates_of(person.id))


def _renew(templates: list[Template], analyzer: Analyzer) -> dict[str, Template]:
    """By the old template's id. A new map gets a new id, so that no cache or door takes it for the old one."""
    if not templates:
        return {}
    crops = np.stack([decode_picture(template.crop or b"", "a kept crop") for template in templates])
    return {
        old.id: replace(
            Template.from_map(new_map, pattern=old.pattern, quality=old.quality, source_digest=old.source_digest),
            created_at=old.created_at,
        )
        for old, new_map in zip(templates, analyzer.enrolment_maps(crops), strict=True)
    }
