import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import orth
from scipy.ndimage import correlate, gaussian_filter

from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import CLEAR, MOUTH
from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.framing import Framing
from facelatch_lab.methods.srdanet.filters import PLACE, Scatters, convolve, srda_filters
from facelatch_lab.methods.srdanet.network import BLOCK, Settings, Trunk, bare_blocks, similarities

pytestmark = pytest.mark.companions
FRAMING, PEOPLE = Framing(24, 32), list("abcdefghij")
FACES = 0.5 + gaussian_filter(np.random.default_rng(0).standard_normal((10, 32, 24), np.float32), (0, 1, 1)) / 3


def test_convolution_is_scipys_with_zeros_beyond_the_edge():
    filters = np.random.default_rng(1).standard_normal((2, 5, 5), np.float32)
    assert convolve(FACES[:2], filters)[3] == pytest.approx(correlate(FACES[1], filters[1], mode="constant"), abs=1e-4)


def test_the_filters_are_those_of_spectral_regression_done_the_long_way():
    people = FACES[:, :8, :8].reshape(5, 2, 1, 8, 8)
    patches = sliding_window_view(people[:, :, 0].astype(float), (3, 3), axis=(2, 3)).reshape(-1, 9)
    patches = patches - patches.mean(1, keepdims=True)
    patches -= patches.mean(0)
    person, _, row, column = np.indices((5, 2, 6, 6)).reshape(4, -1)
    places = np.eye(9)[row // PLACE * 3 + column // PLACE]
    indicators = (np.eye(5)[person][:, :, None] * places[:, None]).reshape(len(patches), -1)
    responses = orth(indicators - places @ np.linalg.lstsq(places, indicators, rcond=None)[0], 1e-9)
    weights = np.linalg.solve(patches.T @ patches + 0.1 * (patches**2).sum() / 9 * np.eye(9), patches.T @ responses)
    expected = weights @ np.linalg.eigh(responses.T @ patches @ weights)[1][:, ::-1][:, :4]
    found = srda_filters(Scatters.of(people, 3), 4, 0.1).reshape(4, -1)
    assert np.abs((found @ expected).diagonal()) == pytest.approx(np.linalg.norm(expected, axis=0), rel=1e-3)


def test_srda_finds_what_tells_people_apart_where_pca_finds_what_varies_most():
    rng = np.random.default_rng(0)
    own_rows, changing_columns = rng.normal(0, 0.02, (10, 1, 32, 1)), rng.normal(0, 0.1, (10, 8, 1, 24))
    greys = (0.5 + own_rows + changing_columns).reshape(-1, 32, 24).astype(np.float32)

    def share_across_rows(filters):
        leading = Trunk.fit(greys, np.repeat(PEOPLE, 8), FRAMING, Settings(filters)).first[:2]
        return (leading.mean(2) ** 2).sum(1) * 7

    assert share_across_rows("srda").min() > 0.9 and share_across_rows("pca").max() < 0.1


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


def test_one_person_is_refused():
    with pytest.raises(FitError, match="two people"):
        Trunk.fit(FACES[:4], ["a"] * 4, FRAMING, Settings())
