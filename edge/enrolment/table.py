"""Finds the table in a CSV file as spreadsheets save it, and the field that each column holds."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from edge.enrolment.records import EnrolmentError

MAX_BYTES = 100_000_000
MAX_TITLE_ROWS = 50
_DELIMITERS = ",;\t|"
# Each field's headings, in lower case and without spaces or punctuation.
HEADINGS = {
    "id": "externalid employeeid employeenumber employeeno staffid staffnumber staffno personid userid studentid",
    "name": "fullname displayname employeename",
    "first_name": "givenname forename",
    "last_name": "surname familyname",
    "photo": "photos picture pictures image images photofile photopath imagefile imagepath file filename",
    "card": "cardnumber cardno cardid badge badgenumber badgeno",
    "groups": "group accessgroup accessgroups",
    "valid_from": "from start startdate",
    "valid_until": "validto until end enddate expiry expirydate expires expiration expirationdate",
    "schedule": "",
    "consent": "consentdate consentgiven",
    "consent_reference": "consentref consentform",
    "retain_until": "retention retentiondate deleteafter",
}


@dataclass(frozen=True)
class Row:
    line: int  # where it starts
    cells: dict[str, str]  # by field; several photo columns are joined by line breaks
    overflows: bool  # it has text beyond the last column, so its cells may have slipped


@dataclass(frozen=True)
class Table:
    fields: frozenset[str]
    ignored: list[str]  # headings that are no field's
    rows: list[Row]


def read_table(path: Path, encoding: str | None, columns: Mapping[str, str]) -> Table:
    """`columns` gives the fields of headings that are not among the usual ones."""
    if unknown := set(columns.values()) - HEADINGS.keys():
        raise EnrolmentError(f"there is no field {min(unknown)!r}; choose from {', '.join(HEADINGS)}")
    known = {_plain(heading): field for field, others in HEADINGS.items() for heading in (field, *others.split())}
    known |= {_plain(heading): field for heading, field in columns.items()}
    headings, records = _find_header(path, _read_text(path, encoding), known)
    if missing := set(map(_plain, columns)) - set(map(_plain, headings)):
        raise EnrolmentError(f"{path} has no column called {min(missing)!r}")
    fields = [_field(heading, known) for heading in headings]
    for field in set(fields) - {None, "photo"}:
        if fields.count(field) > 1:
            twins = " and ".join(repr(name) for name, other in zip(headings, fields, strict=True) if other == field)
            raise EnrolmentError(f"{path}: the columns {twins} both mean {field}; rename one")
    width = max(index for index, heading in enumerate(headings) if heading) + 1
    rows = []
    for line, record in records:
        if any(record) and record != headings:
            cells: dict[str, str] = {}
            for field, cell in zip(fields, record, strict=False):
                if field and cell:
                    cells[field] = f"{cells[field]}\n{cell}" if field in cells else cell
            rows.append(Row(line, cells, any(record[width:])))
    ignored = [heading for heading, field in zip(headings, fields, strict=True) if heading and not field]
    return Table(frozenset(filter(None, fields)), ignored, rows)


def _read_text(path: Path, encoding: str | None) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise EnrolmentError(f"{path} is larger than {MAX_BYTES // 10**6} MB; split it")
    try:
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise EnrolmentError(f"there is no text encoding called {encoding!r}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise EnrolmentError(
            f'{path} is not {encoding or "UTF-8"} text; save it as "CSV UTF-8", '
            "or pass --encoding (such as cp1252 or utf-16)"
        )
    return text


def _find_header(path: Path, text: str, known: Mapping[str, str]) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """Of the first rows under each delimiter, the one that names the most fields, a name among them."""
    best, most = None, 0
    for delimiter in _DELIMITERS:
        for position, (_, record) in enumerate(
            itertools.islice(_records(path, text, delimiter, False), MAX_TITLE_ROWS)
        ):
            fields = {_field(cell, known) for cell in record} - {None}
            if fields & {"name", "first_name", "last_name"} and len(fields) > most:
                best, most = (delimiter, position), len(fields)
    if best is None:
        raise EnrolmentError(f"{path} has no header with a `name` column; add one, or pass --column 'HEADING=name'")
    records = itertools.islice(_records(path, text, best[0], True), best[1], None)
    return next(records)[1], records


def _records(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for record in reader:
            yield line, [cell.strip() for cell in record]
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise EnrolmentError(f"{path}, line {line}: a quotation mark is unpaired or misplaced ({error})") from None


def _field(heading: str, known: Mapping[str, str]) -> str | None:
    plain = _plain(heading)
    return known.get(plain) or ("photo" if known.get(plain.rstrip("0123456789")) == "photo" else None)


def _plain(heading: str) -> str:
    """Without case, punctuation, or a hint such as "(optional)"."""
    return re.sub(r"\(.*?\)|[\W_]", "", heading[:200].casefold())
