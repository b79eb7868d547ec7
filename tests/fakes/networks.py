"""A bundle of tiny networks, shaped like the real ones, for tests that build many engines."""

import msgspec
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from edge.bundle import HEAD_FILE, MASK_FILE, RANGES_FILE, Bundle, write_bundle
from edge.bundle.manifest import Stage
from edge.bundle.ranges import Ranges

# Channels, input sizes and the largest batch. The fourth stands for an optional stage.
STAGES = {
    "detector": (15, [(32, 32), (32, 64)], 1),
    "occlusion": (1, [(112, 112)], 6),
    "trunk": (128, [(112, 112)], 1),
    "extra": (2, [(48, 48)], 1),
}
ENGINES = 8


def tiny_network(channels, *, flatten=False, gain=1.0, seed=0):
    """`gain` scales the activations up before the convolution and down after it."""
    weights = np.random.default_rng(seed).normal(0, 0.05, (channels, 3, 16, 16)).astype(np.float16)
    constants = {
        "stored": weights,
        "same": np.eye(channels, dtype=np.float32)[..., None, None],
        "mean": np.float32(127.5),
        "up": np.float32(gain / 127.5),
        "down": np.float32(1 / gain),
    }
    nodes = [
        helper.make_node("Cast", ["image"], ["float"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["float"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Sub", ["planes", "mean"], ["centred"]),
        helper.make_node("Mul", ["centred", "up"], ["scaled"]),
        helper.make_node("Cast", ["stored"], ["weights"], to=TensorProto.FLOAT),
        helper.make_node("Conv", ["scaled", "weights"], ["sums"], strides=[16, 16]),
        helper.make_node("Abs", ["sums"], ["sizes"]),
        helper.make_node("Mul", ["sizes", "down"], ["small"]),
        # These change nothing, and give INT8 an inner layer.
        helper.make_node("Conv", ["small", "same"], ["inner"]),
        helper.make_node("Conv", ["inner", "same"], ["late"]),
        helper.make_node("Conv", ["late", "same"], ["map"]),
        helper.make_node("Flatten" if flatten else "Identity", ["map"], ["output"]),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, ["N", "H", "W", 3])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, [None] * (2 if flatten else 4))],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def tiny_bundle(folder, *, int8=(), reach=4.0, **trunk_options):
    starter = Bundle()
    files, stages = {name: starter.read(name) for name in (HEAD_FILE, MASK_FILE)}, {}
    for name, (channels, inputs, max_batch) in STAGES.items():
        options = {"flatten": True, **trunk_options} if name == "trunk" else {}
        files[f"{name}.onnx"] = tiny_network(channels, **options)
        stages[name] = Stage(
            graphs={"float": f"{name}.onnx"}, inputs=inputs, max_batch=max_batch, source="", licence=""
        )
    if int8:
        files[RANGES_FILE] = Ranges(1, {stage: {"inner": [reach] * STAGES[stage][0]} for stage in int8}).to_bytes()
    return write_bundle(folder, msgspec.structs.replace(starter.manifest, stages=stages, files={}), files)
