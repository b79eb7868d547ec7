import json

import numpy as np
import pytest

from facelatch_lab.bench.peers import OpenCvPair
from facelatch_lab.bench.scenes import scene_frames
from facelatch_lab.bench.suite import OURS, _compare
from facelatch_lab.bench.timing import Timing, race


def test_bench_prints_a_line_a_case(facelatch):
    result = facelatch("bench", "--case", "enrolled-100", "--case", "help", "--seconds", 0, "--json")
    started, frame = map(json.loads, result.stdout.splitlines())
    assert (started["case"], frame["case"], frame["faces"]) == ("help", "enrolled-100", 1)
    assert frame["stages_ms"].keys() == {"detector", "occlusion", "trunk", "search", "other"}
    assert "peer" not in frame and "without OpenCV" in result.stderr


@pytest.mark.parametrize(("size", "faces", "masked"), [((640, 480), 0, False), ((1280, 720), 4, True)])
def test_a_scene_holds_what_its_case_says(analyzer, size, faces, masked):
    first, second, *_ = scene_frames(analyzer, size, faces, masked)
    found = analyzer.describe(first, analyzer.find_in_frame(first))
    assert [bool(face.pattern) for face in found] == [masked] * faces
    assert first.shape[1::-1] == size and not np.array_equal(first, second)


def test_the_peer_does_the_whole_job(analyzer, models):
    frame = scene_frames(analyzer, (640, 480), 4, False)[0]
    assert OpenCvPair(models).pipeline((640, 480), (256, 320), 100)(frame) == 4


def test_rivals_get_the_same_inputs():
    seen = {"one": [], "other": []}
    race({name: lambda value, calls=calls: calls.append(value) or 1 for name, calls in seen.items()}, [1, 2, 3], 0)
    assert seen["one"] == seen["other"] and set(seen["one"]) == {1, 2, 3}


def test_a_peer_that_misses_the_faces_is_not_the_one_to_beat():
    timings = {OURS: Timing(10, 11, 9, 16), "blind": Timing(1, 2, 9, 1), "thorough": Timing(30, 31, 9, 16)}
    assert _compare(timings)["peer"] == "thorough"
