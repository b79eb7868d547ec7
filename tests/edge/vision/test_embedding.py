import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.bundle.patterns import MOUTH
from edge.vision.embedding import MaskedHead


def test_embedding_is_the_head_of_the_masked_map(bundle):
    head, weights = MaskedHead.of(bundle), bundle.head.astype(float)

    @given(st.integers(0, 511), st.sampled_from([(), (0,), (1,), (2,), (5,), (2, 3)]))
    def check(pattern, shape):
        maps = np.random.default_rng(pattern).standard_normal((*shape, len(weights) - 1), np.float32)
        expected = (maps * bundle.masks.compose(pattern)) @ weights[:-1] + weights[-1]
        expected /= np.linalg.norm(expected, axis=-1, keepdims=True)
        np.testing.assert_allclose(head.embed(maps, pattern), expected, atol=1e-5)

    check()


def test_one_map_of_any_scale_is_projected_as_in_float(bundle):
    head = MaskedHead.of(bundle)

    @given(st.integers(0, 511), st.sampled_from([1e-12, 1, 1e12]))
    def check(pattern, scale):
        face_map = np.random.default_rng(pattern).standard_normal(len(bundle.head) - 1, np.float32) * np.float32(scale)
        expected = head.project(face_map, pattern)
        assert np.linalg.norm(head.project_one(face_map, pattern) - expected) < 0.004 * np.linalg.norm(expected)

    check()


def test_a_map_of_another_size_is_refused(bundle):
    with pytest.raises(ValueError, match="expected maps of"):
        MaskedHead.of(bundle).embed(np.ones(len(bundle.head), np.float32), MOUTH)
    with pytest.raises(ValueError, match="expected maps of"):
        MaskedHead.of(bundle).project_one(np.ones(len(bundle.head), np.float32), MOUTH)
