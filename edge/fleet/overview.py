"""The fleet as the host last saw it, for `fleet status` and the console."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cache
from typing import Literal

from edge.fleet.ledger import Ledger
from edge.fleet.registry import Door, Group, Pulse, Registry, Request, Sighting
from edge.fleet.wire import COPY_PROBLEM
from edge.gallery import schema
from edge.gallery.records import utc_now

SILENT_S = 180.0  # three reports
STOPPED_S = 60.0

State = Literal["ok", "invited", "silent", "stale", "other_trunk", "behind", "faulty", "revoking", "revoked"]


# Dataclasses, so that the HTTP API can describe them.
@dataclass(frozen=True, kw_only=True)
class DoorStatus:
    id: str
    name: str
    group: str
    state: State
    seen_at: datetime | None = None
    confirmed_at: datetime | None = None  # its roster, as of its last report
    lag: int | None = None  # records that it has yet to apply
    people: int | None = None
    unsent_events: int | None = None
    bundle: str | None = None
    release: str | None = None
    other_trunk: bool = False
    admits_until: datetime | None = None  # a revoked door that has not heard so
    problems: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class EnrolmentRequest:
    id: str
    name: str
    door: str
    at: datetime
    templates: int
    card: str | None
    external_id: str | None
    door_admits: tuple[str, ...] | None  # the groups that would let them in at that door; None is any


def host_problem(registry: Registry) -> str | None:
    if registry.gallery.is_copy:
        return COPY_PROBLEM
    pulse = registry.get(Pulse)
    if pulse is None or (utc_now() - pulse.at).total_seconds() > STOPPED_S:
        return "nothing is being published: run `facelatch fleet sync` or `facelatch serve` on this host"
    return pulse.problem


def doors(registry: Registry) -> list[DoorStatus]:
    ledger, now = Ledger(registry), utc_now()
    waiting, behind = cache(ledger.waiting), cache(ledger.behind)
    groups = {group.id: group.name for group in registry.all(Group)}
    sightings = {sighting.id: sighting for sighting in registry.all(Sighting)}
    space, max_age_s = registry.gallery.feature_space, registry.settings.max_age_s

    def status(door: Door) -> DoorStatus:
        known = DoorStatus(id=door.id, name=door.name, group=groups.get(door.group, ""), state="invited")
        if door.id not in sightings:
            return replace(known, state="revoked" if door.revoked else "invited")
        seen_at, report = sightings[door.id].at, sightings[door.id].report
        if door.revoked:
            until = sightings[door.id].admits_until or seen_at + timedelta(seconds=max_age_s)
            if report.revoked or until <= now:
                return replace(known, state="revoked")
            problem = f"it has not heard that it is revoked, and can admit people until {until:%Y-%m-%d %H:%M} UTC"
            return replace(
                known, state="revoking", seen_at=seen_at, admits_until=until, problems={"revocation": problem}
            )
        problems = dict(report.problems) if report.bundle else {"terminal": "no terminal is running"}
        if report.gallery_format < schema.FORMAT.version:
            problems["release"] = "upgrade it: it applies neither groups' hours nor holidays"
        lag = waiting(door.group) + behind(door.group, report.cursor)
        findings: dict[State, object] = {
            "stale": report.confirmed_at and (now - report.confirmed_at).total_seconds() > max_age_s,
            "silent": (now - seen_at).total_seconds() > SILENT_S,
            "other_trunk": report.feature_space != space,
            "behind": lag or report.confirmed_at is None,
            "faulty": problems,
            "ok": True,
        }
        return replace(
            known,
            state=next(state for state, found in findings.items() if found),
            seen_at=seen_at,
            confirmed_at=report.confirmed_at,
            lag=lag,
            people=report.people,
            unsent_events=report.unsent_events,
            bundle=report.bundle,
            release=report.release,
            other_trunk=report.feature_space != space,
            problems=problems,
        )

    return sorted(map(status, registry.all(Door)), key=lambda door: (door.state == "revoked", door.group, door.name))


def requests(registry: Registry) -> list[EnrolmentRequest]:
    return [
        EnrolmentRequest(
            id=request.id,
            name=request.enrolment.person.name,
            door=door.name,
            at=request.at,
            templates=len(request.enrolment.templates),
            card=request.enrolment.person.card,
            external_id=request.enrolment.person.external_id,
            door_admits=group.admits,
        )
        for request in registry.all(Request)
        if request.enrolment
        and (door := registry.get(Door, request.door))
        and (group := registry.get(Group, door.group))
    ]
