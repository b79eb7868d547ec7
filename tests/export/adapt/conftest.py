import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper


def save_trunk(path, mean=127.5, std=127.5):
    """Each cell of its 6x7x7 map sees one 16-pixel square. It goes blind unless its input is (pixel - mean) / std."""
    rng = np.random.default_rng(0)
    kernel = np.kron(rng.normal(size=(6, 3, 2, 2)), np.ones((8, 8))) / 256
    weights = {
        "kernel": kernel * std / 127.5,
        "bias": kernel.sum((1, 2, 3)) * (mean - 127.5) / 127.5,
        "head": rng.normal(size=(6 * 49, 48)),
    }
    nodes = [
        helper.make_node("Conv", ["x", "kernel", "bias"], ["sums"], strides=[16, 16]),
        helper.make_node("Tanh", ["sums"], ["map"]),
        helper.make_node("Flatten", ["map"], ["flat"]),
        helper.make_node("MatMul", ["flat", "head"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "squares",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, 112, 112])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 48])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


@pytest.fixture(scope="module", autouse=True)
def few_occluders():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("export.covering.DRAWN_OF_EACH_KIND", 40)
        yield


@pytest.fixture(scope="session")
def make_trunk():
    return save_trunk


@pytest.fixture(scope="session")
def photos():
    """Three photos each of 200 people: symmetric blotches, and noise."""
    rng = np.random.default_rng(0)
    halves = rng.normal(128, 22, (200, 1, 14, 7, 3))
    small = np.concatenate([halves, halves[:, :, :, ::-1]], axis=3) + rng.normal(0, 9, (200, 3, 14, 14, 3))
    return np.stack([cv2.resize(face, (112, 112)) for face in small.reshape(-1, 14, 14, 3).clip(0, 255).astype("u1")])
