"""Finds the table in a CSV file or a workbook as spreadsheets save it, and the field that each column holds."""

import csv
import io
import itertools
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from edge.enrolment.records import EnrolmentError, File, UnknownColumnError
from edge.enrolment.staff_list.columns import IGNORE, REPEATABLE, field_of, known_headings, may_restrict, plain

MAX_BYTES = 100_000_000
MAX_UNPACKED_BYTES = 500_000_000  # of a workbook
MAX_TITLE_ROWS = 50
_TOTALS = frozenset({"total", "totals", "grandtotal", "summe", "gesamt"})  # how a spreadsheet's last row may begin
_DELIMITERS = ",;\t|"
_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"

Records = Iterator[tuple[int, list[str]]]  # each with the line where it starts
Reading = Callable[[bool], Records]  # a sheet, or the text under one delimiter. It takes whether to be strict.


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, list[str]]  # those that are not empty, by field
    overflows: bool  # it has text beyond the last column, so its cells may have slipped


@dataclass(frozen=True)
class Table:
    headings: dict[str, str]  # of each field
    ignored: list[str]  # headings that are no field's, and that nobody has named
    rows: list[Row]


def read_table(path: File, encoding: str | None, columns: Mapping[str, str], remembered: Mapping[str, str]) -> Table:
    """`columns` gives the fields of unusual headings. So does `remembered`, whose headings may be absent."""
    known = known_headings({**remembered, **columns})
    headings, records = _find_header(path, _readings(path, encoding), known)
    width = max(index for index, heading in enumerate(headings) if heading) + 1
    lines = [(line, record) for line, record in records if any(record) and record != headings]
    if lines and plain(next(filter(None, lines[-1][1]))) in _TOTALS:
        lines.pop()
    headings = [heading or f"column {index + 1}" for index, heading in enumerate(headings[:width])]
    if missing := set(map(plain, columns)) - set(map(plain, headings)):
        raise EnrolmentError(f"{path} has no column called {min(missing)!r}")
    fields = [field_of(heading, known) for heading in headings]
    for field in set(fields) - {None, *REPEATABLE}:
        if fields.count(field) > 1:
            twins = " and ".join(repr(name) for name, other in zip(headings, fields, strict=True) if other == field)
            raise EnrolmentError(f"{path}: the columns {twins} both mean {field}; pass --ignore-column for one")
    unknown = {
        heading: [record[index] for _, record in lines if index < len(record) and record[index]]
        for index, heading in enumerate(headings)
        if fields[index] is None
    }
    if doubtful := [heading for heading, values in unknown.items() if may_restrict(heading, values)]:
        raise UnknownColumnError(str(path), doubtful)
    rows = []
    for line, record in lines:
        cells: dict[str, list[str]] = {}
        for field, cell in zip(fields, record, strict=False):
            if field and field != IGNORE and cell:
                cells.setdefault(field, []).append(cell)
        rows.append(Row(line, cells, any(record[width:])))
    named = {field: heading for heading, field in zip(headings, fields, strict=True) if field}
    return Table(named, [heading for heading, values in unknown.items() if values], rows)


def _readings(path: File, encoding: str | None) -> list[Reading]:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise EnrolmentError(f"{path} is larger than {MAX_BYTES // 10**6} MB; split it")
    if data.startswith((_ZIP, _OLD_WORKBOOK)):
        return _sheets(path, data)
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
    return [partial(_csv_records, path, text, delimiter) for delimiter in _DELIMITERS]


def _find_header(path: File, readings: list[Reading], known: Mapping[str, str]) -> tuple[list[str], Records]:
    """Of the first rows of each reading, the one that names the most fields, a name among them."""
    found = []
    for reading in readings:
        for position, (_, record) in enumerate(itertools.islice(reading(False), MAX_TITLE_ROWS)):
            fields = {field_of(cell, known) for cell in record} - {None}
            if fields & {"name", "first_name", "last_name"}:
                found.append((len(fields), reading, position))
    if not found:
        raise EnrolmentError(f"{path} has no header with a `name` column; add one, or pass --column 'HEADING=name'")
    if len(sheets := {str(reading) for _, reading, _ in found if isinstance(reading, _Sheet)}) > 1:
        names = " and ".join(map(repr, sorted(sheets)))  # one may be of leavers, or of last year
        raise EnrolmentError(f"{path} lists people on the sheets {names}; hide or delete all but one")
    _, reading, position = max(found, key=lambda candidate: candidate[0])
    records = itertools.islice(reading(True), position, None)
    return next(records)[1], records


def _csv_records(path: File, text: str, delimiter: str, strict: bool) -> Records:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for record in reader:
            yield line, [cell.strip() for cell in record]
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise EnrolmentError(f"{path}, line {line}: a quotation mark is unpaired or misplaced ({error})") from None


@dataclass(frozen=True)
class _Sheet:
    name: str
    rows: list[list[str]]

    def __call__(self, strict: bool) -> Records:
        return enumerate(self.rows, 1)

    def __str__(self) -> str:
        return self.name


def _sheets(path: File, data: bytes) -> list[Reading]:
    """Those that are not hidden."""
    import openpyxl

    if data.startswith(_OLD_WORKBOOK):
        raise EnrolmentError(f"{path} is an .xls workbook, or has a password; save it as .xlsx without one")
    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_UNPACKED_BYTES:
            raise EnrolmentError(f"{path} holds more than {MAX_UNPACKED_BYTES // 10**6} MB; split it")
        sheets: list[Reading] = []
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # some programs declare too few rows, and the rest would be missed
                sheets.append(
                    _Sheet(sheet.title, [[_as_shown(c.value, c.number_format) for c in r] for r in sheet.rows])
                )
        return sheets
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError, OSError, EOFError) as error:
        raise EnrolmentError(f"{path} is not an .xlsx workbook, or is damaged ({error})") from None


def _as_shown(value: object, number_format: str | None) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        zeros = len(number_format) if number_format and set(number_format) == {"0"} else 0  # 7 shown as 007
        return str(int(value)).zfill(zeros) if abs(value) < 1e15 else f"{value:.5E}"  # Excel keeps 15 digits
    if isinstance(value, timedelta):  # Excel takes 45:12346 for hours and minutes
        return f"{value} (a duration)"
    return "" if value is None else str(value).strip()
