"""An import's report as a CSV file, a row for each photo."""

import csv
from typing import TextIO

from edge.enrolment.records import Outcome, PhotoOutcome
from edge.spreadsheet import inert
from edge.system.text import printable

COLUMNS = (
    "source",
    "name",
    "external_id",
    "id",
    "person_status",
    "photo",
    "status",
    "reason",
    "detail",
    "warnings",
    "changes",
)


class CsvReport:
    def __init__(self, file: TextIO) -> None:
        """`file` is open with `newline=""`."""
        self._writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        self._writer.writerow(COLUMNS)

    def write(self, outcome: Outcome) -> None:
        person = (outcome.source, outcome.name, outcome.external_id, outcome.id, outcome.status)
        photos: tuple[PhotoOutcome | Outcome, ...] = outcome.photos or (outcome,)
        for item in photos:
            result = ("" if item is outcome else item.source, item.status, item.reason, item.detail)
            self._writer.writerow(
                inert(printable(cell or ""))
                for cell in (*person, *result, "; ".join(outcome.warnings), "; ".join(outcome.changes))
            )
