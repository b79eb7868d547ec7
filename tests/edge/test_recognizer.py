import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from edge import FacelatchError, Recognizer, backends
from edge.bundle import COHORT_FILE, MANIFEST_FILE, STARTER
from edge.bundle.patterns import CLEAR, blocks_of
from edge.enrolment import Applicant, Photo, open_enroller
from edge.gallery.records import Person
from edge.samples import COVERS, portraits, wearing

COLLINS, HOPPER = portraits().values()


@pytest.fixture
def gallery(tmp_path):
    with open_enroller(tmp_path / "gallery", backend="cpu", threads=1) as enroller:
        enroller.enrol(Applicant("Eileen Collins", [Photo("portrait", COLLINS)]))
    return tmp_path / "gallery"


@pytest.fixture
def recognizer(gallery):
    with Recognizer(gallery, backend="cpu", threads=1) as recognizer:
        yield recognizer


def covered(analyzer, portrait, *covers):
    landmarks = analyzer.find_in_photo(portrait)[0].landmarks
    for cover in covers:
        portrait = wearing(portrait, landmarks, cover)
    return portrait


@pytest.mark.parametrize("cover", COVERS)
def test_the_enrolled_get_in_covered_and_strangers_do_not(recognizer, analyzer, cover):
    known, stranger = (recognizer.identify(covered(analyzer, picture, cover))[0] for picture in (COLLINS, HOPPER))
    assert known.accepted and known.candidate.name == "Eileen Collins"
    assert stranger.reason == "unknown"
    assert known.threshold > recognizer.identify(COLLINS)[0].threshold


def test_two_photos_are_compared_under_both_masks(recognizer, analyzer):
    masked = covered(analyzer, COLLINS[:, ::-1].copy(), "mask")
    same, other = recognizer.compare(masked, COLLINS), recognizer.compare(masked, HOPPER)
    assert (same.accepted, other.reason) == (True, "unknown")
    assert recognizer.compare(COLLINS, masked).threshold == same.threshold
    probe, bare = same.faces
    blocks = blocks_of(probe.pattern)
    assert recognizer.embedding(probe) @ recognizer.embedding(bare, blocks) == pytest.approx(same.score, abs=1e-3)
    assert recognizer.compare(masked, covered(analyzer, COLLINS, "sunglasses")).reason == "uncover"
    with pytest.raises(FacelatchError, match="second picture"):
        recognizer.compare(COLLINS, np.zeros_like(COLLINS))


def test_a_bundle_of_format_1_opens_and_keeps_its_own_thresholds(gallery, analyzer, tmp_path):
    old = shutil.copytree(STARTER, tmp_path / "old", ignore=shutil.ignore_patterns(COHORT_FILE))
    shutil.copy(Path(__file__).parent / "bundle/format1-manifest.json", old / MANIFEST_FILE)
    with Recognizer(gallery, bundle=old, backend="cpu", threads=1) as recognizer:
        known, stranger = (recognizer.identify(covered(analyzer, one, "scarf"))[0] for one in (COLLINS, HOPPER))
        assert (known.reason, stranger.reason) == ("match", "unknown")
        assert known.threshold >= recognizer.bundle.manifest.calibration.scores[known.face.pattern][20] > 0.47


def test_the_probes_mask_is_applied_to_the_enrolled_face_too(recognizer, analyzer, bundle):
    match = recognizer.identify(covered(analyzer, COLLINS, "mask"))[0]
    keep = bundle.masks.compose(bundle.manifest.calibration.widen(match.face.pattern))
    [template] = recognizer.gallery.templates_of(match.candidate.id)
    probe, enrolled = (
        (values * keep) @ bundle.head[:-1] + bundle.head[-1] for values in (match.face.map, template.map)
    )
    assert not keep.all()
    assert match.score == pytest.approx(probe @ enrolled / np.linalg.norm(probe) / np.linalg.norm(enrolled), abs=1e-4)


def test_a_face_behind_mask_and_sunglasses_is_told_to_uncover(recognizer, analyzer):
    match = recognizer.identify(covered(analyzer, COLLINS, "mask", "sunglasses"))[0]
    assert (match.reason, match.accepted, match.candidate) == ("uncover", False, None)


def test_an_empty_doorway_does_not_repeat_the_last_visitor(recognizer):
    assert recognizer.identify_frame(COLLINS)[0].accepted
    assert recognizer.identify_frame(np.zeros_like(COLLINS)) == []


def test_two_people_with_one_face_are_both_refused(recognizer):
    [person] = recognizer.gallery.people()
    twin = [type(one).from_map(one.map) for one in recognizer.gallery.templates_of(person.id)]
    recognizer.gallery.add_person(Person(name="Twin"), twin)
    assert recognizer.identify(COLLINS)[0].reason == "ambiguous"


