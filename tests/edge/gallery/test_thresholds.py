import math

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.bundle import Bundle
from edge.bundle.patterns import CLEAR, MOUTH, NOSE
from edge.errors import ConfigError
from edge.gallery.matches import Hit, Neighbours
from edge.gallery.thresholds import Thresholds

CALIBRATION = Bundle().manifest.calibration
THRESHOLDS = Thresholds(CALIBRATION)
FORMAT_1 = Thresholds(
    msgspec.structs.replace(CALIBRATION, cohort=None, weak_below=dict.fromkeys(CALIBRATION.scores, 10))
)
patterns = st.sampled_from(sorted(CALIBRATION.scores))


def judge(score, others=(), *, pattern=CLEAR, people=100, nearness=0.2, length=10, by=THRESHOLDS, **options):
    hit = Hit("somebody", score, pattern, length, 10, nearness if by is THRESHOLDS else None)
    return by.judge(Neighbours(hit, np.array(others, np.float32), people), **options)


@given(patterns, st.integers(1, 200_000))
def test_a_cover_never_lowers_the_bar(pattern, people):
    assert THRESHOLDS.calibrated(pattern, people) >= THRESHOLDS.calibrated(CLEAR, people)
    assert THRESHOLDS.margin(pattern, people) >= THRESHOLDS.margin(CLEAR, people)


@given(patterns, st.integers(200, 10_000))
def test_more_people_or_more_attempts_raise_the_margin(pattern, people):
    assert (
        THRESHOLDS.margin(pattern, people, 3)
        > THRESHOLDS.margin(pattern, people * 3)
        > THRESHOLDS.margin(pattern, people)
    )


def test_a_face_that_lies_near_everybody_pays_for_it_alone():
    score = judge(0).threshold + 0.02
    assert judge(score).matched
    assert judge(score, nearness=0.3).reason == "unknown"


def test_a_site_too_small_to_speak_for_itself_gets_a_margin():
    assert min(judge(0, people=people).threshold for people in (1, 8, 30)) > judge(0, people=100).threshold + 0.02


def test_the_starter_supports_ten_thousand_at_a_door_and_a_stricter_rate_fewer():
    assert THRESHOLDS.largest_gallery(attempts=2) == 10_000
    assert 0 < Thresholds(CALIBRATION, 1e-5).largest_gallery(attempts=2) < 100


def test_in_format_1_a_gallery_of_lookalikes_raises_the_threshold():
    score = FORMAT_1.calibrated(CLEAR, 100) + 0.02
    assert judge(score, np.linspace(0.1, 0, 32), by=FORMAT_1).matched
    assert judge(score, np.linspace(0.3, 0.2, 32), by=FORMAT_1).reason == "unknown"


def test_in_format_1_a_weak_face_needs_a_higher_score():
    score = FORMAT_1.calibrated(pattern := NOSE | MOUTH, 100) + 0.02
    assert judge(score, pattern=pattern, by=FORMAT_1).matched
    assert judge(score, pattern=pattern, length=7, by=FORMAT_1).reason == "unknown"


def test_a_near_tie_is_refused():
    assert judge(0.8, [0.78]).reason == "ambiguous"
    assert judge(0.8, [0.6]).matched


def test_a_claim_is_refused_when_somebody_else_is_nearer():
    assert judge(0.6, [0.9], claimed=True).reason == "ambiguous"


@pytest.mark.parametrize(
    "case", [{"score": math.nan}, {"others": [math.nan]}, {"nearness": math.nan}, {"length": math.nan, "by": FORMAT_1}]
)
def test_a_nan_never_matches(case):
    assert not judge(**{"score": 0.9} | case).matched


@pytest.mark.parametrize("rate", [0, 0.5, math.nan])
def test_an_unsafe_rate_is_refused(rate):
    with pytest.raises(ConfigError, match="false-accept rate"):
        Thresholds(CALIBRATION, rate)
