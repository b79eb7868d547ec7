"""The audit log of one gallery."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime, timedelta
from functools import partial
from typing import TypeVar

from edge.errors import FacelatchError, GalleryError
from edge.gallery.store import Gallery
from edge.terminal.audit.chain import BrokenChainError, Chain, Draft, Row
from edge.terminal.audit.local_head import LocalHead, missing_since
from edge.terminal.audit.query import LARGEST, select
from edge.terminal.audit.records import EPOCH, AuditError, Entry, Filter, LogHead, Verification, microseconds
from edge.terminal.audit.storage import DAY_US, RESERVE_BYTES, last_journal, last_link, open_database, read_checkpoint
from edge.terminal.events import Detail, Event, utc_now

EVERYTHING = Filter()
MAX_PAGE = 10_000
BATCH = 1000  # entries a transaction, so that a grant never waits long behind one
LOST, ACKNOWLEDGED = "entries_lost", "loss_acknowledged"
ANYONE_CAN_CAUSE = ("denied", "hint")  # so a stranger cannot use up the space that grants need


Result = TypeVar("Result")


def find_log_damage(gallery: Gallery) -> str | None:
    """Why the gallery's log is not whole, or None."""
    try:
        with AuditLog(gallery) as log:
            return log.verify().problem
    except AuditError as error:
        return str(error)


