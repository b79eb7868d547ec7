import itertools
import json
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edge.bundle.patterns import CLEAR, MOUTH, NOSE
from edge.gallery.thresholds import Thresholds
from edge.samples import portraits, wearing
from facelatch_lab.methods import fitted
from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.framing import Framing
from facelatch_lab.methods.lbf.shapes import EYES, MOUTH_CORNERS, NOSE_TIP
from facelatch_lab.methods.matchers import DictionaryMatcher, FittedGallery, HistogramMatcher
from facelatch_lab.methods.mixed_dictionary.model import Settings
from facelatch_lab.methods.photos import NamedFaces, aligned
from facelatch_lab.methods.srdanet import network

pytestmark = pytest.mark.companions


def texture(seed, side=48):
    return cv2.resize(np.random.default_rng(seed).integers(256, size=(16, 16, 3), dtype=np.uint8), (side, side))


def save(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), picture)
    return path


def lines(result, exit_code=0):
    assert result.exit_code == exit_code, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for seed in range(170):
        save(folder / (f"people/p{seed}/1.png" if seed < 20 else f"strangers/all/{seed}.png"), texture(seed))
    return folder


@pytest.fixture(scope="module")
def portrait(analyzer):
    picture = cv2.resize(portraits()["Grace Hopper"], None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA)
    return picture, analyzer.find_in_photo(picture)[0]


@pytest.mark.parametrize("method", [("dictionary", "--on", "pixels"), ("srdanet",)])
def test_a_matcher_accepts_its_people_at_the_calibrated_threshold(facelatch, site, tmp_path, method):
    model = tmp_path / "model"
    result = facelatch("fit", *method, site / "people", "--strangers", site / "strangers", "--cropped", "--out", model)
    assert result.exit_code == 0 and "biometric" in result.stdout and model.stat().st_mode & 0o777 == 0o600
    probes = save(tmp_path / "known.jpg", texture(7)), save(tmp_path / "stranger.jpg", texture(999)), tmp_path / "none"
    known, stranger, unread = lines(facelatch("match", *probes, "--model", model, "--json"), exit_code=1)
    (face,) = known["faces"]
    assert (face["candidate"], face["accepted"], stranger["faces"][0]["accepted"]) == ("p7", True, False)
    assert face["threshold"] >= Thresholds(fitted.load(model, FittedGallery).calibration).calibrated(CLEAR, 20)
    assert "error" in unread


def test_a_cover_never_lowers_a_matchers_bar_and_two_covers_must_come_off(analyzer, portrait):
    picture, face = portrait
    people = NamedFaces([*aligned(picture, [face]), *(texture(seed, 112) for seed in range(9))], list("abcdefghij"), [])
    framing = Framing(16, 24)
    trunk = network.Trunk.fit(framing.greys(people.pictures), people.names, framing, network.Settings(count=4, size=3))
    strangers = [texture(seed, 112) for seed in range(10, 160)]
    gallery = FittedGallery.calibrated(HistogramMatcher.fit(people, trunk), strangers, analyzer)
    assert (np.array(gallery.calibration.scores[NOSE | MOUTH]) >= gallery.calibration.scores[CLEAR]).all()
    hidden = wearing(wearing(picture, face.landmarks, "mask"), face.landmarks, "sunglasses")
    verdicts = gallery.judge([aligned(one, [face])[0] for one in (picture, hidden)], analyzer, 1e-3)
    assert [(verdict.reason, verdict.person_id) for verdict in verdicts] == [("match", "a"), ("uncover", None)]


def test_a_dictionary_of_embeddings_refuses_another_trunk(analyzer):
    people = NamedFaces([texture(seed, 112) for seed in range(4)], list("abcd"), [])
    matcher = DictionaryMatcher.fit(people, None, Settings(), Framing(8, 8), analyzer)
    assert matcher.compare(people.pictures, CLEAR, analyzer)[1].tolist() == [0, 1, 2, 3]
    with pytest.raises(FitError, match="another trunk"):
        replace(matcher, embeddings="other").compare(people.pictures, CLEAR, analyzer)


def test_fitting_refuses_bad_strangers_and_loses_nothing(facelatch, site, tmp_path):
    (model := tmp_path / "model").write_text("mine")
    save(tmp_path / "few/all/1.png", texture(0))
    fit = ("fit", "srdanet", site / "people", "--cropped", "--out", model, "--strangers")
    cases = {"--force": [site / "strangers"], "150": [tmp_path / "few", "--force"], "own": [site / "people", "--force"]}
    for cause, rest in cases.items():
        result = facelatch(*fit, *rest)
        assert result.exit_code == 2 and cause in result.stderr
    assert model.read_text() == "mine" and {path.name for path in tmp_path.iterdir()} == {"model", "few"}


