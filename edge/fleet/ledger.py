"""What the host has published to each door group, and what it still has to. An item is noted before it is sent."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from edge.fleet.registry import Record, Registry
from edge.fleet.wire import Item, Kind, roster_digest

BULK, URGENT = 1, 2


class Progress(Record, frozen=True, kw_only=True):
    revision: int = 0  # of the gallery, as far as it has been read
    journal: int = 0  # the same, of its journal
    generation: str = ""
    feature_space: str = ""
    schedules: bytes = b""  # their digest
    groups_with_hours: tuple[str, ...] = ()  # the only groups of people that doors are told of
    version: int = 0  # the highest that may have been sent
    rolled_back: bool = False  # the server holds newer records than this registry made


class Row(NamedTuple):
    group: str
    id: str
    kind: Kind
    version: int
    terms: bytes
    seq: int
    due: int
    revision: int


class Ledger:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._database = registry, registry.database
        self._digests: dict[str, bytes] = {}

    @property
    def progress(self) -> Progress:
        return self._registry.get(Progress) or Progress()

    def advance(self, **changes: object) -> None:
        self._registry.put(replace(self.progress, **changes))

    def take_versions(self, count: int) -> range:
        """Microseconds, so that versions go on rising even after the registry and the server are both lost."""
        first = max(self.progress.version + 1, time.time_ns() // 1000)
        self.advance(version=first + count - 1)
        return range(first, first + count)

    def mark(self, items: Iterable[tuple[str, str]], due: int) -> None:
        """`items` are groups, each with an id."""
        query = (
            "INSERT INTO items (grp, id, due) VALUES (?, ?, ?) "
            "ON CONFLICT (id, grp) DO UPDATE SET due = max(due, excluded.due)"
        )
        with self._registry.writing() as sql:
            sql.executemany(query, ((group, name, due) for group, name in items))

    def mark_group(self, group: str) -> None:
        with self._registry.writing() as sql:
            sql.execute("UPDATE items SET due = ? WHERE grp = ? AND NOT due", (BULK, group))

    def due(self, limit: int) -> list[Row]:
        """The latest changed come first, so that a new key does not hold up a revocation made just before it."""
        return self._rows("due ORDER BY due DESC, version DESC LIMIT ?", limit)

    def about(self, name: str) -> list[Row]:
        return self._rows("id = ?", name)

    def of_group(self, group: str) -> list[Row]:
        return self._rows("grp = ?", group)

    def record(self, published: Iterable[tuple[str, Item, int]], *, due: int = 0, revision: int = 0) -> None:
        with self._registry.writing() as sql:
            for group, item, seq in published:
                self._digests.pop(group, None)
                query = (
                    "REPLACE INTO replaced SELECT grp, seq FROM items WHERE id = ? AND grp = ? AND seq NOT IN (0, ?)"
                )
                sql.execute(query, (item.id, group, seq))
                row = Row(group, item.id, item.kind, item.version, item.terms, seq, due, revision)
                sql.execute("REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def realign(self, group: str, found: dict[str, tuple[Item, int]], others: Iterable[int]) -> None:
        """Take over the stream's newest record of each item. Whatever it lacks, or holds at another version, is due."""
        known = {row.id: row for row in self.of_group(group)}
        with self._registry.writing() as sql:
            sql.execute("UPDATE items SET seq = 0, due = max(due, ?) WHERE grp = ?", (BULK, group))
            sql.execute("DELETE FROM replaced WHERE grp = ?", (group,))
            sql.executemany("INSERT INTO replaced VALUES (?, ?)", ((group, seq) for seq in others))
            for item, seq in found.values():
                row = known.get(item.id)
                if row and row.version > item.version:
                    sql.execute(
                        "UPDATE items SET seq = ?, due = ? WHERE id = ? AND grp = ?", (seq, URGENT, row.id, group)
                    )
                else:
                    self.record([(group, item, seq)], due=row.due if row and row.version == item.version else BULK)

    def extent(self, group: str) -> tuple[int, int]:
        """How many messages the group's stream should hold, and the number of the last."""
        query = "SELECT count(*), coalesce(max(seq), 0) FROM {} WHERE grp = ? AND seq > 0"
        [(items, last)] = self._database.read(query.format("items"), group)
        [(replaced, last_replaced)] = self._database.read(query.format("replaced"), group)
        return items + replaced, max(last, last_replaced)

    def waiting(self, group: str) -> int:
        return self._count("items INDEXED BY items_due_by_group WHERE grp = ? AND due", group)

    def is_waiting(self, group: str) -> bool:
        query = "SELECT 1 FROM items INDEXED BY items_due_by_group WHERE grp = ? AND due LIMIT 1"
        return bool(self._database.read(query, group))

    def behind(self, group: str, seq: int) -> int:
        """Published records that a door at `seq` has yet to read."""
        return self._count("items WHERE grp = ? AND seq > ?", group, seq)

    def digest(self, group: str) -> bytes:
        if group not in self._digests:
            query = "SELECT id, version FROM items WHERE grp = ? AND kind IN ('person', 'schedules')"
            self._digests[group] = roster_digest(self._database.read(query, group))
        return self._digests[group]

    def replaced(self, limit: int) -> list[tuple[str, int]]:
        return self._database.read("SELECT grp, seq FROM replaced LIMIT ?", limit)

    def replaced_prefix(self, group: str) -> tuple[int, int]:
        """The stream's first current message, and how many replaced ones precede it."""
        first = self._database.value("SELECT min(seq) FROM items WHERE grp = ? AND seq > 0", group) or 0
        return first, self._count("replaced WHERE grp = ? AND seq < ?", group, first)

    def forget_replaced(self, group: str, first: int, last: int) -> None:
        with self._registry.writing() as sql:
            sql.execute("DELETE FROM replaced WHERE grp = ? AND seq BETWEEN ? AND ?", (group, first, last))

    def forget_group(self, group: str) -> None:
        with self._registry.writing() as sql:
            for table in ("items", "replaced"):
                sql.execute(f"DELETE FROM {table} WHERE grp = ?", (group,))

    def _rows(self, condition: str, *values: object) -> list[Row]:
        return list(map(Row._make, self._database.read(f"SELECT * FROM items WHERE {condition}", *values)))

    def _count(self, source: str, *values: object) -> int:
        return self._database.value(f"SELECT count(*) FROM {source}", *values)
