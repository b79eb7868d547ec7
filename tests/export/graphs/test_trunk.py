import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from edge.backends.cpu import CpuRunner
from export.errors import ExportError
from export.graphs import simplify
from export.graphs.quantise import int8_graph
from export.graphs.surgery import float_graph, load_network
from export.graphs.trunk import import_trunk, split_trunk

PICTURES = np.random.default_rng(1).integers(0, 256, (5, 112, 112, 3), np.uint8)
PLANES = (PICTURES[..., ::-1].transpose(0, 3, 1, 2) / np.float32(127.5) - 1).astype(np.float32)


class Chain:
    """A trunk built one operator at a time. A tuple stands for random weights of that shape."""

    def __init__(self, width=112, batch="N", opset=17, seed=0, scaling=()):
        self.rng, self.nodes, self.weights = np.random.default_rng(seed), [], []
        self.last, self.shape, self.opset = "data", [batch, 3, 112, width], opset
        for op, value in scaling:
            self.then(op, np.float32(value))
        self.then("Conv", (8, 3, 16, 16), strides=[16, 16]).norm(8).then("PRelu", (8, 1, 1))

    def then(self, op, *inputs, **attributes):
        names = [self._name(value) for value in inputs]
        self.nodes.append(helper.make_node(op, [self.last, *names], [f"t{len(self.nodes)}"], **attributes))
        self.last = self.nodes[-1].output[0]
        return self

    def norm(self, size):
        return self.then("BatchNormalization", (size,), (size,), (size,), self.rng.uniform(1, 2, size).astype("f4"))

    def linear(self, size=8 * 7 * 7):
        return self.then("Flatten").then("Gemm", (16, size), (16,), transB=1)

    def _name(self, value):
        if isinstance(value, str):
            return value
        value = self.rng.standard_normal(value, np.float32) if isinstance(value, tuple) else np.asarray(value)
        self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def model(self):
        picture = helper.make_tensor_value_info("data", TensorProto.FLOAT, self.shape)
        output = helper.make_tensor_value_info(self.last, TensorProto.FLOAT, ["N", "E"])
        graph = helper.make_graph(self.nodes, "trunk", [picture], [output], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8)


def embeddings_of(trunk):
    return CpuRunner(float_graph(trunk.network, trunk.preprocessing)).run(PICTURES) @ trunk.head[:-1] + trunk.head[-1]


def assert_same(trunk, model, planes=PLANES):
    (expected,) = simplify.evaluate(model, planes, [model.graph.output[0].name])
    np.testing.assert_allclose(embeddings_of(trunk), expected.reshape(5, -1), atol=1e-4 * np.abs(expected).max())


TAILS = {
    "flatten": lambda c: c.then("Flatten").then("MatMul", (392, 16)),
    "arcface": lambda c: c.norm(8).then("Dropout").linear().norm(16),
    "paper": lambda c: c.then("Reshape", [0, -1]).norm(392).then("Gemm", (392, 16), (16,), alpha=2.0, beta=0.5),
    "depthwise": lambda c: c.then("Conv", (8, 1, 7, 7), group=8).norm(8).then("Conv", (16, 8, 1, 1), (16,)),
    "pooled": lambda c: c.then("GlobalAveragePool").linear(8),
    "channels last": lambda c: c.then("Transpose", perm=[0, 2, 3, 1]).linear(),
}


@pytest.mark.parametrize("tail", TAILS)
def test_an_affine_tail_folds_into_the_head(tail):
    model = TAILS[tail](Chain()).model()
    trunk = split_trunk(model)
    assert trunk.map_shape == (8, 7, 7)
    assert_same(trunk, model)


@settings(max_examples=12)
@given(st.lists(st.sampled_from(["Add", "Sub", "Mul", "Div", "norm", "Gemm"]), max_size=5), st.integers(0, 99))
def test_any_chain_of_affine_operators_folds(ops, seed):
    chain = Chain(seed=seed).linear()
    for op in ops:
        chain.norm(16) if op == "norm" else chain.then(op, (16, 16) if op == "Gemm" else (16,))
    assert_same(split_trunk(chain.model()), chain.model())


@pytest.mark.parametrize("op", ["Relu", "Tanh", "Softmax"])
def test_the_operator_that_is_not_affine_is_named(op):
    with pytest.raises(ExportError, match=f"the {op} node .* not an affine operator"):
        split_trunk(Chain().linear().then(op).then("MatMul", (16, 16)).model())


def test_a_last_division_is_dropped_only_if_it_is_by_the_length():
    def divided(op, **attributes):
        chain = Chain().linear()
        embedding = chain.last
        chain.then(op, **attributes).then("Div", embedding).nodes[-1].input.reverse()
        return chain.model()

    assert_same(split_trunk(divided("ReduceL2", axes=[1])), Chain().linear().model())
    with pytest.raises(ExportError, match="ends in Div moves the embedding"):
        split_trunk(divided("Abs"))


def test_the_papers_narrow_crop_is_the_middle_of_ours():
    model = Chain(width=96).linear(8 * 7 * 6).model()
    trunk = split_trunk(model)
    assert trunk.map_shape == (8, 7, 6)
    assert_same(trunk, model, np.ascontiguousarray(PLANES[..., 8:104]))


