"""The audit log: pages of it, a live stream, export and verification."""

import asyncio
import heapq
import itertools
import operator
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from fastapi import Depends, Header, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from edge.errors import FacelatchError, about
from edge.gallery.records import MAX_TEXT, parse_moment, utc_now
from edge.gallery.store import Gallery
from edge.terminal.audit import Filter
from edge.terminal.audit.formats import as_csv, as_json_lines, as_record
from edge.terminal.audit.query import LARGEST
from edge.terminal.events import Detail, Event, EventType
from edge.web.errors import WebError
from edge.web.routing import TheCaller, TheServices, attachment, authenticate, guarded_router, needs, replies_with

POLL_S = 0.2
HEARTBEAT_S = 15.0
LINES_A_CHUNK = 500
MAX_PEOPLE = 50  # in one filter
_SEQ = operator.attrgetter("seq")

router = guarded_router("events")


class Entry(BaseModel):
    seq: int
    type: EventType
    time: datetime
    door: str
    reason: str
    person_id: str | None
    name: str | None
    frame: int | None
    details: dict[str, Detail]
    erased: bool


@dataclass(frozen=True)
class Entries:
    events: list[Entry]  # newest first
    next: int | None  # pass it as `before` for older ones


@dataclass(frozen=True)
class LogCheck:
    ok: bool
    entries: int
    pruned: int
    problem: str | None


def _filters(
    services: TheServices,
    types: Annotated[list[EventType], Query(alias="type", default_factory=list)],
    person_id: str | None = None,
    person: Annotated[str, Query(max_length=MAX_TEXT, description="Part of a name.")] = "",
    door: str | None = None,
    reason: str | None = None,
    since: Annotated[str, Query(description="An ISO date or time, in the terminal's zone unless it names one.")] = "",
    until: Annotated[str, Query(description="A time is left out itself, and a bare date is included.")] = "",
) -> list[Filter]:
    """One for each person who is asked for."""
    with about("since"):
        start = parse_moment(since) if since else None
    with about("until"):
        end = parse_moment(until, end=True) if until else None
    ids = _ids_of(person, services.gallery) if person.strip() and not person_id else [person_id]
    return [Filter(types=tuple(types), person_id=one, door=door, reason=reason, start=start, end=end) for one in ids]


def _ids_of(name: str, gallery: Gallery) -> list[str | None]:
    found = gallery.search(name, limit=MAX_PEOPLE)
    if found.total > MAX_PEOPLE:
        raise WebError(422, f"more than {MAX_PEOPLE} people fit; give more of the name", field="person")
    return [person.id for person in found.people]


Filters = Annotated[list[Filter], Depends(_filters)]


@router.get("/events", openapi_extra=needs("viewer", auditor=True))
def list_events(
    filters: Filters,
    services: TheServices,
    before: Annotated[int | None, Query(ge=1, le=LARGEST)] = None,
    after: Annotated[int, Query(ge=0, le=LARGEST)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> Entries:
    if len(filters) > 1 and not before:  # one end for all, or an entry could slip in between two queries
        before = last.seq + 1 if (last := services.audit.last()) else 1
    pages = (services.audit.page(where, before=before, after=after, limit=limit + 1) for where in filters)
    page = sorted(itertools.chain(*pages), key=_SEQ, reverse=True)
    shown = [Entry.model_validate(as_record(entry)) for entry in page[:limit]]
    return Entries(shown, shown[-1].seq if len(page) > limit else None)


@router.get(
    "/events/stream", openapi_extra=needs("viewer", "streams", auditor=True), **replies_with("text/event-stream")
)
def stream_events(
    request: Request,
    services: TheServices,
    after: Annotated[int | None, Query(ge=0, le=LARGEST, description="An entry's `seq` [the latest].")] = None,
    seconds: Annotated[float | None, Query(ge=0, description="End after this long [never].")] = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=LARGEST)] = None,
) -> StreamingResponse:
    """Server-sent events, each an entry with its `seq` as id. A client that reconnects misses none."""
    start = after if last_event_id is None else last_event_id
    if start is None:
        start = last.seq if (last := services.audit.last()) else 0

    async def messages(seq: int) -> AsyncIterator[bytes]:
        began_at = spoke_at = time.monotonic()
        yield b"retry: 1000\nid: %d\n\n" % seq
        while not services.closing.is_set():
            try:
                authenticate(request)  # a log-out or a revoked token ends the stream
                entries = await run_in_threadpool(services.audit.since, seq)
            except FacelatchError:
                return  # the client reconnects, and is then told why
            if entries or time.monotonic() - spoke_at > HEARTBEAT_S:
                lines = (b"id: %d\ndata: %b\n\n" % (one.seq, msgspec.json.encode(as_record(one))) for one in entries)
                yield b"".join(lines) or b":\n\n"
                seq, spoke_at = entries[-1].seq if entries else seq, time.monotonic()
            if seconds is not None and time.monotonic() - began_at >= seconds:
                return
            await asyncio.sleep(POLL_S)

    return StreamingResponse(messages(start), media_type="text/event-stream")


@router.get(
    "/events/export",
    openapi_extra=needs("operator", "bulk", auditor=True),
    **replies_with("text/csv", "application/jsonl"),
)
def export_events(
    filters: Filters,
    services: TheServices,
    caller: TheCaller,
    form: Annotated[Literal["csv", "jsonl"], Query(alias="format")] = "csv",
) -> StreamingResponse:
    """Every matching entry, oldest first. The export is itself logged."""
    services.audit.append(Event(type="admin", reason="audit_exported", details={"actor": caller.actor}))
    render, media_type = (as_csv, "text/csv") if form == "csv" else (as_json_lines, "application/jsonl")
    headers = attachment(f"audit-{utc_now():%Y%m%d-%H%M}.{form}")
    entries = heapq.merge(*map(services.audit.entries, filters), key=_SEQ)
    return StreamingResponse(_chunks(render(entries)), headers=headers, media_type=media_type)


@router.get("/events/verify", openapi_extra=needs("administrator", "bulk", auditor=True))
def verify_events(services: TheServices) -> LogCheck:
    """Check that no entry was altered, removed or reordered. It also notices a deleted or shortened log."""
    found = services.audit.verify()
    return LogCheck(found.ok, found.entries, found.pruned, found.problem)


def _chunks(lines: Iterator[str]) -> Iterator[str]:
    """Each item costs a trip to a thread."""
    while chunk := "".join(itertools.islice(lines, LINES_A_CHUNK)):
        yield chunk
