"""Reads a spreadsheet's cells. Where one could mean two things, it is refused with the way to settle it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, tzinfo
from typing import Literal

from edge.errors import GalleryError
from edge.gallery.records import WithoutFace, parse_moment

DateOrder = Literal["dmy", "mdy"]

_NOTHING = frozenset({"", "-", "n/a", "null", "none"})
_YES = frozenset({"yes", "y", "true", "1", "x", "ja", "oui", "sí", "si", "wahr", "vrai"})
_NO = frozenset({"no", "n", "false", "0", "nein", "non", "falsch", "faux"})
REFUSED_CONSENT = frozenset({"withdrawn", "revoked", "declined", "refused", "denied"})
_NEVER = frozenset({"never", "permanent", "indefinite", "open", "ongoing", "unlimited"})
_ACTIVE = frozenset(
    [
        "active",
        "a",
        "current",
        "employed",
        "enabled",
        "hired",
        "rehired",
        "joiner",
        "newhire",
        "aktiv",
        "actif",
        "activo",
    ]
)
_LEFT = re.compile(
    "terminated|inactive|left|leaver|resigned|retired|dismissed|suspended|disabled|deactivated|expired|revoked|blocked"
    "|former|separated|deceased|withdrawn|inaktiv|ausgetreten|gesperrt|inactif|inactivo"
)
_TIME = re.compile(r"[ T,]+(\d{1,2}):(\d\d)(:\d\d)?(?:\.\d+)? ?([ap]m)? ?(z|utc|[+-]\d\d:?\d\d)?$", re.I)
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_WORDED_DATES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y%m%d")


class CellError(ValueError):
    """Names what is wrong with a cell, for a message that names the cell."""

    def __init__(self, message: str, earliest: date | None = None) -> None:
        super().__init__(message)
        self.earliest = earliest  # of the days that it could mean


def is_blank(text: str) -> bool:
    return text.lower() in _NOTHING


def read_code(text: str) -> str:
    """An id or a card, without the guards that keep Excel from eating its leading zeros."""
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", text, re.I):
        raise CellError("was rounded by the spreadsheet; format the column as text and type it again")
    guarded = re.fullmatch(r'="(.*)"|\'(\d.*)|(\d+)\.0', text)
    return guarded[guarded.lastindex or 0] if guarded else text


def is_error(text: str) -> bool:
    return bool(re.fullmatch(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|#+)", text))


def without_thousands(card: str, *, sure: bool) -> str:
    """A spreadsheet may show 45678 as 45,678, which is also how facility 45 and number 678 are printed."""
    if not re.fullmatch(r"[1-9]\d{0,2}([,. \xa0\u202f]\d{3})+", card):
        return card
    if not sure and re.fullmatch(r"\d+,\d+", card):
        raise CellError(f"could be {card.replace(',', '')} or {card.replace(',', '/')}; write one of those")
    return re.sub(r"\D", "", card)


def read_flag(text: str) -> bool | None:
    """None if it is neither a yes nor a no."""
    return True if text.lower() in _YES else False if text.lower() in _NO else None


def plain_status(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold()) or text


def is_leaver_word(text: str) -> bool:
    return bool(_LEFT.fullmatch(plain_status(text)))


def read_status(text: str) -> bool | None:
    """Whether it is an active one. None if it could be either, as "on leave" could."""
    return True if plain_status(text) in _ACTIVE else False if is_leaver_word(text) else None


def read_without_face(text: str) -> WithoutFace | None:
    ways: dict[str, WithoutFace] = {
        "card": "card",
        "cardonly": "card",
        "cardandpin": "card_and_pin",
        "cardpin": "card_and_pin",
    }
    if plain_status(text) not in ways and read_flag(text) is not False:
        raise CellError("is not one of card, card and PIN, or no")
    return ways.get(plain_status(text))


def looks_like_date(text: str) -> bool:
    try:
        return not text.isdigit() and bool(_split(text, None)[0])
    except CellError as error:
        return error.earliest is not None or "short year" in str(error)


def evident_order(texts: Iterable[str]) -> DateOrder | None:
    """The order of day and month, if a date such as 31/12/2030 shows it and none shows the other."""
    orders: set[DateOrder] = set()
    for text in set(texts):
        if (numeric := _NUMERIC_DATE.match(text)) and len(numeric[1]) <= 2 and len(numeric[4]) == 4:
            first, second = int(numeric[1]), int(numeric[3])
            if (first > 12) != (second > 12):
                orders.add("dmy" if first > 12 else "mdy")
    return orders.pop() if len(orders) == 1 else None


def with_times_joined(texts: list[str]) -> list[str]:
    """A date and a time of day may have a column each."""
    times = [text for text in texts if _TIME.fullmatch(f" {text}")]
    days = [text for text in texts if text not in times]
    return [f"{days[0].removesuffix(' 00:00:00')} {times[0]}", *days[1:]] if times and days else texts


def read_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, re.split(r"[;|,\r\n]", text))))


def read_moment(text: str, order: DateOrder | None, zone: tzinfo | None, *, end: bool = False) -> datetime | None:
    """With `end`, a day lasts to its end, and the year 9999 means never."""
    if end and text.lower() in _NEVER:
        return None
    day, clock = _split(text, order)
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


def _split(text: str, order: DateOrder | None) -> tuple[date, re.Match[str] | None]:
    text = " ".join(text[:100].split())
    clock = _TIME.search(text)
    return _read_date(text[: clock.start()] if clock else text, order), clock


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
        raise CellError(f"could be {min(days)} or {max(days)}; pass --date-order dmy or mdy", min(days))
    if not days:
        raise CellError("is not a possible date" + (f" in the order {order}" if order else ""))
    return days[0]
