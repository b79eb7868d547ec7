"""Files and folders that survive a power cut whole or not at all, and disk space held back for a full disk."""

import ctypes
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SLICE_BYTES = 256 << 10  # small, as whatever filled the disk may take what is not used at once
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def private(path: str, flags: int) -> int:
    """An `opener` for `open`, so that a new file is its owner's alone."""
    return os.open(path, flags, 0o600)


def sync(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def make_private_folder(folder: Path) -> None:
    """A folder that already holds other things keeps its mode."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(folder.iterdir()) and folder.stat().st_uid == os.geteuid():
        folder.chmod(0o700)
    with suppress(PermissionError):  # a parent that may be passed through but not read
        sync(folder.resolve().parent)


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Without `wait`, raises BlockingIOError if somebody else holds the lock."""
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def take_owner(path: Path, model: Path) -> None:
    """What root writes for a service must stay readable by that service."""
    if os.geteuid() == 0 and model.exists():
        status = model.stat()
        os.chown(path, status.st_uid, status.st_gid)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an empty file of mode 0600, which takes the place of `path` if the block succeeds."""
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(path.parent))
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".partial")
    os.close(descriptor)
    draft = Path(name)
    try:
        yield draft
        take_owner(draft, path if path.exists() else path.parent)
        sync(draft)
        draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `path` and all that is in it if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.", suffix=".partial") as parent:
        draft = Path(parent, "new")
        draft.mkdir()
        yield draft
        for entry in (*draft.rglob("*"), draft):
            sync(entry)
        if not path.exists():
            draft.rename(path)
        elif not _exchange(draft, path):
            old = path.rename(Path(parent, "old"))
            try:
                draft.rename(path)
            except BaseException:
                old.rename(path)
                raise
        sync(path.parent)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step. False where the system or the file system cannot."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    names = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second))
    return rename is not None and rename(*names, _RENAME_EXCHANGE) == 0


class Reserve:
    """Disk space held in a file, and given up a little at a time when the disk is full."""

    def __init__(self, path: Path, size: int) -> None:
        self.path, self.size = path, size

    @property
    def left(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    @property
    def disk_free(self) -> int:
        return shutil.disk_usage(self.path.parent).free

    def refill(self) -> None:
        """It never holds more than a quarter of the room that there is, so it is never what fills the disk."""
        with suppress(OSError):
            if (left := self.left) >= self.size or (wanted := min(self.size, (self.disk_free + left) // 4)) <= left:
                return
            with open(self.path, "ab", opener=private) as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, wanted)
                else:
                    file.write(bytes(wanted - left))
            take_owner(self.path, self.path.parent)

    def release(self, keep: int = 0) -> bool:
        """Give up a slice. False if no more than `keep` bytes are left."""
        left = self.left
        if left > keep:
            os.truncate(self.path, max(keep, left - SLICE_BYTES))
        return left > keep
