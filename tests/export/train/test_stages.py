"""Tiny runs of each stage, through the command line, on drawn faces. What they learn is judged on unseen ones."""

import shutil

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

pytest.importorskip("torch")

import torch
from msgspec.structs import replace
from torch import nn

from edge.backends.cpu import CpuRunner
from edge.bundle.masks import BlockGeometry, MaskDictionary
from edge.bundle.patterns import MOUTH, NOSE
from edge.samples import portraits
from edge.vision.alignment import TEMPLATE
from edge.vision.detection import Detection, Detector
from edge.vision.embedding import unit
from export.cli import main
from export.dictionary import binarise
from export.graphs.networks import import_detector, import_landmarks
from export.graphs.surgery import float_graph, load_network, weights_of
from export.graphs.trunk import import_trunk
from export.occluders import Occluders
from export.train import loop, trunk
from export.train.loop import TrainingError, export_onnx, feed
from export.train.networks import TrunkNet, read_network
from export.train.photos import read_photos, write_labels
from export.train.teacher import runtime_teacher, torch_teacher

CPU = torch.device("cpu")
PEOPLE, PHOTOS = 8, 6
FACE_BOX = np.array([16.0, 14, 80, 96])


def train(*args, code=0):
    result = CliRunner().invoke(main, ["train", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def cartoon(person, rng):
    """An RGB face. Who it is shows twice: in small bars on the forehead, and in large ones that a mask hides."""
    face = np.empty((112, 112, 3), np.uint8)
    face[:] = rng.integers(60, 200, 3)
    cv2.ellipse(face, (56, 62), (40, 48), 0, 0, 360, (np.array([210, 160, 130]) * rng.uniform(0.7, 1.1)).tolist(), -1)
    for bit in range(3):
        columns = slice(26 + 20 * bit, 46 + 20 * bit)
        face[22:36, columns] = face[76:110, columns] = 255 * (person >> bit & 1)
    for point in TEMPLATE.round().astype(int).tolist():
        cv2.circle(face, point, 4, (30, 30, 30), -1)
    return face


def crowd(seed):
    rng, people = np.random.default_rng(seed), np.repeat(np.arange(PEOPLE), PHOTOS)
    return np.stack([cartoon(person, rng) for person in people]), people


def save(path, rgb):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), rgb[..., ::-1])


@torch.no_grad()
def embed(network, faces, mask=1):
    return unit(network.head(network.features(feed(faces, CPU)).flatten(1) * torch.tensor(mask)).numpy())


def margins(network, masked=False, mask=1):
    """For unseen photos, how much nearer their own enrolled face is than anybody else's."""
    (gallery, people), (probes, _), rng = crowd(1), crowd(2), np.random.default_rng(3)
    if masked:
        probes = np.stack([Occluders().cover(face, "mask", rng)[0] for face in probes])
    scores = embed(network, probes, mask) @ embed(network, gallery[::PHOTOS].copy(), mask).T
    own = people[:, None] == np.arange(PEOPLE)
    return scores[own] - np.where(own, -1, scores).max(1)


def recognised(network):
    return (margins(network) > 0).mean()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng, threads = tmp_path_factory.mktemp("stages"), np.random.default_rng(0), torch.get_num_threads()
    for number, (face, person) in enumerate(zip(*crowd(0), strict=True)):
        save(folder / f"faces/{person}/{number}.png", face)
    for number in range(4):
        blotches = rng.integers(256, size=(6, 6, 3), dtype=np.uint8)
        save(folder / f"scenes/{number}.png", cv2.resize(blotches, (256, 256)))
    torch.set_num_threads(1)
    yield folder
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def labelled(folder):
    """The checkpoint of a CosFace run."""
    train("cosface", "--faces", folder / "faces", *tiny(folder / "labelled.onnx", 60), "--width", 4)
    return folder / "labelled.pt"


@pytest.fixture(scope="module")
def mean_masks(folder, labelled):
    frozen = "--trunk", labelled.with_suffix(".onnx"), "--pairs", 48
    train("dictionary", *frozen, "--faces", folder / "faces", *tiny(folder / "dictionary.npy", 30))
    return folder / "dictionary.npy"


def tiny(out, steps, batch=16, rate=0.02):
    return "--out", out, "--steps", steps, "--batch", batch, "--rate", rate, "--device", "cpu"


def test_cosface_tells_people_apart(labelled):
    torch.manual_seed(0)
    assert recognised(TrunkNet(4).eval()) < 0.7
    assert recognised(read_network(labelled)) > 0.9


def test_a_student_learns_its_teachers_people_without_labels(folder, labelled, tmp_path):
    shutil.copytree(folder / "faces", tmp_path / "faces/everybody")
    teacher = "--teacher", labelled.with_suffix(".onnx")
    train("distil", "--faces", tmp_path / "faces", *teacher, "--width", 4, "--seed", 1, *tiny(tmp_path / "s.onnx", 40))
    faces, _ = crowd(1)
    student, taught = (embed(read_network(path), faces) for path in (tmp_path / "s.pt", labelled))
    assert np.corrcoef((student @ student.T).ravel(), (taught @ taught.T).ravel())[0, 1] > 0.85
    assert recognised(read_network(tmp_path / "s.pt")) > 0.9


