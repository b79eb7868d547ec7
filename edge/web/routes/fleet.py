"""A fleet's doors and their enrolment requests, on its administration host."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime

import msgspec
from pydantic import BaseModel, Field

from edge.enrolment.lookalikes import Lookalikes
from edge.fleet import overview
from edge.fleet.admin import Admin
from edge.fleet.registry import Group, Registry
from edge.gallery.records import MAX_GROUPS, Person, clean_text
from edge.web.errors import WebError
from edge.web.fields import Body
from edge.web.routes.people import Affected
from edge.web.routing import Confirm, TheCaller, TheServices, guarded_router, needs
from edge.web.services import Services

router = guarded_router("fleet")


class FleetDoor(BaseModel):
    id: str
    name: str
    group: str
    state: overview.State
    seen_at: datetime | None
    confirmed_at: datetime | None = Field(description="When the host last vouched for its roster.")
    lag: int | None = Field(description="Records that it has yet to apply.")
    people: int | None
    unsent_events: int | None
    bundle: str | None
    release: str | None
    other_trunk: bool = Field(description="It takes no templates while this is so.")
    admits_until: datetime | None = Field(description="Of a revoked door that has not heard so.")
    problems: dict[str, str]


class DoorGroup(Body):
    name: str
    admits: list[str] | None = Field(max_length=MAX_GROUPS, description="People's groups; null is everybody.")


class Fleet(BaseModel):
    problem: str | None = Field(description="Why changes are not reaching the servers.")
    doors: list[FleetDoor]
    groups: list[DoorGroup]
    requests: list[overview.EnrolmentRequest]


class GroupEffect(BaseModel):
    gain: Affected
    lose: Affected


class Approval(Body):
    groups: list[str] = Field(max_length=MAX_GROUPS)
    allow_lookalike: str | None = Field(None, description="Why a face that matches somebody else's is to be taken.")


@router.get("/fleet", openapi_extra=needs("viewer"))
def show_fleet(services: TheServices) -> Fleet:
    """409 unless this is a fleet's administration host, as for the rest of /fleet."""
    with _registry(services) as registry:
        facts = {
            "problem": overview.host_problem(registry),
            "doors": overview.doors(registry),
            "groups": [{"name": group.name, "admits": group.admits} for group in registry.all(Group)],
            "requests": overview.requests(registry),
        }
    return Fleet.model_validate(msgspec.to_builtins(facts))


@router.post("/fleet/groups", status_code=204, openapi_extra=needs("administrator"))
def add_door_group(group: DoorGroup, services: TheServices, caller: TheCaller) -> None:
    """409 if there is one of this name."""
    with _registry(services) as registry:
        Admin(registry, caller.actor).set_group(group.name, group.admits, new=True)


@router.post("/fleet/groups/effect", openapi_extra=needs("administrator", "bulk"))
def door_group_effect(group: DoorGroup, services: TheServices) -> GroupEffect:
    """Who would gain and lose this group's doors. Nothing is changed."""
    name = clean_text(group.name, "a door group's name")
    with _registry(services) as registry:
        stored = next((one for one in registry.all(Group) if one.name == name), None)
    before, after = _admitted(stored.admits if stored else (), services), _admitted(group.admits, services)
    return GroupEffect(
        gain=Affected.of(after[key] for key in after.keys() - before),
        lose=Affected.of(before[key] for key in before.keys() - after),
    )


@router.put("/fleet/groups", status_code=204, openapi_extra=needs("administrator"))
def put_door_group(group: DoorGroup, services: TheServices, caller: TheCaller) -> None:
    """Add a door group, or change whom the one of this name admits."""
    with _registry(services) as registry:
        Admin(registry, caller.actor).set_group(group.name, group.admits, confirmed=True)


@router.delete("/fleet/doors/{door_id}", status_code=204, openapi_extra=needs("administrator"))
def revoke_door(door_id: str, services: TheServices, caller: TheCaller) -> None:
    """Shut a door out for good. Its group and their people get new keys."""
    with _registry(services) as registry:
        Admin(registry, caller.actor).revoke_door(door_id)


@router.post("/fleet/requests/{request_id}", status_code=204, openapi_extra=needs("operator", "faces"))
def approve_request(
    request_id: str, approval: Approval, services: TheServices, caller: TheCaller, confirm: Confirm = False
) -> None:
    """Enrol the person, under the request's id. 422 if the face is somebody else's."""
    with _registry(services) as registry, closing(Lookalikes.on_cpu(services.gallery, services.bundle)) as lookalikes:
        requests = Admin(registry, caller.actor).requests
        requests.approve(request_id, approval.groups, lookalikes, approval.allow_lookalike, confirm)


@router.delete("/fleet/requests/{request_id}", status_code=204, openapi_extra=needs("operator"))
def reject_request(request_id: str, services: TheServices, caller: TheCaller) -> None:
    with _registry(services) as registry:
        Admin(registry, caller.actor).reject(request_id)


def _admitted(groups: Sequence[str] | None, services: Services) -> dict[str, Person]:
    pages = (services.gallery.search(group=group, limit=None) for group in ([None] if groups is None else groups))
    return {person.id: person for page in pages for person in page.people}


@contextmanager
def _registry(services: Services) -> Iterator[Registry]:
    if not Registry.exists(services.gallery.folder):
        raise WebError(409, "this is not a fleet's administration host")
    with Registry(services.gallery) as registry:
        yield registry
