"""Sketches: each template's INT8 rows, cached in the gallery under its owner's key so that start-up reads no maps."""

import hashlib
import logging
import queue
import threading

from edge.bundle import HEAD_FILE, MASK_FILE, Bundle
from edge.bundle.patterns import COMMON_PATTERNS
from edge.errors import GalleryError
from edge.gallery.store import Gallery

FORMAT = 1  # a record of `shelf.row_type` for each of the template's standing patterns
_WAITING_BATCHES = 64

log = logging.getLogger(__name__)


def sketch_space(bundle: Bundle) -> str:
    """Names everything that a sketch depends on, besides its template."""
    manifest = bundle.manifest
    hashes = [manifest.files[name].sha256 for name in (HEAD_FILE, MASK_FILE)]
    parts = (FORMAT, hashes, COMMON_PATTERNS, sorted(manifest.calibration.scores))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class SketchWriter:
    """Writes from a thread of its own, since a search must not wait for the disk or for another program's lock.

    A sketch that cannot be written is dropped: the next start makes it again from the map.
    """

    def __init__(self, gallery: Gallery, space: str) -> None:
        self._gallery, self._space = gallery, space
        self._batches: queue.SimpleQueue[dict[str, bytes] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._failed = False

    def save(self, sketches: dict[str, bytes]) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._write, name="sketches", daemon=True)
            self._thread.start()
        if self._batches.qsize() < _WAITING_BATCHES:
            self._batches.put(sketches)

    def close(self) -> None:
        """Waits for what is queued."""
        if self._thread is not None:
            self._batches.put(None)
            self._thread.join()
            self._thread = None

    def _write(self) -> None:
        while (sketches := self._batches.get()) is not None:
            try:
                self._gallery.save_sketches(self._space, sketches)
            except (GalleryError, OSError) as error:
                if not self._failed:
                    log.warning("the search index is not being cached, so the next start is slower: %s", error)
                self._failed = True
                while not self._batches.empty():  # each might wait as long, and fail the same way
                    if self._batches.get() is None:
                        return
