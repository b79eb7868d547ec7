"""Sketches: each template's INT8 rows, cached in the gallery under its owner's key so that start-up reads no maps."""

import hashlib
import logging
import queue
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge.bundle import HEAD_FILE, MASK_FILE, Bundle
from edge.bundle.manifest import Calibration
from edge.bundle.patterns import COMMON_PATTERNS
from edge.errors import GalleryError
from edge.gallery.records import Template
from edge.gallery.store import Gallery
from edge.vision.embedding import unit

FORMAT = 1  # a record of `partition.row_type` for each of the template's `sketch_patterns`
_WAITING_BATCHES = 64

log = logging.getLogger(__name__)


def sketch_space(bundle: Bundle) -> str:
    """Names everything that a sketch depends on, besides its template."""
    manifest = bundle.manifest
    hashes = [manifest.files[name].sha256 for name in (HEAD_FILE, MASK_FILE)]
    parts = (FORMAT, hashes, COMMON_PATTERNS, sorted(manifest.calibration.scores))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def sketch_patterns(calibration: Calibration, enrolled_as: int) -> list[int]:
    """The masks of a sketch's rows, in order: each common one, joined with the one that the face was enrolled with."""
    widened = (calibration.widen(common) for common in COMMON_PATTERNS)
    joint = {calibration.widen(probe | enrolled_as) for probe in widened if probe is not None}
    return sorted(both for both in joint if both is not None)


class JointHead:
    """Embeds under several masks for the price of one.

    The map's elements are grouped by which of the masks keep them. Each group meets the head once, and an embedding
    is a sum of groups. It holds a copy of the head, so keep one only while there is work for it.
    """

    def __init__(self, bundle: Bundle, patterns: Sequence[int]) -> None:
        masks, weights = bundle.masks, bundle.head[:-1]
        keep = np.array([masks.compose(pattern) for pattern in patterns], bool).reshape(-1, len(weights))
        kept_by = (1 << np.arange(len(patterns))) @ keep
        self._groups = [
            (elements, weights[elements], np.flatnonzero(keep[:, elements[0]]).tolist())
            for elements in (np.flatnonzero(kept_by == group) for group in set(kept_by.tolist()) - {0})
        ]
        self._biases = np.tile(bundle.head[-1], (len(patterns), 1))
        if masks.fill is not None:
            self._biases += np.where(keep, np.float32(0), masks.fill) @ weights

    def embed(self, templates: Sequence[Template]) -> NDArray[np.float32]:
        """(templates, patterns, embedding size) unit vectors."""
        values = np.frombuffer(b"".join(template.data for template in templates), np.int8).reshape(len(templates), -1)
        embeddings = np.zeros((len(templates), *self._biases.shape), np.float32)
        for elements, weights, columns in self._groups:
            part = values.take(elements, axis=1).astype(np.float32) @ weights
            for column in columns:
                embeddings[:, column] += part
        embeddings *= np.array([template.scale for template in templates], np.float32)[:, None, None]
        return unit(embeddings + self._biases)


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
