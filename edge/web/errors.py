"""Refusals that have an HTTP status of their own."""

from edge.errors import FacelatchError


class WebError(FacelatchError):
    def __init__(self, status: int, message: str, *, field: str | None = None, retry_s: int | None = None) -> None:
        super().__init__(message, field=field)
        self.status, self.headers = status, {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        if retry_s:
            self.headers["Retry-After"] = str(retry_s)


# The layers below advise the command line's options. Here the same choices are fields.
_OPTIONS = {
    "pass --encoding": "set the encoding",
    "--allow-removed": "the option “allow removed”",
    "--allow-lookalike": "“allow look-alike”",
    "--update": "the option “update”",
    "--flat": "the option “flat”",
    "pass --date-order dmy or mdy": "set the date order",
    "pass --date-order": "set the date order",
    "pass --trust-names": "use the option “trust names”",
    "; if it may, pass --allow-large": "",
    "pass --allow-large": "use the option “allow large”",
    "pass --ignore-column for one": "remove one",
    "--consent-given": "“consent given”",
    "pass --column 'HEADING=name'": "say which column holds the name",
    "; see `facelatch gallery schedule`": "",
}


def without_options(message: str) -> str:
    for option, words in _OPTIONS.items():
        message = message.replace(option, words)
    return message
