import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facelatch_lab.methods.linear import Subspace, class_residuals, conjugate_gradients, lasso, unit_columns

pytestmark = pytest.mark.companions
seeds = st.integers(0, 1000)


def columns(seed, *shape):
    return unit_columns(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32))


@given(seeds)
def test_lasso_meets_its_conditions_of_optimality(seed):
    atoms, signals = columns(seed, 30, 45), columns(seed, 30, 3)
    codes = lasso(atoms, signals, 0.1)
    slopes = 2 * atoms.T @ (signals - atoms @ codes)
    assert np.abs(slopes).max() < 0.103 and (codes == 0).any()
    assert slopes[codes != 0] == pytest.approx(0.1 * np.sign(codes[codes != 0]), abs=0.003)


def test_conjugate_gradients_solve_each_column_even_a_zero_one():
    root, wanted = columns(0, 20, 8), columns(0, 8, 3) * np.float32([1, 0, 5])
    found = conjugate_gradients(lambda x: root.T @ (root @ x), wanted, np.copy, 12)
    assert found == pytest.approx(np.linalg.solve(root.T @ root, wanted), abs=1e-3)


def test_class_residuals_are_those_of_the_definition():
    atoms, codes, signals, labels = columns(0, 9, 4), columns(0, 4, 2), columns(0, 9, 2), np.array([1, 0, 1, 0])
    expected = [((signals - atoms[:, labels == own] @ codes[labels == own]) ** 2).sum(0) for own in (0, 1)]
    assert class_residuals(atoms, labels, codes, signals) == pytest.approx(np.array(expected), abs=1e-5)


@pytest.mark.parametrize("shape", [(40, 6), (5, 40)])
def test_a_subspace_keeps_what_the_samples_span(shape):
    samples = columns(0, *shape)
    space = Subspace.of(samples, 100)
    assert len(space.spreads) == 5
    assert space.axes @ space.project(samples) + space.mean == pytest.approx(samples, abs=1e-4)
    assert space.project(samples).std(1) == pytest.approx(space.spreads, abs=1e-4)
