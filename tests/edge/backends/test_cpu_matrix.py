import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.backends.cpu_matrix import BLOCK_ROWS, CpuMatrix


@given(
    columns=st.sampled_from([1, 7, 64, 257]),
    writes=st.lists(st.tuples(st.integers(0, 3 * BLOCK_ROWS), st.integers(1, 300), st.booleans()), max_size=6),
)
def test_products_are_exact_after_any_writes_and_searches(columns, writes):
    random, matrix = np.random.default_rng(0), CpuMatrix(columns)
    expected, end = np.zeros((4 * BLOCK_ROWS, columns), np.float32), 0
    for start, count, search in [*writes, (0, 1, True)]:
        expected[start : start + count] = rows = random.integers(-128, 128, (count, columns), np.int8)
        matrix.write(start, rows)
        end, vector = max(end, start + count), random.integers(-128, 128, columns, np.int8)
        assert not search or np.array_equal(matrix.dot(vector, end), expected[:end] @ vector)


@pytest.mark.parametrize("value", [-128, 127])
def test_extreme_values_do_not_saturate(value):
    matrix = CpuMatrix(512)
    matrix.write(BLOCK_ROWS - 1, np.repeat(np.int8([[-128], [127]]), 512, axis=1))
    products = matrix.dot(np.full(512, value, np.int8), BLOCK_ROWS + 1)
    assert products[-2:].tolist() == [-128 * value * 512, 127 * value * 512]


def test_wrong_shapes_and_unwritten_rows_are_refused():
    matrix = CpuMatrix(8)
    assert len(matrix.dot(np.zeros(8, np.int8), 0)) == 0
    with pytest.raises(ValueError, match="fewer have been written"):
        matrix.dot(np.zeros(8, np.int8), 1)
    with pytest.raises(ValueError, match="int8 vector of 8"):
        matrix.dot(np.zeros(8, np.float32), 0)
    with pytest.raises(ValueError, match=r"int8 \(N, 8\)"):
        matrix.write(0, np.zeros((1, 9), np.int8))
