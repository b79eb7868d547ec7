import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.ndimage import correlate, gaussian_filter

from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import CLEAR, MOUTH
from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.framing import Framing
from facelatch_lab.methods.srdanet.filters import Moments, convolve, patches_of, srda_filters
from facelatch_lab.methods.srdanet.network import BLOCK, Settings, Trunk, bare_blocks, similarities

pytestmark = pytest.mark.companions
FRAMING, PEOPLE = Framing(24, 32), list("abcdefghij")
FACES = 0.5 + gaussian_filter(np.random.default_rng(0).standard_normal((10, 32, 24), np.float32), (0, 1, 1)) / 3


def test_convolution_is_scipys_with_zeros_beyond_the_edge():
    filters = np.random.default_rng(1).standard_normal((2, 5, 5), np.float32)
    assert convolve(FACES[:2], filters)[3] == pytest.approx(correlate(FACES[1], filters[1], mode="constant"), abs=1e-4)


def test_spectral_regression_gives_the_directions_of_regularised_lda():
    patches = patches_of(FACES, 3).astype(float)
    patches -= patches.mean(1, keepdims=True)
    patches -= patches.mean((0, 2), keepdims=True)
    total, between = np.cov(np.hstack(patches), bias=True), np.cov(patches.mean(2).T, bias=True)
    expected = eigh(between, total + 0.1 * np.trace(total) / 9 * np.eye(9))[1][:, ::-1][:, :4]
    found = srda_filters(Moments.of(enumerate(FACES[:, None]), 10, 3, 1), 4, 0.1).reshape(4, -1)
    assert np.abs((found @ expected).diagonal()) == pytest.approx(np.linalg.norm(expected, axis=0), rel=1e-3)


@pytest.mark.parametrize("filters", ["srda", "pca"])
def test_histograms_count_every_pixel_and_ignore_the_exposure(filters):
    trunk = Trunk.fit(FACES, PEOPLE, FRAMING, Settings(filters))
    known = trunk.histograms(FACES)
    assert (known.reshape(10, 12, 8, 256).sum(-1) == BLOCK**2).all()
    scores = similarities(trunk.histograms(FACES / 3), known)
    assert scores.diagonal().min() > 0.99 and (scores - np.eye(10)).max() < 0.9


def test_covered_blocks_drop_out():
    trunk, covered = Trunk.fit(FACES, PEOPLE, FRAMING, Settings(size=3)), FACES.copy()
    covered[:, 27:] = 0
    probes, known = trunk.histograms(covered), trunk.histograms(FACES)
    kept = bare_blocks(FRAMING.covered(MOUTH, BlockGeometry()))
    assert kept.tolist() == [True] * 9 + [False] * 3 and bare_blocks(FRAMING.covered(CLEAR, BlockGeometry())).all()
    assert (
        similarities(probes, known).diagonal().max() < 0.95 < 0.999 < similarities(probes, known, kept).diagonal().min()
    )
    assert not similarities(probes, known, kept & False).any()


def test_too_few_people_are_refused():
    with pytest.raises(FitError, match="at least 9 people"):
        Trunk.fit(FACES[:4], PEOPLE[:4], FRAMING, Settings())
