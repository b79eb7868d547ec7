"""Puts the application together. A new group of routes is a module in `routes` and a name in ROUTERS."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import anyio.to_thread
from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from edge.web.certificate import LOOPBACK_NAMES, certified_names
from edge.web.error_replies import EXPECTED_ERRORS, refuse
from edge.web.middleware import SecurityMiddleware
from edge.web.routes import accounts, door, events, faces, fleet, imports, pages, people, reports, schedules, system
from edge.web.routing import COOKIE, CSRF_HEADER, POOL_SIZES
from edge.web.services import Services
from edge.web.stalls import StallWatch

_TOPICS = (accounts, people, faces, imports, schedules, events, reports, door, fleet, system, pages)
ROUTERS = [module.router for module in _TOPICS]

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
        description="Each operation's `x-roles` are the roles that may call it, and `x-role` is the least of them.",
        openapi_url=None,  # served behind the log-in, in `routes.system`
        redirect_slashes=False,
        lifespan=_lifespan,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.services, app.state.in_progress = services, Counter()
    app.state.stalls = StallWatch()
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=pages.STATIC))
    for kind in EXPECTED_ERRORS:
        app.add_exception_handler(kind, refuse)
    web = services.settings.web
    app.add_middleware(SecurityMiddleware, names=[*LOOPBACK_NAMES, web.host, *web.names, *certified_names(web)])
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    threads = anyio.to_thread.current_default_thread_limiter()
    threads.total_tokens = sum(POOL_SIZES.values())  # no pool waits for another's
    watching = asyncio.create_task(app.state.stalls.watch())
    yield
    watching.cancel()