@pytest.mark.parametrize(("width", "more_layers"), [(112, 0), (96, 0), (96, 1)])
def test_narrow_and_shallow_trunks_quantise(width, more_layers):
    chain = Chain(width=width)
    for _ in range(more_layers):
        chain.then("Conv", (8, 8, 1, 1))
    trunk = split_trunk(chain.linear(8 * 7 * width // 16).model())
    found = CpuRunner(int8_graph(trunk.network, trunk.preprocessing, [PICTURES])).run(PICTURES)
    assert np.corrcoef((found @ trunk.head[:-1] + trunk.head[-1]).ravel(), embeddings_of(trunk).ravel())[0, 1] > 0.99


def test_another_size_is_refused():
    with pytest.raises(ExportError, match="takes 3x112x128 pictures"):
        split_trunk(Chain(width=128).linear(8 * 7 * 8).model())
    with pytest.raises(ExportError, match="the preset pdsn gives 3x112x96"):
        split_trunk(Chain().linear().model(), "pdsn")


def test_a_network_that_scales_its_input_gets_raw_pixels():
    model = Chain(scaling=[("Sub", 127.5), ("Mul", 1 / 127.5)]).linear().model()
    trunk = split_trunk(model)
    assert trunk.preset == "raw"
    assert [node.op_type for node in trunk.network.graph.node] == ["Conv", "PRelu", "Flatten"]
    assert_same(trunk, Chain().linear().model())


def test_a_new_opset_and_a_fixed_batch_are_rewritten():
    def gated(**settings):
        chain = Chain(**settings)
        before, batch = chain.last, 1 if settings else 0
        chain.then("ReduceMean", [2, 3], keepdims=0) if settings else chain.then("GlobalAveragePool")
        return chain.then("Reshape", [batch, 8, 1, 1]).then("Sigmoid").then("Mul", before).linear().model()

    trunk = split_trunk(gated(batch=1, opset=21))
    assert trunk.network.opset_import[0].version == 17
    assert_same(trunk, gated())
    with pytest.raises(ExportError, match="Gelu is newer; export it at opset 17"):
        split_trunk(Chain(opset=21).then("Gelu").linear().model())


def test_the_feature_space_follows_the_map_and_not_the_head(tmp_path):
    listed = Chain().then("Dropout", np.float32(0.4)).linear().norm(16).model()
    listed.graph.input.extend(helper.make_tensor_value_info(w.name, 1, w.dims) for w in listed.graph.initializer)
    onnx.save(listed, tmp_path / "listed.onnx")
    plain = Chain().linear().model()
    assert import_trunk(tmp_path / "listed.onnx").feature_space == split_trunk(plain).feature_space
    others = [split_trunk(plain), split_trunk(plain, "arcface-bgr"), split_trunk(Chain(seed=1).linear().model())]
    others.append(split_trunk(Chain(width=96).linear(8 * 7 * 6).model()))
    assert len({trunk.feature_space for trunk in others}) == 4


def test_the_starters_feature_space_never_changes(models, bundle):
    assert import_trunk(models.parent / "starter/trunk.onnx").feature_space == bundle.manifest.feature_space


@pytest.mark.parametrize(
    ("file", "preset", "shape"), [("mobilefacenet.onnx", "arcface", (64, 7, 7)), ("sface.onnx", "raw", (1024, 7, 7))]
)
def test_real_trunks(models, file, preset, shape):
    trunk = import_trunk(models / file)
    assert (trunk.preset, trunk.map_shape) == (preset, shape)
    assert trunk.network.opset_import[0].version <= 17
    planes = PLANES if preset == "arcface" else (PLANES + 1) * 127.5
    assert_same(trunk, load_network(models / file), planes)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def module(torch):
    nn = torch.nn
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 16, 16), nn.BatchNorm2d(8), nn.PReLU(8), nn.Flatten(), nn.BatchNorm1d(392), nn.Dropout()]
    module = nn.Sequential(*layers, nn.Linear(392, 16), nn.BatchNorm1d(16))
    module(torch.from_numpy(PLANES))  # gives the norms statistics
    return module.eval()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["trunk.pt2", "trunk.pt"])
def test_pytorch_exports(torch, module, tmp_path, name):
    planes = torch.from_numpy(PLANES)
    if name.endswith(".pt2"):
        torch.export.save(torch.export.export(module, (planes[:2],)), tmp_path / name)
    else:
        torch.jit.trace(module, planes).save(tmp_path / name)
    np.testing.assert_allclose(embeddings_of(import_trunk(tmp_path / name)), module(planes).detach(), atol=1e-4)


class Marker:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_pickled_objects_are_never_built(torch, module, tmp_path):
    marker = Marker(tmp_path / "built")
    torch.save(marker, tmp_path / "model.pt")
    with pytest.raises(ExportError, match="a checkpoint or a pickled model"):
        import_trunk(tmp_path / "model.pt")
    (tmp_path / "old.pth").write_bytes(pickle.dumps(marker))
    with pytest.raises(ExportError, match="not a whole PyTorch export"):
        import_trunk(tmp_path / "old.pth")

    torch.export.save(torch.export.export(module, (torch.from_numpy(PLANES),)), tmp_path / "good.pt2")
    with zipfile.ZipFile(tmp_path / "good.pt2") as good, zipfile.ZipFile(tmp_path / "bad.pt2", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, (tmp_path / "model.pt").read_bytes() if "sample_inputs" in name else good.read(name))
    with pytest.raises(ExportError, match="cannot convert"):
        import_trunk(tmp_path / "bad.pt2")
    assert not marker.folder.exists()
