"""Turns an error into a reply: its status, its cause in plain words, and the fields that it is about."""

import sqlite3
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from edge.errors import BackendError, BundleError, ConfirmationError, FacelatchError
from edge.gallery.crypto import DamagedError
from edge.gallery.store import ConflictError
from edge.gallery.vault import UnknownPersonError
from edge.terminal.audit import AuditError
from edge.terminal.doors.records import DoorError
from edge.web.errors import WebError, without_options
from edge.web.middleware import problem

EXPECTED_ERRORS = (FacelatchError, OSError, HTTPException, RequestValidationError, ClientDisconnect)

_STATUSES = {
    UnknownPersonError: 404,
    ConflictError: 409,
    ConfirmationError: 409,
    DoorError: 409,
    DamagedError: 503,
    AuditError: 503,
    BackendError: 503,
    BundleError: 503,
    OSError: 503,
}
# By Pydantic's type of error. Its own messages are for programmers.
_PLAIN_WORDS = {
    "missing": "this is needed",
    "extra_forbidden": "there is no such field",
    "string_too_short": "use at least {min_length} characters",
    "string_too_long": "use at most {max_length} characters",
    "too_short": "give at least {min_length}",
    "too_long": "give at most {max_length}",
    "greater_than_equal": "the least is {ge}",
    "less_than_equal": "the most is {le}",
    "int_parsing": "give a whole number",
    "int_from_float": "give a whole number",
    "float_parsing": "give a number",
    "string_pattern_mismatch": "this is not in the form that is asked for",
    "value_error": "{error}",
    "literal_error": "choose from {expected}",
}


async def refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):  # FastAPI's own reply would quote the input, passwords included
        fields = dict(map(_field_and_words, error.errors()[:20]))
        return problem(422, "; ".join(f"{field}: {words}" for field, words in fields.items()), fields=fields)
    message, field = without_options(str(error)), getattr(error, "field", None)
    more: dict[str, Any] = {"fields": {field: message}} if field else {}
    if isinstance(error, ConfirmationError):
        more["needs_confirming"] = True
    if isinstance(error, WebError):
        return problem(error.status, message, error.headers, **more)
    by_default = 503 if isinstance(error.__cause__, sqlite3.Error) else 422
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), by_default)
    return problem(status, message, None, **more)


def _field_and_words(fault: dict[str, Any]) -> tuple[str, str]:
    place, template = fault["loc"], _PLAIN_WORDS.get(fault["type"])
    field = next((part for part in place[1:] if isinstance(part, str)), place[0])
    return field, template.format(**fault.get("ctx", {})) if template else fault["msg"]
