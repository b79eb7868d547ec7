"""A fleet's doors and their enrolment requests, on its administration host."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from pydantic import BaseModel, Field

from edge.enrolment.lookalikes import Lookalikes
from edge.fleet import overview
from edge.fleet.admin import Admin
from edge.fleet.registry import Group, Registry
from edge.gallery.records import MAX_GROUPS, Person
from edge.web.errors import WebError
from edge.web.fields import Body
from edge.web.routes.people import Affected
from edge.web.routing import Confirm, TheCaller, TheServices, guarded_router, needs
from edge.web.services import Services

router = guarded_router("fleet")


class DoorGroup(Body):
    name: str
    admits: list[str] | None = Field(max_length=MAX_GROUPS, description="People's groups; null is everybody.")


class Fleet(BaseModel):
    problem: str | None = Field(description="Why changes are not reaching the servers.")
    doors: list[overview.DoorStatus]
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
        return Fleet(
            problem=overview.host_problem(registry),
            doors=overview.doors(registry),
            groups=[DoorGroup.model_validate(group, from_attributes=True) for group in registry.all(Group)],
            requests=overview.requests(registry),
        )


@router.post("/fleet/groups", status_code=204, openapi_extra=needs("administrator"))
def add_door_group(group: DoorGroup, services: TheServices, caller: TheCaller) -> None:
    """409 if there is one of this name."""
    with _registry(services) as registry:
        Admin(registry, caller.actor).set_group(group.name, group.admits, new=True)


@router.post("/fleet/groups/effect", openapi_extra=needs("administrator", "bulk"))
def door_group_effect(group: DoorGroup, services: TheServices) -> GroupEffect:
    """Who would gain and lose this group's doors. Nothing is changed."""
    with _registry(services) as registry:
        stored = registry.group_named(group.name)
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
    if not services.gallery.is_fleet_host:
        raise WebError(409, "this is not a fleet's administration host")
    with Registry(services.gallery) as registry:
        yield registry
