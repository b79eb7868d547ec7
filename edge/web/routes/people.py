"""People and their templates. Enrolment is in `faces`."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import BaseModel, Field, computed_field

from edge.bundle.patterns import blocks_of, describe
from edge.gallery import records
from edge.gallery.editor import Edit, Editor
from edge.gallery.export import export_person
from edge.gallery.schedules import hours_of
from edge.terminal.audit import Filter
from edge.terminal.audit.formats import as_record
from edge.web.errors import WebError
from edge.web.fields import Body
from edge.web.routing import Confirm, TheCaller, TheServices, attachment, guarded_router, needs
from edge.web.services import Services

NAMES_SHOWN = 20
BULK_BYTES = 4_000_000  # the ids of 100,000 people

router = guarded_router("people")


class Consent(BaseModel):
    given_at: datetime
    reference: str | None
    withdrawn_at: datetime | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def given_on(self) -> date:
        """The day as it was entered, whatever the reader's zone."""
        return self.given_at.astimezone().date()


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
    suspension: str | None = Field(description="Why, if an import or a restore suspended them.")
    long_unlock: bool
    without_face: records.WithoutFace | None
    has_pin: bool
    enrolled_at: datetime
    revision: int
    hours: list[str] | None = Field(description="Their own schedule, or else their groups'. Null is at all hours.")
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
    origin: records.Origin
    expires_at: datetime | None  # of a look that the door learned


@dataclass(frozen=True)
class Affected:
    names: list[str]  # of the first few
    total: int

    @classmethod
    def of(cls, people: Iterable[records.Person]) -> "Affected":
        names = sorted(person.name for person in people)
        return cls(names[:NAMES_SHOWN], len(names))


class Changes(Body):
    """Only the fields that are sent change, and null or an empty text clears one.

    A date is ISO 8601, in the terminal's zone unless it names one.
    """

    groups: list[str] = Field([])
    schedule: str | None = None
    valid_from: str | None = Field(None, examples=["2030-01-01"])
    valid_until: str | None = Field(None, description="A bare date is their last day.")
    retain_until: str | None = Field(None, description="They are erased after it.")
    long_unlock: bool = False

    def as_edit(self) -> Edit:
        return Edit(**self.model_dump(exclude_unset=True, include=set(Edit.__struct_fields__)))


class Details(Changes):
    external_id: str | None = None
    card: str | None = Field(None, examples=["123/45678"])
    without_face: records.WithoutFace | Literal[""] | None = Field(None, description="What else opens the door.")
    pin: str | None = Field(None, description="For `card_and_pin`. It is stored as a hash.")
    consent_given: str | None = None
    consent_reference: str | None = None


class PersonEdit(Details):
    name: str = ""
    suspended: bool = False
    withdraw_consent: bool = Field(False, description="Shuts them out at once.")
    revision: int | None = Field(None, description="If given, the edit is refused when the stored revision is another.")
    note: str | None = Field(None, description="Why; kept in the audit log, and erased with the person.")


class BulkEdit(Changes):
    ids: list[str] = Field(min_length=1)
    add_groups: list[str] = Field([])
    remove_groups: list[str] = Field([])
    suspended: bool = False
    note: str | None = None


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
    return People(_shown(services, page.people), page.total)


@router.get("/people/{person_id}", openapi_extra=needs("viewer"))
def get_person(person_id: str, services: TheServices) -> Person:
    return _shown(services, [Editor(services.gallery).person(person_id)])[0]


@router.patch("/people", openapi_extra=needs("operator", "bulk", BULK_BYTES))
def edit_people(edit: BulkEdit, services: TheServices, caller: TheCaller, confirm: Confirm = False) -> Affected:
    """All or nothing. Shutting out more than a tenth of those who have access needs confirming."""
    editor = Editor(services.gallery, caller.actor, edit.note, confirmed=confirm)
    return Affected.of(editor.edit_many(edit.ids, edit.as_edit()))


@router.patch("/people/{person_id}", openapi_extra=needs("operator"))
def edit_person(person_id: str, edit: PersonEdit, services: TheServices, caller: TheCaller) -> Person:
    editor = Editor(services.gallery, caller.actor, edit.note)
    return _shown(services, [editor.edit(person_id, edit.as_edit(), revision=edit.revision)])[0]


@router.delete("/people/{person_id}", status_code=204, openapi_extra=needs("administrator"))
def erase_person(person_id: str, services: TheServices, caller: TheCaller) -> None:
    """For good: restoring a backup does not bring them back."""
    Editor(services.gallery, caller.actor).erase(person_id)
    services.imports.tidy()


@router.post("/people/{person_id}/export", openapi_extra=needs("administrator"))
def export(person_id: str, response: Response, services: TheServices, caller: TheCaller) -> dict[str, Any]:
    """All that the gallery and the log hold on one person, unencrypted, for their request of access."""
    with services.gallery.transaction(actor=caller.actor):
        exported = export_person(services.gallery, person_id)
    exported["events"] = [as_record(entry) for entry in services.audit.entries(Filter(person_id=person_id))]
    response.headers.update(attachment(f"{exported['person']['id']}.json"))
    return exported


@router.get("/people/{person_id}/templates", openapi_extra=needs("viewer"))
def list_templates(person_id: str, services: TheServices) -> list[Template]:
    return [
        Template(
            id=one.id,
            occluded_blocks=blocks_of(one.pattern),
            covered=describe(one.pattern),
            quality=one.quality,
            has_crop=bool(one.crop),
            created_at=one.created_at,
            origin=one.origin,
            expires_at=one.expires_at,
        )
        for one in services.gallery.templates_of(Editor(services.gallery).person(person_id).id)
    ]


@router.delete("/people/{person_id}/templates/{template_id}", status_code=204, openapi_extra=needs("operator"))
def remove_template(person_id: str, template_id: str, services: TheServices, caller: TheCaller) -> None:
    if all(entry.id != template_id for entry in services.gallery.template_entries(person_id)):
        raise WebError(404, "this person has no such template")
    Editor(services.gallery, caller.actor).remove_template(template_id)


def _shown(services: Services, people: list[records.Person]) -> list[Person]:
    answers, schedules = services.access.why_each_barred(people), services.gallery.schedules()
    return [
        Person(
            **person.to_json(),
            hours=None if (hours := hours_of(person, schedules)) is None else [schedule.name for schedule in hours],
            access=barred.value if barred else "allowed",
        )
        for person, barred in zip(people, answers, strict=True)
    ]
