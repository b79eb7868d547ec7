"""Checks photos on every core."""

import hashlib
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.enrolment.portraits import examine
from edge.enrolment.records import File, Photo, Portrait, Refusal, Rules
from edge.errors import PictureError
from edge.vision.analyzer import Analyzer, check_picture
from edge.vision.pictures import decode_picture, read_photo

FIRST_LOOK_SIDE = 700  # a 12-megapixel JPEG is decoded at a quarter of its size, a 48-megapixel one at an eighth
FULL_DETAIL = 35  # pixels between the eyes of an aligned face


@dataclass(frozen=True)
class CheckedPhoto:
    source: str
    digest: str | None  # None if the photo could not be read
    result: Portrait | Refusal | None  # None if it was enrolled before, and so was not examined


class PhotoChecker:
    """Threads decode side by side and take turns at the analyzers. Pillow and the networks release the GIL."""

    def __init__(self, analyzers: Sequence[Analyzer], threads: int) -> None:
        self._idle: queue.SimpleQueue[Analyzer] = queue.SimpleQueue()
        for analyzer in analyzers:
            self._idle.put(analyzer)
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, "enrol")

    def submit(
        self, photo: Photo, rules: Rules, is_known: Callable[[str], bool] = lambda _: False
    ) -> Future[CheckedPhoto]:
        return self._pool.submit(self._check, photo, rules, is_known)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _check(self, photo: Photo, rules: Rules, is_known: Callable[[str], bool]) -> CheckedPhoto:
        content = photo.content
        if isinstance(content, Refusal):
            return CheckedPhoto(photo.source, None, content)
        if isinstance(content, Portrait):
            return CheckedPhoto(photo.source, _digest(content.crop), content)
        try:
            content = content if isinstance(content, bytes | np.ndarray) else _read(content)
            digest = _digest(content)
            if is_known(digest):
                return CheckedPhoto(photo.source, digest, None)
            if isinstance(content, bytes):
                return CheckedPhoto(photo.source, digest, self._examine_file(content, photo.source, rules))
            return CheckedPhoto(photo.source, digest, self._examine(content, rules))
        except PictureError as error:
            return CheckedPhoto(photo.source, None, Refusal("unreadable", str(error)))

    def _examine_file(self, data: bytes, name: str, rules: Rules) -> Portrait | Refusal:
        picture = decode_picture(data, name, enough=FIRST_LOOK_SIDE)
        result = self._examine(picture, rules)
        if min(picture.shape[:2]) < FIRST_LOOK_SIDE or (
            isinstance(result, Portrait) and result.quality.size >= FULL_DETAIL
        ):
            return result
        full = decode_picture(data, name)
        return result if full.shape == picture.shape else self._examine(full, rules)

    def _examine(self, picture: NDArray[np.uint8], rules: Rules) -> Portrait | Refusal:
        analyzer = self._idle.get()
        try:
            return examine(analyzer, picture, rules)
        finally:
            self._idle.put(analyzer)


def _read(file: File) -> bytes:
    if isinstance(file, Path):
        return read_photo(file)
    try:
        with file.open("rb") as opened:
            return opened.read()
    except OSError as error:
        raise PictureError(f"cannot read {file}: {error.strerror}") from error


def _digest(content: bytes | NDArray[np.uint8]) -> str:
    if not isinstance(content, bytes):
        check_picture(content)
        content = content.tobytes()
    return hashlib.sha256(content).hexdigest()
