"""What the audit log is asked, and what it answers."""

from datetime import datetime, timedelta, timezone
from typing import Literal

import msgspec

from edge.errors import FacelatchError
from edge.terminal.events import Event

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


class AuditError(FacelatchError):
    """The audit log cannot be written or read."""


class Entry(msgspec.Struct, frozen=True):
    seq: int  # from 1, with no gaps
    event: Event
    erased: bool = False  # the person's key is gone, and with it the name and the details
    damaged: bool = False  # the stored entry is not what was written; the event is a stand-in


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    types: tuple[str, ...] = ()
    person_id: str | None = None
    door: str | None = None
    reason: str | None = None
    start: datetime | None = None  # inclusive
    end: datetime | None = None  # exclusive


class LogHead(msgspec.Struct, frozen=True, kw_only=True):
    """A signed note of the log's last entry. Kept somewhere else, it proves later that the log reached that far."""

    format: Literal[1] = 1
    gallery: str
    seq: int
    link: str
    taken: datetime
    signature: str = ""


class Verification(msgspec.Struct, frozen=True, kw_only=True):
    entries: int  # found sound
    pruned: int  # removed by retention, under a signed checkpoint
    problem: str | None = None
    head_checked: bool = False  # false too for a head that retention has overtaken

    @property
    def ok(self) -> bool:
        return self.problem is None


def microseconds(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise AuditError(f"the time {moment} has no time zone")
    return (moment - EPOCH) // timedelta(microseconds=1)
