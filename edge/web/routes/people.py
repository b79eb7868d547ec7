"""People and their templates. Enrolment is in `faces`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import msgspec
from fastapi import Query, Response
from pydantic import BaseModel, Field

from edge.bundle.patterns import blocks_of, describe
from edge.gallery import records
from edge.gallery.consent import amended_consent
from edge.gallery.export import export_person
from edge.gallery.store import Gallery
from edge.gallery.vault import UnknownPersonError
from edge.web.errors import WebError
from edge.web.guard import Body, TheCaller, TheServices, guarded_router, needs

DATES = ("valid_from", "valid_until", "retain_until")

router = guarded_router("people")


class Consent(BaseModel):
    given_at: datetime
    reference: str | None
    withdrawn_at: datetime | None


class Person(BaseModel):
    id: str
    name: str
    external_id: str | None
    card: str | None
    groups: list[str]
    valid_from: datetime | None
    valid_until: datetime | None = Field(description="The first moment that is no longer valid.")
    schedule: str | None
    consent: Consent | None
    retain_until: datetime | None
    suspended: bool
    long_unlock: bool
    enrolled_at: datetime
    revision: int
    access: str = Field(description="`allowed`, or why they would be refused now.")


@dataclass(frozen=True)
class People:
    people: list[Person]
    total: int


@dataclass(frozen=True)
class Template:
    id: str
    occluded_blocks: list[int]
    covered: str
    quality: float
    has_crop: bool
    created_at: datetime


class Details(Body):
    """Null or an empty text clears a field. A date is ISO 8601, in the terminal's zone unless it names one."""

    external_id: str | None = None
    card: str | None = Field(None, examples=["123/45678"])
    groups: list[str] = Field([])
    schedule: str | None = None
    valid_from: str | None = Field(None, examples=["2030-01-01"])
    valid_until: str | None = Field(None, description="A bare date is their last day.")
    retain_until: str | None = Field(None, description="They are erased after it.")
    long_unlock: bool = False
    consent_given: str | None = None
    consent_reference: str | None = None

    def fields_of_person(self) -> dict[str, Any]:
        """Those that were given, less consent."""
        given = self.model_dump(exclude_unset=True, include=set(records.Person.__struct_fields__) - {"revision"})
        for field in given.keys() & {"external_id", "card", "schedule", *DATES}:
            text = (given[field] or "").strip() or None
            given[field] = records.parse_moment(text, end=field != "valid_from") if text and field in DATES else text
        if given.get("retain_until") and given["retain_until"] <= records.utc_now():
            raise WebError(422, "that retention date has passed")
        return given


class Edit(Details):
    """Only the fields that are sent change."""

    name: str = ""
    suspended: bool = False
    withdraw_consent: bool = Field(False, description="Shuts them out at once.")
    revision: int | None = Field(None, description="If given, the edit is refused when the stored revision is another.")
    note: str | None = Field(None, description="Why; kept in the audit log, and erased with the person.")


@router.get("/people", openapi_extra=needs("viewer"))
def list_people(
    services: TheServices,
    q: Annotated[str, Query(max_length=records.MAX_TEXT, description="Part of a name, external id or card.")] = "",
    group: str = "",
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> People:
    """A page, by name. Case and accents do not matter."""
    page = services.gallery.search(q, group=group.strip() or None, offset=offset, limit=limit)
    with services.gallery.snapshot():
        return People([_shown(services.gallery, person) for person in page.people], page.total)


@router.get("/people/{person_id}", openapi_extra=needs("viewer"))
def get_person(person_id: str, services: TheServices) -> Person:
    return _shown(services.gallery, stored_person(services.gallery, person_id))


@router.patch("/people/{person_id}", openapi_extra=needs("operator"))
def edit_person(person_id: str, edit: Edit, services: TheServices, caller: TheCaller) -> Person:
    gallery, changes = services.gallery, edit.fields_of_person()
    with gallery.transaction(actor=caller.actor, note=edit.note):
        person = stored_person(gallery, person_id)
        reference = (edit.consent_reference or "") if "consent_reference" in edit.model_fields_set else None
        consent = amended_consent(person, edit.consent_given or None, reference, edit.withdraw_consent)
        revision = person.revision if edit.revision is None else edit.revision
        return _shown(gallery, gallery.update_person(person.replace(**changes, consent=consent, revision=revision)))


@router.delete("/people/{person_id}", status_code=204, openapi_extra=needs("administrator"))
def erase_person(person_id: str, services: TheServices, caller: TheCaller) -> None:
    """For good: restoring a backup does not bring them back."""
    with services.gallery.transaction(actor=caller.actor):
        services.gallery.erase(person_id)


@router.post("/people/{person_id}/export", openapi_extra=needs("administrator"))
def export(person_id: str, response: Response, services: TheServices, caller: TheCaller) -> dict[str, Any]:
    """All that the gallery holds on one person, unencrypted, for their request of access."""
    with services.gallery.transaction(actor=caller.actor):
        exported = export_person(services.gallery, person_id)
    response.headers["Content-Disposition"] = f'attachment; filename="{exported["person"]["id"]}.json"'
    return exported


@router.get("/people/{person_id}/templates", openapi_extra=needs("viewer"))
def list_templates(person_id: str, services: TheServices) -> list[Template]:
    return [
        Template(one.id, blocks_of(one.pattern), describe(one.pattern), one.quality, bool(one.crop), one.created_at)
        for one in services.gallery.templates_of(stored_person(services.gallery, person_id).id)
    ]


@router.delete("/people/{person_id}/templates/{template_id}", status_code=204, openapi_extra=needs("operator"))
def remove_template(person_id: str, template_id: str, services: TheServices, caller: TheCaller) -> None:
    with services.gallery.transaction(actor=caller.actor):
        if all(entry.id != template_id for entry in services.gallery.roster(person_id)):
            raise WebError(404, "this person has no such template")
        services.gallery.remove_template(template_id)


def stored_person(gallery: Gallery, person_id: str) -> records.Person:
    if (person := gallery.person(person_id)) is None:
        raise UnknownPersonError(person_id)
    return person


def _shown(gallery: Gallery, person: records.Person) -> Person:
    barred = gallery.why_barred(person, records.utc_now())
    return Person(**msgspec.to_builtins(person, builtin_types=[datetime]), access=barred.value if barred else "allowed")
