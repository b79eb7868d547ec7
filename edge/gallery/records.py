"""What a gallery holds. The field names are part of the stored format: add fields with defaults, rename none."""

import math
import re
import secrets
import unicodedata
from datetime import MAXYEAR, MINYEAR, date, datetime, time, timedelta, timezone, tzinfo
from typing import Any, Literal, get_args

import msgspec
import numpy as np
from msgspec.structs import force_setattr
from numpy.typing import ArrayLike, NDArray

from edge.bundle.patterns import BLOCKS, CLEAR
from edge.errors import GalleryError
from edge.gallery.cards import card_value

MAX_TEXT = 200
MAX_NOTE = 2000
MAX_GROUPS = 256
MAX_TEMPLATES = 100
MAX_LOOKS = 5  # learned at a door, besides the enrolled templates
MAX_CROP_BYTES = 1 << 20

WithoutFace = Literal["card", "card_and_pin"]
Origin = Literal["photo", "learned"]

_ID = re.compile(r"[0-9a-f]{32}")
# Control codes, halves of surrogate pairs, and the overrides that make text read backwards.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def new_id() -> str:
    return secrets.token_hex(16)


def utc_now() -> datetime:
    return datetime.now(timezone.utc)


def clean_text(text: str, what: str, limit: int = MAX_TEXT) -> str:
    """One line in NFC, with single spaces, so that the same words compare equal however they were typed."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if not 0 < len(text) <= limit:
        raise GalleryError(f"{what} must have 1 to {limit} characters, got {len(text)}")
    if found := _UNPRINTABLE.search(text):
        raise GalleryError(f"{what} holds the unprintable character U+{ord(found.group()):04X}")
    return text


def parse_moment(text: str, *, end: bool = False, zone: tzinfo | None = None) -> datetime:
    """Read an ISO date or time, by default in this machine's zone. With `end`, a bare date includes that day."""
    text = text.strip()
    is_date = len(text) <= len("2030-12-31")
    try:
        if is_date:
            moment = datetime.combine(date.fromisoformat(text), time())
        else:
            moment = datetime.fromisoformat(re.sub("Z$", "+00:00", text))  # Python 3.10 does not read the Z
    except ValueError:
        raise GalleryError(f"{text[:40]!r} is not a date such as 2030-12-31 or 2030-12-31T18:00+01:00") from None
    # Staff systems write 9999-12-31 for "never". The calendar's first and last days overflow in another zone.
    if moment.year in (MINYEAR, MAXYEAR):
        moment = moment.replace(month=6, day=1)
    moment += timedelta(days=end and is_date)
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(timezone.utc)


def _check_id(identifier: str) -> None:
    if not _ID.fullmatch(identifier):
        raise GalleryError(f"an id is 32 hexadecimal digits, got {identifier[:40]!r}")


def _in_utc(record: msgspec.Struct, *fields: str) -> None:
    for field in fields:
        if (moment := getattr(record, field)) is not None:
            if not isinstance(moment, datetime) or moment.utcoffset() is None:
                raise GalleryError(f"{field} must be a time with a zone, got {moment}")
            force_setattr(record, field, moment.astimezone(timezone.utc))


class Consent(msgspec.Struct, frozen=True, kw_only=True):
    given_at: datetime
    reference: str | None = None  # where the proof is: a form's number, the notice's version
    withdrawn_at: datetime | None = None

    def __post_init__(self) -> None:
        _in_utc(self, "given_at", "withdrawn_at")
        if self.reference is not None:
            force_setattr(self, "reference", clean_text(self.reference, "a consent reference", MAX_NOTE))


