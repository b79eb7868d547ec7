import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import CLEAR, MOUTH
from edge.vision.occlusion import block_coverage, covered_patterns
from facelatch_lab.evaluation.methods.robust_coding import with_block, with_noise
from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.framing import Framing, as_columns
from facelatch_lab.methods.linear import lasso, unit_columns
from facelatch_lab.methods.robust_coding import RobustCoder, Settings
from facelatch_lab.methods.robust_coding_expression import Expressions
from facelatch_lab.methods.robust_coding_occlusion import OcclusionFinder

pytestmark = pytest.mark.companions


def smooth(rng, count, side):
    fields = gaussian_filter(rng.standard_normal((count, side, side), np.float32), (0, side / 12, side / 12))
    return fields / fields.std()


@pytest.mark.parametrize("settings", [Settings(0.001), Settings(0.001, weight="logistic"), Settings(0.01, norm=1)])
def test_codes_survive_corruption_that_ruins_least_squares(settings):
    rng = np.random.default_rng(0)
    atoms, true = unit_columns(as_columns(smooth(rng, 6, 24))), rng.standard_normal((6, 5), np.float32)
    hit = rng.random((len(atoms), 5)) < 0.3
    signals = np.where(hit, rng.random(hit.shape, np.float32) + 1, atoms @ true)
    codes, weights = RobustCoder(atoms, settings).code(signals, np.zeros_like(signals[:, :1]))
    assert np.abs(codes - true).max() < 0.1 < 1 < np.abs(np.linalg.pinv(atoms) @ signals - true).max()
    assert weights[hit].max() < 0.01 and weights[~hit].mean() > 0.8


def test_with_every_pixel_trusted_the_one_norm_is_the_lasso():
    rng = np.random.default_rng(0)
    atoms, signals = unit_columns(rng.standard_normal((60, 10), np.float32)), rng.standard_normal((60, 2), np.float32)
    coder = RobustCoder(atoms, Settings(1.0, norm=1, harmless=100, tolerance=0, rounds=40))
    assert coder.code(signals, np.zeros_like(signals[:, :1]))[0] == pytest.approx(lasso(atoms, signals, 1.0), abs=0.01)


@pytest.mark.parametrize("corrupt", [with_noise, with_block])
def test_expressions_are_named_under_corruption(corrupt):
    rng, labels = np.random.default_rng(0), np.arange(45) % 3
    greys = 0.5 + 0.1 * smooth(rng, 3, 24)[labels] + 0.03 * smooth(rng, 45, 24)
    model = Expressions.fit(greys[:30], ["abc"[label] for label in labels[:30]], Framing(24, 24, True))
    probes = corrupt(greys[30:], 0.4, rng)
    assert (probes != greys[30:]).mean() == pytest.approx(0.4, abs=0.02)
    assert (model.residuals(probes).argmin(1) == labels[30:]).mean() > 0.9
    assert np.isfinite(model.residuals(np.zeros_like(probes[:1]))).all()


def test_one_expression_is_refused():
    with pytest.raises(FitError, match="two expressions"):
        Expressions.fit(np.ones((3, 8, 8), np.float32), ["a"] * 3, Framing(8, 8))


def test_the_weight_map_finds_the_covered_blocks():
    rng = np.random.default_rng(0)
    faces = 150 + np.tensordot(rng.normal(0, 6, (44, 4)), smooth(rng, 4, 112), 1)
    crops = np.repeat(faces.clip(0, 255).astype(np.uint8)[..., None], 3, -1)
    crops[42:, 83:] = 20
    covered = OcclusionFinder.fit(crops[:40]).segment(crops[40:])
    assert covered_patterns(block_coverage(covered, BlockGeometry())).tolist() == [CLEAR, CLEAR, MOUTH, MOUTH]
