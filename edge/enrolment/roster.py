"""Reads applicants from a CSV file and the photos that it names."""

import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

from edge.enrolment import cells
from edge.enrolment.cells import CellError, DateOrder
from edge.enrolment.folders import PHOTO_SUFFIXES, merge, photos_in
from edge.enrolment.records import Applicant, EnrolmentError, Photo, Refusal
from edge.enrolment.table import Row, read_table
from edge.errors import GalleryError
from edge.gallery.records import Consent, utc_now

_MOMENTS = ("valid_from", "valid_until", "retain_until")


@dataclass(frozen=True)
class Roster:
    applicants: list[Applicant]
    ignored_columns: list[str]


def read_roster(
    path: Path | str,
    *,
    photos: Path | None = None,
    encoding: str | None = None,
    date_order: DateOrder | None = None,
    zone: tzinfo | None = None,
    columns: Mapping[str, str] | None = None,
    confined: bool = False,
) -> Roster:
    """Photos are looked for in `photos`, by default the file's own folder. A bad row is an applicant with a refusal.

    Unless `confined` to that folder, the file may name any path here, so it must come from somebody who may read them.
    """
    path = Path(path)
    table = read_table(path, encoding, columns or {})
    if not table.rows:
        raise EnrolmentError(f"{path} has a header and nobody under it")
    reader = _RowReader(_Album(photos or path.parent, confined), table.fields, date_order, zone)
    return Roster(merge(map(reader.read, table.rows)), table.ignored)


class _Album:
    """Finds files whose names were typed on another system: in another case or Unicode form, or with backslashes."""

    def __init__(self, root: Path, confined: bool) -> None:
        self._root, self._confined = root, confined
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def named_in(self, cell: str) -> list[Photo]:
        names = [cell] if self._find(cell) else filter(None, map(str.strip, re.split(r"[;|\r\n]", cell)))
        photos = []
        for name in names:
            parts = [name] if self._find(name) else [part.strip() for part in name.split(",")]
            found = [path for part in parts for path in self._find(part)]
            photos += self._open(found) if len(found) >= len(parts) else [self._missing(name)]
        return photos

    def _missing(self, name: str) -> Photo:
        if self._confined:
            return Photo(name, Refusal("unreadable", f"there is no {name} in or below the CSV file's folder"))
        return Photo.at(self._root / name)

    def of(self, label: str) -> list[Photo]:
        return self._open(self._listing(self._root).get(_folded(label), []))

    def _open(self, paths: list[Path]) -> list[Photo]:
        return [photo for path in paths for photo in (photos_in(path) if path.is_dir() else [Photo.at(path)])]

    def _find(self, name: str) -> list[Path]:
        relative = Path(name.replace("\\", "/"))
        if not relative.name or (self._confined and (relative.is_absolute() or ".." in relative.parts)):
            return []
        found = [self._root]
        for part in relative.parts:
            if len(found) != 1:
                return []
            exact = found[0] / part
            # Path.exists raises on a name that is too long.
            found = [exact] if os.path.exists(exact) else self._listing(found[0]).get(_folded(part), [])  # noqa: PTH110
        return found

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        """Entries by folded name, and photos by their stem too."""
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for entry in sorted(folder.glob("*")):
                for name in {entry.name, entry.stem if entry.suffix.lower() in PHOTO_SUFFIXES else entry.name}:
                    listing.setdefault(_folded(name), []).append(entry)
        return self._listings[folder]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class _RowReader:
    def __init__(self, album: _Album, fields: frozenset[str], order: DateOrder | None, zone: tzinfo | None) -> None:
        self._album, self._fields, self._order, self._zone = album, fields, order, zone
        self._now = utc_now()

    def read(self, row: Row) -> Applicant:
        given = {field: text for field, text in row.cells.items() if not cells.is_blank(text)}
        name = row.cells.get("name") or " ".join(row.cells.get(part, "") for part in ("first_name", "last_name"))
        name, source = " ".join(name.split()), f"line {row.line}"
        values: dict[str, Any] = {}
        refusal = None
        for field, text in given.items():
            try:
                values[field] = self._value(field, text, given)
            except (CellError, GalleryError) as error:
                refusal = refusal or Refusal("invalid", f"{field} {text[:40]!r} {error}")
        if row.overflows:
            refusal = Refusal(
                "invalid", "the row has more cells than the header; quote the cell that holds a separator"
            )
        elif values.get("consent") is False:
            refusal = Refusal("no_consent", "the consent column says no")
        external_id = values.get("id")
        if "photo" in self._fields:
            photos = self._album.named_in(given.get("photo", ""))
        else:
            photos = self._album.of(external_id or name) or ([] if external_id is None else self._album.of(name))
        details = {
            field: values[field] for field in ("card", "groups", "schedule", "consent", *_MOMENTS) if field in values
        }
        return Applicant(name, photos, external_id, details, source=source, refusal=refusal)

    def _value(self, field: str, text: str, row: Mapping[str, str]) -> object:
        if field in ("id", "card"):
            return cells.read_code(text)
        if field == "groups":
            return cells.read_list(text)
        if field in _MOMENTS:
            return cells.read_moment(text, self._order, self._zone, end=field != "valid_from")
        if field == "consent":
            if (agreed := cells.read_flag(text)) is False:
                return False
            given_at: datetime | None = None if agreed else cells.read_moment(text, self._order, self._zone)
            return Consent(given_at=given_at or self._now, reference=row.get("consent_reference"))
        return text
