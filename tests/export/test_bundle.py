import json
import shutil
from unittest.mock import Mock

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper
from scipy.stats import norm

from edge.bundle import Bundle
from edge.bundle.patterns import CLEAR, MOUTH, NOSE
from edge.vision.embedding import MaskedHead
from export.cli import main
from export.dictionary import binarise
from export.draft import analyzer_of
from export.errors import ExportError
from export.graphs.trunk import import_trunk
from export.tails import LOG_RATES, fit_tail
from export.whitening import whitening

ELEMENTS = 8 * 7 * 7


def export(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


def save_network(path, channels, stride, *, bias=0.0, embedding=None, seed=0):
    rng, side = np.random.default_rng(seed), 112 if embedding else "side"
    weights = {
        "first": rng.normal(0, 1 / stride, (8, 3, stride, stride)),
        "last": rng.normal(0, 0.1, (channels, 8, 1, 1)),
        "bias": np.full(channels, bias),
    }
    nodes = [
        helper.make_node("Conv", ["image", "first"], ["hidden"], strides=[stride] * 2),
        helper.make_node("Relu", ["hidden"], ["active"]),
        helper.make_node("Conv", ["active", "last", "bias"], ["map"]),
    ]
    if embedding:
        weights["head"] = rng.normal(size=(ELEMENTS, embedding))
        nodes += [helper.make_node("Flatten", ["map"], ["flat"]), helper.make_node("MatMul", ["flat", "head"], ["out"])]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["n", 3, side, side if embedding else "width"])],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [None] * (2 if embedding else 4))],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("sources"), np.random.default_rng(0)
    save_network(folder / "trunk.onnx", 8, 16, embedding=24)
    save_network(folder / "fcn.onnx", 1, 4, bias=-20)
    save_network(folder / "detector.onnx", 15, 8, bias=-20)
    np.save(folder / "dictionary.npy", rng.random((9, ELEMENTS)))
    for person in range(160):
        (folder / "faces" / str(person % 2)).mkdir(parents=True, exist_ok=True)
        face = cv2.resize(rng.integers(0, 256, (14, 14, 3), np.uint8), (112, 112))
        cv2.imwrite(str(folder / "faces" / str(person % 2) / f"{person}.png"), face)
    return folder


def arguments(sources, out, **changes):
    files = {name: sources / f"{name}.onnx" for name in ("trunk", "fcn", "detector")}
    options = files | {"dictionary": sources / "dictionary.npy", "strangers": sources / "faces", "out": out} | changes
    return ["bundle", *(word for name, path in options.items() if path for word in (f"--{name}", path))]


@pytest.fixture(scope="module")
def built(sources):
    result = export(*arguments(sources, sources / "bundle"), "--commercial", "--no-whiten", "--discard", "0.25,0.5,0")
    assert result.exit_code == 0, result.output
    return Bundle(sources / "bundle")


@pytest.mark.parametrize(("precision", "least"), [("float", 0.99999), ("int8", 0.98)])
def test_with_nothing_covered_the_bundle_gives_the_trunks_own_embedding(sources, built, precision, least):
    face = cv2.imread(str(sources / "faces/0/0.png"))
    planes = face[None, :, :, ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1
    [[expected]] = onnxruntime.InferenceSession(sources / "trunk.onnx").run(None, {"image": planes})
    analyzer = analyzer_of(built, precision)
    assert analyzer.head.embed(analyzer.maps(face[None])[0], CLEAR) @ expected / np.linalg.norm(expected) > least


def test_a_trunk_runs_in_int8_only_on_request_unless_it_is_trusted(sources, built, tmp_path):
    export(*arguments(sources, tmp_path / "out"), "--trust-int8")
    assert Bundle(tmp_path / "out").manifest.stages["trunk"].default_precision == "int8"
    face = cv2.imread(str(sources / "faces/0/0.png"))[None]
    default, exact, quick = (analyzer_of(built, precision) for precision in (None, "float", "int8"))
    assert np.array_equal(default.maps(face), exact.maps(face))
    assert not np.array_equal(quick.maps(face), exact.maps(face))
    assert "float trunk" in default.backend.description


def test_the_bundle_holds_ranges_for_tensorrts_int8(built):
    assert built.ranges.keys() == {"detector", "trunk"}
    assert built.ranges["trunk"]["normalised"] == pytest.approx([1] * 3, abs=0.1)


def test_inspect_describes_the_bundle(built):
    facts = json.loads(export("inspect", built.folder, "--json").stdout)
    dropped = {tuple(pattern["blocks"]): pattern["dropped"] for pattern in facts["patterns"]}
    assert (facts["map_shape"], facts["evaluation_only"], dropped[()], dropped[0,]) == ([8, 7, 7], False, 0, 0.25)
    assert dropped[6, 7, 8] == 0 and dropped[3, 4, 5, 6, 7, 8] > 0.5
    assert facts["largest_gallery"] > 100
    assert "for evaluation only" in export("inspect").stdout


def test_the_feature_space_follows_the_weights_and_the_preprocessing_not_the_head(sources, tmp_path):
    def space(preset=None, **network):
        save_network(tmp_path / "trunk.onnx", 8, 16, **network)
        return import_trunk(tmp_path / "trunk.onnx", preset).feature_space

    assert space(embedding=24) == space(embedding=48) != space(embedding=24, seed=1)
    assert space("arcface-bgr", embedding=24) != space(embedding=24)


def test_the_starter_stays_in_the_feature_space_that_galleries_hold(bundle):
    assert bundle.manifest.feature_space == "2f0d0d7986a78681f37d3731d0632302c24772f2a019db5d8c7a1eb34970f73e"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"trunk": "dictionary.npy"}, "not a whole ONNX model"),
        ({"fcn": "detector.onnx"}, "not an occlusion network"),
        ({"detector": "fcn.onnx"}, "detector"),
        ({"dictionary": "trunk.onnx"}, "trunk.onnx"),
        ({"strangers": "faces/0"}, "no folders with photos"),
    ],
)
def test_a_wrong_input_is_named_and_nothing_is_written(sources, tmp_path, changes, cause):
    changes = {name: file and sources / file for name, file in changes.items()}
    result = export(*arguments(sources, tmp_path / "out", **changes))
    assert result.exit_code == 2 and cause in result.stderr
    assert not list(tmp_path.iterdir())