class Person(msgspec.Struct, frozen=True, kw_only=True):
    """Checked and normalised when made. A stored one is changed through the `Editor`."""

    id: str = msgspec.field(default_factory=new_id)
    name: str
    external_id: str | None = None  # the site's own, such as "007"; unique
    card: str | None = None  # unique
    groups: tuple[str, ...] = ()
    valid_from: datetime | None = None
    valid_until: datetime | None = None  # the first moment that is no longer valid
    schedule: str | None = None  # None is the hours of their groups, and all hours if those have none
    consent: Consent | None = None
    retain_until: datetime | None = None  # erased from this moment on
    suspended: bool = False
    suspension: str | None = None  # why, if an import or a restore suspended them
    long_unlock: bool = False  # the door stays unlocked for its longer time
    without_face: WithoutFace | None = None  # what else opens the door for them
    pin_hash: bytes | None = None
    enrolled_at: datetime = msgspec.field(default_factory=utc_now)
    revision: int = 0  # counts the stored changes to this record

    def __post_init__(self) -> None:
        _check_id(self.id)
        field = "name"
        try:  # `about` would double the time that it takes to read a record
            force_setattr(self, field, clean_text(self.name, "a name"))
            for field, what in (
                ("external_id", "an external id"),
                ("schedule", "a schedule's name"),
                ("card", "a card"),
            ):
                if (text := getattr(self, field)) is not None:
                    force_setattr(self, field, clean_text(text, what))
            if self.card is not None:
                card_value(self.card)
            field = "groups"
            if isinstance(self.groups, str) or len(self.groups) > MAX_GROUPS:
                raise GalleryError(f"groups are a list of at most {MAX_GROUPS} names")
            force_setattr(self, field, tuple(dict.fromkeys(clean_text(group, "a group") for group in self.groups)))
        except GalleryError as error:
            error.field = field
            raise
        _in_utc(self, "valid_from", "valid_until", "retain_until", "enrolled_at")
        if self.valid_from and self.valid_until and self.valid_until <= self.valid_from:
            raise GalleryError("the validity ends before it begins", field="valid_until")
        if self.without_face and self.without_face not in get_args(WithoutFace):
            raise GalleryError("without their face, people enter by card or card_and_pin", field="without_face")
        if self.suspension and not self.suspended:
            force_setattr(self, "suspension", None)

    def replace(self, **changes: object) -> "Person":
        return Person(**{**msgspec.structs.asdict(self), **changes})

    @property
    def withdrew_consent(self) -> bool:
        return bool(self.consent and self.consent.withdrawn_at)

    def has_access(self, at: datetime) -> bool:
        """Whether their record admits them at some hours, from this time on. A door asks the access check."""
        ended = any(end and end <= at for end in (self.valid_until, self.retain_until))
        return not (self.suspended or ended or (self.withdrew_consent and not self.without_face))

    def to_json(self) -> dict[str, Any]:
        """Without the PIN's hash, which is quick to guess."""
        fields = msgspec.to_builtins(self)
        fields["has_pin"] = fields.pop("pin_hash") is not None
        return fields


class Template(msgspec.Struct, frozen=True, kw_only=True):
    """One face: the trunk's last map, a byte a value."""

    id: str = msgspec.field(default_factory=new_id)
    data: bytes
    shape: tuple[int, ...]
    scale: float
    pattern: int = CLEAR  # the blocks that were covered in the photo
    quality: float = 1.0
    crop: bytes | None = None  # the aligned face as an image file; stored only if the gallery keeps crops
    source_digest: str | None = None  # of the photo, so that an import can be run again
    created_at: datetime = msgspec.field(default_factory=utc_now)
    origin: Origin = "photo"
    expires_at: datetime | None = None  # of a learned look

    def __post_init__(self) -> None:
        _check_id(self.id)
        if len(self.data) != math.prod(self.shape):
            raise GalleryError(f"a map of shape {self.shape} cannot have {len(self.data)} values")
        if not (0 < self.scale < math.inf and math.isfinite(self.quality)):
            raise GalleryError("a template's scale must be positive, and its scale and quality finite")
        if not 0 <= self.pattern < 1 << BLOCKS:
            raise GalleryError(f"a pattern is 0 to {(1 << BLOCKS) - 1}, got {self.pattern}")
        if self.crop is not None and (not isinstance(self.crop, bytes) or len(self.crop) > MAX_CROP_BYTES):
            raise GalleryError(f"a crop is an encoded image of at most {MAX_CROP_BYTES} bytes")

    @classmethod
    def from_map(
        cls,
        float_map: ArrayLike,
        *,
        pattern: int = CLEAR,
        quality: float = 1.0,
        crop: bytes | None = None,
        source_digest: str | None = None,
    ) -> "Template":
        values = np.asarray(float_map, np.float32)
        scale = float(np.abs(values).max(initial=0)) / 127
        if not 1e-30 < scale < math.inf:
            raise GalleryError("a face's map is empty or not finite")
        return cls(
            data=np.rint(values / scale).astype(np.int8).tobytes(),
            shape=values.shape,
            scale=scale,
            pattern=int(pattern),
            quality=float(quality),
            crop=crop,
            source_digest=source_digest,
        )

    @property
    def values(self) -> NDArray[np.int8]:
        """A read-only view of the stored bytes."""
        return np.frombuffer(self.data, np.int8).reshape(self.shape)

    @property
    def map(self) -> NDArray[np.float32]:
        return self.values * np.float32(self.scale)

    def __repr__(self) -> str:
        return f"Template(id={self.id!r})"  # biometrics stay out of logs and tracebacks


class TemplateEntry(msgspec.Struct, frozen=True, gc=False):
    """What the index needs to know of a template without reading its map."""

    id: str
    pattern: int
    sketch: bytes | None = None
    learned: bool = False


class Change(msgspec.Struct, frozen=True, gc=False):
    """A person as they are now. It replaces all that was known of them."""

    person_id: str
    revision: int  # the gallery's, when this person last changed
    erased: bool
    templates: tuple[TemplateEntry, ...] = ()


class JournalEntry(msgspec.Struct, frozen=True, kw_only=True):
    """An administrative change, on its way to the audit log."""

    sequence: int  # rises, with a gap after a lost gallery is restored
    at: datetime
    action: str  # such as "person_added"
    actor: str
    person_id: str | None = None
    details: dict[str, object] = {}  # nothing personal
    sealed: bytes | None = None  # personal details and the note: a JSON object for `unseal_for(person_id, ...)`


class Page(msgspec.Struct, frozen=True):
    people: list[Person]
    total: int  # on all pages
