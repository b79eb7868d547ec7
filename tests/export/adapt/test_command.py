import importlib.util
import re

import cv2
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

from edge.bundle import Bundle
from export.cli import main

NAME = "<b>$x^$"


def export(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


def save_fcn(path):
    """Takes for covered whatever is darker than the made-up people ever are."""
    weights = {"kernel": np.full((1, 3, 4, 4), -1), "bias": np.array([-20])}
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "kernel", "bias"], ["y"], strides=[4, 4])],
        "dark",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, 112, 112])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 1, 28, 28])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


@pytest.fixture(scope="module")
def given(tmp_path_factory, make_trunk, photos):
    folder = tmp_path_factory.mktemp("given")
    for number, photo in enumerate(photos):
        stranger = {f"strangers/{NAME}{number % 2}": photo[::-1]} if number % 3 == 0 else {}
        for place, face in {f"faces/{number // 3}": photo, **stranger}.items():
            (folder / place).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / place / f"{number}.png"), face)
    save_fcn(folder / "fcn.onnx")
    return folder, ["--trunk", make_trunk(folder / "trunk.onnx"), "--fcn", folder / "fcn.onnx", "--no-int8"]


def test_one_command_gives_a_bundle_and_a_report_without_pytorch(given, tmp_path, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *a: None if name == "torch" else find_spec(name, *a))
    (folder, networks), out = given, tmp_path / "bundle"
    people = ["--faces", folder / "faces", "--strangers", folder / "strangers"]
    result = export("adapt", *networks, *people, "--out", out, "--effort", 0.15, "--name", NAME, "--licence", "MIT")
    assert result.exit_code == 0, result.output
    assert "PyTorch is not installed" in result.output

    bundle, report = Bundle(out), (out / "report.html").read_text("utf-8")
    assert bundle.manifest.stages["trunk"].licence == "MIT"
    assert bundle.manifest.calibration.source == "strangers"
    assert not bundle.masks.keep.all()
    before, after = map(float, re.search(r"go from ([\d.]+)% with the trunk alone to ([\d.]+)%", report).groups())
    assert after < before
    assert report.count("data:image/png") == 10
    assert "<b>" not in report
    assert "augmentation alone" in report

    again = export("bundle", *networks, *people, "--dictionary", out / "masks.bin", "--out", tmp_path / "again")
    assert again.exit_code == 0 and "whiten" not in again.output, again.output
    np.testing.assert_array_equal(Bundle(tmp_path / "again").masks.keep, bundle.masks.keep)


def test_too_few_people_or_no_test_sets_are_refused_and_nothing_is_written(given, tmp_path):
    (folder, networks), out = given, ["--strangers", given[0] / "strangers", "--out", tmp_path / "bundle"]
    few = export("adapt", *networks, "--faces", folder / "strangers", *out)
    assert (few.exit_code, "needs bare faces of 150 people" in few.output) == (2, True)
    empty = export("adapt", *networks, "--faces", folder / "faces", "--tests", folder / "faces", *out)
    assert (empty.exit_code, "none of the folders" in empty.output) == (2, True)
    assert not list(tmp_path.iterdir())
