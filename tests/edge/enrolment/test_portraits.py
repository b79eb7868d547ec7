import cv2
import numpy as np
import pytest

from edge.enrolment import Applicant, Photo, Refusal, Rules
from edge.enrolment.portraits import choose_subject, examine
from edge.enrolment.records import Portrait
from edge.vision.detection import Detection
from edge.vision.pictures import load_picture
from edge.vision.quality import QualityLimits


def verdict(analyzer, picture, rules=None):
    result = examine(analyzer, np.ascontiguousarray(picture), rules or Rules())
    return result.reason if isinstance(result, Refusal) else "passed"


def test_each_flaw_has_its_reason(analyzer, shots):
    collins, hopper = shots.picture("collins"), shots.picture("hopper")
    assert verdict(analyzer, collins) == "passed"
    assert verdict(analyzer, np.full_like(collins, 90)) == "no_face"
    assert verdict(analyzer, collins[:1, :1]) == "no_face"
    assert verdict(analyzer, np.hstack([collins, hopper])) == "several_faces"
    assert verdict(analyzer, cv2.GaussianBlur(collins, (0, 0), 4.5)) == "blurred"
    assert verdict(analyzer, cv2.resize(collins, (64, 64), interpolation=cv2.INTER_AREA)) == "too_small"
    assert verdict(analyzer, collins, Rules(QualityLimits(max_yaw=0))) == "turned_away"


def test_a_bystander_does_not_spoil_a_portrait(analyzer, shots):
    bystander = cv2.copyMakeBorder(cv2.resize(shots.picture("hopper"), (140, 140)), 70, 70, 0, 0, cv2.BORDER_CONSTANT)
    picture = np.hstack([bystander, shots.picture("collins")])
    assert len(analyzer.find_in_photo(picture)) == 2
    alone = examine(analyzer, shots.picture("collins"), Rules())
    assert examine(analyzer, picture, Rules()).embedding @ alone.embedding > 0.8


@pytest.mark.parametrize(
    ("box", "confidence", "is_rival"),
    [((300, 50, 95, 95), 0.9, True), ((300, 50, 95, 95), 0.5, False), ((350, 50, 110, 110), 0.9, False)],
)
def test_clutter_and_half_a_face_are_no_rivals(box, confidence, is_rival):
    subject = Detection(np.array([50.0, 50, 100, 100]), np.zeros((5, 2)), 0.9)
    chosen = choose_subject([Detection(np.array(box, float), np.zeros((5, 2)), confidence), subject], (200, 400, 3))
    assert isinstance(chosen, Refusal) if is_rival else chosen is subject


def test_a_badge_crop_and_a_face_that_fills_a_large_photo_pass(analyzer, shots):
    picture = shots.picture("collins")
    left, top, width, height = analyzer.find_in_photo(picture)[0].box.astype(int)
    tight = picture[top : top + height, left : left + width]
    assert verdict(analyzer, tight) == "passed"
    assert verdict(analyzer, cv2.resize(tight, None, fx=12, fy=12)) == "passed"


def test_a_small_face_in_a_large_jpeg_is_read_at_full_size(enroller, shots):
    scene = np.full((1500, 2000, 3), 120, np.uint8)
    scene[600:880, 800:1080] = shots.picture("collins")
    finding = enroller.checker.submit(Photo("scene", cv2.imencode(".jpg", scene)[1].tobytes()), Rules()).result()
    assert finding.result.quality.size > 35


def test_a_48_megapixel_photo_goes_in(enroller, shots):
    data = cv2.imencode(".jpg", cv2.resize(shots.picture("collins")[:210], (8000, 6000)))[1].tobytes()
    assert enroller.enrol(Applicant("Collins", [Photo("large", data)])).status == "added"


def test_real_masks_are_refused_and_bare_faces_pass(analyzer, data):
    bare = [load_picture(path) for path in sorted(data.glob("helen/testset/*.jpg"))[:60]]
    masked = [load_picture(path) for path in sorted(data.glob("ar/*/*11.*"))[:10] or sorted(data.glob("ar/*11.*"))[:10]]
    assert sum(isinstance(examine(analyzer, picture, Rules()), Portrait) for picture in bare) >= 57
    assert [verdict(analyzer, picture) for picture in masked] == ["occluded"] * 10
