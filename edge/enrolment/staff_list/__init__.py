"""Reads applicants from a staff list, a CSV file or a workbook, and finds the photos that it names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from edge.enrolment.folders import merge
from edge.enrolment.records import Applicant, EnrolmentError, File, ListRow, Refusal, UnknownStatusError
from edge.enrolment.staff_list import cells
from edge.enrolment.staff_list.cells import CellError, DateOrder
from edge.enrolment.staff_list.columns import plain
from edge.enrolment.staff_list.photo_finder import PhotoFinder
from edge.enrolment.staff_list.table import Row, Table, read_table
from edge.errors import GalleryError
from edge.gallery.cards import card_parts, card_value
from edge.gallery.records import Consent, utc_now
from edge.gallery.store import Gallery

_DATES = ("valid_from", "valid_until", "retain_until")
_DETAILS = ("card", "groups", "schedule", "without_face", "consent", *_DATES)
_STATE = "staff list layout"


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    """What an administrator has said of their staff lists. A gallery remembers it for the next."""

    columns: dict[str, str] = {}  # the field of each heading
    statuses: dict[str, bool] = {}  # whether each status is an active one
    date_order: DateOrder | None = None
    time_zone: str | None = None

    @classmethod
    def of(cls, gallery: Gallery | None) -> "Layout":
        stored = gallery and gallery.state(_STATE)
        return msgspec.msgpack.decode(stored, type=cls) if stored else cls()

    def remember(self, gallery: Gallery) -> None:
        if self != self.of(gallery):
            gallery.set_state(_STATE, msgspec.msgpack.encode(self))


@dataclass(frozen=True)
class StaffList:
    applicants: list[Applicant]
    ignored_columns: list[str]
    fields: frozenset[str]  # those that it has columns for
    layout: Layout  # what was remembered, with what was given this time


def read_roster(
    path: File | str,
    *,
    photos: File | Sequence[File] | None = None,
    encoding: str | None = None,
    date_order: DateOrder | None = None,
    zone: tzinfo | None = None,
    columns: Mapping[str, str] | None = None,
    statuses: Mapping[str, bool] | None = None,
    remembered: Layout | None = None,
    confined: bool = False,
) -> StaffList:
    """Photos are looked for in `photos`, by default the file's own folder. A bad row is an applicant with a refusal.

    Unless `confined` to that folder, the file may name any path here, so it must come from somebody who may read them.
    """
    path, old, columns = Path(path) if isinstance(path, str) else path, remembered or Layout(), columns or {}
    table = read_table(path, encoding, columns, old.columns)
    if not table.rows:
        raise EnrolmentError(f"{path} has a header and nobody under it")
    dates = (text for row in table.rows for field in (*_DATES, "consent") for text in row.cells.get(field, ()))
    layout = Layout(
        columns=old.columns | {plain(heading): field for heading, field in columns.items()},
        statuses=old.statuses | {cells.plain_status(text): active for text, active in (statuses or {}).items()},
        date_order=date_order or cells.evident_order(dates) or old.date_order,
        time_zone=zone.key if isinstance(zone, ZoneInfo) else old.time_zone,
    )
    _check_statuses(str(path), table, layout)
    roots = photos if isinstance(photos, Sequence) else [photos or Path(str(path)).parent]
    zone = zone or (ZoneInfo(layout.time_zone) if layout.time_zone else None)
    reader = _RowReader(table, PhotoFinder(roots, confined), layout, zone)
    return StaffList(merge(map(reader.read, table.rows)), table.ignored, frozenset(table.headings), layout)


def _check_statuses(path: str, table: Table, layout: Layout) -> None:
    unknown = {
        text: row.line
        for row in reversed(table.rows)
        for field in ("status", "inactive")
        for text in row.cells.get(field, ())
        if not (row.overflows or cells.is_blank(text)) and _is_active(field, text, layout) is None
    }
    if unknown:
        raise UnknownStatusError(path, unknown)


def _is_active(field: str, text: str, layout: Layout) -> bool | None:
    flag = cells.read_flag(text)
    by_word = cells.read_status(text) if flag is None else flag == (field == "status")
    return layout.statuses.get(cells.plain_status(text), by_word)


class _RowReader:
    def __init__(self, table: Table, finder: PhotoFinder, layout: Layout, zone: tzinfo | None) -> None:
        self._headings, self._finder, self._layout, self._zone = table.headings, finder, layout, zone
        self._now = utc_now()
        # Where a mark says that somebody is active, no mark says that they are not.
        self._ticked = {text.lower() for row in table.rows for text in row.cells.get("status", ())} == {"x"}

    def read(self, row: Row) -> Applicant:
        given = {field: [text for text in texts if not cells.is_blank(text)] for field, texts in row.cells.items()}
        given = {field: texts for field, texts in given.items() if texts}
        parts = row.cells.get("name") or [*row.cells.get("first_name", ()), *row.cells.get("last_name", ())]
        name, source = " ".join(" ".join(parts).split()), f"line {row.line}"
        values: dict[str, Any] = {}
        refusal, inactive = None, self._why_inactive(given)
        for field, texts in given.items():
            try:
                values[field] = self._value(field, texts, given)
            except (CellError, GalleryError) as error:
                refusal = refusal or Refusal("invalid", f"{field} {' '.join(texts)[:40]!r} {error}")
                earliest = error.earliest if isinstance(error, CellError) else None
                if field == "valid_until" and (earliest or date.min) < self._now.date():
                    inactive = inactive or "their last day cannot be read, and may have passed"
        unreadable = frozenset(given.keys() - values.keys())
        refuses_consent = values.get("consent") is False
        details = {field: values[field] for field in _DETAILS if values.get(field, False) is not False}
        if row.overflows:  # nothing in it can be believed
            refusal = Refusal(
                "invalid", "the row has more cells than the header; quote the cell that holds a separator"
            )
            details, unreadable, refuses_consent = {}, frozenset(self._headings), False
        elif refuses_consent and not details.get("without_face"):
            refusal = refusal or Refusal("no_consent", "the consent column says no")
        external_id = values.get("id")
        if "photo" in self._headings:
            photos = [photo for cell in given.get("photo", ()) for photo in self._finder.named_in(cell)]
        else:
            photos = self._finder.of(external_id or name) or ([] if external_id is None else self._finder.of(name))
        listed = ListRow(inactive, refuses_consent, says_active="status" in given, unreadable=unreadable)
        return Applicant(name, photos, external_id, details, source=source, refusal=refusal, row=listed)

    def _why_inactive(self, given: Mapping[str, list[str]]) -> str | None:
        for field in ("status", "inactive"):
            for text in given.get(field, ()):
                if _is_active(field, text, self._layout) is False:
                    return f"{self._headings[field][:40]} is {text[:40]!r}"
        return "not marked as active" if self._ticked and "status" not in given else None

    def _value(self, field: str, texts: list[str], row: Mapping[str, list[str]]) -> object:
        text, order = texts[0], self._layout.date_order
        if any(map(cells.is_error, texts)):
            raise CellError("is a formula's error")
        if field == "id":
            return cells.read_code(text)
        if field == "card":
            return self._card(cells.read_code(text), row)
        if field == "groups":
            return cells.read_list(text)
        if field == "without_face":
            return cells.read_without_face(text)
        if field in _DATES:
            ends = field != "valid_from"
            moments = [cells.read_moment(text, order, self._zone, end=ends) for text in cells.with_times_joined(texts)]
            return (min if ends else max)(filter(None, moments), default=None)
        if field == "consent":
            if (agreed := cells.read_flag(text)) is False or text.lower() in cells.REFUSED_CONSENT:
                return False
            # In this machine's zone, where it will be shown as the same day.
            given_at: datetime | None = None if agreed else cells.read_moment(text, order, None)
            return Consent(given_at=given_at or self._now, reference=next(iter(row.get("consent_reference", ())), None))
        return text

    def _card(self, text: str, row: Mapping[str, list[str]]) -> str | None:
        """None for 0, which is how many systems write "no card"."""
        if "hex" in self._headings["card"].lower() and re.fullmatch("[0-9a-fA-F]+", text):
            text = f"0x{text}"
        try:
            own_facility = cells.read_code(row["facility"][0]) if "facility" in row else None
            facility, number = card_parts(text := cells.without_thousands(text, sure=own_facility is not None))
            if own_facility and number:
                paired = f"{own_facility}/{number}"
                if facility is not None and card_value(paired) != card_value(text):
                    raise CellError(f"has another facility code than the row's {own_facility[:20]}")
                text = paired
            return text if card_value(text) else None
        except GalleryError as error:
            raise CellError(f"cannot be read: {error}") from None
