"""Where the log ends, noted outside it, so that a log that was cut short or deleted is noticed."""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from edge.errors import GalleryError
from edge.gallery.vault import Vault
from edge.system.files import take_owner
from edge.terminal.audit.chain import Chain
from edge.terminal.audit.records import LogHead
from edge.terminal.audit.storage import last_link, read_checkpoint

_BYTES = 512  # always rewritten in place, which a full disk allows
_ANCHOR = "audit.head"


class LocalHead:
    """A signed head in a file, moved after every write. A power cut can leave it behind the log, but never ahead.

    A copy, the anchor, is kept in the gallery now and then, where it cannot be deleted along with the log's files.
    """

    def __init__(self, gallery: Vault, chain: Chain) -> None:
        self._gallery, self._chain = gallery, chain
        self._path = gallery.folder.absolute() / "audit.head"
        self._moved_to: LogHead | None = None
        self._anchored: LogHead | None = None

    def read(self, *, with_anchor: bool = False) -> list[LogHead]:
        """The notes that are genuine. After this log's first write, the anchor is read only on request."""
        notes: list[bytes | None] = []
        with suppress(FileNotFoundError):
            notes.append(self._path.read_bytes())
        if with_anchor or self._moved_to is None:
            with suppress(GalleryError):  # alarms are still logged beside a gallery that cannot be read
                notes.append(self._gallery.state(_ANCHOR))
        if (own := self._moved_to) and notes == [_encode(own)]:
            return [own]
        heads = []
        for note in filter(None, notes):
            with suppress(msgspec.DecodeError, UnicodeError):  # torn by a power cut
                heads.append(msgspec.json.decode(note, type=LogHead))
        return [head for head in heads if head == self._chain.signed(head)]

    def move(self, head: LogHead) -> None:
        """The entry is on disk already, so this must not fail it."""
        with suppress(OSError):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, _encode(head))
            finally:
                os.close(descriptor)
            if self._moved_to is None:
                take_owner(self._path, self._path.parent)
        self._moved_to = head

    def anchor(self) -> None:
        if (head := self._moved_to) and head != self._anchored:
            with suppress(GalleryError):
                self._gallery.set_state(_ANCHOR, msgspec.json.encode(head))
                self._anchored = head


def _encode(head: LogHead) -> bytes:
    return msgspec.json.encode(head).ljust(_BYTES)


def missing_since(sql: sqlite3.Connection, heads: Iterable[LogHead]) -> str | None:
    """What the log has lost since one of these was taken, or None."""
    start, (last, _) = read_checkpoint(sql), last_link(sql)
    for head in heads:
        if head.seq > last:
            return f"the log ended at entry {last} but had reached {head.seq}: it was deleted, or its tail was cut off"
        row = sql.execute("SELECT CAST(link AS BLOB) FROM entries WHERE seq = ?", (head.seq,)).fetchone()
        if head.seq >= start.seq and (row[0] if row else start.link).hex() != head.link:
            return f"entry {head.seq} is not the one that was written: the log was cut back or replaced"
    return None
