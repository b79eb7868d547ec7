"""Disk space held in a file, and given up a little at a time when the disk is full."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from edge.gallery.files import take_owner

RESERVE_BYTES = 32 << 20
SLICE_BYTES = 256 << 10  # small, as whatever filled the disk may take what the log does not use at once


class Reserve:
    def __init__(self, path: Path, size: int) -> None:
        self._path, self.size = path, size

    @property
    def left(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    @property
    def disk_free(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    def refill(self) -> None:
        """Only when there is plenty of room, so that the reserve is never what fills the disk."""
        with suppress(OSError):
            missing = self.size - self.left
            if missing <= 0 or self.disk_free < missing + self.size:
                return
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, self.size)
                else:
                    file.write(bytes(missing))
            take_owner(self._path, self._path.parent)

    def release(self, keep: int) -> bool:
        left = self.left
        if left <= keep:
            return False
        os.truncate(self._path, max(keep, left - SLICE_BYTES))
        return True
