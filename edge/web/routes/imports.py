"""Bulk import: create one, put its files, run it dry, then run it for real."""

import io
from collections import Counter
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Request, Response
from starlette.concurrency import run_in_threadpool

from edge.enrolment import Outcome
from edge.enrolment.report import CsvReport
from edge.web.guard import PHOTO_BYTES, TheCaller, TheServices, guarded_router, needs
from edge.web.imports import Import, ImportOptions, Stage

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
    incomplete: int  # people with any refusal, be it of one photo
    ignored_columns: list[str]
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
    """The body is the file: a photo or the CSV."""
    with services.imports.find(import_id).receiving(
        path, int(request.headers.get("content-length", PHOTO_BYTES))
    ) as file:
        async for chunk in request.stream():
            await run_in_threadpool(file.write, chunk)


@router.post("/imports/{import_id}/run", status_code=202, openapi_extra=needs("operator"))
def run_import(import_id: str, options: ImportOptions, services: TheServices, caller: TheCaller) -> Progress:
    """It runs in the background. A real run deletes the uploaded files when it has finished."""
    return _progress(services.imports.start(import_id, options, caller.actor))


@router.get("/imports/{import_id}", openapi_extra=needs("operator"))
def get_import(import_id: str, services: TheServices) -> Progress:
    return _progress(services.imports.find(import_id))


@router.get("/imports/{import_id}/outcomes", openapi_extra=needs("operator"))
def list_outcomes(
    import_id: str,
    services: TheServices,
    only_problems: bool = False,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> list[Outcome]:
    outcomes = services.imports.find(import_id).outcomes
    return [one for one in outcomes if not only_problems or not one.complete or one.warnings][offset : offset + limit]


@router.get(
    "/imports/{import_id}/report",
    response_class=Response,
    responses={200: {"content": {"text/csv": {}}}},
    openapi_extra=needs("operator", "bulk"),
)
def import_report(import_id: str, services: TheServices) -> Response:
    """A row for each photo."""
    text = io.StringIO(newline="")
    report = CsvReport(text)
    for outcome in services.imports.find(import_id).outcomes:
        report.write(outcome)
    headers = {"Content-Disposition": 'attachment; filename="import-report.csv"'}
    return Response(text.getvalue().encode("utf-8-sig"), headers=headers, media_type="text/csv")


@router.delete("/imports/{import_id}", status_code=204, openapi_extra=needs("operator"))
def discard_import(import_id: str, services: TheServices) -> None:
    """Stop it and delete its files. Those already enrolled stay."""
    services.imports.drop(services.imports.find(import_id))


def _progress(one: Import) -> Progress:
    stage, outcomes = one.stage, list(one.outcomes)  # in this order, so that a finished stage has all its outcomes
    people = dict(Counter(str(outcome.status) for outcome in outcomes))
    incomplete = sum(not outcome.complete for outcome in outcomes)
    return Progress(
        one.id, stage, one.options, one.files, one.total, people, incomplete, one.ignored_columns, one.error
    )
