"""What every request passes first: the Host and Origin checks, and the headers that confine a browser."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edge.terminal.report_formats import STYLE

SAFE_METHODS = ("GET", "HEAD")
_REPORT_STYLE = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_REPORT_STYLE}'; img-src 'self' data: blob:; "
    "connect-src 'self'; worker-src 'self'; frame-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]{1,5})?")


def problem(status: int, detail: str, headers: dict[str, str] | None = None, **more: object) -> Response:
    """Every refusal has this form. Escaped to ASCII, it can quote any input."""
    return Response(json.dumps({"detail": detail, **more}), status, headers, "application/json")


class SecurityMiddleware:
    """It also lends each request `state.held`, an ExitStack that closes once the whole reply has been sent."""

    def __init__(self, app: ASGIApp, names: Iterable[str]) -> None:
        self._app, self._names = app, {name.lower() for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        caching = b"no-cache" if scope["path"].startswith("/static/") else b"no-store"

        async def send_confined(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS, (b"cache-control", caching)]
            await send(message)

        with ExitStack() as held:
            scope.setdefault("state", {})["held"] = held
            return await (self._refusal(scope) or self._app)(scope, receive, send_confined)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        name = (match[1] or match[2]) if (match := _HOST.fullmatch(host)) else ""
        # A page elsewhere can point its own name at this address, and so pass for the same origin.
        if not self._names & {name, f"*.{name.partition('.')[2]}"}:
            return problem(
                400, "this server does not answer to that host name; add it to the certificate or to `names`"
            )
        origin = headers.get("origin", "").lower()
        if scope["method"] not in SAFE_METHODS and origin not in ("", f"{scope['scheme']}://{host}", f"https://{host}"):
            return problem(403, "requests from other sites' pages are refused")
        return None
