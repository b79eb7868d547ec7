import cv2
import numpy as np
import pytest

from edge.cameras import Camera, CameraError, Frame
from edge.enrolment import Applicant
from edge.enrolment.video import best_frames


class Webcam(Camera):
    live, name, ended, fault = True, "camera 0", False, "unplugged"

    def __init__(self, images):
        self.frames = (Frame(image, number, 100 + number / 4) for number, image in enumerate(images))

    def read(self, timeout=None):
        return next(self.frames, None)

    def close(self):
        pass


def film(enroller, images):
    return best_frames(enroller, Webcam([*images, images[-1]]), seconds=(len(images) - 0.5) / 4)


def test_the_sharp_frame_is_chosen_once(enroller, shots):
    sharp = shots.picture("collins")
    soft = cv2.GaussianBlur(sharp, (0, 0), 2.5)
    photos = film(enroller, [np.zeros_like(sharp), soft, sharp, sharp, soft])
    assert [photo.source for photo in photos] == ["camera 0, frame 2"]
    assert enroller.enrol(Applicant("Collins", photos)).status == "added"


def test_a_passer_by_is_left_out_but_two_subjects_are_refused(enroller, shots):
    collins, hopper = shots.picture("collins"), shots.picture("hopper")
    assert [photo.source for photo in film(enroller, [hopper, *[collins] * 5])] == ["camera 0, frame 1"]
    assert film(enroller, [hopper, hopper, collins, collins])[0].content.reason == "several_faces"


def test_an_unusable_video_says_why(enroller, shots):
    blurred = cv2.GaussianBlur(shots.picture("collins"), (0, 0), 4.5)
    photos = film(enroller, [np.zeros_like(blurred)] * 2 + [blurred])
    assert enroller.enrol(Applicant("Collins", photos)).reason == "blurred"


def test_a_camera_that_fails_is_an_error(enroller, shots):
    with pytest.raises(CameraError, match="unplugged"):
        best_frames(enroller, Webcam([shots.picture("collins")]))
