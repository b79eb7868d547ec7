import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

pytest.importorskip("torch")

import onnx
import torch
from torch.utils.flop_counter import FlopCounterMode

from edge.bundle.masks import BlockGeometry
from edge.errors import ConfigError
from edge.vision.occlusion import block_coverage
from export.errors import ExportError
from export.occluders import Occluders
from export.train.cli import train
from export.train.fcn import OcclusionNet
from export.train.loop import Plan
from export.train.occlusion import train_occlusion
from export.train.occlusion_faces import read_faces
from export.train.occlusion_report import Rate, block_rates, flag_rate, onnx_coverage
from export.train.occlusion_samples import Samples
from export.train.run import Run


def cartoon(rng):
    face = np.empty((112, 112, 3), np.uint8)
    face[:] = np.array([210, 160, 130]) * rng.uniform(0.6, 1.1)
    face[49:55, 32:44] = face[49:55, 68:80] = face[90:95, 42:70] = face[68:74, 52:60] = 40
    return face


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    rng, out = np.random.default_rng(0), tmp_path_factory.mktemp("fcn") / "occlusion.onnx"
    faces = {"clear": [cartoon(rng) for _ in range(20)]}
    torch.manual_seed(0)
    train_occlusion(faces, Occluders(), Run(Plan(steps=150, batch=16), out, torch.device("cpu")))
    return out


@pytest.fixture
def folder(tmp_path):
    """A data folder of 30 people, each a flat grey of their own."""
    for person in range(30):
        (tmp_path / f"people/p{person}").mkdir(parents=True)
        for photo in "ab":
            Image.new("L", (112, 112), person * 8).save(tmp_path / f"people/p{person}/{photo}.jpg")
    for name in ("occluders/masks", "scenes"):
        (tmp_path / name).mkdir(parents=True)
        for index in range(4):
            Image.new("RGB", (40, 40), (index * 80, 0, 200)).save(tmp_path / name / f"{index}.png")
    return tmp_path


def test_a_short_run_learns_to_find_blocks(trained):
    rng, cover = np.random.default_rng(1), onnx_coverage(trained, BlockGeometry())
    faces, alphas = zip(
        *(Occluders().cover(cartoon(rng), kind, rng) for kind in ["mask", "sunglasses"] * 30), strict=True
    )
    truth = block_coverage(np.stack(alphas), BlockGeometry()) > 0.5
    for rate in block_rates("", cover(np.stack(faces)) > 0.5, truth):
        assert rate.hits / rate.total > 0.8
    assert flag_rate("", [cartoon(rng) for _ in range(20)], cover, covered=False).hits == 0


def test_the_graph_is_small_and_plain(trained):
    model = onnx.load(trained)
    assert model.opset_import[0].version == 17
    assert {node.op_type for node in model.graph.node} <= {"Conv", "Relu", "Add", "Resize", "Constant", "Identity"}
    with FlopCounterMode(display=False) as counter:
        OcclusionNet().eval()(torch.zeros(1, 3, 112, 112))
    assert counter.get_total_flops() / 2 < 30e6


def test_labels_stay_on_their_pixels_through_augmentation():
    class WhiteSquares(Occluders):
        def draw(self, kind, rng):
            layer = np.zeros((112, 112, 4), np.uint8)
            layer[50:90, 28:52] = 255
            return layer

        def headwear(self, kind, rng):
            return np.zeros((112, 112, 4), np.uint8)

    rng = np.random.default_rng(0)
    samples = Samples({"clear": [np.zeros((112, 112, 3), np.uint8)]}, WhiteSquares(), rng, layers=20)
    faces, labels = samples.batch(rng, 60, side=112)
    pairs = [(face.mean(2), label[..., 0]) for face, label in zip(faces, labels, strict=True) if label[..., 0].any()]
    assert 15 < len(pairs) < 50
    assert np.median([np.corrcoef(face.ravel(), label.ravel())[0, 1] for face, label in pairs]) > 0.9


def test_nobody_is_in_both_splits(folder):
    taught, unseen = (
        {int(face[0, 0, 0]) for face in read_faces(folder, split)["clear"]} for split in ("train", "validation")
    )
    assert len(taught) + len(unseen) == len(taught | unseen) == 30


def test_a_missed_face_is_an_error_either_way():
    faces = [None, np.zeros((112, 112, 3), np.uint8)]
    assert flag_rate("", faces, lambda batch: np.ones((len(batch), 9)), covered=True).hits == 1
    assert flag_rate("", faces, lambda batch: np.zeros((len(batch), 9)), covered=False).hits == 1
    assert Rate("", 98, 100).interval == pytest.approx((0.930, 0.994), abs=1e-3)


def test_the_commands_train_and_measure(folder):
    out = str(folder / "net.onnx")
    runner = CliRunner()
    runner.invoke(
        train, ["occlusion", str(folder), "--out", out, "--steps", "2", "--batch", "4"], catch_exceptions=False
    )
    result = runner.invoke(train, ["measure-occlusion", str(folder), "--model", out, "--json"], catch_exceptions=False)
    totals = {row["name"]: row["total"] for row in map(json.loads, result.stdout.splitlines())}
    assert totals["flagged: clear"] == len(read_faces(folder, "validation")["clear"])
    assert totals["recall: mask blocks"] >= 3 * totals["flagged: clear"]


def test_bad_input_is_named(folder):
    Image.new("L", (200, 100)).save(folder / "people/p0/a.jpg")
    with pytest.raises(ConfigError, match=r"a\.jpg is 200x100"):
        [read_faces(folder, split) for split in ("train", "validation")]
    with pytest.raises(ExportError, match="cannot load"):
        onnx_coverage(folder / "scenes/0.png", BlockGeometry())
    shutil.rmtree(folder / "people")
    with pytest.raises(ConfigError, match="no aligned faces"):
        read_faces(folder, "train")
