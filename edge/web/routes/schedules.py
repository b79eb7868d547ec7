"""Weekly schedules and holidays. A schedule's name goes in the body or the query, since it may hold a slash."""

from datetime import date

from pydantic import Field

from edge.errors import about
from edge.gallery import schedules
from edge.gallery.editor import Editor
from edge.gallery.records import MAX_GROUPS
from edge.web.errors import WebError
from edge.web.fields import Body
from edge.web.routes.people import Affected
from edge.web.routing import TheCaller, TheServices, guarded_router, needs
from edge.web.services import Services

router = guarded_router("schedules")


class Schedule(Body):
    name: str = Field(examples=["office hours"])
    zone: str = Field(max_length=64, examples=["Europe/Madrid"])
    windows: list[str] = Field(max_length=schedules.MAX_WINDOWS, examples=[["mon-fri 08:00-18:00", "hol 10:00-12:00"]])
    groups: list[str] = Field(
        [], max_length=MAX_GROUPS, description="Their members have these hours. Left out, the stored groups stay."
    )
    revision: int = Field(0, ge=0, description="Unless 0, the change is refused if the stored revision is another.")


class Holiday(Body):
    day: date
    name: str


@router.get("/schedules", openapi_extra=needs("viewer"))
def list_schedules(services: TheServices) -> list[Schedule]:
    return [_shown(schedule) for schedule in services.gallery.schedules()]


@router.post("/schedules", status_code=201, openapi_extra=needs("operator"))
def add_schedule(given: Schedule, services: TheServices, caller: TheCaller) -> Schedule:
    """409 if there is one of this name."""
    return _shown(Editor(services.gallery, caller.actor).put_schedule(_parsed(given, services), new=True))


@router.put("/schedules", openapi_extra=needs("operator"))
def put_schedule(given: Schedule, services: TheServices, caller: TheCaller) -> Schedule:
    """Add a schedule, or replace the one of this name."""
    return _shown(Editor(services.gallery, caller.actor).put_schedule(_parsed(given, services)))


@router.post("/schedules/effect", openapi_extra=needs("operator", "bulk"))
def schedule_effect(given: Schedule, services: TheServices) -> Affected:
    """Whose hours follow this schedule, as it is stored or as it is given. Nothing is changed."""
    new = _parsed(given, services)
    versions = [new, *filter(None, [services.gallery.schedule(new.name)])]
    return Affected.of(person for person in services.gallery.people() if schedules.hours_of(person, versions))


@router.delete("/schedules", status_code=204, openapi_extra=needs("operator"))
def remove_schedule(name: str, services: TheServices, caller: TheCaller) -> None:
    """409 while anybody has it."""
    with services.gallery.transaction(actor=caller.actor):
        if services.gallery.schedule(name) is None:
            raise WebError(404, "there is no such schedule")
        services.gallery.remove_schedule(name)


@router.get("/holidays", openapi_extra=needs("viewer"))
def list_holidays(services: TheServices) -> list[Holiday]:
    return [Holiday(day=day, name=name) for day, name in services.gallery.holidays().items()]


@router.post("/holidays", status_code=201, openapi_extra=needs("operator"))
def add_holiday(holiday: Holiday, services: TheServices, caller: TheCaller) -> Holiday:
    """On it, a schedule admits only by its windows for `hol` and for all seven days. 409 if the day is one already."""
    with services.gallery.transaction(actor=caller.actor):
        holidays = services.gallery.holidays()
        if holiday.day in holidays:
            raise WebError(409, f"that day is a holiday already: {holidays[holiday.day]}", field="day")
        with about("name"):
            services.gallery.set_holidays(holidays | {holiday.day: holiday.name})
    return holiday


@router.delete("/holidays/{day}", status_code=204, openapi_extra=needs("operator"))
def remove_holiday(day: date, services: TheServices, caller: TheCaller) -> None:
    with services.gallery.transaction(actor=caller.actor):
        holidays = services.gallery.holidays()
        if holidays.pop(day, None) is None:
            raise WebError(404, "that day is no holiday")
        services.gallery.set_holidays(holidays)


def _parsed(given: Schedule, services: Services) -> schedules.Schedule:
    with about("name"):
        stored = services.gallery.schedule(given.name)
    groups = stored.groups if stored and "groups" not in given.model_fields_set else tuple(given.groups)
    windows = tuple(map(schedules.Window.parse, given.windows))
    return schedules.Schedule(name=given.name, zone=given.zone, windows=windows, groups=groups, revision=given.revision)


def _shown(schedule: schedules.Schedule) -> Schedule:
    windows, groups = [str(window) for window in schedule.windows], list(schedule.groups)
    return Schedule(name=schedule.name, zone=schedule.zone, windows=windows, groups=groups, revision=schedule.revision)
