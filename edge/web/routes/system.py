"""Health, backups and the API's own description."""

import shutil
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from typing import Any

from fastapi import Request
from fastapi.responses import FileResponse
from pydantic import Field

from edge.errors import FacelatchError
from edge.gallery.archive import MIN_PASSPHRASE
from edge.gallery.backup import back_up
from edge.gallery.records import utc_now
from edge.gallery.store import Gallery
from edge.terminal.audit import Filter
from edge.terminal.readiness import Finding, readiness
from edge.web.fields import Body
from edge.web.routing import TheCaller, TheServices, guarded_router, needs, replies_with
from edge.web.services import Sample, Services

VERSION = version("facelatch")

router = guarded_router("system")


@dataclass(frozen=True)
class Health:
    healthy: bool
    parts: dict[str, str | None]  # what is wrong with each, or null
    version: str
    bundle: str
    people: int | None
    templates: int | None
    disk_free_bytes: int
    started_at: datetime


class NewBackup(Body):
    passphrase: str = Field(min_length=MIN_PASSPHRASE, max_length=1000)


def health_of_parts(services: Services) -> dict[str, str | None]:
    parts: dict[str, str | None] = {"gallery": None}
    try:
        services.gallery.revision()
    except FacelatchError as error:
        parts["gallery"] = str(error)
    if not services.has_door:
        return parts
    try:
        return services.door.state.get().health | ({} if parts["gallery"] is None else parts)
    except FacelatchError as error:
        return parts | {"door": str(error)}


@router.get("/health", openapi_extra=needs("viewer", "live"))
def health(services: TheServices) -> Health:
    parts = health_of_parts(services)
    people, templates = (None, None) if parts.get("gallery") else services.counts.get()
    free, bundle = shutil.disk_usage(services.gallery.folder).free, services.bundle.manifest.name
    return Health(not any(parts.values()), parts, VERSION, bundle, people, templates, free, services.started_at)


@router.get("/checklist", openapi_extra=needs("viewer", "live"))
def checklist(services: TheServices) -> dict[str, Finding]:
    """What is left before the door is fit for use, by the checks of `facelatch doctor`."""
    findings = readiness(services.bundle, services.audit, services.settings.access, services.settings.liveness)
    return findings | {"camera": _check_camera(services)}


def _check_camera(services: Services) -> Finding:
    if not services.has_door:
        return Finding("skipped", "this server has no door", "start it with `facelatch run --port`")
    if fault := services.door.state.get().health.get("camera"):
        return Finding("failed", fault, "check its cable, and `source` under [camera]")
    if faults := services.picture_faults.get():
        return faults[0]
    view = services.live.get()
    if view and view.hints:
        return Finding("warning", " ".join(view.hints))
    if services.well_aimed or services.audit.page(Filter(types=("granted",), reason="match"), limit=1):
        return Finding("ok", "it has seen a face well")
    return Finding("warning", "it has not seen a face yet", "stand where visitors will, and look ahead")


@router.get("/health/latency", openapi_extra=needs("viewer"))
async def latency(services: TheServices) -> list[Sample]:
    """The door's timings, sampled every five seconds for the last hour. Empty without a door."""
    return list(services.history)


@router.post("/backup", openapi_extra=needs("administrator", "bulk"), **replies_with("application/zip"))
def backup(wanted: NewBackup, request: Request, services: TheServices, caller: TheCaller) -> FileResponse:
    """The gallery, the audit log and the accounts, for `facelatch gallery restore`."""
    services.workspace.check_room(2 * sum(path.stat().st_size for path in services.gallery.folder.glob("*.db")))
    folder = services.workspace.new_folder()
    request.state.held.callback(shutil.rmtree, folder, ignore_errors=True)
    path = folder / f"facelatch-{utc_now():%Y%m%d-%H%M}.zip"
    with Gallery.open(services.gallery.folder, key_file=services.key_file) as gallery:
        gallery.actor = caller.actor
        back_up(gallery, path, wanted.passphrase)
    return FileResponse(path, media_type="application/zip", filename=path.name)


@router.get("/openapi.json", openapi_extra=needs("viewer"))
def description(request: Request) -> dict[str, Any]:
    return request.app.openapi()
