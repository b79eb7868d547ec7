"""Finds a page of entries at a cost that does not grow with the log."""

import sqlite3

from edge.terminal.audit.chain import Row
from edge.terminal.audit.records import AuditError, Filter, microseconds
from edge.terminal.audit.storage import DAY_US
from edge.terminal.events import EVENT_TYPES

LARGEST = 2**63 - 1

# Times need not rise with seq, since clocks jump. This hops from day to day and takes each one's ends.
_SPAN_OF_DAYS = f"""
WITH RECURSIVE days(day) AS (
    SELECT :first - 1 UNION ALL
    SELECT (SELECT time / {DAY_US} FROM entries WHERE time / {DAY_US} > day ORDER BY 1 LIMIT 1)
    FROM days WHERE day < :last
)
SELECT min((SELECT min(seq) FROM entries WHERE time / {DAY_US} = day)),
       max((SELECT max(seq) FROM entries WHERE time / {DAY_US} = day))
FROM days WHERE day BETWEEN :first AND :last
"""


def span(sql: sqlite3.Connection, start: int, end: int) -> tuple[int, int]:
    """The first and last numbers of the entries on the days that hold these times; (1, 0) if there are none."""
    first, last = sql.execute(_SPAN_OF_DAYS, {"first": start // DAY_US, "last": int(end / DAY_US)}).fetchone()
    return (1, 0) if first is None else (first, last)


def select(sql: sqlite3.Connection, where: Filter, after: int, before: int, limit: int, newest: bool) -> list[Row]:
    if unknown := set(where.types) - set(EVENT_TYPES):
        raise AuditError(f"unknown event type {min(unknown)!r}; choose from {', '.join(EVENT_TYPES)}")
    start = microseconds(where.start) if where.start else -LARGEST
    end = microseconds(where.end) if where.end else LARGEST
    if where.start or where.end:
        first, last = span(sql, start, end)
        after, before = max(after, first - 1), min(before, last + 1)
    if where.door is not None and not sql.execute("SELECT 1 FROM entries WHERE door = ?", (where.door,)).fetchone():
        return []

    tests: dict[str, object] = {"seq > ?": after, "seq < ?": before}
    if where.start or where.end:
        tests |= {"time >= ?": start, "time < ?": end}
    tests |= {
        f"{key} = ?": value for key in ("person_id", "door", "reason") if (value := getattr(where, key)) is not None
    }
    # One ordered run for each type, merged below: SQLite would sort all the matches of an IN.
    types = set(where.types or (EVENT_TYPES if _index(where) == "INDEXED BY by_reason" else ()))
    runs = [tests | {"type = ?": name} for name in types] or [tests]
    rows = [
        row
        for run in runs
        for row in sql.execute(
            f"SELECT * FROM entries {_index(where)} WHERE {' AND '.join(run)} "
            f"ORDER BY seq {'DESC' if newest else 'ASC'} LIMIT ?",
            (*run.values(), limit),
        )
    ]
    return [Row._make(row) for row in sorted(rows, key=lambda row: row[0], reverse=newest)[:limit]]


def _index(where: Filter) -> str:
    """The most selective one; without statistics, SQLite would guess."""
    choices = {"by_person": where.person_id, "by_reason": where.reason, "by_type": where.types or None}
    choices["by_door"] = where.door
    return next((f"INDEXED BY {name}" for name, value in choices.items() if value is not None), "NOT INDEXED")
