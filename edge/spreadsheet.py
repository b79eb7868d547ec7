"""Writes CSV that a spreadsheet opens as text, whatever people are called."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

# A spreadsheet may split the row at semicolons. The signs have full-width forms.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r\n])')


def inert(cell: object) -> object:
    """Text that would run as a formula gets a leading apostrophe. Numbers stay numbers."""
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell


def csv_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Write them as UTF-8, with newlines untouched. The byte order mark makes Excel read them as such."""
    yield "\ufeff" + _line(header)
    yield from map(_line, rows)


def _line(row: Sequence[object]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerow(map(inert, row))
    return buffer.getvalue()
