import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edge.errors import ConfigError, PictureError
from export.occluders import KINDS, Occluders
from export.occluders.library import read_cutouts

FACE = np.random.default_rng(0).integers(0, 256, (112, 112, 3), dtype=np.uint8)


def block_coverage(alpha):
    return alpha[39:105, 23:89].reshape(3, 22, 3, 22).mean(axis=(1, 3)).ravel()


def save_cutouts(folder, colours):
    folder.mkdir()
    for index, colour in enumerate(colours):
        Image.new("RGBA", (40, 30), (*colour, 255)).save(folder / f"{index:03}.png")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(KINDS), st.integers(0, 2**32))
def test_the_label_is_exact_and_the_seed_decides_everything(kind, seed):
    face = FACE.copy()
    covered, alpha = Occluders().cover(face, kind, np.random.default_rng(seed))
    other, same_alpha = Occluders().cover(255 - face, kind, np.random.default_rng(seed))
    assert np.array_equal(face, FACE)
    assert np.array_equal(alpha, same_alpha)
    assert alpha.max() == 1
    assert np.array_equal(covered[alpha == 0], FACE[alpha == 0])
    assert np.array_equal(covered[alpha == 1], other[alpha == 1])


@pytest.mark.parametrize(
    ("kind", "covered", "clear"),
    [("mask", [6, 7, 8], [0, 1, 2]), ("scarf", [6, 7, 8], [0, 1, 2]), ("sunglasses", [0, 2], [4, 6, 7, 8])],
)
def test_things_are_worn_where_they_belong(kind, covered, clear):
    rng = np.random.default_rng(1)
    blocks = np.array([block_coverage(Occluders().cover(FACE, kind, rng)[1]) > 0.5 for _ in range(60)])
    assert blocks[:, covered].mean() > 0.95
    assert not blocks[:, clear].any()


def test_spectacles_leave_the_eyes_visible():
    rng = np.random.default_rng(2)
    coverage = np.array([block_coverage(Occluders().spectacles(rng)[..., 3] / 255) for _ in range(40)])
    assert 0.05 < coverage[:, [0, 2]].mean() < 0.4


def test_splits_share_no_cutout_nor_a_near_copy_of_one(tmp_path):
    colours = [(red, green, 0) for red in (0, 80, 160, 240) for green in (0, 120, 240)]
    save_cutouts(tmp_path / "masks", [*colours, *((red + 2, green, 0) for red, green, _ in reversed(colours))])
    shares = [
        {(cutout[0, 0, 0] // 10, cutout[0, 0, 1]) for cutout in read_cutouts(tmp_path, split)["mask"]}
        for split in ("train", "validation", "test")
    ]
    assert all(shares)
    assert sum(map(len, shares)) == len(set.union(*shares)) == len(colours)


def test_cutouts_are_used(tmp_path):
    save_cutouts(tmp_path / "masks", [(200, 0, 0)])
    covered, _ = Occluders(tmp_path, cutout_share=1).cover(FACE, "mask", np.random.default_rng(0))
    assert np.count_nonzero(np.unique(covered[85:100, 45:65])) == 1


def test_bad_input_is_named(tmp_path):
    rng = np.random.default_rng(0)
    with pytest.raises(ConfigError, match="no PNG cut-outs"):
        Occluders(tmp_path)
    with pytest.raises(ConfigError, match="textures"):
        Occluders(scenes=tmp_path)
    (tmp_path / "broken.jpg").write_text("not a picture")
    with pytest.raises(PictureError, match=r"broken\.jpg"):
        Occluders(scenes=tmp_path)
    with pytest.raises(ValueError, match="unknown occluder 'hat'"):
        Occluders().cover(FACE, "hat", rng)
    with pytest.raises(ValueError, match="uint8 RGB face"):
        Occluders().cover(FACE[:96], "mask", rng)