def test_a_suspended_person_is_recognised_and_not_accepted(recognizer):
    [person] = recognizer.gallery.people()
    recognizer.gallery.update_person(person.replace(suspended=True))
    match = recognizer.identify(COLLINS)[0]
    assert (match.candidate.id, match.accepted, match.reason) == (person.id, False, "suspended")
    recognizer.gallery.erase(person.id)
    assert recognizer.identify(COLLINS)[0].reason == "empty_gallery"


def test_verify(recognizer):
    [person] = recognizer.gallery.people()
    assert recognizer.verify(COLLINS, person.id).accepted
    assert not recognizer.verify(HOPPER, person.id).accepted
    assert recognizer.verify(np.zeros_like(HOPPER), person.id) is None
    with pytest.raises(FacelatchError, match="nobody has the id"):
        recognizer.verify(COLLINS, "0" * 32)


def test_a_nan_map_matches_nobody(recognizer):
    assert not recognizer.judge(np.full(len(recognizer.bundle.head) - 1, np.nan, np.float32), CLEAR).matched


def test_threads_do_not_get_each_others_answers(recognizer):
    with ThreadPoolExecutor(4) as pool:
        accepted = list(pool.map(lambda picture: recognizer.identify(picture)[0].accepted, [COLLINS, HOPPER] * 8))
    assert accepted == [True, False] * 8


def test_a_gallery_works_in_either_precision(gallery, recognizer):
    with Recognizer(gallery, backend="cpu", precision="float") as exact:
        assert exact.identify(COLLINS)[0].score == pytest.approx(recognizer.identify(COLLINS)[0].score, abs=0.03)


def test_identify_prints_a_line_a_picture_and_goes_on_after_a_bad_one(facelatch, gallery, tmp_path):
    pictures = [tmp_path / name for name in ("cut.jpg", "two.png", "blank.png", "absent.jpg")]
    pictures[0].write_bytes(cv2.imencode(".jpg", COLLINS)[1].tobytes()[:900])
    cv2.imwrite(str(pictures[1]), np.hstack([COLLINS, HOPPER[:512]]))
    cv2.imwrite(str(pictures[2]), np.zeros_like(COLLINS))
    result = facelatch("identify", *pictures, "--gallery", gallery, "--json", "--annotate", tmp_path)
    cut, two, blank, absent = map(json.loads, result.stdout.splitlines())
    assert result.exit_code == 1 and "back end: cpu" in result.stderr
    assert "cut.jpg" in cut["error"] and "absent.jpg" in absent["error"] and blank["faces"] == []
    assert [(face["accepted"], face["reason"]) for face in two["faces"]] == [(False, "unknown"), (True, "match")]
    assert {"box", "landmarks", "occluded_blocks", "candidate", "score", "threshold"} < two["faces"][0].keys()
    assert Image.open(tmp_path / "two.faces.jpg").size == (1024, 512)
    assert facelatch("identify", *pictures[1:3], "--gallery", gallery).exit_code == 0


def test_verify_exits_0_only_for_the_person(facelatch, recognizer, gallery, tmp_path):
    [person] = recognizer.gallery.people()
    for picture, code in ((COLLINS, 0), (HOPPER, 1)):
        cv2.imwrite(str(tmp_path / "face.png"), picture)
        assert facelatch("verify", tmp_path / "face.png", person.id, "--gallery", gallery).exit_code == code


def test_identify_creates_no_gallery(facelatch, tmp_path):
    assert facelatch("identify", "face.jpg", "--gallery", tmp_path / "typo").exit_code == 2
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize("backend", ["tensorrt", "auto"])
def test_a_jetson_without_tensorrt_is_an_error_not_the_cpu(facelatch, gallery, monkeypatch, backend):
    monkeypatch.setattr(backends, "JETSON_SIGNS", [gallery])
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    result = facelatch("identify", "face.jpg", "--gallery", gallery, "--backend", backend)
    assert result.exit_code == 2 and "TensorRT" in result.stderr


def test_the_demo_decides_rightly_and_leaves_only_its_picture(facelatch, tmp_path, private_home):
    result = facelatch("demo", "--out", tmp_path / "demo.png")
    trials = [line for line in result.stdout.splitlines() if "enrolled," in line]
    assert len(trials) == 12 and all(("not yet" in line) == ("refused" in line) for line in trials)
    assert "altered copies" in result.stdout and Image.open(tmp_path / "demo.png").width > 1000
    assert not [path for path in private_home.rglob("*") if path.is_file()]


def test_start_up_imports_nothing_heavy():
    def imported(code):
        script = f"import sys\n{code}\nprint(*sys.modules)"
        return set(
            subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
        )

    assert not imported("from edge import Recognizer") & {"torch", "onnx", "scipy", "tensorrt", "export"}
    assert not imported("from edge.cli import main; main(['--help'], standalone_mode=False)") & {"numpy", "cv2", "rich"}


@pytest.mark.parametrize("package", ["edge", "export"])
def test_onnx_runtimes_telemetry_is_off_before_it_loads(package, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = f"import os, sys, {package}; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1", "False"]