def test_without_strangers_it_calibrates_on_fairface_or_not_at_all(sources, tmp_path, monkeypatch):
    def unreachable(url, *_):
        raise ExportError(f"cannot reach {url}")

    monkeypatch.setattr("export.hub.download", unreachable)
    result = export(*arguments(sources, tmp_path / "out", strangers=None, faces=sources / "faces"))
    assert result.exit_code == 2 and "FairFace" in result.stderr and "--strangers" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_commercial_bundle_may_not_borrow_the_starters_detector(sources, tmp_path):
    result = export(*arguments(sources, tmp_path / "out", detector=None), "--commercial")
    assert result.exit_code == 2 and "starter's detector" in result.stderr


def test_a_frozen_trunk_drops_little_by_default_and_a_rebuild_is_whole_or_nothing(
    sources, built, tmp_path, monkeypatch
):
    out = shutil.copytree(built.folder, tmp_path / "out")
    (out / "report.html").write_text("of the old bundle")
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    with monkeypatch.context() as patch:
        patch.setattr("edge.bundle.manifest.Manifest.to_bytes", Mock(side_effect=KeyboardInterrupt))
        assert export(*arguments(sources, out), "--no-int8").exit_code
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before
    assert export(*arguments(sources, out), "--no-int8").exit_code == 0
    assert {path.name for path in out.iterdir()} == {"manifest.json", *Bundle(out).manifest.files}
    assert list(tmp_path.iterdir()) == [out]
    assert Bundle(out).masks.keep.mean(1).min() > 0.89


def test_a_long_build_reports_its_progress_into_a_log_too(sources, tmp_path, monkeypatch):
    monkeypatch.setattr("edge.progress.LINE_EVERY_S", 0)
    assert "Calibrating: 50%" in export(*arguments(sources, tmp_path / "out"), "--no-int8").stderr


def test_a_folder_of_other_files_is_not_overwritten(sources):
    result = export(*arguments(sources, sources))
    assert result.exit_code == 2 and "not a bundle's" in result.stderr


def test_the_fitted_tail_predicts_rates_that_were_never_seen():
    rng = np.random.default_rng(0)
    scores = np.tanh(rng.normal(0.03, 0.08, 400_000))
    scores[:8] = 0.9  # one person under two labels
    at = LOG_RATES.tolist().index(-7)
    assert fit_tail(scores)[at] == pytest.approx(np.tanh(0.03 + 0.08 * norm.isf(1e-7)), abs=0.015)


def test_impostors_of_one_group_weigh_more_than_their_number():
    rng = np.random.default_rng(0)
    same, others = rng.normal(0.1, 0.08, 100_000), rng.normal(0, 0.08, 1_300_000)
    assert (fit_tail(same, others)[8:] > fit_tail(np.r_[same, others])[8:]).all()


def test_whitening_makes_faces_with_a_shared_direction_less_alike(built):
    rng = np.random.default_rng(0)
    maps = (rng.normal(size=(300, ELEMENTS)) + rng.normal(size=ELEMENTS)).astype(np.float32)
    plain = MaskedHead.of(built)
    white = MaskedHead(built.head @ whitening(plain, maps), built.masks)
    before, after = (np.square(head.embed(maps, NOSE | MOUTH).mean(0)).sum() for head in (plain, white))
    assert after < before / 2
    assert whitening(plain, maps[:20]) is None


def test_binarising_drops_exactly_the_lowest_even_among_ties():
    keep = binarise(np.array([[0.5, 0.5, 0.1, 0.5, 0.9, 0.5, 0.5, 0.5]]), 0.25)
    assert keep.sum() == 6 and not keep[0, 2] and keep[0, 4]
