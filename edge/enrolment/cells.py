"""Reads a spreadsheet's cells. Where one could mean two things, it is refused with the way to settle it."""

import re
from contextlib import suppress
from datetime import date, datetime, tzinfo
from typing import Literal

from edge.errors import GalleryError
from edge.gallery.records import parse_moment

DateOrder = Literal["dmy", "mdy"]

_NOTHING = frozenset({"", "-", "n/a", "null"})
_YES = frozenset({"yes", "y", "true", "1", "x", "ja", "oui", "sí", "si", "wahr", "vrai"})
_NO = frozenset({"no", "n", "false", "0", "nein", "non", "falsch", "faux"})
_TIME = re.compile(r"[ T,]+(\d{1,2}):(\d\d)(:\d\d)?(?:\.\d+)? ?([ap]m)? ?(z|utc|[+-]\d\d:?\d\d)?$", re.I)
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_WORDED_DATES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y%m%d")


class CellError(ValueError):
    """Names what is wrong with a cell, for a message that names the cell."""


def is_blank(text: str) -> bool:
    return text.lower() in _NOTHING


def read_code(text: str) -> str:
    """An id or a card, without the guards that keep Excel from eating its leading zeros."""
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", text, re.I):
        raise CellError("was rounded by the spreadsheet; format the column as text and type it again")
    guarded = re.fullmatch(r'="(.*)"|\'(\d.*)|(\d+)\.0', text)
    return guarded[guarded.lastindex or 0] if guarded else text


def read_flag(text: str) -> bool | None:
    """None if it is neither a yes nor a no."""
    return True if text.lower() in _YES else False if text.lower() in _NO else None


def read_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, re.split(r"[;|,\r\n]", text))))


def read_moment(text: str, order: DateOrder | None, zone: tzinfo | None, *, end: bool = False) -> datetime | None:
    """With `end`, a day lasts to its end, and the year 9999 means never."""
    text = " ".join(text.split())
    clock = _TIME.search(text)
    day = _read_date(text[: clock.start()] if clock else text, order)
    if end and day.year == date.max.year:
        return None
    written = day.isoformat()
    if clock:
        hour, minute, second, half, offset = clock.groups()
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
        # Spreadsheets and databases write a bare date as its midnight.
        if offset or hours or int(minute) or second not in (None, ":00"):
            offset = re.sub(r"(\d\d):?(\d\d)", r"\1:\2", re.sub("(?i)z|utc", "+00:00", offset or ""))
            written += f"T{hours:02}:{minute}{second or ''}{offset}"
    try:
        return parse_moment(written, end=end, zone=zone)
    except GalleryError:
        raise CellError("is not a possible time") from None


def _read_date(text: str, order: DateOrder | None) -> date:
    numeric = _NUMERIC_DATE.fullmatch(text)
    if numeric is None:
        for form in _WORDED_DATES if not text.isdigit() or len(text) == len("20301231") else ():
            with suppress(ValueError):
                day = datetime.strptime(re.sub(r"[-,. ]+", " ", text), form).date()
                return day.replace(year=2000 + day.year % 100) if "%y" in form else day
        raise CellError("is not a date; write it as 2030-12-31")
    first, second, third = (int(numeric[group]) for group in (1, 3, 4))
    if len(numeric[1]) == 4:
        readings = {(first, second, third)}
    elif len(numeric[4]) == 4 or (order and len(numeric[4]) == 2):
        year = third if len(numeric[4]) == 4 else 2000 + third
        by_order = {"dmy": (year, second, first), "mdy": (year, first, second)}
        readings = {by_order[order]} if order else set(by_order.values())
    else:
        raise CellError("has a short year; write it as 2030-12-31, or pass --date-order")
    days = []
    for reading in readings:
        with suppress(ValueError):
            days.append(date(*reading))
    if len(days) > 1:
        raise CellError(f"could be {min(days)} or {max(days)}; pass --date-order dmy or mdy")
    if not days:
        raise CellError("is not a possible date" + (f" in the order {order}" if order else ""))
    return days[0]
