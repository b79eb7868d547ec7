import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.backends import open_backend
from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import CLEAR, EYES, MOUTH, NOSE
from edge.errors import BackendError, PictureError
from edge.samples import portraits, wearing
from edge.vision.alignment import TEMPLATE, align, similarity, to_picture
from edge.vision.analyzer import Analyzer
from edge.vision.occlusion import block_coverage, covered_patterns

COLLINS, HOPPER = portraits().values()


def embedding(analyzer, picture, detection):
    return analyzer.head.embed(analyzer.describe(picture, [detection])[0].map, CLEAR)


@pytest.fixture(scope="module")
def hopper(analyzer):
    return embedding(analyzer, HOPPER, analyzer.find_in_photo(HOPPER)[0])


def in_a_group_photo():
    photo = np.full((1800, 2400, 3), 120, np.uint8)
    photo[700:900, 1500:1670] = cv2.resize(HOPPER, (170, 200), interpolation=cv2.INTER_AREA)
    return photo


@given(st.floats(0.2, 9), st.floats(-3, 3), st.floats(-500, 500))
def test_alignment_undoes_any_similarity(scale, angle, shift):
    turn = scale * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    landmarks = TEMPLATE @ turn + shift
    transform = similarity(landmarks)
    assert np.allclose(landmarks @ transform[:, :2].T + transform[:, 2], TEMPLATE, atol=1e-6)
    assert np.allclose(to_picture(TEMPLATE, landmarks), landmarks, atol=1e-6)


def test_a_large_face_is_averaged_down_not_sampled():
    stripes, crop = np.zeros((1000, 1000, 3), np.uint8), np.empty((112, 112, 3), np.uint8)
    stripes[:, ::2] = 254
    align(stripes, TEMPLATE * 8 + 20, out=crop)
    assert np.abs(crop.astype(int) - 127).max() <= 1


@pytest.mark.parametrize(
    "photo",
    [
        pytest.param(lambda: cv2.resize(HOPPER[130:330, 175:350], None, fx=6, fy=6), id="fills the picture"),
        pytest.param(lambda: HOPPER[110:340, 165:360], id="tight crop"),
        pytest.param(lambda: cv2.resize(HOPPER, None, fx=0.2, fy=0.2, interpolation=cv2.INTER_AREA), id="thumbnail"),
        pytest.param(lambda: cv2.resize(HOPPER, (3000, 3500)), id="huge"),
        pytest.param(
            lambda: cv2.warpAffine(HOPPER, cv2.getRotationMatrix2D((256, 250), 25, 1), (512, 600)), id="tilted"
        ),
        pytest.param(in_a_group_photo, id="small in a large photo"),
    ],
)
def test_a_face_is_found_however_it_is_framed(analyzer, hopper, photo):
    picture = photo()
    face = analyzer.find_in_photo(picture)[0]
    assert embedding(analyzer, picture, face) @ hopper > 0.8


def test_faces_come_largest_first_and_clutter_is_dropped(analyzer, hopper):
    both = np.hstack([COLLINS, HOPPER[:512]])
    larger, smaller = analyzer.find_in_photo(both)
    assert embedding(analyzer, both, larger) @ hopper > 0.9 > 0.3 > embedding(analyzer, both, smaller) @ hopper


def test_more_faces_than_one_batch(analyzer):
    crowd = np.tile(cv2.resize(HOPPER[60:400, 100:440], (128, 120)), (4, 5, 1))
    assert len(analyzer.describe(crowd, analyzer.find_in_frame(crowd))) == 20


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from([0, 128, 255]))
def test_a_blank_picture_of_any_size_has_no_face(analyzer, height, width, level):
    assert analyzer.find_in_photo(np.full((height, width, 3), level, np.uint8)) == []


@pytest.mark.parametrize("picture", [COLLINS[..., 0], COLLINS.astype(float), COLLINS[:0], "face.jpg"])
def test_a_wrong_array_is_named(analyzer, picture):
    with pytest.raises(PictureError, match="expected"):
        analyzer.find_in_frame(picture)


@pytest.mark.parametrize(
    ("cover", "least", "most"),
    [("mask", MOUTH, NOSE | MOUTH), ("scarf", MOUTH, NOSE | MOUTH), ("sunglasses", 0b101, EYES)],
)
@pytest.mark.parametrize("portrait", [COLLINS, HOPPER], ids=["plain", "spectacles"])
def test_covers_are_flagged_and_spectacles_are_not(analyzer, portrait, cover, least, most):
    [bare] = analyzer.describe(portrait, analyzer.find_in_photo(portrait)[:1])
    picture = wearing(portrait, bare.detection.landmarks, cover)
    [covered] = analyzer.describe(picture, analyzer.find_in_photo(picture)[:1])
    assert bare.pattern == CLEAR
    assert covered.pattern & least == least and covered.pattern | most == most


@pytest.mark.parametrize("side", [28, 56, 112])
def test_a_block_is_covered_from_just_over_half(side):
    def pattern(rows_covered):
        covered = np.zeros((112, 112), np.float32)
        covered[105 - rows_covered :] = 1
        coarse = cv2.resize(covered, (side, side), interpolation=cv2.INTER_AREA)
        return covered_patterns(block_coverage(coarse[None], BlockGeometry()))[0]

    assert (pattern(10), pattern(12), pattern(34)) == (CLEAR, MOUTH, NOSE | MOUTH)


@pytest.mark.parametrize("stage", ["detector", "occlusion", "trunk"])
def test_a_nan_from_any_network_is_an_error(bundle, stage, monkeypatch):
    backend = open_backend(bundle, "cpu", threads=1)
    runners = {name: backend.load(name) for name in bundle.manifest.stages}
    monkeypatch.setattr(runners[stage], "run", lambda images, run=runners[stage].run: run(images) * np.nan)
    monkeypatch.setattr(backend, "load", runners.get)
    analyzer = Analyzer(bundle, backend)
    with pytest.raises(BackendError, match=f"{stage} network gave a NaN"):
        analyzer.describe(HOPPER, analyzer.find_in_frame(HOPPER))


def test_a_glance_finds_a_face_again_only_where_it_was(analyzer):
    frame = cv2.copyMakeBorder(HOPPER, 0, 0, 200, 200, cv2.BORDER_CONSTANT)
    [face] = analyzer.find_in_frame(frame)
    [again] = analyzer.find_again(np.roll(frame, 12, axis=1), face)
    assert np.abs(again.landmarks - (12, 0) - face.landmarks).max() < 0.05 * face.side
    assert analyzer.find_again(np.roll(frame, 90, axis=1), face) == []
    assert analyzer.find_again(np.zeros_like(frame), face) == []
    assert analyzer.find_again(frame[:20, :20], face) == []
