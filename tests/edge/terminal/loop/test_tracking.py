import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edge.terminal.config import VisitSettings
from edge.terminal.tracking import Tracker
from edge.vision.alignment import TEMPLATE
from edge.vision.detection import Detection

SHAPE, WIDTH = (720, 1280, 3), 120
frame_rates = st.integers(5, 120)


def face(x, width=WIDTH, glanced=False):
    return Detection(np.float32([x, 300, width, width]), np.float32(TEMPLATE * width / 92 + (x, 300)), 1.0, glanced)


def pauses(faces_by_frame, fps):
    """The times at which the visitor counts as paused."""
    tracker = Tracker(VisitSettings())
    frames = enumerate(faces_by_frame)
    return [number / fps for number, faces in frames if tracker.follow(faces, SHAPE, number / fps) and tracker.paused]


@given(frame_rates, st.floats(0.6, 15))
def test_no_steady_walk_is_a_pause(fps, faces_a_second):
    assert pauses(([face(100 + WIDTH * faces_a_second * number / fps)] for number in range(3 * fps)), fps) == []


@given(frame_rates, st.randoms())
def test_a_swaying_face_pauses_within_a_frame_of_the_set_time(fps, random):
    film = ([face(500 + random.uniform(-10, 10), WIDTH + random.uniform(-4, 4))] for _ in range(fps))
    assert 0.5 <= pauses(film, fps)[0] <= 0.5 + 1 / fps


def test_glances_that_see_another_size_neither_prevent_a_pause_nor_hide_an_approach():
    def film(growth):
        return ([face(500, WIDTH * growth**n * (1.18 if n % 3 else 1), n % 3 > 0)] for n in range(15))

    assert pauses(film(1), 10)[0] == 0.5
    assert pauses(film(1.05), 10) == []


def test_two_people_side_by_side_do_not_keep_each_other_from_pausing():
    film = ([face(300 + 400 * (turn % 2), WIDTH + 2), face(700 - 400 * (turn % 2))] for turn in range(25))
    assert pauses(film, 25)
