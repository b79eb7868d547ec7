"""Remembers a lockdown across restarts, as an empty file: a full disk still has room for one."""

import hashlib
import os
from pathlib import Path


class LockdownMarker:
    def __init__(self, folder: Path, door: str) -> None:
        self._path = folder / f"lockdown-{hashlib.sha256(door.encode()).hexdigest()[:16]}"

    def is_set(self) -> bool:
        return self._path.name in (path.name for path in self._path.parent.iterdir())  # `exists` hides errors

    def store(self, locked_down: bool) -> str | None:
        """Returns what went wrong, if anything."""
        try:
            if locked_down:
                self._path.touch(0o600)
            else:
                self._path.unlink(missing_ok=True)
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            return f"the door's mode will not survive a restart: {error.strerror}"
        return None
