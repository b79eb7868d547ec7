"""Downloads a file of a known size and hash into the user's cache, going on from where it was stopped."""

import hashlib
import http.client
import sys
import urllib.error
import urllib.request
from pathlib import Path

import platformdirs
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from edge.system.files import locked
from export.errors import ExportError

TRIES = 4
TIMEOUT_S = 30
_CHUNK_BYTES = 1 << 16


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def download(url: str, name: str, size: int, sha256: str) -> Path:
    """A failure leaves nothing behind. After Ctrl-C or a kill, the part that came is kept for the next call."""
    folder = platformdirs.user_cache_path("facelatch", ensure_exists=True) / "downloads"
    folder.mkdir(exist_ok=True)
    path, partial = folder / name, folder / f"{name}.partial"
    with locked(folder):
        if path.exists() and digest_of(path) == sha256:
            return path
        try:
            _complete(url, partial, size)
            if (found := digest_of(partial)) != sha256:
                raise ExportError(f"{url} is not the pinned {name}: its SHA-256 is {found}")
        except ExportError:
            partial.unlink(missing_ok=True)
            raise
        return partial.replace(path)


def _complete(url: str, partial: Path, size: int) -> None:
    partial.touch()
    problem = "it was cut off"
    for _ in range(TRIES):
        if partial.stat().st_size >= size:
            return
        try:
            _append(url, partial, size)
        except urllib.error.HTTPError as error:
            raise ExportError(f"cannot download {url}: the server answered {error.code} {error.reason}") from error
        except (OSError, http.client.HTTPException) as error:
            problem = str(getattr(error, "reason", error))
    if (have := partial.stat().st_size) < size:
        raise ExportError(f"cannot download {url}: {problem}, with {have:,} of {size:,} bytes here")


def _append(url: str, partial: Path, size: int) -> None:
    request = urllib.request.Request(url, headers={"Range": f"bytes={partial.stat().st_size}-"})
    bar = Progress(*Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True), transient=True)
    bar.disable = not sys.stderr.isatty()
    with (
        urllib.request.urlopen(request, timeout=TIMEOUT_S) as response,
        partial.open("ab" if response.status == http.client.PARTIAL_CONTENT else "wb") as file,
        bar,
    ):
        task = bar.add_task(partial.stem, total=size)
        while file.tell() <= size and (chunk := response.read1(_CHUNK_BYTES)):
            file.write(chunk)
            bar.update(task, completed=file.tell())
