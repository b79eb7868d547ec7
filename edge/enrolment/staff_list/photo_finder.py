"""Finds the photos that a staff list names, though their names were typed on another system."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from edge.enrolment.folders import is_photo_name, photos_in
from edge.enrolment.records import File, Photo, Refusal


class PhotoFinder:
    """Names may be in another case or Unicode form, or have backslashes. The roots are tried in turn."""

    def __init__(self, roots: Sequence[File], confined: bool) -> None:
        self._roots, self._confined = roots, confined
        self._listings: dict[str, dict[str, list[File]]] = {}

    def named_in(self, cell: str) -> list[Photo]:
        names = [cell] if self._find(cell) else filter(None, map(str.strip, re.split(r"[;|\r\n]", cell)))
        photos = []
        for name in names:
            parts = [name] if self._find(name) else [part.strip() for part in name.split(",")]
            found = [path for part in parts for path in self._find(part)]
            photos += _opened(found) if len(found) >= len(parts) else [self._missing(name)]
        return photos

    def of(self, label: str) -> list[Photo]:
        """The file or folder that is named by a person's id or name."""
        return _opened(next(filter(None, (self._listing(root).get(_folded(label)) for root in self._roots)), []))

    def _missing(self, name: str) -> Photo:
        if self._confined or not isinstance(root := self._roots[0], Path):
            return Photo(name, Refusal("unreadable", f"there is no {name} in or below the CSV file's folder"))
        return Photo.at(root / name)

    def _find(self, name: str) -> list[File]:
        relative = PurePosixPath(name.replace("\\", "/"))
        if not relative.name or (self._confined and (relative.is_absolute() or ".." in relative.parts)):
            return []
        return next(filter(None, (self._find_under(root, relative.parts) for root in self._roots)), [])

    def _find_under(self, root: File, parts: Sequence[str]) -> list[File]:
        found = [root]
        for part in parts:
            if len(found) != 1:
                return []
            exact = found[0] / part
            found = [exact] if _exists(exact) else self._listing(found[0]).get(_folded(part), [])
        return found

    def _listing(self, folder: File) -> dict[str, list[File]]:
        """Entries by folded name, and photos by their stem too."""
        if str(folder) not in self._listings:
            listing = self._listings[str(folder)] = {}
            with suppress(OSError, ValueError):
                for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
                    for name in {
                        entry.name,
                        entry.name.rpartition(".")[0] if is_photo_name(entry.name) else entry.name,
                    }:
                        listing.setdefault(_folded(name), []).append(entry)
        return self._listings[str(folder)]


def _opened(paths: list[File]) -> list[Photo]:
    return [photo for path in paths for photo in (photos_in(path) if path.is_dir() else [Photo(str(path), path)])]


def _exists(path: File) -> bool:
    try:
        return path.is_file() or path.is_dir()
    except (OSError, ValueError):  # a name that is too long, or holds a NUL
        return False


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
