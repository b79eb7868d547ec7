"""Counts over long stretches of the log. They use only the fields that are stored in the clear, so they are quick."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from edge.terminal.audit.chain import Row
from edge.terminal.audit.log import AuditLog
from edge.terminal.audit.query import span
from edge.terminal.audit.records import EPOCH, Entry, microseconds

_QUARTER_US = 900_000_000  # every time zone's hours begin on a quarter of an hour
_WITHIN = "seq BETWEEN :first AND :last AND time >= :start AND time < :end AND (:door IS NULL OR door = :door)"
_SCATTER, _SCATTER_RANGE = 2_654_435_761, 1 << 32  # so that a sample cannot fall into step with a routine


class Count(NamedTuple):
    quarter: datetime  # when the quarter of an hour begins
    type: str
    reason: str
    entries: int


class Period:
    """From `start` up to `end`, at one door or at all."""

    def __init__(self, log: AuditLog, start: datetime, end: datetime, door: str | None = None) -> None:
        self._log = log
        log.last()  # takes in the gallery's changes
        with log.reading() as sql:
            first, last = span(sql, microseconds(start), microseconds(end))
        self._bounds = {"first": first, "last": last, "door": door}
        self._bounds |= {"start": microseconds(start), "end": microseconds(end)}

    def counts(self, types: Iterable[str]) -> list[Count]:
        """A run for each reason along its index, in which times come nearly sorted, is far quicker than one sort."""
        found = []
        with self._log.reading() as sql:
            kinds = sql.execute("SELECT DISTINCT reason, type FROM entries INDEXED BY by_reason").fetchall()
            for reason, kind in kinds:
                if kind in types:
                    rows = sql.execute(
                        f"SELECT time / {_QUARTER_US}, count(*) FROM entries INDEXED BY by_reason "
                        f"WHERE reason = :reason AND type = :type AND {_WITHIN} GROUP BY 1",
                        self._bounds | {"reason": reason, "type": kind},
                    )
                    found += [Count(_time(quarter * _QUARTER_US), kind, reason, count) for quarter, count in rows]
        return found

    def sample(self, kind: str, reason: str, share: float) -> list[Entry]:
        """About this share of the entries, decrypted; the same ones each time."""
        with self._log.reading() as sql:
            rows = sql.execute(
                "SELECT * FROM entries INDEXED BY by_reason WHERE reason = :reason AND type = :type "
                f"AND seq * {_SCATTER} % {_SCATTER_RANGE} < :below AND {_WITHIN}",
                self._bounds | {"reason": reason, "type": kind, "below": share * _SCATTER_RANGE},
            ).fetchall()
        return self._log.opened([Row._make(row) for row in rows])

    def last_grants(self, person_ids: Iterable[str]) -> dict[str, datetime]:
        """When each of these people last got in, up to the period's end."""
        query = (
            "SELECT time FROM entries INDEXED BY by_person WHERE person_id = :who AND type = 'granted' "
            "AND time < :end AND (:door IS NULL OR door = :door) ORDER BY seq DESC LIMIT 1"
        )
        with self._log.reading() as sql:
            rows = {who: sql.execute(query, self._bounds | {"who": who}).fetchone() for who in person_ids}
        return {who: _time(row[0]) for who, row in rows.items() if row}


def _time(time_us: int) -> datetime:
    return EPOCH + timedelta(microseconds=time_us)
