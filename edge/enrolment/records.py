"""What enrolment is given, and what it reports."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge.errors import FacelatchError
from edge.gallery.records import MAX_NOTE, clean_text
from edge.vision.quality import Flaw, Quality, QualityLimits

Status = Literal["added", "updated", "unchanged", "refused"]
Reason = Literal[
    Flaw,
    "unreadable",
    "no_face",
    "several_faces",
    "occluded",
    "already_enrolled",
    "unlike_other_photos",
    "removed",
    "no_photo",
    "no_consent",
    "invalid",
    "conflict",
]


class EnrolmentError(FacelatchError):
    """A whole import cannot start. What concerns one person or photo is a `Refusal` in the report."""


@dataclass(frozen=True)
class Refusal:
    reason: Reason
    detail: str


@dataclass(frozen=True, eq=False)
class Portrait:
    """A face that has passed the gate."""

    crop: NDArray[np.uint8]  # (112, 112, 3) BGR, aligned
    map: NDArray[np.float32]
    embedding: NDArray[np.float32]  # of unit length, under its own pattern
    length: float  # of the embedding before it was normalised
    pattern: int
    quality: Quality


Content = Path | bytes | NDArray[np.uint8] | Portrait | Refusal


@dataclass(frozen=True, eq=False)
class Photo:
    source: str  # what the report calls it
    content: Content  # a file, its bytes, a BGR array, or what a look at a video has already found

    @classmethod
    def at(cls, path: Path | str) -> "Photo":
        return cls(str(path), Path(path))


@dataclass(frozen=True)
class Applicant:
    """Somebody to enrol or to add photos to. They are looked up by `person_id`, else `external_id`, else name."""

    name: str
    photos: Sequence[Photo] = ()
    external_id: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # further fields of `Person`
    person_id: str | None = None
    namesake: bool = False  # a new person, even if somebody has this name
    source: str = ""  # the folder or the CSV line
    refusal: Refusal | None = None  # from reading the source


@dataclass(frozen=True)
class Rules:
    limits: QualityLimits = field(default_factory=QualityLimits)
    # Each override is the reason for it, which goes into the journal.
    allow_occluded: str | None = None
    allow_lookalike: str | None = None
    allow_unlike: str | None = None
    allow_removed: bool = False  # take photos again whose person or template was removed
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

    @property
    def complete(self) -> bool:
        """Whether nothing was refused, not even one photo of several."""
        return self.status != "refused" and all(photo.status != "refused" for photo in self.photos)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
