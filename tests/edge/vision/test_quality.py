import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edge.bundle.patterns import MOUTH, NOSE
from edge.samples import portraits
from edge.vision.alignment import TEMPLATE
from edge.vision.quality import QualityLimits, head_pose, measure_quality


@pytest.fixture(scope="module", params=portraits().values(), ids=portraits())
def face(request, analyzer):
    return analyzer.describe(request.param, analyzer.find_in_photo(request.param)[:1])[0]


@pytest.fixture
def measure(face, bundle):
    return lambda crop, pattern=0: measure_quality(crop, face.detection, bundle.masks.geometry, pattern)


def test_a_portrait_passes(face, measure):
    quality = measure(face.crop)
    assert QualityLimits().flaw(quality) is None
    assert 0.6 < quality.score <= 1


@pytest.mark.parametrize(
    ("spoil", "flaw"),
    [
        (lambda crop: cv2.GaussianBlur(crop, (0, 0), 4), "blurred"),
        (lambda crop: crop // 200, "too_dark"),
        (lambda crop: crop // 40 + np.random.default_rng(0).integers(0, 12, (112, 112, 1), "u1"), "too_dark"),
        (lambda crop: 255 - crop // 200, "too_bright"),
    ],
)
def test_a_spoilt_picture_is_named_and_scores_lower(face, measure, spoil, flaw):
    quality = measure(spoil(face.crop))
    assert QualityLimits().flaw(quality)[0] == flaw
    assert quality.score < 0.7 * measure(face.crop).score


@pytest.mark.parametrize("streak", [(15, 1), (1, 15)])
def test_a_shake_in_one_direction_lowers_sharpness(face, measure, streak):
    assert measure(cv2.blur(face.crop, streak)).sharpness < 0.6 * measure(face.crop).sharpness


def test_a_dark_face_that_is_clear_passes_and_is_called_poorly_lit(face, measure):
    quality = measure(face.crop // 16)
    assert quality.brightness < 12 and QualityLimits().flaw(quality) is None
    assert quality.poorly_lit and not measure(face.crop).poorly_lit


@pytest.mark.parametrize("doorway", [False, True])
def test_a_face_in_the_dark_is_found_and_embedded_as_in_the_light(analyzer, doorway):
    lit = cv2.resize(portraits()["Grace Hopper"], (256, 300), interpolation=cv2.INTER_AREA)
    frames = [
        cv2.copyMakeBorder(one, 90, 90, 192, 192, cv2.BORDER_CONSTANT, value=[255 * doorway] * 3)
        for one in (lit, lit // 14)
    ]
    first, second = (analyzer.describe(frame, analyzer.find_in_frame(frame))[0] for frame in frames)
    assert second.pattern == 0 and analyzer.head.embed(first.map, 0) @ analyzer.head.embed(second.map, 0) > 0.9


def test_dim_light_is_not_blur(face, measure):
    assert measure(face.crop // 4).sharpness == pytest.approx(measure(face.crop).sharpness, abs=0.03)


def test_covered_blocks_count_neither_for_nor_against(face, measure):
    plain, patterned = face.crop.copy(), cv2.GaussianBlur(face.crop, (0, 0), 4)
    plain[66:] = 0
    patterned[66:] = np.random.default_rng(0).integers(0, 256, patterned[66:].shape)
    assert measure(plain, NOSE | MOUTH) == measure(face.crop, NOSE | MOUTH)
    assert QualityLimits().flaw(measure(patterned, NOSE | MOUTH))[0] == "blurred"
    assert math.isfinite(measure(face.crop, 511).sharpness)


@pytest.mark.parametrize("field", ["size", "sharpness", "clarity", "yaw", "pitch"])
def test_a_nan_never_passes(face, measure, field):
    assert QualityLimits().flaw(replace(measure(face.crop), **{field: math.nan}))


def test_pose_follows_the_nose_and_the_eye_line():
    level = TEMPLATE + np.array([[0, 0], [0, 0], [0, 3], [0, 0], [0, 0]])
    nose = np.array([[0], [0], [1], [0], [0]])
    assert head_pose(level * 3 + 100) == pytest.approx((0, 0, 0), abs=0.5)
    assert 20 < head_pose(level + nose * (10, 0))[0] < 40
    assert 10 < head_pose(level + nose * (0, -6))[1] < 25
    clockwise = cv2.getRotationMatrix2D((0, 0), -30, 1)[:, :2]
    assert head_pose(level @ clockwise.T) == pytest.approx((0, 0, 30), abs=0.5)
