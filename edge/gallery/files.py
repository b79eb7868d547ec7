"""Private files that survive a power cut whole or not at all."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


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
def locked(folder: Path) -> Iterator[None]:
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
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
        raise FileNotFoundError(2, "No such folder", str(path.parent))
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