def test_expressions_are_fitted_named_and_evaluated(facelatch, tmp_path):
    for person in range(10):
        for kind, name in enumerate(["glad", "sad"]):
            save(tmp_path / "set" / name / f"S{person}_{kind}_1.png", texture(kind) // 4 * 3 + texture(9 + person) // 4)
    assert facelatch("fit", "expression", tmp_path / "set", "--cropped", "--out", tmp_path / "model").exit_code == 0
    (found,) = lines(
        facelatch("expression", save(tmp_path / "a.png", texture(1)), "--model", tmp_path / "model", "--json")
    )
    assert found["faces"][0]["expression"] == "sad"
    measures = lines(facelatch("eval", "ckplus", tmp_path / "set", "--json"))
    clean = {one["method"]: (one["value"], one["total"]) for one in measures if one["condition"] == "clean"}
    assert clean == dict.fromkeys(["RRC", "CRC", "SRC"], (100, 16))
    wrong = facelatch("landmarks", tmp_path / "a.png", "--model", tmp_path / "model")
    assert wrong.exit_code == 2 and "facelatch fit landmarks" in wrong.stderr


def test_ars_second_session_is_enrolled_learned_from_and_tested(facelatch, portrait, tmp_path):
    """People look quite different in the second session, so its probes are named only if its neutral photo is known."""
    (crop,) = aligned(portrait[0], [portrait[1]])

    def evaluate(*numbers):
        for person, number in itertools.product(range(10), numbers):
            look = cv2.addWeighted(crop, 0.8, texture(2 * person + (number > 13), 112), 0.2, 0)
            save(tmp_path / f"p{person}/M-{person:03}-{number:02}.png", cv2.add(look, texture(99 + number, 112) // 40))
        measures = lines(facelatch("eval", "ar", tmp_path, "--method", "mixed-dictionary", "--json"))
        return {(one["condition"], one["method"]): (one["value"], one["total"]) for one in measures}

    first = evaluate(1, 11)
    assert (first["neutral", "all"], first["scarf", "scheme 4, pixels"]) == ((0, 8), (100, 8))
    both = evaluate(14, 24)
    assert (both["neutral", "all"], both["scarf", "scheme 4, pixels"]) == ((100, 8), (100, 16))
    assert both["training", "scheme 4, pixels"][1] == 8 * 2 + 2 * 4
    srdanet = lines(facelatch("eval", "ar", tmp_path, "--method", "srdanet", "--json"))
    assert {one["total"] for one in srdanet} == {8, 16}  # nobody who is set aside is scored


def test_occlusion_is_found_in_a_photo(facelatch, portrait, tmp_path):
    picture, face = portrait
    for number, slip in enumerate(np.random.default_rng(0).normal(0, 0.5, (40, 5, 2))):
        save(tmp_path / f"bare/all/{number}.png", aligned(picture, [replace(face, landmarks=face.landmarks + slip)])[0])
    assert facelatch("fit", "occlusion", tmp_path / "bare", "--out", tmp_path / "model").exit_code == 0
    pictures = picture, wearing(picture, face.landmarks, "scarf"), picture * 0
    paths = [save(tmp_path / f"{number}.png", one) for number, one in enumerate(pictures)]
    bare, scarf, blank = (
        line["faces"] for line in lines(facelatch("occlusion", *paths, "--model", tmp_path / "model", "--json"))
    )
    assert bare[0]["occluded_blocks"] == [] and 7 in scarf[0]["occluded_blocks"] and blank == []


def test_landmarks_are_fitted_found_and_evaluated(facelatch, portrait, tmp_path):
    picture, face = portrait
    points = np.tile(face.landmarks[2], (68, 1))
    points[EYES] = face.landmarks[:2, None] + np.array([[-3, 0], [-1, -1], [1, -1], [3, 0], [1, 1], [-1, 1]])
    points[[NOSE_TIP, *MOUTH_CORNERS]] = face.landmarks[2:]
    for number in range(10):
        photo = save(tmp_path / f"set/{number}.png", picture)
        np.savetxt(photo.with_suffix(".pts"), points + 1, header="{", footer="}", comments="")
    model = tmp_path / "model"
    assert facelatch("fit", "landmarks", tmp_path / "set", "--stages", 1, "--starts", 1, "--out", model).exit_code == 0
    (found,) = lines(facelatch("landmarks", photo, "--model", model, "--json"))[0]["faces"]
    assert np.abs(found["points"] - points).max() < 3 and (found["eyes"], found["flaw"]) == ("open", None)
    np.savetxt(
        save(tmp_path / "set/blank.png", picture * 0).with_suffix(".pts"), points, header="{", footer="}", comments=""
    )
    measures = lines(facelatch("eval", "helen", tmp_path / "set", "--model", model, "--json"))
    assert (measures[1]["condition"], measures[1]["total"]) == ("68 points", 11) and 100 / 11 < measures[1][
        "value"
    ] < 18


def test_the_door_loads_no_companion_and_no_scipy():
    modules = "edge.cli, facelatch_lab.cli.methods, facelatch_lab.cli.fit, edge.recognizer, edge.terminal.loop"
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not [word for word in ("scipy", "robust_coding", ".lbf", "srdanet", "mixed_dictionary") if word in loaded]
