"""Who may call a route, with how large a body, and how many at once. It is settled before the body is read."""

import asyncio
import hmac
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict
from starlette.types import Message, Receive

from edge.web.accounts import RANKS, Caller, Role
from edge.web.errors import WebError
from edge.web.middleware import SAFE_METHODS
from edge.web.services import Services

COOKIE = "facelatch_session"
CSRF_HEADER = "X-CSRF-Token"
JSON_BYTES = 128 << 10
PHOTO_BYTES = 40_000_000
SILENCE_S = 20.0  # within a body

Pool = Literal["public", "general", "door", "screen", "faces", "passwords", "uploads", "streams", "bulk"]
# Requests in progress or waiting. Each kind has its own, so that a flood of one leaves room for a lockdown.
POOL_SIZES: dict[Pool, int] = {
    "public": 16,
    "general": 32,
    "door": 8,
    "screen": 16,
    "faces": 4,
    "passwords": 4,
    "uploads": 8,
    "streams": 32,
    "bulk": 2,
}


class Problem(BaseModel):
    detail: str


class Body(BaseModel):
    """A misspelt field is an error, not a change that silently fails."""

    model_config = ConfigDict(extra="forbid")


def needs(role: Role | Literal["anyone"], pool: Pool = "general", max_bytes: int = JSON_BYTES) -> dict[str, Any]:
    """For a route's `openapi_extra`: the description publishes the very rules that are enforced."""
    security: list[dict[str, list[str]]] = [] if role == "anyone" else [{"token": []}, {"session": []}]
    return {"x-role": role, "x-pool": pool, "x-max-bytes": max_bytes, "security": security}


def guarded_router(tag: str, prefix: str = "/api") -> APIRouter:
    refusals: dict[int | str, dict[str, Any]] = {
        "4XX": {"model": Problem, "description": "Refused; `detail` says why."},
        503: {"model": Problem, "description": "Busy, or a part has failed."},
    }
    return APIRouter(prefix=prefix, tags=[tag], route_class=GuardedRoute, responses=refusals)


class GuardedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, rules = super().get_route_handler(), self.openapi_extra or {}
        if "x-role" not in rules:
            raise TypeError(f"{self.path} does not say who may call it; pass openapi_extra=needs(...)")
        role, pool, max_bytes = rules["x-role"], rules["x-pool"], rules["x-max-bytes"]

        async def guarded(request: Request) -> Response:
            if role != "anyone":
                request.state.caller = authorise(request, role)
            if int(request.headers.get("content-length", 0)) > max_bytes:
                raise _too_large(max_bytes)
            request = Request(request.scope, _limited(request.receive, max_bytes))
            if max_bytes <= JSON_BYTES and request.method not in SAFE_METHODS:
                await request.body()  # first, or an anonymous client could hold a place by sending slowly
            _take_place(request, pool)
            return await handle(request)

        return guarded


def authorise(request: Request, role: Role) -> Caller:
    accounts = request.app.state.services.accounts
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        caller = accounts.by_token(secret.strip())
    else:
        caller = accounts.by_session(request.cookies[COOKIE]) if COOKIE in request.cookies else None
    if caller is None:
        raise WebError(401, "log in, or send an API token")
    if caller.session and request.method not in SAFE_METHODS:
        sent = request.headers.get(CSRF_HEADER, "").encode()
        if not hmac.compare_digest(sent, accounts.csrf_token(caller.session).encode()):
            raise WebError(403, f"the {CSRF_HEADER} header is missing or wrong; reload the page")
    if RANKS[caller.role] < RANKS[role]:
        raise WebError(403, f"this needs the role {role}, and yours is {caller.role}")
    return caller


def _take_place(request: Request, pool: Pool) -> None:
    taken: Counter[Pool] = request.app.state.in_progress  # only the event loop touches it
    if taken[pool] >= POOL_SIZES[pool]:
        raise WebError(503, "the server is busy; try again in a moment", retry_s=1)
    taken[pool] += 1
    request.state.held.callback(taken.subtract, [pool])


def _limited(receive: Receive, max_bytes: int) -> Receive:
    """Raises HTTPException, the one error that FastAPI's body parser lets through."""
    left, finished = max_bytes, False

    async def receive_limited() -> Message:
        nonlocal left, finished
        try:
            message = await (receive() if finished else asyncio.wait_for(receive(), SILENCE_S))
        except asyncio.TimeoutError:
            raise HTTPException(408, "the request's body stopped arriving") from None
        left, finished = left - len(message.get("body", b"")), not message.get("more_body")
        if left < 0:
            raise _too_large(max_bytes)
        return message

    return receive_limited


def _too_large(max_bytes: int) -> HTTPException:
    return HTTPException(413, f"this request may have at most {max_bytes:,} bytes")


async def _services(request: Request) -> Services:
    return request.app.state.services


async def _caller(request: Request) -> Caller:
    return request.state.caller


TheServices = Annotated[Services, Depends(_services)]
TheCaller = Annotated[Caller, Depends(_caller)]
