"""Reads applicants from a folder for each person."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePath

from edge.enrolment.lookup import identity
from edge.enrolment.records import Applicant, EnrolmentError, File, Photo, Refusal
from edge.gallery.schema import FILE_NAME

MAX_PHOTOS = 2000  # of one person
MAX_DEPTH = 20
PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".heic", ".heif", ".avif"}
    | {".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm"}
)
# In a person's folder, anything else is tried as a photo, since a suffix may be wrong or missing.
_SIDECAR_SUFFIXES = frozenset([".txt", ".md", ".csv", ".json", ".xml", ".xmp", ".aae", ".pts", ".ini", ".db"])
_SYSTEM_NAMES = frozenset({"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", "icon\r"})


def read_folders(root: File | str, *, flat: bool = False) -> list[Applicant]:
    """Each folder in `root` is a person, named by it. With `flat`, so is each photo that lies in `root` itself."""
    applicants = []
    for entry in _visible(Path(root) if isinstance(root, str) else root):
        if entry.is_dir():
            if not _is_gallery(entry):
                applicants.append(Applicant(entry.name, photos_in(entry), source=str(entry)))
        elif is_photo_name(entry.name):
            loose = Refusal("invalid", "the photo is in nobody's folder; with --flat, its file name is the person's")
            name, photos = PurePath(entry.name).stem, [Photo(str(entry), entry)]
            applicants.append(Applicant(name, photos, source=str(entry), refusal=None if flat else loose))
    if not applicants:
        raise EnrolmentError(f"{root} holds nobody: it needs a folder for each person, with their photos in it")
    return merge(applicants)


def is_photo_name(name: str) -> bool:
    return PurePath(name).suffix.lower() in PHOTO_SUFFIXES


def photos_in(folder: File, depth: int = 0) -> list[Photo]:
    """In order of name, and then those of its subfolders."""
    photos: list[Photo] = []
    try:
        for entry in sorted(_visible(folder), key=lambda entry: entry.is_dir()):
            if entry.is_dir():
                is_link = isinstance(entry, Path) and entry.is_symlink()  # it may lead to other people
                photos += [] if is_link or depth >= MAX_DEPTH else photos_in(entry, depth + 1)
            elif PurePath(entry.name).suffix.lower() not in _SIDECAR_SUFFIXES and not _is_pipe(entry):
                photos.append(Photo(str(entry), entry))
            if len(photos) > MAX_PHOTOS:
                detail = f"more than {MAX_PHOTOS:,} files; are they of one person?"
                return [Photo(str(folder), Refusal("invalid", detail))]
    except OSError as error:
        photos.append(Photo(str(folder), Refusal("unreadable", f"cannot read {folder}: {error.strerror}")))
    return photos


def merge(applicants: Iterable[Applicant]) -> list[Applicant]:
    """Join the entries of one person, such as a CSV with a row for each photo. One that contradicts is refused."""
    merged: list[Applicant] = []
    places: dict[str, int] = {}
    for applicant in applicants:
        place = places.setdefault(identity(applicant), len(merged))
        if place == len(merged):
            merged.append(applicant)
            continue
        first = merged[place]
        same_name = identity(Applicant(first.name)) == identity(Applicant(applicant.name))
        agrees = all(first.details.get(field) == value for field, value in applicant.details.items())
        if same_name and agrees and _standing(first) == _standing(applicant):
            row = None if applicant.external_id else applicant.source
            merged[place] = replace(
                first, photos=[*first.photos, *(replace(one, joined_from=row) for one in applicant.photos)]
            )
            continue
        shared = "id" if applicant.external_id else "name"
        detail = f"{first.source} and {applicant.source} have the same {shared} and other details"
        conflict = Refusal("conflict", f"{detail}; give each person one row, and an id of their own")
        # Either row could be the mistaken one, so neither goes in.
        merged[place] = replace(first, refusal=first.refusal or conflict)
        merged.append(replace(applicant, refusal=applicant.refusal or conflict))
    return merged


def _standing(applicant: Applicant) -> tuple[object, ...]:
    return applicant.refusal, applicant.row and (bool(applicant.row.inactive), applicant.row.refuses_consent)


def _visible(folder: File) -> list[File]:
    return sorted((entry for entry in folder.iterdir() if not _is_hidden(entry.name)), key=lambda entry: entry.name)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES or name.endswith(":Zone.Identifier")


def _is_pipe(entry: File) -> bool:
    return isinstance(entry, Path) and entry.is_fifo()


def _is_gallery(folder: File) -> bool:
    try:
        return (folder / FILE_NAME).is_file()
    except OSError:  # a forbidden folder, which is reported with its photos
        return False
