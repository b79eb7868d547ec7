"""An import's files while they wait: encrypted on disk under a key that is only in memory, as their names are."""

import io
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from edge.gallery.crypto import Sealer, new_key
from edge.gallery.records import new_id
from edge.web.errors import WebError

MAX_FILES = 300_000
MAX_DEPTH = 12

_Tree = dict[str, "_Tree | str"]  # a file is its name on disk


class Upload:
    """Its owner calls `add` and `clear` one at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._sealer = folder, Sealer(new_key())
        self._tree: _Tree = {}
        self.count = 0
        self.root = UploadedFile(self, ())

    def add(self, path: str, content: bytes) -> None:
        *folders, name = _checked_parts(path)
        if self.count >= MAX_FILES:
            raise WebError(413, f"an import holds at most {MAX_FILES:,} files; split it")
        parent: _Tree | str = self._tree
        for part in folders:
            parent = parent.setdefault(part, {}) if isinstance(parent, dict) else parent
        if not isinstance(parent, dict) or isinstance(old := parent.get(name), dict):
            raise WebError(409, "one name was uploaded both as a file and as a folder")
        stored = new_id()
        (self._folder / stored).write_bytes(self._sealer.seal(content, stored))
        parent[name], self.count = stored, self.count + (old is None)
        if old:
            (self._folder / old).unlink()

    def clear(self) -> None:
        self._tree, self._sealer = {}, Sealer(new_key())
        shutil.rmtree(self._folder, ignore_errors=True)

    def find(self, parts: tuple[str, ...]) -> "_Tree | str | None":
        node: _Tree | str | None = self._tree
        for part in parts:
            node = node.get(part) if isinstance(node, dict) else None
        return node

    def read(self, stored: str) -> bytes:
        return self._sealer.unseal((self._folder / stored).read_bytes(), stored)


@dataclass(frozen=True)
class UploadedFile:
    """A file or folder that reads like a `Path`. No name leads out of the upload."""

    upload: Upload
    parts: tuple[str, ...]

    def __str__(self) -> str:
        return "/".join(self.parts) or "the upload"

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else ""

    def __truediv__(self, name: str) -> "UploadedFile":
        parts = list(self.parts)
        for part in PurePosixPath(name.replace("\\", "/")).parts:
            parts = parts[:-1] if part == ".." and parts and parts[-1] != ".." else [*parts, part]
        return UploadedFile(self.upload, tuple(parts))

    def iterdir(self) -> Iterator["UploadedFile"]:
        node = self.upload.find(self.parts)
        return (UploadedFile(self.upload, (*self.parts, name)) for name in list(node if isinstance(node, dict) else ()))

    def is_dir(self) -> bool:
        return isinstance(self.upload.find(self.parts), dict)

    def is_file(self) -> bool:
        return isinstance(self.upload.find(self.parts), str)

    def open(self, _mode: Literal["rb"]) -> IO[bytes]:
        if not isinstance(stored := self.upload.find(self.parts), str):
            raise FileNotFoundError(2, "it is not among the uploaded files")
        return io.BytesIO(self.upload.read(stored))


def _checked_parts(path: str) -> tuple[str, ...]:
    parts = PurePosixPath(path.replace("\\", "/")).parts
    fits = 0 < len(parts) <= MAX_DEPTH and all(len(part.encode(errors="replace")) <= 255 for part in parts)
    is_text = not any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in path)
    if not (fits and is_text) or parts[0].startswith("/") or ".." in parts:
        raise WebError(422, f"a file's path is relative, with no “..”, and at most {MAX_DEPTH} names of 255 bytes")
    return parts
