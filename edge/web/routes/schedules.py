"""Weekly schedules. Their names go in the body or the query, since a name may hold a slash."""

from pydantic import Field

from edge.gallery import schedules
from edge.web.errors import WebError
from edge.web.guard import Body, TheCaller, TheSite, guarded_router, needs

router = guarded_router("schedules")


class Schedule(Body):
    name: str = Field(examples=["office hours"])
    zone: str = Field(max_length=64, examples=["Europe/Madrid"])
    windows: list[str] = Field(max_length=schedules.MAX_WINDOWS, examples=[["mon-fri 08:00-18:00"]])
    revision: int = Field(0, ge=0, description="Unless 0, the change is refused if the stored revision is another.")


@router.get("/schedules", openapi_extra=needs("viewer"))
def list_schedules(site: TheSite) -> list[Schedule]:
    return [_shown(schedule) for schedule in site.gallery.schedules()]


@router.put("/schedules", openapi_extra=needs("operator"))
def put_schedule(given: Schedule, site: TheSite, caller: TheCaller) -> Schedule:
    """Add a schedule, or replace the one of this name."""
    windows = tuple(map(schedules.Window.parse, given.windows))
    schedule = schedules.Schedule(name=given.name, zone=given.zone, windows=windows, revision=given.revision)
    with site.gallery.transaction(actor=caller.actor):
        return _shown(site.gallery.put_schedule(schedule))


@router.delete("/schedules", status_code=204, openapi_extra=needs("operator"))
def remove_schedule(name: str, site: TheSite, caller: TheCaller) -> None:
    """409 while anybody has it."""
    with site.gallery.transaction(actor=caller.actor):
        if site.gallery.schedule(name) is None:
            raise WebError(404, "there is no such schedule")
        site.gallery.remove_schedule(name)


def _shown(schedule: schedules.Schedule) -> Schedule:
    windows = [str(window) for window in schedule.windows]
    return Schedule(name=schedule.name, zone=schedule.zone, windows=windows, revision=schedule.revision)
