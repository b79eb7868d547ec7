import math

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
STRONG = 1e9
patterns = st.sampled_from(sorted(CALIBRATION.scores))
sizes = st.integers(1, 200_000)


def judge(score, others=(), *, pattern=CLEAR, templates=100, length=STRONG, **options):
    hit = Hit("somebody", score, pattern, length, STRONG)
    return THRESHOLDS.judge(Neighbours(hit, np.array(others, np.float32), templates), **options)


@given(patterns, patterns, sizes)
def test_covering_more_never_lowers_the_bar(first, second, templates):
    if (both := first | second) in CALIBRATION.scores:
        assert THRESHOLDS.calibrated(both, templates) >= THRESHOLDS.calibrated(first, templates)
    assert THRESHOLDS.calibrated(first, templates) >= THRESHOLDS.calibrated(CLEAR, templates)


@given(patterns, st.integers(100, 10_000))
def test_templates_and_attempts_share_one_budget(pattern, templates):
    assert THRESHOLDS.calibrated(pattern, templates * 3) > THRESHOLDS.calibrated(pattern, templates)
    assert THRESHOLDS.calibrated(pattern, templates, 3) == pytest.approx(THRESHOLDS.calibrated(pattern, templates * 3))


def test_no_gallery_is_so_small_that_a_pair_gets_more_than_one_in_100_000():
    at_the_limit = CALIBRATION.scores[CLEAR][CALIBRATION.log_rates.index(-5)]
    assert Thresholds(CALIBRATION, 1e-2).calibrated(CLEAR, 1) == pytest.approx(at_the_limit)


@given(patterns, sizes, st.lists(st.floats(-1, 1), max_size=32), st.floats(1e-3, 1e4))
def test_neither_the_gallery_nor_the_face_lowers_the_calibrated_threshold(pattern, templates, others, length):
    verdict = judge(0.5, sorted(others, reverse=True), pattern=pattern, templates=templates, length=length)
    assert verdict.threshold >= THRESHOLDS.calibrated(pattern, templates)


def test_a_gallery_of_lookalikes_raises_the_threshold():
    score = THRESHOLDS.calibrated(CLEAR, 100) + 0.02
    assert judge(score, np.linspace(0.1, 0, 32)).matched
    assert judge(score, np.linspace(0.3, 0.2, 32)).reason == "unknown"


def test_a_weak_face_needs_a_higher_score():
    pattern = NOSE | MOUTH
    score, weak_below = THRESHOLDS.calibrated(pattern, 100) + 0.02, CALIBRATION.weak_below[pattern]
    assert judge(score, pattern=pattern, length=weak_below).matched
    assert judge(score, pattern=pattern, length=0.7 * weak_below).reason == "unknown"


def test_a_near_tie_is_refused():
    assert judge(0.8, [0.78]).reason == "ambiguous"
    assert judge(0.8, [0.6]).matched


def test_a_claim_is_refused_when_somebody_else_is_nearer():
    assert judge(0.6, [0.9], claimed=True).reason == "ambiguous"


@pytest.mark.parametrize(
    "case", [{"score": math.nan}, {"score": 0.9, "others": [math.nan]}, {"score": 0.9, "length": math.nan}]
)
def test_a_nan_never_matches(case):
    assert not judge(**case).matched


@pytest.mark.parametrize("rate", [0, 0.5, math.nan])
def test_an_unsafe_rate_is_refused(rate):
    with pytest.raises(ConfigError, match="false-accept rate"):
        Thresholds(CALIBRATION, rate)
