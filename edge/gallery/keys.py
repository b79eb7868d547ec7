"""The master key's file, and the lists of erasures and revocations beside it. They outlive the gallery's folder."""

import glob
import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import platformdirs

from edge.errors import GalleryError
from edge.gallery.crypto import KEY_BYTES, derive, new_key
from edge.gallery.schema import FILE_NAME
from edge.system.files import locked, private, replacing, take_owner

_MAX_FILE_BYTES = 1 << 20


class _Key(msgspec.Struct):
    gallery: str
    secret: Annotated[bytes, msgspec.Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]
    folder: bytes = b""  # where the gallery was when the key was made
    replaces: str = ""  # the fingerprint of the key that the same gallery had before


class _Contents(msgspec.Struct):
    format: Literal[1]
    keys: list[_Key]  # two for one gallery during a rotation; several galleries may share a file


def fingerprint(master: bytes) -> str:
    return derive(master, "fingerprint")[:8].hex()


class KeyFile:
    def __init__(self, path: Path | str | None, gallery_id: str, gallery_folder: Path) -> None:
        default = platformdirs.user_config_path("facelatch") / "keys" / f"{gallery_id}.key"
        self.path = Path(path or default).resolve()
        self._gallery_id = gallery_id
        self._folder = os.fsencode(gallery_folder.resolve())
        self._erasure_list = self.path.with_name(f"{gallery_id}.erased")
        place = hashlib.sha256(self._folder).hexdigest()[:12]  # a restored copy keeps a list of its own
        self.revocation_list = self.path.with_name(f"{gallery_id}.{place}.revocations")
        if self.path.is_relative_to(gallery_folder.resolve()):
            raise GalleryError(f"the key {self.path} is inside the gallery's folder; keep it elsewhere, with --key")

    def find(self, wanted: str) -> bytes:
        for key in self._read():
            if fingerprint(key.secret) == wanted:
                return key.secret
        raise GalleryError(
            f"{self.path} is not this gallery's key: it belongs to another, or is a copy from before a rotation"
        )

    def newest(self, *, made_here: bool = False) -> bytes | None:
        keys = [key for key in self._read() if key.gallery == self._gallery_id] if self.path.exists() else []
        return next((key.secret for key in reversed(keys) if not made_here or key.folder == self._folder), None)

    def add(self, replaces: str = "") -> bytes:
        """Make a key, and have it on disk before anything is sealed with it."""
        secret = new_key()
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with locked(self.path.parent):
                keys = self._read() if self.path.exists() else []
                self._write([*keys, _Key(self._gallery_id, secret, self._folder, replaces)])
        except OSError as error:
            raise GalleryError(f"cannot write the key {self.path}: {error.strerror}") from error
        return secret

    def retire_before(self, current: str) -> None:
        """Delete the keys that led to this one, and those of rotations that were cut short. No other is ours."""
        with locked(self.path.parent):
            keys = {fingerprint(key.secret): key for key in self._read()}
            old, last = set(), keys[current]
            while last.replaces in keys and not self._serves_another(keys[last.replaces]):
                old.add(last.replaces)
                last = keys[last.replaces]
            old |= {name for name, key in keys.items() if key.replaces in old and key.folder == self._folder}
            self._write([key for name, key in keys.items() if name == current or name not in old])

    def _serves_another(self, key: _Key) -> bool:
        """A folder that was copied by hand shares the original's key."""
        return key.folder not in (b"", self._folder) and Path(os.fsdecode(key.folder), FILE_NAME).exists()

    def revocation_lists(self) -> list[Path]:
        """Those of this gallery and of its restored copies."""
        return list(self.path.parent.glob(f"{self._gallery_id}.*.revocations"))

    def erasures(self) -> set[str]:
        if not self._erasure_list.exists():
            return set()
        return set(re.findall(r"\b[0-9a-f]{32}\b", self._erasure_list.read_text("ascii", "replace")))

    @property
    def can_record_erasures(self) -> bool:
        return os.access(self._erasure_list if self._erasure_list.exists() else self.path.parent, os.W_OK)

    def record_erasures(self, person_ids: Iterable[str]) -> None:
        # Each id starts its own line, so a write that was cut short cannot spoil the next.
        lines = "".join(f"\n{person_id}" for person_id in person_ids)
        if lines and self.can_record_erasures:
            with open(self._erasure_list, "a", opener=private) as file:
                file.write(lines + "\n")
                file.flush()
                os.fsync(file.fileno())
            take_owner(self._erasure_list, self.path)

    def _read(self) -> list[_Key]:
        try:
            with self.path.open("rb") as file:
                if os.fstat(file.fileno()).st_mode & 0o027:  # systemd's credentials may be group-readable
                    raise GalleryError(f"the key {self.path} is open to other users; run `chmod 600` on it")
                return msgspec.json.decode(file.read(_MAX_FILE_BYTES), type=_Contents).keys
        except FileNotFoundError:
            raise GalleryError(
                f"the gallery's key {self.path} is missing; name it with --key, or run `facelatch gallery restore`"
            ) from None
        except OSError as error:
            raise GalleryError(f"cannot read the key {self.path}: {error.strerror}") from error
        except (msgspec.DecodeError, UnicodeError):
            raise GalleryError(f"{self.path} is not a facelatch key file of format 1") from None

    def _write(self, keys: list[_Key]) -> None:
        for left_by_a_crash in self.path.parent.glob(f".{glob.escape(self.path.name)}.*.partial"):
            left_by_a_crash.unlink()
        with replacing(self.path) as draft:
            draft.write_bytes(msgspec.json.encode(_Contents(1, keys)) + b"\n")


class HeldKey(KeyFile):
    """A backup's own key, which is only ever in memory."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def find(self, wanted: str) -> bytes:
        return self._secret

    def erasures(self) -> set[str]:
        return set()

    @property
    def can_record_erasures(self) -> bool:
        return False
