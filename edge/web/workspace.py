"""A private folder for uploads and backups on their way through. What a killed server left is removed by the next."""

import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import platformdirs

from edge.system.files import locked
from edge.web.errors import WebError

KEEP_FREE_BYTES = 512 << 20  # the audit log is probably on the same disk, and the door needs it


class Workspace:
    def __init__(self) -> None:
        parent = platformdirs.user_cache_path("facelatch") / "web"  # on disk: the service's TMPDIR is memory
        parent.mkdir(0o700, parents=True, exist_ok=True)
        with locked(parent):
            for other in parent.iterdir():
                with suppress(OSError), locked(other, wait=False):  # a running server holds its own
                    shutil.rmtree(other, ignore_errors=True)
            self._folder = Path(tempfile.mkdtemp(dir=parent))
            self._held = ExitStack()
            self._held.enter_context(locked(self._folder))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def check_room(self, size: int) -> None:
        if shutil.disk_usage(self._folder).free - size < KEEP_FREE_BYTES:
            raise WebError(413, f"that would leave the terminal's disk less than {KEEP_FREE_BYTES >> 20} MiB")

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._held.close()
