"""The audit log: pages of it, a live stream, export and verification."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from fastapi import Depends, Header, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime, BaseModel
from starlette.concurrency import run_in_threadpool

from edge.errors import FacelatchError
from edge.terminal.audit import Filter
from edge.terminal.audit.formats import as_csv, as_json_lines, as_record
from edge.terminal.audit.query import LARGEST
from edge.terminal.events import Detail, Event, EventType, utc_now
from edge.web.guard import TheCaller, TheServices, authorise, guarded_router, needs

POLL_S = 0.2
HEARTBEAT_S = 15.0
LINES_A_CHUNK = 500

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
class Verdict:
    ok: bool
    entries: int
    pruned: int
    problem: str | None


async def _filter(
    types: Annotated[list[EventType], Query(alias="type", default_factory=list)],
    person_id: str | None = None,
    door: str | None = None,
    reason: str | None = None,
    since: AwareDatetime | None = None,
    until: Annotated[AwareDatetime | None, Query(description="Left out itself.")] = None,
) -> Filter:
    return Filter(types=tuple(types), person_id=person_id, door=door, reason=reason, start=since, end=until)


Where = Annotated[Filter, Depends(_filter)]


@router.get("/events", openapi_extra=needs("viewer"))
def list_events(
    where: Where,
    services: TheServices,
    before: Annotated[int | None, Query(ge=1, le=LARGEST)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> Entries:
    page = services.audit.page(where, before=before, limit=limit + 1)
    shown = [Entry.model_validate(as_record(entry)) for entry in page[:limit]]
    return Entries(shown, shown[-1].seq if len(page) > limit else None)


@router.get(
    "/events/stream",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
    openapi_extra=needs("viewer", "streams"),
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
                authorise(request, "viewer")  # a log-out or a revoked token ends the stream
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
    response_class=StreamingResponse,
    responses={200: {"content": {"text/csv": {}, "application/jsonl": {}}}},
    openapi_extra=needs("operator", "bulk"),
)
def export_events(
    where: Where,
    services: TheServices,
    caller: TheCaller,
    form: Annotated[Literal["csv", "jsonl"], Query(alias="format")] = "csv",
) -> StreamingResponse:
    """Every matching entry, oldest first. The export is itself logged."""
    services.audit.append(Event(type="admin", reason="audit_exported", details={"actor": caller.actor}))
    render, media_type = (as_csv, "text/csv") if form == "csv" else (as_json_lines, "application/jsonl")
    headers = {"Content-Disposition": f'attachment; filename="audit-{utc_now():%Y%m%d-%H%M}.{form}"'}
    return StreamingResponse(_chunks(render(services.audit.entries(where))), headers=headers, media_type=media_type)


@router.get("/events/verify", openapi_extra=needs("administrator", "bulk"))
def verify_events(services: TheServices) -> Verdict:
    """Check that no entry was altered, removed or reordered. Noticing a cut-off tail needs `facelatch audit head`."""
    verdict = services.audit.verify()
    return Verdict(verdict.ok, verdict.entries, verdict.pruned, verdict.problem)


def _chunks(lines: Iterator[str]) -> Iterator[str]:
    """Each item costs a trip to a thread."""
    while chunk := "".join(itertools.islice(lines, LINES_A_CHUNK)):
        yield chunk
