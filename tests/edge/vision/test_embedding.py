import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.bundle.patterns import MOUTH
from edge.vision import embedding
from edge.vision.embedding import MaskedHead


@pytest.mark.parametrize("cache_bytes", [0, 16 << 20])
def test_embedding_is_the_head_of_the_masked_map(bundle, monkeypatch, cache_bytes):
    monkeypatch.setattr(embedding, "_CACHE_BYTES", cache_bytes)
    head, weights = MaskedHead.of(bundle), bundle.head.astype(float)

    @given(st.integers(0, 511), st.sampled_from([(), (0,), (1,), (2,), (5,), (2, 3)]))
    def check(pattern, shape):
        maps = np.random.default_rng(pattern).standard_normal((*shape, len(weights) - 1), np.float32)
        expected = (maps * bundle.masks.compose(pattern)) @ weights[:-1] + weights[-1]
        expected /= np.linalg.norm(expected, axis=-1, keepdims=True)
        np.testing.assert_allclose(head.embed(maps, pattern), expected, atol=1e-5)

    check()


def test_a_map_of_another_size_is_refused(bundle):
    with pytest.raises(ValueError, match="expected maps of"):
        MaskedHead.of(bundle).embed(np.ones(len(bundle.head), np.float32), MOUTH)
