"""Weekly schedules. Their names go in the body or the query, since a name may hold a slash."""

from pydantic import Field

from edge.gallery import schedules
from edge.web.errors import WebError
from edge.web.guard import Body, TheCaller, TheServices, guarded_router, needs

router = guarded_router("schedules")


class Schedule(Body):
    name: str = Field(examples=["office hours"])
    zone: str = Field(max_length=64, examples=["Europe/Madrid"])
    windows: list[str] = Field(max_length=schedules.MAX_WINDOWS, examples=[["mon-fri 08:00-18:00"]])
    revision: int = Field(0, ge=0, description="Unless 0, the change is refused if the stored revision is another.")


@router.get("/schedules", openapi_extra=needs("viewer"))
def list_schedules(services: TheServices) -> list[Schedule]:
    return [_shown(schedule) for schedule in services.gallery.schedules()]


@router.put("/schedules", openapi_extra=needs("operator"))
def put_schedule(given: Schedule, services: TheServices, caller: TheCaller) -> Schedule:
    """Add a schedule, or replace the one of this name."""
    windows = tuple(map(schedules.Window.parse, given.windows))
    schedule = schedules.Schedule(name=given.name, zone=given.zone, windows=windows, revision=given.revision)
    with services.gallery.transaction(actor=caller.actor):
        return _shown(services.gallery.put_schedule(schedule))


@router.delete("/schedules", status_code=204, openapi_extra=needs("operator"))
def remove_schedule(name: str, services: TheServices, caller: TheCaller) -> None:
    """409 while anybody has it."""
    with services.gallery.transaction(actor=caller.actor):
        if services.gallery.schedule(name) is None:
            raise WebError(404, "there is no such schedule")
        services.gallery.remove_schedule(name)


def _shown(schedule: schedules.Schedule) -> Schedule:
    windows = [str(window) for window in schedule.windows]
    return Schedule(name=schedule.name, zone=schedule.zone, windows=windows, revision=schedule.revision)
