"""Remembers a lockdown across restarts, as an empty file beside the gallery: a full disk still has room for one."""

import os
from pathlib import Path

from edge.system.files import sync

_NAME = "lockdown"


def is_locked_down(folder: Path) -> bool:
    return bool(_markers(folder))


def store_lockdown(folder: Path, locked_down: bool) -> None:
    if locked_down:
        (folder / _NAME).touch(0o600)
    else:
        for marker in _markers(folder):
            marker.unlink(missing_ok=True)
    sync(folder)


def _markers(folder: Path) -> list[Path]:
    """Release 0.2.0 put a hash of the door's name after a dash. `glob` and `exists` would hide errors.

    Every decision asks, and `iterdir` takes twice as long.
    """
    return [folder / name for name in os.listdir(folder) if name.partition("-")[0] == _NAME]  # noqa: PTH208
