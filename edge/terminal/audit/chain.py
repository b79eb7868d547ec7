"""Format 1 of an entry: how it is sealed, and how it is linked to the one before."""

import hmac
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import msgspec
from msgspec import json, msgpack

from edge.gallery.crypto import DamagedError, Sealer, derive
from edge.gallery.reader import GalleryReader
from edge.gallery.records import JournalEntry
from edge.gallery.vault import Session, UnknownPersonError
from edge.terminal.audit.records import EPOCH, AuditError, Entry, LogHead, microseconds
from edge.terminal.events import EVENT_TYPES, Detail, Event

MAX_EVENT_BYTES = 64 << 10
_NOT_PERSONAL = ("actor", "simulated")  # the details that outlive an erasure


class Row(NamedTuple):
    seq: int
    time: int  # microseconds since 1970, UTC
    type: str
    door: str
    reason: str
    person_id: str | None
    journal: int | None  # its number in the gallery's journal, if it came from there
    personal: bytes | None  # under the person's key
    body: bytes  # under the log's key, and bound to the fields above
    link: bytes  # over the last link and the fields above


class Checkpoint(NamedTuple):
    """Where the chain starts: the last entry that retention removed."""

    seq: int
    link: bytes
    journal: int
    signature: bytes


class Draft(NamedTuple):
    """An entry that has no place in the chain yet."""

    fields: tuple[int, str, str, str, str | None, int | None, bytes | None]  # a row's, from time to personal
    body: bytes


class BrokenChainError(AuditError):
    """Entries were altered, removed or reordered."""


_encode = json.Encoder(enc_hook=lambda scalar: scalar.item()).encode  # scores arrive as NumPy scalars


class Chain:
    def __init__(self, gallery: GalleryReader) -> None:
        self._gallery = gallery
        key = gallery.subkey("audit")
        self._sealer = Sealer(derive(key, "body"))
        self._link_key, self._signing_key = derive(key, "link"), derive(key, "signature")

    def draft(self, event: Event) -> Draft:
        """A name is only kept under its owner's key, so that it can always be erased."""
        if event.type not in EVENT_TYPES:
            raise AuditError(f"unknown event type {event.type!r}")
        try:
            size = len(_encode(event))
        except (AttributeError, UnicodeError, OverflowError) as error:
            raise AuditError(f"cannot log this {event.type} event: {error}") from error
        if size > MAX_EVENT_BYTES:
            raise AuditError(f"an event may take {MAX_EVENT_BYTES:,} bytes, and this one takes {size:,}")
        details, personal = event.details, None
        if event.person_id is not None:
            details = {key: details[key] for key in _NOT_PERSONAL if key in details}
            with suppress(UnknownPersonError):  # erased a moment ago
                personal = self._gallery.seal_for(event.person_id, _encode([event.name, event.details]))
        fields = (microseconds(event.time), event.type, event.door, event.reason, event.person_id, None, personal)
        return Draft(fields, _encode([event.frame, details]))

    def draft_change(self, change: JournalEntry) -> Draft:
        fields = (microseconds(change.at), "admin", "", change.action, change.person_id, change.sequence, change.sealed)
        return Draft(fields, _encode([None, change.details | {"actor": change.actor}]))

    def extend(self, seq: int, link: bytes, drafts: Iterable[Draft]) -> Iterator[Row]:
        """The rows that follow the entry of this number and link."""
        for number, draft in enumerate(drafts, seq + 1):
            fields = (number, *draft.fields)
            body = self._sealer.seal(draft.body, _context(fields))
            link = self._link(link, (*fields, body))
            yield Row(*fields, body, link)

    def open(self, row: Row, session: Session) -> Entry:
        try:
            frame, details = json.decode(self._sealer.unseal(row.body, _context(row[:-2])))
        except DamagedError:
            return Entry(row.seq, Event(type="fault", reason="entry_damaged", time=EPOCH), damaged=True)
        name, personal = None, None
        if row.person_id is not None and row.personal is not None:
            with suppress(DamagedError):  # the body vouches for the bytes, so the id has since got a new key
                personal = session.unseal_for(row.person_id, row.personal)
        if personal is not None:
            facts = json.decode(personal)
            name, facts = facts if row.journal is None else (facts.pop("name", None), facts)
            details = facts | details
        elif row.person_id is not None and row.personal is None:  # a fleet's host logs people before it approves them
            with suppress(DamagedError):
                name = getattr(self._gallery.person(row.person_id), "name", None)
        event = Event(
            type=row.type,  # type: ignore[arg-type]
            time=EPOCH + timedelta(microseconds=row.time),
            door=row.door,
            reason=row.reason,
            person_id=row.person_id,
            name=name,
            frame=frame,
            details={key: _flat(value) for key, value in details.items()},
        )
        return Entry(row.seq, event, erased=row.person_id is not None and personal is None and name is None)

    def walk(self, start: Checkpoint, rows: Iterable[Any]) -> Iterator[Row]:
        """Yields the rows for as long as they follow from the checkpoint."""
        if start != self.checkpoint(*start[:3]):
            raise BrokenChainError("the checkpoint at the start of the log was altered")
        seq, link = start.seq, start.link
        for row in map(Row._make, rows):
            seq += 1
            if row.seq != seq:
                raise BrokenChainError(f"entry {seq} is missing; the next is {row.seq}")
            link = self._link(link, row[:-1])
            if row.link != link:
                raise BrokenChainError(f"entry {seq} was altered")
            yield row

    def checkpoint(self, seq: int, link: bytes, journal: int) -> Checkpoint:
        return Checkpoint(seq, link, journal, self._sign("checkpoint", seq, link, journal))

    def signed(self, head: LogHead) -> LogHead:
        signature = self._sign("head", head.gallery, head.seq, head.link, microseconds(head.taken))
        return msgspec.structs.replace(head, signature=signature.hex())

    def _link(self, previous: bytes, fields: tuple[object, ...]) -> bytes:
        return hmac.digest(self._link_key, previous + msgpack.encode(fields), "sha256")

    def _sign(self, *fields: object) -> bytes:
        return hmac.digest(self._signing_key, msgpack.encode(fields), "sha256")


def _context(fields: tuple[object, ...]) -> str:
    return msgpack.encode(fields).hex()


def _flat(value: object) -> Detail:
    return json.encode(value).decode() if isinstance(value, list | dict) else value  # type: ignore[return-value]
