from dataclasses import replace

import cv2
import numpy as np
import pytest

from edge.backends.cpu import CpuRunner
from edge.backends.views import Box, draw_all
from edge.samples import portraits, wearing
from edge.vision.detection import Detector
from edge.vision.landmarks import refine
from export.assembly import CANVASES, OWN_NETWORKS
from export.errors import ExportError
from export.graphs import simplify
from export.graphs.networks import import_detector, import_landmarks
from export.graphs.surgery import float_graph, load_network

PORTRAIT = cv2.resize(portraits()["Eileen Collins"], (640, 640))


def detector_of(path, canvases=CANVASES):
    network, settings = import_detector(path)
    assert 13 <= network.model.opset_import[0].version <= 17
    assert not any(side.dim_value for side in network.model.graph.output[0].type.tensor_type.shape.dim)
    return Detector(CpuRunner(float_graph(network.model, network.preprocessing)), settings, canvases)


@pytest.mark.parametrize("file", ["yunet_2023mar.onnx", "yunet_n_dynamic.onnx", "scrfd_500m_kps.onnx"])
def test_each_detector_finds_the_face_on_every_canvas(models, analyzer, file):
    detector, expected = detector_of(models / file), analyzer.find_in_photo(PORTRAIT)[0]
    for canvas in CANVASES:
        face = detector.scan(PORTRAIT, canvas, min(canvas) / 400, Box(80, 0, 400, 400))[0]
        assert np.abs(face.landmarks - expected.landmarks).max() < 0.1 * expected.side
        assert np.abs(face.box - expected.box).max() < 0.2 * expected.side
    assert detector.scan(np.zeros_like(PORTRAIT), CANVASES[0], 0.25) == []


def test_yunet_reads_as_opencv_reads_it(models):
    picture = cv2.resize(PORTRAIT, (320, 256))
    theirs = cv2.FaceDetectorYN.create(str(models / "yunet_2023mar.onnx"), "", (320, 256), 0.5).detect(picture)[1][0]
    ours = detector_of(models / "yunet_2023mar.onnx").scan(picture, (256, 320), 1)[0]
    np.testing.assert_allclose([*ours.box, *ours.landmarks.ravel(), ours.confidence], theirs, atol=0.01)


def test_scrfd_reads_as_its_own_outputs_say(models):
    source = load_network(models / "scrfd_500m_kps.onnx")
    planes = (PORTRAIT[None, ..., ::-1].transpose(0, 3, 1, 2) - np.float32(127.5)) / 128
    outputs = [value[0] for value in simplify.evaluate(source, planes, [f"out{n}" for n in range(9)])]
    level = int(np.argmax([scores.max() for scores in outputs[:3]]))
    best, stride = int(outputs[level].argmax()), 8 << level
    corner = np.array(divmod(best // 2, 640 // stride))[::-1] * stride
    ours = detector_of(models / "scrfd_500m_kps.onnx", [(640, 640)]).scan(PORTRAIT, (640, 640), 1)[0]
    np.testing.assert_allclose(ours.box[:2], corner - outputs[3 + level][best, :2] * stride, atol=0.01)
    np.testing.assert_allclose(ours.landmarks, corner + outputs[6 + level][best].reshape(5, 2) * stride, atol=0.01)


def test_other_networks_are_refused(models, tmp_path):
    without_landmarks = load_network(models / "scrfd_500m_kps.onnx")
    del without_landmarks.graph.output[6:]
    (tmp_path / "boxes.onnx").write_bytes(without_landmarks.SerializeToString())
    for path in (tmp_path / "boxes.onnx", models / "minifasnet_v2.onnx"):
        with pytest.raises(ExportError, match="SCRFD with landmarks"):
            import_detector(path)


@pytest.mark.parametrize("name", portraits())
def test_our_landmark_network_finds_the_points_under_a_mask(analyzer, name):
    [face, *_] = analyzer.find_in_photo(portrait := portraits()[name])
    network, eyes = (
        import_landmarks(OWN_NETWORKS / "landmarks.onnx"),
        np.linalg.norm(np.diff(face.landmarks[:2], axis=0)),
    )
    runner, masked = (
        CpuRunner(float_graph(network.model, network.preprocessing)),
        wearing(portrait, face.landmarks, "mask"),
    )
    astray = replace(
        face,
        landmarks=face.landmarks + eyes * np.float32([[0.1, 0], [0.1, 0.2], [0.2, -0.2], [0.3, -0.3], [0.2, -0.4]]),
    )
    [found] = refine(
        lambda picture, views: runner.run(draw_all(picture, views, (112, 112))), masked, [astray], twice=True
    )
    assert np.linalg.norm(found.landmarks - face.landmarks, axis=1).mean() < 0.1 * eyes
