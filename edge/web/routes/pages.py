"""What needs no log-in: the two pages, which hold no data, and the health check."""

from pathlib import Path

from fastapi import Response
from fastapi.responses import FileResponse
from pydantic import BaseModel

from edge.web.routes.system import health_of_parts
from edge.web.routing import TheServices, guarded_router, needs

STATIC = Path(__file__).parents[1] / "static"

router = guarded_router("system", prefix="")


class HealthCheck(BaseModel):
    healthy: bool


@router.get("/", include_in_schema=False, openapi_extra=needs("anyone", "public"))
async def console() -> FileResponse:
    return FileResponse(STATIC / "console.html")


@router.get("/screen", include_in_schema=False, openapi_extra=needs("anyone", "public"))
async def screen_page() -> FileResponse:
    return FileResponse(STATIC / "screen.html")


@router.get("/worker.js", include_in_schema=False, openapi_extra=needs("anyone", "public"))
async def service_worker() -> FileResponse:
    """Not under /static, since it serves only the pages at or below its own path."""
    return FileResponse(STATIC / "worker.js")


@router.get("/healthz", responses={503: {"model": HealthCheck}}, openapi_extra=needs("anyone", "public"))
def healthz(services: TheServices, response: Response) -> HealthCheck:
    """503 while any part has a problem. `/api/health` says which."""
    healthy = not any(health_of_parts(services).values())
    response.status_code = 200 if healthy else 503
    return HealthCheck(healthy=healthy)
