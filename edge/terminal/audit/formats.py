"""Entries as JSON and CSV."""

from collections.abc import Iterable, Iterator

import msgspec

from edge.spreadsheet import csv_lines
from edge.terminal.audit.records import Entry

COLUMNS = ("seq", "time", "type", "door", "reason", "person_id", "name", "erased", "details")


def as_record(entry: Entry) -> dict[str, object]:
    return {"seq": entry.seq, **msgspec.to_builtins(entry.event), "erased": entry.erased}


def as_json_lines(entries: Iterable[Entry]) -> Iterator[str]:
    return (msgspec.json.encode(as_record(entry)).decode() + "\n" for entry in entries)


def as_csv(entries: Iterable[Entry]) -> Iterator[str]:
    return csv_lines(COLUMNS, map(_cells, entries))


def _cells(entry: Entry) -> list[object]:
    record = as_record(entry) | {"details": msgspec.json.encode(entry.event.details).decode()}
    return [record[column] for column in COLUMNS]
