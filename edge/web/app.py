"""Puts the application together. A new group of routes is a module in `routes` and a name in ROUTERS."""

import sqlite3
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import anyio.to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles

from edge.errors import BackendError, BundleError, FacelatchError
from edge.gallery.crypto import DamagedError
from edge.gallery.store import ConflictError
from edge.gallery.vault import UnknownPersonError
from edge.terminal.audit import AuditError
from edge.terminal.doors.records import DoorError
from edge.web.certificate import LOOPBACK_NAMES, certified_names
from edge.web.errors import WebError, without_options
from edge.web.guard import COOKIE, CSRF_HEADER, POOL_SIZES
from edge.web.middleware import SecurityMiddleware, problem
from edge.web.routes import access, door, events, faces, fleet, imports, pages, people, schedules, system
from edge.web.services import Services

ROUTERS = [module.router for module in (access, people, faces, imports, schedules, events, door, fleet, system, pages)]

_STATUSES = {
    UnknownPersonError: 404,
    ConflictError: 409,
    DoorError: 409,
    DamagedError: 503,
    AuditError: 503,
    BackendError: 503,
    BundleError: 503,
    OSError: 503,
}
_SECURITY = {
    "token": {"type": "http", "scheme": "bearer"},
    "session": {"type": "apiKey", "in": "cookie", "name": COOKIE, "description": f"Changes also need {CSRF_HEADER}."},
}


class _Application(FastAPI):
    def openapi(self) -> dict[str, object]:
        description = super().openapi()
        description["components"]["securitySchemes"] = _SECURITY
        return description


def create_app(services: Services) -> FastAPI:
    app = _Application(
        title="facelatch",
        version=version("facelatch"),
        description="Each operation's `x-role` is the least role that may call it.",
        openapi_url=None,  # served behind the log-in, in `routes.system`
        redirect_slashes=False,
        lifespan=_lifespan,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.services, app.state.in_progress = services, Counter()
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=pages.STATIC))
    for kind in (FacelatchError, OSError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    web = services.settings.web
    app.add_middleware(SecurityMiddleware, names=[*LOOPBACK_NAMES, web.host, *web.names, *certified_names(web)])
    return app


@asynccontextmanager
async def _lifespan(_: FastAPI) -> AsyncIterator[None]:
    anyio.to_thread.current_default_thread_limiter().total_tokens = sum(
        POOL_SIZES.values()
    )  # no pool waits for another's
    yield


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):  # FastAPI's own reply would quote the input, passwords included
        faults = (
            f"{'.'.join(map(str, fault['loc'][1:] or fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5]
        )
        return problem(422, "; ".join(faults))
    if isinstance(error, WebError):
        headers = {"Retry-After": str(error.retry_s)} if error.retry_s else {}
        return problem(error.status, str(error), {"WWW-Authenticate": "Bearer"} if error.status == 401 else headers)
    by_default = 503 if isinstance(error.__cause__, sqlite3.Error) else 422
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), by_default)
    return problem(status, without_options(str(error)))
