"""What enrolment is given, and what it reports."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any, Literal, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.errors import FacelatchError
from edge.gallery.records import MAX_NOTE, Template, clean_text
from edge.vision.quality import Flaw, Quality, QualityLimits

Status = Literal["added", "updated", "unchanged", "skipped", "refused"]
Reason = Literal[
    Flaw,
    "unreadable",
    "no_face",
    "several_faces",
    "occluded",
    "already_enrolled",
    "unlike_other_photos",
    "namesake",
    "gallery_full",
    "removed",
    "no_photo",
    "no_consent",
    "invalid",
    "conflict",
]
ANOTHER_FACE: tuple[Reason, ...] = ("already_enrolled", "unlike_other_photos", "namesake")


class EnrolmentError(FacelatchError):
    """A whole import cannot start. What concerns one person or photo is a `Refusal` in the report."""


class UnknownColumnError(EnrolmentError):
    def __init__(self, path: str, headings: list[str]) -> None:
        self.headings, first = headings, headings[0][:60]
        names = ", ".join(repr(heading[:60]) for heading in headings[:10])
        super().__init__(
            f"nothing was imported: {path} has columns that may restrict access and are not understood: {names}. "
            f"Say what each holds, as with --column '{first}=valid_until' or '{first}=status', "
            f"or pass --ignore-column '{first}'"
        )


class UnknownStatusError(EnrolmentError):
    def __init__(self, path: str, lines: dict[str, int]) -> None:
        self.statuses = sorted(lines, key=lines.__getitem__)
        names, first = (
            ", ".join(f"{text[:40]!r} (line {lines[text]})" for text in self.statuses[:10]),
            self.statuses[0][:40],
        )
        super().__init__(
            f"nothing was imported: {path} has statuses that are not understood: {names}. Say what each means, "
            f"with --status '{first}=active' or '{first}=inactive', or pass --ignore-column for their column"
        )


@dataclass(frozen=True)
class Refusal:
    reason: Reason
    detail: str


class RefusedError(Exception):
    """Ends one applicant's enrolment. It never leaves this package."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.refusal = Refusal(reason, detail)


class File(Protocol):
    """A file or folder: a `Path`, or anything that reads like one, such as an encrypted upload."""

    @property
    def name(self) -> str: ...

    def __truediv__(self, name: str, /) -> "File": ...

    def iterdir(self) -> Iterator["File"]: ...

    def is_dir(self) -> bool: ...

    def is_file(self) -> bool: ...

    def open(self, mode: Literal["rb"], /) -> IO[bytes]: ...


@dataclass(frozen=True, eq=False)
class Portrait:
    """A face that has passed the gate."""

    crop: NDArray[np.uint8]  # (112, 112, 3) BGR, aligned
    map: NDArray[np.float32]
    embedding: NDArray[np.float32]  # of unit length, under its own pattern
    length: float  # of the embedding before it was normalised
    pattern: int
    quality: Quality

    def template(self, digest: str | None = None, keep_crop: bool = False) -> Template:
        return Template.from_map(
            self.map,
            pattern=self.pattern,
            quality=self.quality.score,
            crop=cv2.imencode(".png", self.crop)[1].tobytes() if keep_crop else None,
            source_digest=digest,
        )


Content = File | bytes | NDArray[np.uint8] | Portrait | Refusal


@dataclass(frozen=True, eq=False)
class Photo:
    source: str  # what the report calls it
    content: Content  # a file, its bytes, a BGR array, or what a look at a video has already found
    joined_from: str | None = None  # its row, if nothing but a name joins that to the applicant's first

    @classmethod
    def at(cls, path: Path | str) -> "Photo":
        return cls(str(path), Path(path))

    @property
    def exists(self) -> bool:
        if isinstance(self.content, Path):
            return os.path.exists(self.content)  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return not isinstance(self.content, Refusal)


@dataclass(frozen=True)
class ListRow:
    """What a staff list says of somebody, besides their details."""

    inactive: str | None = None  # why they are to have no access
    refuses_consent: bool = False
    says_active: bool = False  # so it ends a suspension that an earlier list made
    unreadable: frozenset[str] = frozenset()  # fields


@dataclass(frozen=True)
class Applicant:
    """Somebody to enrol or to add photos to. They are found by `person_id`, `external_id`, or name and face."""

    name: str
    photos: Sequence[Photo] = ()
    external_id: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # further fields of `Person`
    person_id: str | None = None
    namesake: bool = False  # a new person, even if somebody has this name
    source: str = ""  # the folder or the CSV line
    refusal: Refusal | None = None  # from reading the source
    row: ListRow | None = None

    @property
    def has_left(self) -> bool:
        return bool(self.row and self.row.inactive)


@dataclass(frozen=True)
class Rules:
    limits: QualityLimits = field(default_factory=QualityLimits)
    # Each override is the reason for it, which goes into the audit log.
    allow_occluded: str | None = None
    allow_lookalike: str | None = None
    allow_unlike: str | None = None
    allow_removed: bool = False  # take photos again whose person or template was removed
    allow_large: bool = False  # go past the number of people whom the door admits by face alone
    trust_names: bool = False  # take a name that one person has for their identity
    update: bool = False  # write an applicant's name and details over the stored ones

    def __post_init__(self) -> None:
        for reason in (self.allow_occluded, self.allow_lookalike, self.allow_unlike):
            if reason is not None:
                clean_text(reason, "the reason for an override", MAX_NOTE // 4)


@dataclass(frozen=True)
class PhotoOutcome:
    source: str
    status: Literal["added", "unchanged", "skipped", "refused"]
    reason: Reason | None = None
    detail: str | None = None
    quality: float | None = None


@dataclass(frozen=True)
class Outcome:
    source: str
    name: str
    external_id: str | None
    id: str | None  # None for somebody who is not in the gallery
    status: Status
    reason: Reason | None = None
    detail: str | None = None
    photos: tuple[PhotoOutcome, ...] = ()
    warnings: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()  # to a stored record. A refused row still makes those that restrict access.

    @property
    def complete(self) -> bool:
        """Whether nothing was refused, not even one photo of several."""
        return self.status != "refused" and all(photo.status != "refused" for photo in self.photos)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