class AuditLog:
    """Safe to share between threads, and to open from several processes. Close it before its gallery."""

    def __init__(self, gallery: Gallery, *, reserve_bytes: int = RESERVE_BYTES) -> None:
        self.gallery, self._reserve_bytes = gallery, reserve_bytes
        self._chain = Chain(gallery)
        self._database = open_database(gallery.folder, self._chain.checkpoint(0, b"", 0), reserve_bytes)
        self._local_head = LocalHead(gallery, self._chain)
        self._journal_taken = 0
        self.path = self._database.path
        self._sync_for_reading()

    def __enter__(self) -> "AuditLog":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._local_head.anchor()
        self._database.close()

    @property
    def reserve_left(self) -> float:
        """The share of the reserve that is still held: below 1, the disk is or was nearly full."""
        reserve = self._database.reserve
        return min(1.0, reserve.left / reserve.size) if reserve and reserve.size else 1.0

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        """One moment of the tables, for this package. Readers never hold up a writer."""
        return self._database.transaction(write=False)

    def append(self, event: Event) -> int:
        """The entry's number. It is on disk when this returns; if this raises, the door must not open."""
        return self.extend([event])

    def extend(self, events: Sequence[Event]) -> int:
        """Appends all or none, and returns the last number."""
        drafts = [self._chain.draft(event) for event in events]
        try:
            self.sync()
        except GalleryError:  # alarms are still worth logging beside a gallery that cannot be read
            if any(event.type == "granted" for event in events):
                raise
        urgent = any(event.type not in ANYONE_CAN_CAUSE for event in events)
        return self._write(partial(self._insert, drafts=drafts), urgent=urgent)

    def sync(self) -> None:
        """Chain in the gallery's administrative changes, each once. Every other call does this first."""
        with self.gallery.database.aside():  # a change that may yet be undone is not history
            while self.gallery.journal(self._journal_taken, 1):
                with self.reading() as sql:
                    self._journal_taken = last_journal(sql)
                if self.gallery.journal(self._journal_taken, 1):
                    self._write(self._take_changes)

    def since(self, seq: int, limit: int = BATCH) -> list[Entry]:
        """The entries after `seq`, oldest first. Cheap enough to poll."""
        return self.page(after=seq, limit=limit, newest_first=False)

    def last(self) -> Entry | None:
        return next(iter(self.page(limit=1)), None)

    def page(
        self,
        where: Filter = EVERYTHING,
        *,
        before: int | None = None,
        after: int = 0,
        limit: int = 50,
        newest_first: bool = True,
    ) -> list[Entry]:
        """For the next page, pass the last entry's `seq` as `before`, or as `after` when the oldest come first."""
        if not 1 <= limit <= MAX_PAGE:
            raise AuditError(f"a page has 1 to {MAX_PAGE:,} entries, not {limit:,}")
        after, before = (max(0, min(seq, LARGEST)) for seq in (after, LARGEST if before is None else before))
        self._sync_for_reading()
        with self.reading() as sql:
            rows = select(sql, where, after, before, limit, newest_first)
        return self.opened(rows)

    def opened(self, rows: Sequence[Row]) -> list[Entry]:
        """Decrypts rows that were taken from `reading`."""
        if not rows:
            return []
        with self.gallery.session() as session:
            return [self._chain.open(row, session) for row in rows]

    def entries(self, where: Filter = EVERYTHING, *, after: int = 0) -> Iterator[Entry]:
        """Every match, oldest first, a page in memory at a time."""
        while page := self.page(where, after=after, limit=BATCH, newest_first=False):
            yield from page
            after = page[-1].seq

    def days_in_use(self) -> Iterator[datetime]:
        """The time of the last entry of each day that has one."""
        with self.reading() as sql:
            times = sql.execute(f"SELECT max(time) FROM entries GROUP BY time / {DAY_US}").fetchall()
        yield from (EPOCH + timedelta(microseconds=time_us) for (time_us,) in times)

    def head(self) -> LogHead:
        self.sync()
        with self.reading() as sql:
            return self._signed(*last_link(sql))

    def anchor(self) -> None:
        """Copy the note of the log's end into the gallery. Closing does so too."""
        self._local_head.anchor()

    def acknowledge_loss(self) -> None:
        """Record that somebody knows of the entries lost so far, so that `verify` reports only new losses."""
        self.append(Event(type="admin", reason=ACKNOWLEDGED, details={"actor": self.gallery.actor}))

    def verify(self, head: LogHead | None = None) -> Verification:
        """A head that was kept elsewhere also finds a whole folder put back to an earlier state."""
        if head and head != self._chain.signed(head):
            whose = "was altered" if head.gallery == self.gallery.id else "belongs to another gallery"
            raise AuditError(f"the head {whose}")
        self._sync_for_reading()
        ends = [*([head] if head else []), *self._local_head.read(with_anchor=True)]  # first, or they could be ahead
        count, problem = 0, None
        with self.reading() as sql:
            start = read_checkpoint(sql)
            try:
                for _ in self._chain.walk(start, sql.execute("SELECT * FROM entries ORDER BY seq")):
                    count += 1
                # An index that lacks an entry would hide it from filters.
                if (report := sql.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                    problem = f"the file is damaged: {report}"
            except BrokenChainError as error:
                problem = str(error)
            checked = head is not None and problem is None and head.seq >= start.seq
            problem = problem or missing_since(sql, ends)
        return Verification(entries=count, pruned=start.seq, problem=problem or self._past_loss(), head_checked=checked)

    def prune(self, before: datetime, *, through: int = 0, actor: str | None = None) -> int:
        """Remove the oldest entries, up to the first that is not older than `before`, and return how many.

        Entries up to number `through` go whatever their time, to get past one that a wrong clock dated in the future.
        A part of the chain that does not verify is never removed.
        """
        self.sync()
        cutoff, removed = microseconds(before), 0
        with self.reading() as sql:
            query = "SELECT seq - 1 FROM entries NOT INDEXED WHERE seq > ? AND time >= ? ORDER BY seq LIMIT 1"
            (last,) = sql.execute(query, (min(through, LARGEST), cutoff)).fetchone() or last_link(sql)[:1]
            if last <= read_checkpoint(sql).seq:
                return 0
        details: dict[str, Detail] = {
            "actor": actor or self.gallery.actor,
            "before": before.isoformat(),
            "through": last,
        }
        notice = [self._chain.draft(Event(type="admin", reason="audit_pruned", details=details))]
        while count := self._write(partial(self._drop_oldest, last=last, notice=notice)):
            removed, notice = removed + count, []
            if count == BATCH:
                time.sleep(0.02)  # SQLite's lock has no queue: leave a gap for other processes
        with self.reading() as sql:
            journal = read_checkpoint(sql).journal
        self.gallery.trim_journal(journal)
        return removed

    def _past_loss(self) -> str | None:
        acknowledged = self.page(Filter(types=("admin",), reason=ACKNOWLEDGED), limit=1)
        after = acknowledged[0].seq if acknowledged else 0
        for entry in self.page(Filter(types=("fault",), reason=LOST, door=""), after=after, limit=1):
            return (
                f"on {entry.event.time:%Y-%m-%d}, {entry.event.details['message']}; "
                "once that is looked into, run `facelatch audit verify --acknowledge`"
            )
        return None

    def _write(self, change: Callable[[sqlite3.Connection], Result], *, urgent: bool = True) -> Result:
        """A loss is chained in first, or new entries would grow over it. Only what is urgent gets the whole reserve."""

        def checked(sql: sqlite3.Connection) -> tuple[Result, str | None, tuple[int, bytes]]:
            if loss := missing_since(sql, self._local_head.read()):
                notice = Event(type="fault", reason=LOST, details={"part": "audit", "message": loss})
                self._insert(sql, [self._chain.draft(notice)])
            return change(sql), loss, last_link(sql)

        result, loss, end = self._database.write(checked, keep=0 if urgent else self._reserve_bytes // 2)
        self._local_head.move(self._signed(*end))
        if loss:
            self._local_head.anchor()
        return result

    def _signed(self, seq: int, link: bytes) -> LogHead:
        return self._chain.signed(LogHead(gallery=self.gallery.id, seq=seq, link=link.hex(), taken=utc_now()))

    def _sync_for_reading(self) -> None:
        with suppress(FacelatchError):  # a full disk must not stop reading; the changes wait in the journal
            self.sync()

    def _take_changes(self, sql: sqlite3.Connection) -> None:
        self._insert(sql, map(self._chain.draft_change, self.gallery.journal(last_journal(sql), BATCH)))

    def _insert(self, sql: sqlite3.Connection, drafts: Iterable[Draft]) -> int:
        seq, link = last_link(sql)
        rows = list(self._chain.extend(seq, link, drafts))
        sql.executemany(f"INSERT INTO entries VALUES ({','.join('?' * len(Row._fields))})", rows)
        return seq + len(rows)

    def _drop_oldest(self, sql: sqlite3.Connection, last: int, notice: list[Draft]) -> int:
        start = read_checkpoint(sql)
        oldest = sql.execute("SELECT * FROM entries WHERE seq <= ? ORDER BY seq LIMIT ?", (last, BATCH)).fetchall()
        try:
            rows = list(self._chain.walk(start, oldest))
        except BrokenChainError as error:
            raise AuditError(f"stopped pruning, which would hide that {error}") from error
        if rows:
            self._insert(sql, notice)
            journal = max(start.journal, *(row.journal or 0 for row in rows))
            sql.execute("DELETE FROM entries WHERE seq <= ?", (rows[-1].seq,))
            checkpoint = self._chain.checkpoint(rows[-1].seq, rows[-1].link, journal)
            sql.execute("UPDATE checkpoint SET seq = ?, link = ?, journal = ?, signature = ?", checkpoint)
        return len(rows)
