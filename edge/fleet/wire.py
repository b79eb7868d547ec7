"""Format 1 of everything that crosses the network. The server sees a key's epoch and a length, and nothing else."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Meta, msgpack

from edge.errors import FacelatchError, GalleryError
from edge.gallery.crypto import Sealer, new_key
from edge.gallery.records import Person, Template
from edge.terminal.events import Event

MAX_MESSAGE_BYTES = 8 << 20
MAX_REQUESTS = 100  # enrolments waiting from one door
COPY_PROBLEM = (
    "this is a restored copy, which keeps out of the fleet; if the original is gone for good, run "
    "`facelatch gallery take-over`"
)
ERASED = "erased"
SCHEDULES = "schedules"  # the id of the one record that holds them all
_SIGNATURE_BYTES = 64

Id = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Count = Annotated[int, Meta(ge=0, le=1 << 62)]
Label = Annotated[str, Meta(max_length=500)]
# `left` may come back, and `erased` never. `revoked` is about a door, and reminds a host that was restored.
Kind = Literal["person", "schedules", "left", "erased", "revoked"]
LIVE: tuple[Kind, ...] = ("person", "schedules")
Message = TypeVar("Message")


class FleetError(FacelatchError):
    """A fleet's setting, server or message is refused."""


class ForgedError(FleetError):
    """A message is not from whom it claims, or not for this reader."""


class Credentials(msgspec.Struct, frozen=True, kw_only=True):
    """What a client needs to reach the servers."""

    user: Id
    servers: Annotated[tuple[str, ...], Meta(min_length=1)]
    authority: str  # PEM, as is the next
    certificate_and_key: str

    def __repr__(self) -> str:
        return f"Credentials(user={self.user!r})"


class Invitation(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    name: Label
    group: Id
    host_key: Annotated[bytes, Meta(min_length=32, max_length=32)]  # public
    secret: Annotated[bytes, Meta(min_length=32, max_length=32)]  # shared by this door and the host
    credentials: Credentials

    def __repr__(self) -> str:
        return f"Invitation(name={self.name!r})"


class Item(msgspec.Struct, frozen=True, array_like=True):
    """What a record is about. A higher version replaces all lower ones, in whatever order they come."""

    id: str
    kind: Kind
    version: int
    terms: bytes = b""  # a digest of when and how the person may enter


class Enrolment(msgspec.Struct, frozen=True):
    person: Person
    templates: list[Template]
    feature_space: Label

    @property
    def digest(self) -> str:
        """Differs after any change to the record or the faces."""
        return hashlib.sha256(msgpack.encode((self.person, [one.id for one in self.templates]))).hexdigest()[:16]


class Envelope(msgspec.Struct, frozen=True, array_like=True):
    epoch: Count
    label: bytes  # the item and the person's key, under the door group's key
    body: bytes  # under the person's key


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """A door's health, and its request for a confirmation."""

    nonce: Id
    cursor: Count
    people: Count
    feature_space: Label
    confirmed_at: Annotated[datetime, Meta(tz=True)] | None
    log: Id
    unsent_events: Count
    requests: Annotated[list[Id], Meta(max_length=MAX_REQUESTS)]
    release: Label
    bundle: Label | None  # None while no terminal is running
    problems: Annotated[dict[Label, Label], Meta(max_length=50)]
    revoked: bool = False  # it has heard so, and admits nobody
    gallery_format: Count = 1
    request_digests: Annotated[dict[Id, Label], Meta(max_length=MAX_REQUESTS)] = {}  # as they are now, or ERASED


class Confirmation(msgspec.Struct, frozen=True, kw_only=True):
    """The host's answer to one report. It repeats the nonce, so it is fresh whatever either clock says."""

    nonce: str
    issued_at: datetime
    max_age_s: float
    revoked: bool = False
    epoch: int = 0
    group_key: bytes = b""
    version: int = 0  # whatever is published later has a higher one
    digest: bytes | None = None  # of the whole roster; None while the server lacks some of it
    feature_space: str = ""
    events_taken: int | None = None
    wanted: list[str] = []  # requests that the host has yet to see as they are now
    settled: list[str] = []  # requests that will not come back in the roster


class EventBatch(msgspec.Struct, frozen=True, kw_only=True):
    """All that there is to send of a door's log after `after`, up to and including `upto`."""

    log: Id
    start: Count  # where the log stood when the door joined
    after: Count
    upto: Count
    pruned: Count = 0  # entries that retention removed before they could be sent
    events: Annotated[list[tuple[Count, Event]], Meta(max_length=1000)]


def decode(data: bytes, kind: type[Message]) -> Message:
    try:
        return msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, GalleryError, ValueError, OverflowError, RecursionError) as error:
        raise ForgedError(f"not a valid {kind.__name__}: {error}") from None


def sign(key: Ed25519PrivateKey, message: object, context: str) -> bytes:
    data = msgpack.encode(message)
    return key.sign(_signed_part(data, context)) + data


def verify(key: Ed25519PublicKey, signed: bytes, context: str, kind: type[Message]) -> Message:
    data = signed[_SIGNATURE_BYTES:]
    try:
        key.verify(signed[:_SIGNATURE_BYTES], _signed_part(data, context))
    except InvalidSignature:
        raise ForgedError("the message was not signed by the administration host") from None
    return decode(data, kind)


def confirmation_context(door: str) -> str:
    return f"head {door}"  # format 1's word for a confirmation


def _signed_part(data: bytes, context: str) -> bytes:
    return f"facelatch fleet 1 {context} ".encode() + hashlib.sha256(data).digest()


class Channel:
    """Between the host and one door."""

    def __init__(self, secret: bytes) -> None:
        self._sealer = Sealer(secret)

    def seal(self, message: object) -> bytes:
        return self._sealer.seal(msgpack.encode(message), _context(type(message)))

    def open(self, sealed: bytes, kind: type[Message]) -> Message:
        return decode(_unseal(self._sealer, sealed, _context(kind)), kind)


def _context(kind: type) -> str:
    return f"fleet 1 {'Head' if kind is Confirmation else kind.__name__}"  # the format's own names


def seal_record(epoch: int, group_key: Sealer, item: Item, body: object) -> Envelope:
    key = new_key()
    label = group_key.seal(msgpack.encode((item, key)), "label")
    return Envelope(epoch, label, Sealer(key).seal(msgpack.encode(body), "body"))


def open_record(envelope: Envelope, group_key: Sealer) -> tuple[Item, bytes]:
    item, key = _decode_label(_unseal(group_key, envelope.label, "label"))
    return item, _unseal(Sealer(key), envelope.body, "body")


def roster_digest(versions: Iterable[tuple[str, int]]) -> bytes:
    """Of the ids and versions of all live records, so that none can be withheld or left at an old version."""
    return hashlib.sha256(msgpack.encode(sorted(versions))).digest()


def fitted(enrolment: Enrolment) -> Enrolment:
    """With the newest photos' templates that one message can hold. Learned looks stay at their door."""
    room, kept = MAX_MESSAGE_BYTES - (256 << 10), []
    for template in reversed(enrolment.templates):
        if template.origin == "photo" and (room := room - len(template.data) - len(template.crop or b"")) > 0:
            kept.append(template)
    return Enrolment(enrolment.person, kept[::-1], enrolment.feature_space)


def _unseal(sealer: Sealer, sealed: bytes, context: str) -> bytes:
    try:
        return sealer.unseal(sealed, context)
    except GalleryError:
        raise ForgedError("the message was altered, or is under another key") from None


_decode_label = msgpack.Decoder(tuple[Item, bytes]).decode
