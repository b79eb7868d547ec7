"""Who may call a route, with how large a body, and how many at once. It is settled before the body is read."""

import asyncio
import hmac
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field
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

Pool = Literal["public", "general", "door", "live", "screen", "faces", "passwords", "uploads", "streams", "bulk"]
# Requests in progress or waiting. Each kind has its own, so that a flood of one leaves room for a lockdown.
POOL_SIZES: dict[Pool, int] = {
    "public": 16,
    "general": 32,
    "door": 8,
    "live": 32,
    "screen": 16,
    "faces": 4,
    "passwords": 4,
    "uploads": 4,
    "streams": 32,
    "bulk": 2,
}


class Problem(BaseModel):
    detail: str
    fields: dict[str, str] = Field({}, description="What is wrong with each field, where that is known.")
    needs_confirming: bool = Field(False, description="Nothing was changed. `?confirm=true` goes ahead.")


def needs(
    role: Role | Literal["anyone"], pool: Pool = "general", max_bytes: int = JSON_BYTES, *, auditor: bool = False
) -> dict[str, Any]:
    """For a route's `openapi_extra`: the description publishes the very rules that are enforced."""
    roles = [] if role == "anyone" else [*RANKS[RANKS.index(role) :], *(["auditor"] if auditor else [])]
    security: list[dict[str, list[str]]] = [{"token": []}, {"session": []}] if roles else []
    return {"x-role": role, "x-roles": roles, "x-pool": pool, "x-max-bytes": max_bytes, "security": security}


def replies_with(*media_types: str) -> dict[str, Any]:
    """Arguments for a route that makes its own reply."""
    return {"response_class": Response, "responses": {200: {"content": {kind: {} for kind in media_types}}}}


def attachment(filename: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{filename}"'}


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
        roles, pool, max_bytes = rules["x-roles"], rules["x-pool"], rules["x-max-bytes"]

        async def guarded(request: Request) -> Response:
            if roles:
                request.state.caller = authorise(request, roles)
            if int(request.headers.get("content-length", 0)) > max_bytes:
                raise _too_large(max_bytes)
            request = Request(request.scope, _limited(request.receive, max_bytes))
            if max_bytes <= JSON_BYTES and request.method not in SAFE_METHODS:
                await request.body()  # first, or an anonymous client could hold a place by sending slowly
            _take_place(request, pool)
            return await handle(request)

        return guarded


def authenticate(request: Request) -> Caller:
    accounts = request.app.state.services.accounts
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        caller = accounts.by_token(secret.strip())
    else:
        caller = accounts.by_session(request.cookies[COOKIE]) if COOKIE in request.cookies else None
    if caller is None:
        raise WebError(401, "log in, or send an API token")
    return caller


def authorise(request: Request, roles: Sequence[Role]) -> Caller:
    caller, accounts = authenticate(request), request.app.state.services.accounts
    if caller.session and request.method not in SAFE_METHODS:
        sent = request.headers.get(CSRF_HEADER, "").encode()
        if not hmac.compare_digest(sent, accounts.csrf_token(caller.session).encode()):
            raise WebError(403, f"the {CSRF_HEADER} header is missing or wrong; reload the page")
    if caller.role not in roles:
        raise WebError(403, f"this needs the role {roles[0]}, and yours is {caller.role}")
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
Confirm = Annotated[bool, Query(description="Go ahead with a change that was refused as `needs_confirming`.")]
