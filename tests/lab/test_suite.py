import json

import numpy as np
import pytest

from edge.backends.cpu import open_session
from facelatch_lab.bench.cases import Case
from facelatch_lab.bench.peers import OpenCvPair, _with_free_sides
from facelatch_lab.bench.scenes import scene_frames
from facelatch_lab.bench.suite import OURS, _compare
from facelatch_lab.bench.timing import Timing, race


def test_bench_prints_a_line_a_case(facelatch):
    result = facelatch("bench", "--case", "enrolled-100", "--case", "help", "--seconds", 0, "--json")
    started, frame = map(json.loads, result.stdout.splitlines())
    assert (started["case"], frame["case"], frame["faces"]) == ("help", "enrolled-100", 1)
    assert frame["stages_ms"].keys() == {"detector", "occlusion", "trunk", "search", "other"}
    assert "peer" not in frame and "without OpenCV" in result.stderr


def test_the_doors_case_times_real_grants_beside_the_peer(facelatch, models, monkeypatch):
    monkeypatch.setattr("facelatch_lab.cli.bench.CASES", [Case("door", "door", enrolled=20)])
    monkeypatch.setattr("facelatch_lab.bench.door.TURNS", 1)
    door = json.loads(facelatch("bench", "--seconds", 0, "--models", models, "--json").stdout)
    assert (door["case"], door["calls"], door["faces"]) == ("door", 3, 1)
    assert door["peers"][OpenCvPair.name]["faces"] == 1


def test_an_scrfd_file_of_one_size_is_freed_for_the_peer(models):
    session = open_session(_with_free_sides(models / "scrfd_500m_kps.onnx"), 1)
    scores, *_ = session.run(None, {session.get_inputs()[0].name: np.zeros((1, 3, 256, 320), np.float32)})
    assert scores.size == 2 * 32 * 40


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
