import cv2
import numpy as np
import pytest

from edge.vision.alignment import TEMPLATE
from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.lbf import shapes as geometry
from facelatch_lab.methods.lbf.cascade import Cascade
from facelatch_lab.methods.lbf.training import Settings, _grow_tree, train

pytestmark = pytest.mark.companions
QUICK = Settings(stages=2, trees=1, depth=3, candidates=40, bag=200, starts=4, radii=(0.002, 0.4), ridge=8)


def blobs(count, rng):
    """A symmetric shape on a bright disc, both moved about."""
    shape = rng.normal(0, 9, (68, 2)) @ [1, 1j]
    shape[geometry.EYES[0]] -= 35
    shape = (shape - shape[geometry.MIRRORED].conj()) / 2
    centres = 79.5 + 79.5j + rng.normal(0, 5, (count, 2)) @ [1, 1j]
    y, x = np.indices((geometry.SIDE, geometry.SIDE))
    patches = 255 * np.exp(-(np.abs(x + 1j * y - centres[:, None, None]) ** 2) / 900)
    return patches.astype(np.uint8), (shape + centres[:, None]).astype(np.complex64)


@pytest.fixture(scope="module")
def learned():
    patches, shapes = blobs(70, rng := np.random.default_rng(0))
    return train(patches[:50], shapes[:50], QUICK, rng), patches[50:], shapes[50:]


def test_a_cascade_finds_unseen_shapes_and_passes_over_a_useless_radius(learned):
    cascade, patches, shapes = learned
    before, after = (geometry.errors(one.in_patches(patches), shapes) for one in (Cascade(cascade.mean, []), cascade))
    assert after.mean() < before.mean() / 2
    assert cascade.stages[0].radius == 0.4


def test_a_face_gets_the_same_points_alone_and_in_a_batch(learned):
    cascade, patches, _ = learned
    assert cascade.in_patches(np.tile(patches, (4, 1, 1)))[-1] == pytest.approx(cascade.in_patches(patches[-1:])[0])


def test_a_tree_takes_the_tests_that_most_reduce_the_variance():
    answers = np.random.default_rng(0).integers(2, size=(20, 400)).astype(np.float32)
    targets = 10 * answers[7] + 1j * np.where(answers[7], answers[3], answers[12])
    assert _grow_tree(answers, targets.astype(np.complex64), 2).tolist() == [7, 12, 3]


def test_mirroring_twice_changes_nothing_and_swaps_the_eyes():
    assert geometry.MIRRORED[geometry.MIRRORED].tolist() == list(range(68))
    assert sorted(geometry.MIRRORED[geometry.EYES[0]]) == geometry.EYES[1].tolist()


def test_points_go_into_the_patch_where_their_pixels_do():
    landmarks, picture = (
        (TEMPLATE @ [[1.2, 0.4], [-0.4, 1.2]] + 90).astype(np.float32),
        np.zeros((300, 300, 3), np.uint8),
    )
    cv2.circle(picture, (140, 200), 4, (255, 255, 255), -1)
    spot = geometry.into_patch(np.complex64([140 + 200j]), landmarks)
    assert np.argwhere(geometry.cut_patch(picture, landmarks) > 127).mean(0) @ [1j, 1] == pytest.approx(
        spot[0], abs=0.5
    )
    assert geometry.into_picture(spot, landmarks)[0] == pytest.approx(140 + 200j, abs=0.01)


def test_openness_is_an_eyes_height_over_its_width():
    shape = np.zeros(68, np.complex64)
    shape[geometry.EYES] = np.array([0, 3, 7, 10, 7, 3]) + np.outer([2j, 0.5j], [0, -1, -1, 0, 1, 1])
    assert geometry.eye_openness(shape) == pytest.approx([0.4, 0.1])


def test_marks_are_read_as_windows_saves_them_and_bad_ones_are_named(tmp_path):
    text = "version: 1\r\nn_points:  68\r\n{\r\n" + "".join(f"{n + 1} 3.5\r\n" for n in range(68)) + "}"
    (path := tmp_path / "face.pts").write_text(text, "utf-8-sig", newline="")
    assert geometry.read_pts(path) == pytest.approx(np.arange(68) + 2.5j)
    for bad in (text.replace("68 3.5", ""), text.replace("3.5", "nan"), ""):
        path.write_text(bad)
        with pytest.raises(FitError, match=r"face\.pts"):
            geometry.read_pts(path)


def test_too_few_faces_are_refused():
    with pytest.raises(FitError, match="at least 10"):
        train(*blobs(3, rng := np.random.default_rng(0)), QUICK, rng)
