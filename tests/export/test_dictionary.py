import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.bundle import MASK_FILE
from export.dictionary import binarise, read_masks, read_mean_masks
from export.errors import ExportError

SHAPE = (4, 7, 6)
MEANS = np.random.default_rng(0).random((9, 168)).astype(np.float32)


@pytest.fixture
def authors(tmp_path):
    """As their script leaves them: the middle of a 5x5 grid, one value a line."""
    for number, mean in zip((6, 7, 8, 11, 12, 13, 16, 17, 18), MEANS, strict=True):
        (tmp_path / f"d{number}/n2w2").mkdir(parents=True)
        np.savetxt(tmp_path / f"d{number}/n2w2/mean_mask.txt", mean, newline="\r\n" if number == 7 else "\n")
    return tmp_path


def test_the_authors_form_is_read_in_the_order_of_its_numbers(authors):
    np.testing.assert_array_equal(read_mean_masks(authors, SHAPE), MEANS)


@pytest.mark.parametrize(
    ("text", "message"), [("0.5\n", "has 1 values"), ("half\n", "not a list of numbers"), ("nan\n" * 168, "NaN")]
)
def test_a_bad_block_is_refused(authors, text, message):
    (authors / "d12/n2w2/mean_mask.txt").write_text(text)
    with pytest.raises(ExportError, match=message):
        read_mean_masks(authors, SHAPE)


def test_all_nine_blocks_are_needed(authors):
    with pytest.raises(ExportError, match="give the folder"):
        read_mean_masks(authors / "d12/n2w2/mean_mask.txt", SHAPE)
    (authors / "d12/n2w2/mean_mask.txt").unlink()
    with pytest.raises(ExportError, match="has 8 files"):
        read_mean_masks(authors, SHAPE)


def test_a_mask_file_fits_only_its_own_trunk(bundle):
    file, manifest = bundle.folder / MASK_FILE, bundle.manifest
    np.testing.assert_array_equal(
        read_masks(file, manifest.map_shape, manifest.feature_space, 0.5).keep, bundle.masks.keep
    )
    with pytest.raises(ExportError, match="another trunk"):
        read_masks(file, manifest.map_shape, "0" * 64, 0.5)


@given(st.lists(st.floats(0, 0.9), min_size=9, max_size=9))
def test_each_block_drops_its_lowest_share(shares):
    for means, keep, share in zip(MEANS, binarise(MEANS, shares), shares, strict=True):
        assert (~keep).sum() == round(share * 168)
        assert means[~keep].max(initial=0) <= means[keep].min()
