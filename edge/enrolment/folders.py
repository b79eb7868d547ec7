"""Reads applicants from a folder for each person."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from edge.enrolment.records import Applicant, EnrolmentError, Photo, Refusal
from edge.enrolment.register import identity
from edge.gallery.schema import FILE_NAME

MAX_PHOTOS = 2000  # of one person
PHOTO_SUFFIXES = frozenset(
    [
        ".jpg",
        ".jpeg",
        ".jfif",
        ".png",
        ".webp",
        ".heic",
        ".heif",
        ".avif",
        ".tif",
        ".tiff",
        ".bmp",
        ".gif",
        ".pgm",
        ".ppm",
    ]
)
# In a person's folder, anything else is tried as a photo, since a suffix may be wrong or missing.
_SIDECAR_SUFFIXES = frozenset([".txt", ".md", ".csv", ".json", ".xml", ".xmp", ".aae", ".pts", ".ini", ".db"])
_SYSTEM_NAMES = frozenset({"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", "icon\r"})


def read_folders(root: Path | str, *, flat: bool = False) -> list[Applicant]:
    """Each folder in `root` is a person, named by it. With `flat`, so is each photo that lies in `root` itself."""
    applicants = []
    for entry in sorted(Path(root).iterdir()):
        if _is_hidden(entry.name):
            continue
        if entry.is_dir():
            if not os.path.exists(entry / FILE_NAME):  # noqa: PTH110 (Path.exists raises in a forbidden folder)
                applicants.append(Applicant(entry.name, photos_in(entry), source=str(entry)))
        elif entry.suffix.lower() in PHOTO_SUFFIXES:
            loose = Refusal("invalid", "the photo is in nobody's folder; with --flat, its file name is the person's")
            applicants.append(
                Applicant(entry.stem, [Photo.at(entry)], source=str(entry), refusal=None if flat else loose)
            )
    if not applicants:
        raise EnrolmentError(f"{root} holds nobody: it needs a folder for each person, with their photos in it")
    return merge(applicants)


def photos_in(folder: Path) -> list[Photo]:
    """In order of name, subfolders included."""
    photos: list[Photo] = []

    def report(error: OSError) -> None:
        photos.append(Photo(error.filename, Refusal("unreadable", f"cannot read {error.filename}: {error.strerror}")))

    for parent, folders, names in os.walk(folder, onerror=report):
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        for path in (Path(parent, name) for name in sorted(names) if not _is_hidden(name)):
            if path.suffix.lower() not in _SIDECAR_SUFFIXES and not path.is_fifo():
                photos.append(Photo.at(path))
        if len(photos) > MAX_PHOTOS:
            return [Photo(str(folder), Refusal("invalid", f"more than {MAX_PHOTOS:,} files; are they of one person?"))]
    return photos


def merge(applicants: Iterable[Applicant]) -> list[Applicant]:
    """Join the entries of one person, such as a CSV with a row for each photo. One that contradicts is refused."""
    merged: list[Applicant] = []
    places: dict[str, int] = {}
    for applicant in applicants:
        place = len(merged) if applicant.refusal else places.setdefault(identity(applicant), len(merged))
        if place == len(merged):
            merged.append(applicant)
            continue
        first = merged[place]
        same_name = identity(Applicant(first.name)) == identity(Applicant(applicant.name))
        if same_name and all(first.details.get(field) == value for field, value in applicant.details.items()):
            merged[place] = replace(first, photos=[*first.photos, *applicant.photos])
        else:
            shared = "id" if applicant.external_id else "name"
            detail = f"{first.source} has the same {shared} and other details; give each person an id of their own"
            merged.append(replace(applicant, refusal=Refusal("conflict", detail)))
    return merged


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES or name.endswith(":Zone.Identifier")