@pytest.mark.parametrize("taught", [False, True])
def test_fine_tuning_sees_past_masks(folder, labelled, mean_masks, tmp_path, taught, monkeypatch):
    monkeypatch.setattr("export.occluders.painter.PLEATED_SHARE", 0)  # folds look like these faces' bars
    teacher = ("--teacher", labelled.with_suffix(".onnx")) if taught else ()
    inputs = "--faces", folder / "faces", "--start", labelled, "--dictionary", mean_masks, "--discard", 0.1
    train("finetune", *inputs, *teacher, *tiny(tmp_path / "tuned.onnx", 30))
    before, after = read_network(labelled), read_network(tmp_path / "tuned.pt")
    masks = MaskDictionary(binarise(np.load(mean_masks), 0.1), before.map_shape, BlockGeometry(), "")
    was, now = (margins(network, masked=True, mask=masks.compose(NOSE | MOUTH)) for network in (before, after))
    assert np.quantile(now, 0.1) > max(np.quantile(was, 0.1), 0) + 0.05
    assert recognised(after) > 0.9


def test_a_dropped_element_of_a_covered_face_teaches_nothing():
    torch.manual_seed(0)
    maps, masks = torch.randn(6, 10, requires_grad=True), torch.rand(2, 10) < 0.5
    trunk.trunk_loss(maps, masks, nn.Linear(10, 4), trunk.distance, torch.randn(4, 4)).backward()
    assert torch.equal(maps.grad[4:] != 0, masks)


def test_an_interrupted_stage_ends_with_the_same_network(folder, labelled, tmp_path, monkeypatch):
    command = "finetune", "--faces", folder / "faces", "--start", labelled
    train(*command, *tiny(tmp_path / "whole.onnx", 4, 4))
    monkeypatch.setattr(loop, "_CHECKPOINT_STEPS", 2)
    calls, real = [], trunk.trunk_loss

    def interrupted(*args):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return real(*args)

    monkeypatch.setattr(trunk, "trunk_loss", interrupted)
    train(*command, *tiny(tmp_path / "cut.onnx", 4, 4), code=1)
    assert "another run" in train(*command, "--discard", 0.1, *tiny(tmp_path / "cut.onnx", 4, 4), code=2)
    train(*command, *tiny(tmp_path / "cut.onnx", 4, 4), "--workers", 1)
    assert len(calls) == 6
    train("onnx", tmp_path / "cut.pt", "--out", tmp_path / "again.onnx")
    assert len({(tmp_path / f"{name}.onnx").read_bytes() for name in ("whole", "cut", "again")}) == 1


def test_the_detector_learns_where_faces_are(folder, tmp_path):
    photos = shutil.copytree(folder / "faces", tmp_path / "photos")
    names = [path.relative_to(photos).as_posix() for path in sorted(photos.glob("*/*"))]
    write_labels(photos, dict.fromkeys(names, Detection(FACE_BOX, TEMPLATE, 1)))
    inputs = "--photos", photos, "--scenes", folder / "scenes", "--side", 96
    train("detector", *inputs, *tiny(tmp_path / "detector.onnx", 70, 8, 0.006))
    network, settings = import_detector(tmp_path / "detector.onnx")
    runner, rng, errors = CpuRunner(float_graph(network.model, network.preprocessing)), np.random.default_rng(1), []
    detector = Detector(runner, replace(settings, min_score=0.05), [(96, 128)])  # it is too young to be sure
    for person in range(PEOPLE):
        scene, (left, top) = cv2.imread(str(folder / "scenes/0.png"))[:96, :128].copy(), rng.integers((72, 40))
        scene[top : top + 56, left : left + 56] = cv2.resize(cartoon(person, rng), (56, 56))[..., ::-1]
        surest = max(detector.scan(scene, (96, 128), 1), key=lambda face: face.confidence)
        errors.append(np.linalg.norm(surest.landmarks - TEMPLATE / 2 - (left, top), axis=1).mean())
    assert np.median(errors) < 10  # pixels; a guess is off by about 35


def test_the_landmark_network_learns_to_undo_a_shift(folder, tmp_path):
    photos = shutil.copytree(folder / "faces", tmp_path / "photos")
    names = [path.relative_to(photos).as_posix() for path in sorted(photos.glob("*/*"))]
    write_labels(photos, dict.fromkeys(names, Detection(FACE_BOX, TEMPLATE, 1)))
    train("landmarks", "--photos", photos, *tiny(tmp_path / "landmarks.onnx", 80, 16, 0.003))
    network, (faces, _) = import_landmarks(tmp_path / "landmarks.onnx"), crowd(1)
    shifts = np.random.default_rng(1).choice([-6, 6], (len(faces), 2))
    moved = np.stack([np.roll(face, shift, (1, 0))[..., ::-1] for face, shift in zip(faces, shifts, strict=True)])
    found = CpuRunner(float_graph(network.model, network.preprocessing)).run(moved)
    assert np.linalg.norm(found - TEMPLATE - shifts[:, None], axis=2).mean() < 6  # pixels; doing nothing gives 8.5


