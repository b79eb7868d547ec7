"""How good a face's picture is, and a gate that says why one is not good enough."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import BLOCKS, CLEAR, blocks_of
from edge.vision.alignment import CROP, TEMPLATE, similarity
from edge.vision.detection import Detection

Flaw = Literal["too_small", "turned_away", "too_dark", "too_bright", "blurred"]

# The alignment template in depth. The nose's tip stands out, and on a level head lies lower than the template's.
_HEAD = np.column_stack([TEMPLATE[:, 0], TEMPLATE[:, 1] + (0, 0, 3, 0, 0), (0, 0, 21, 3, 3)])
_FIT = np.linalg.pinv(_HEAD - _HEAD.mean(0))
_EYE_DISTANCE = float(np.linalg.norm(TEMPLATE[1] - TEMPLATE[0]))
_SMOOTH = cv2.getGaussianKernel(5, 1.0).astype(np.float32)
_REACH = 3  # pixels that the filters see to each side
_FAINT, _NOISY, _GLARING = 10, 2, 215
_NOISE_FLOOR = 0.05  # squared grey levels; keeps the rounding noise of a blank picture from counting as detail


@dataclass(frozen=True)
class Quality:
    size: float  # pixels between the eyes, were the face to look straight ahead
    sharpness: float  # fine detail over coarse, in the blurrier direction; contrast does not change it
    brightness: float  # the mean grey level, 0 to 255
    contrast: float  # the standard deviation of the grey levels
    clarity: float  # contrast over noise. Unlike a grey level, it does not go by the colour of the skin
    yaw: float  # degrees, under-read: a full profile gives about 45; positive when the nose points to the right
    pitch: float  # degrees; positive when it points up
    roll: float  # degrees; positive clockwise
    confidence: float  # the detector's

    @property
    def poorly_lit(self) -> bool:
        """Faint, noisy or glaring enough to explain a mismatch, though not always to cause one."""
        return self.contrast < _FAINT or self.clarity < _NOISY or self.brightness > _GLARING

    @property
    def score(self) -> float:
        """From 0 to 1, for choosing among pictures of one face."""
        facing = max(math.cos(math.radians(self.yaw)), 0) * max(math.cos(math.radians(self.pitch)), 0)
        detail = min(self.size / _EYE_DISTANCE, 1) * min(self.sharpness / 0.55, 1) * min(self.contrast / 20, 1)
        return score if (score := facing**2 * detail * self.confidence) > 0 else 0.0  # a NaN too


@dataclass(frozen=True)
class QualityLimits:
    """The defaults suit enrolment: they refuse pictures that recognition clearly suffers from, and no others."""

    min_size: float = 12
    min_sharpness: float = 0.27
    max_yaw: float = 38
    max_pitch: float = 35
    min_clarity: float = 1.2

    def flaw(self, quality: Quality) -> tuple[Flaw, str] | None:
        """The first limit that the face misses, with advice; a NaN misses."""
        if not quality.size >= self.min_size:
            return "too_small", f"{quality.size:.0f} pixels between the eyes, and {self.min_size:g} are needed"
        if not abs(quality.yaw) <= self.max_yaw:
            return "turned_away", f"yaw is {abs(quality.yaw):.0f}, and {self.max_yaw:g} is the limit; face the camera"
        if not abs(quality.pitch) <= self.max_pitch:
            return (
                "turned_away",
                f"pitch is {abs(quality.pitch):.0f}, and {self.max_pitch:g} is the limit; face the camera",
            )
        if not quality.clarity >= self.min_clarity:
            if quality.brightness > _GLARING:
                return "too_bright", "the face is washed out; use less light"
            return "too_dark", "the face is lost in the dark or in noise; add light from the front"
        if not quality.sharpness >= self.min_sharpness:
            return "blurred", f"sharpness is {quality.sharpness:.2f}, and {self.min_sharpness:g} is needed"
        return None


def measure_quality(
    crop: NDArray[np.uint8], detection: Detection, geometry: BlockGeometry, pattern: int = CLEAR
) -> Quality:
    """Judge an aligned face by its uncovered blocks alone: a plain mask is neither blur nor bad exposure."""
    window, bare = _bare_pixels(geometry, pattern)
    grey = cv2.cvtColor(crop[window], cv2.COLOR_BGR2GRAY)
    brightness, contrast = (float(value[0, 0]) for value in cv2.meanStdDev(grey, mask=bare))
    smooth = cv2.sepFilter2D(grey, cv2.CV_32F, _SMOOTH, _SMOOTH)  # sensor noise is not detail

    noise = cv2.norm(grey.astype(np.float32), smooth, cv2.NORM_L2, bare) / math.sqrt(count := cv2.countNonZero(bare))
    clarity = math.sqrt(max(contrast**2 - noise**2, 0)) / max(noise, 0.5)  # rounding alone is nearly this

    def energy(dx: int, dy: int) -> float:
        return cv2.norm(cv2.Sobel(smooth, cv2.CV_32F, dx, dy, ksize=1), cv2.NORM_L2SQR, bare)

    floor = _NOISE_FLOOR * count
    sharpness = 2 * math.sqrt(min(energy(2, 0) / (energy(1, 0) + floor), energy(0, 2) / (energy(0, 1) + floor)))
    size = _EYE_DISTANCE / math.hypot(*similarity(detection.landmarks)[0, :2])
    return Quality(
        size, sharpness, brightness, contrast, clarity, *head_pose(detection.landmarks), detection.confidence
    )


def head_pose(landmarks: NDArray[np.floating]) -> tuple[float, float, float]:
    """Yaw, pitch and roll in degrees, from a weak-perspective fit of an average head. Large turns read too small."""
    transform = similarity(landmarks)
    (ax, bx), (ay, by), (az, bz) = (_FIT @ landmarks).tolist()
    # The fit's two rows are the picture's axes in the head's frame; their cross product is the line of sight.
    sight = (ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)
    yaw, pitch = math.atan2(-sight[0], sight[2]), math.atan2(sight[1], math.hypot(sight[0], sight[2]))
    return math.degrees(yaw), math.degrees(pitch), math.degrees(math.atan2(transform[0, 1], transform[0, 0]))


@cache
def _bare_pixels(geometry: BlockGeometry, pattern: int) -> tuple[tuple[slice, slice], NDArray[np.uint8]]:
    """The part of the crop around the blocks, and a mask of it. With every block covered, all of them count."""
    boxes = [geometry.box(block) for block in range(BLOCKS)]
    covered = [] if pattern.bit_count() == BLOCKS else blocks_of(pattern)
    (left, top, _, _), (_, _, right, bottom) = boxes[0], boxes[-1]
    bare = np.zeros((CROP, CROP), np.uint8)
    bare[top:bottom, left:right] = 1
    for x0, y0, x1, y1 in (boxes[block] for block in covered):
        bare[max(y0 - _REACH, 0) : y1 + _REACH, max(x0 - _REACH, 0) : x1 + _REACH] = 0
    window = slice(max(top - _REACH, 0), bottom + _REACH), slice(max(left - _REACH, 0), right + _REACH)
    return window, np.ascontiguousarray(bare[window])
