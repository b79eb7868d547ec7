"""Bulk import: create one, put its files, run it dry, then run it for real."""

import io
from collections import Counter
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Request, Response
from starlette.concurrency import run_in_threadpool

from edge.enrolment import Outcome
from edge.enrolment.report import CsvReport
from edge.enrolment.staff_list.columns import HEADINGS
from edge.web.imports import Import, ImportOptions, Stage
from edge.web.routing import (
    PHOTO_BYTES,
    Confirm,
    TheCaller,
    TheServices,
    attachment,
    guarded_router,
    needs,
    replies_with,
)

_BINARY_BODY = {
    "requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}

router = guarded_router("imports")


@dataclass(frozen=True)
class Progress:
    id: str
    stage: Stage
    options: ImportOptions | None  # of the latest run
    files: int
    total: int  # people in the upload, once it has been read
    people: dict[str, int]  # so far, by status
    changed: int  # people who are added or changed, be it by a row that is refused
    incomplete: int  # people with any refusal, be it of one photo
    ignored_columns: list[str]
    unknown_columns: list[str]  # these stop the import until `columns` names them
    unknown_statuses: list[str]  # and these until `statuses` does
    column_fields: list[str]  # what a column can hold
    question: str | None  # why the real run needs `confirm`
    error: str | None


@router.get("/imports", openapi_extra=needs("operator"))
def list_imports(services: TheServices) -> list[Progress]:
    return [_progress(one) for one in services.imports.all()]


@router.post("/imports", status_code=201, openapi_extra=needs("operator"))
def create_import(services: TheServices) -> Progress:
    return _progress(services.imports.create())


@router.put(
    "/imports/{import_id}/files",
    status_code=204,
    openapi_extra=needs("operator", "uploads", PHOTO_BYTES) | _BINARY_BODY,
)
async def put_file(
    import_id: str,
    path: Annotated[str, Query(max_length=1000, examples=["Grace Hopper/1.jpg"], description="Within the import.")],
    request: Request,
    services: TheServices,
) -> None:
    """The body is the file: a photo or the staff list."""
    found = await run_in_threadpool(services.imports.find, import_id)
    await run_in_threadpool(found.add, path, await request.body())


@router.post("/imports/{import_id}/run", status_code=202, openapi_extra=needs("operator"))
def run_import(
    import_id: str, options: ImportOptions, services: TheServices, caller: TheCaller, confirm: Confirm = False
) -> Progress:
    """It runs in the background. After a dry run, only the same files and options run for real (else 409)."""
    return _progress(services.imports.start(import_id, options, caller.actor, confirm))


@router.get("/imports/{import_id}", openapi_extra=needs("operator"))
def get_import(import_id: str, services: TheServices) -> Progress:
    return _progress(services.imports.find(import_id))


@router.get("/imports/{import_id}/outcomes", openapi_extra=needs("operator"))
def list_outcomes(
    import_id: str,
    services: TheServices,
    only_problems: bool = False,
    only_news: Annotated[bool, Query(description="The problems, and whoever changes.")] = False,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> list[Outcome]:
    outcomes = services.imports.find(import_id).run.outcomes
    if only_problems or only_news:
        outcomes = [one for one in outcomes if one.warnings or not one.complete or (only_news and _changes(one))]
    return outcomes[offset : offset + limit]


@router.get("/imports/{import_id}/report", openapi_extra=needs("operator", "bulk"), **replies_with("text/csv"))
def import_report(import_id: str, services: TheServices) -> Response:
    """A row for each photo."""
    text = io.StringIO(newline="")
    report = CsvReport(text)
    for outcome in services.imports.find(import_id).run.outcomes:
        report.write(outcome)
    return Response(text.getvalue().encode("utf-8-sig"), headers=attachment("import-report.csv"), media_type="text/csv")


@router.delete("/imports/{import_id}", status_code=204, openapi_extra=needs("operator"))
def discard_import(import_id: str, services: TheServices) -> None:
    """Stop it and delete its files. Those already enrolled stay."""
    services.imports.drop(services.imports.find(import_id))


def _changes(outcome: Outcome) -> bool:
    return outcome.status in ("added", "updated") or bool(outcome.changes)


def _progress(one: Import) -> Progress:
    stage, run = one.stage, one.run
    outcomes = list(run.outcomes)  # after the stage, so that a finished stage has all its outcomes
    return Progress(
        id=one.id,
        stage=stage,
        options=run.options,
        files=one.upload.count,
        total=run.total,
        people=dict(Counter(str(outcome.status) for outcome in outcomes)),
        changed=sum(map(_changes, outcomes)),
        incomplete=sum(not outcome.complete for outcome in outcomes),
        ignored_columns=run.ignored_columns,
        unknown_columns=run.unknown_columns,
        unknown_statuses=run.unknown_statuses,
        column_fields=list(HEADINGS),
        question=run.question,
        error=run.error,
    )