def test_prepared_sets_hold_what_they_should(tmp_path, analyzer):
    source, portrait = tmp_path / "source", portraits()["Eileen Collins"]
    for name in ("eileen/a.png", "eileen/a.jpg", "eileen/test.jpg"):
        save(source / name, portrait[:300, 75:375, ::-1])
    save(source / "0.png", np.full((200, 300, 3), 140, np.uint8))
    (source / "broken.jpg").write_bytes(b"not a picture")
    save(tmp_path / "held/test.png", portrait)
    for kind, count in ("faces", 2), ("photos", 2), ("scenes", 1):
        said = train("prepare", kind, source, "--out", tmp_path / kind, "--except", tmp_path / "held")
        assert f"wrote {count} of 4" in said and "1 were unreadable" in said
    assert [path.name for path in (tmp_path / "scenes").iterdir()] == ["0.png.jpg"]
    face, photo = cv2.imread(str(tmp_path / "faces/eileen/a.png.jpg")), read_photos(tmp_path / "photos")[0]
    assert np.abs(analyzer.find_in_photo(face)[0].landmarks - TEMPLATE).max() < 6
    found = analyzer.find_in_photo(photo.pixels[..., ::-1].copy())[0]
    assert np.abs(photo.points - [found.centre, *found.landmarks]).max() < 3
    assert "not empty" in train("prepare", "faces", source, "--out", tmp_path / "faces", code=2)


def test_the_teacher_is_the_same_in_pytorch(labelled):
    faces, teacher = crowd(1)[0], import_trunk(labelled.with_suffix(".onnx"))
    expected = embed(read_network(labelled), faces)
    for run in runtime_teacher(teacher, CPU), torch_teacher(teacher, CPU, faces[:2]):
        assert np.abs(run(faces).numpy() - expected).max() < 0.01


@pytest.mark.parametrize(
    ("layer", "cause"), [(nn.Tanh(), "uses Tanh"), (nn.AvgPool2d(3, 1, 1), "does not run in PyTorch")]
)
def test_a_teacher_that_pytorch_would_get_wrong_is_refused(tmp_path, layer, cause):
    layers = nn.Conv2d(3, 4, 16, 16), layer, nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Flatten(), nn.Linear(196, 8)
    export_onnx(nn.Sequential(*layers), (3, 112, 112), "embedding", tmp_path / "odd.onnx")
    with pytest.raises(TrainingError, match=f"(?s){cause}.*--teacher-on-cpu"):
        torch_teacher(import_trunk(tmp_path / "odd.onnx"), CPU, crowd(1)[0][:2])


def test_bad_inputs_are_named(folder, labelled, tmp_path):
    out, faces, onnx = ("--out", tmp_path / "x.onnx"), ("--faces", folder / "faces"), labelled.with_suffix(".onnx")
    detector = "detector", "--photos", tmp_path, "--scenes", folder / "scenes", *out
    shutil.copytree(folder / "faces/0", tmp_path / "one/person")
    assert "two people" in train("cosface", "--faces", tmp_path / "one", *out, code=2)
    assert "6 faces cannot fix" in train("distil", "--faces", tmp_path / "one", "--teacher", onnx, *out, code=2)
    assert "not a whole checkpoint" in train("finetune", *faces, "--start", onnx, *out, code=2)
    assert "also an input" in train("distil", *faces, "--teacher", onnx, "--out", onnx, code=2)
    assert "holds a trunk; expected a detector" in train(*detector, "--start", labelled, code=2)
    write_labels(tmp_path, {"a.jpg": Detection(FACE_BOX * np.nan, TEMPLATE, 1)})
    assert "'a.jpg' has an empty box" in train(*detector, code=2)
    assert not list(tmp_path.glob("x.*"))


@pytest.mark.parametrize("name", ["mobilefacenet", "sface"])
def test_real_teachers_run_in_pytorch(models, name):
    faces, teacher = crowd(1)[0][:2], import_trunk(models / f"{name}.onnx")
    assert torch.allclose(torch_teacher(teacher, CPU, faces)(faces), runtime_teacher(teacher, CPU)(faces), atol=1e-3)


def test_the_starters_checkpoints_give_the_shipped_networks(models, bundle, tmp_path):
    if not (starter := models.with_name("starter")).is_dir():
        pytest.skip("needs starter/ beside models/")
    for name in ("masked", "detector"):
        train("onnx", starter / f"checkpoints/{name}.pt", "--out", tmp_path / f"{name}.onnx")
    assert import_trunk(tmp_path / "masked.onnx").feature_space == bundle.manifest.feature_space
    ours, shipped = (weights_of(load_network(folder / "detector.onnx")).values() for folder in (tmp_path, starter))
    assert sorted(weight.tobytes() for weight in ours) == sorted(weight.tobytes() for weight in shipped)
