"""Picks the best few distinct frames of one person from a video or a camera."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future

import numpy as np
from numpy.typing import NDArray

from edge.cameras import Camera, CameraError, Frame
from edge.enrolment.enroller import DEFAULT_RULES, Enroller
from edge.enrolment.photos import CheckedPhoto
from edge.enrolment.records import Photo, Portrait, Refusal, Rules

FRAMES_KEPT = 3
LIVE_SECONDS = 5.0
FILE_SECONDS = 120.0
LOOKS_A_SECOND = 5
CAMERA_WAIT_S = 10.0
SUBJECT_SHARE = 0.8  # of the usable frames; with less, it is not clear whose video this is
NEARLY_BEST = 0.8  # of the best frame's quality
SAME_VIEW = 0.95  # a frame this close to a kept one adds nothing


def best_frames(
    enroller: Enroller,
    camera: Camera,
    rules: Rules = DEFAULT_RULES,
    *,
    count: int = FRAMES_KEPT,
    seconds: float | None = None,
) -> list[Photo]:
    """Photos for an `Applicant`. If no frame will do, one photo that carries the commonest reason."""
    frames = list(_examine(enroller, camera, rules, seconds or (LIVE_SECONDS if camera.live else FILE_SECONDS)))
    usable = [(frame.source, frame.result) for frame in frames if isinstance(frame.result, Portrait)]
    if not usable:
        refusals = [frame.result for frame in frames if isinstance(frame.result, Refusal)]
        with_face = [refusal for refusal in refusals if refusal.reason != "no_face"] or refusals
        reason = Counter(refusal.reason for refusal in with_face).most_common(1)[0][0]
        return [Photo(camera.name, next(refusal for refusal in refusals if refusal.reason == reason))]

    embeddings = np.stack([portrait.embedding for _, portrait in usable])
    scores = embeddings @ embeddings.T
    same = scores >= enroller.agreement.same
    subject = same[same.sum(1).argmax()]
    if subject.mean() < SUBJECT_SHARE:
        return [Photo(camera.name, Refusal("several_faces", "it shows more than one person; film one alone"))]
    quality = np.array([portrait.quality.score for _, portrait in usable]) * subject
    if any(clear := subject & [not portrait.pattern for _, portrait in usable]):
        quality *= clear
    return [Photo(*usable[index]) for index in _distinct(scores, quality, count)]


def _distinct(scores: NDArray[np.float32], quality: NDArray[np.float64], count: int) -> list[int]:
    """The best frame, then each time the good one that is least like those already kept."""
    kept = [int(quality.argmax())]
    while len(kept) < count:
        likeness = np.where(quality >= NEARLY_BEST * quality.max(), scores[kept].max(0), np.inf)
        if likeness.min() >= SAME_VIEW:
            break
        kept.append(int(likeness.argmin()))
    return kept


def _examine(enroller: Enroller, camera: Camera, rules: Rules, seconds: float) -> Iterator[CheckedPhoto]:
    waiting: deque[Future[CheckedPhoto]] = deque()
    for frame in _sample(camera, seconds):
        waiting.append(enroller.checker.submit(Photo(f"{camera.name}, frame {frame.number}", frame.image), rules))
        if len(waiting) > enroller.checker.threads:
            yield waiting.popleft().result()
    yield from (future.result() for future in waiting)


def _sample(camera: Camera, seconds: float) -> Iterator[Frame]:
    start, last = None, -math.inf
    while (frame := camera.read(CAMERA_WAIT_S)) is not None:
        start = frame.time if start is None else start
        if frame.time - start > seconds:
            return
        if frame.time - last >= 1 / LOOKS_A_SECOND:
            last = frame.time
            yield frame
    if start is None or camera.live or camera.fault:
        raise CameraError(f"cannot enrol from {camera.name}: {camera.fault or 'no frame came'}")
