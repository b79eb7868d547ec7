import io
import os
import pickle

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from export.errors import ExportError
from export.faces import load_strangers
from export.graphs.simplify import declared_shape, evaluate
from export.graphs.surgery import load_network
from export.hub import RELEASES
from export.makers.blockwise import with_float_weights
from export.makers.checkpoint import read_weights
from export.makers.espdl import read_mobilefacenet
from export.makers.minifasnet import read_minifasnet


@pytest.mark.parametrize(
    ("release", "read", "reference", "brightest"),
    [
        ("sface-quantised", lambda path: with_float_weights(load_network(path)), "sface.onnx", 255),
        ("mobilefacenet", lambda path: read_mobilefacenet(path.read_bytes()), "mobilefacenet.onnx", 1),
        ("minifasnet-near", lambda path: read_minifasnet(path.read_bytes()), "minifasnet_v2.onnx", 255),
        ("minifasnet-far", lambda path: read_minifasnet(path.read_bytes()), "minifasnet_v1se.onnx", 255),
    ],
)
def test_a_makers_file_gives_what_its_reference_graph_does(models, release, read, reference, brightest):
    networks = read(RELEASES[release].get(models)), load_network(models / reference)
    planes = np.random.default_rng(0).random((1, *declared_shape(networks[0])[1:]), np.float32) * brightest
    ours, theirs = (evaluate(network, planes, [network.graph.output[0].name])[0] for network in networks)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_checkpoint_is_read_as_pytorch_wrote_it():
    torch = pytest.importorskip("torch")
    weights = {"turned": torch.arange(24.0).reshape(4, 6)[1:, 2:].T, "count": torch.tensor(7)}
    torch.save(weights, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    assert {name: values.tolist() for name, values in read_weights(file.getvalue()).items()} == {
        name: values.tolist() for name, values in weights.items()
    }


def test_a_checkpoint_runs_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(ExportError, match=r"asks to run .*mkdir"):
        read_weights(pickle.dumps(MakesAFolder()))
    assert not (tmp_path / "made").exists()


def test_fairfaces_table_gives_its_adults_by_group(data, analyzer, tmp_path):
    photos = sorted((data / "lfw").glob("A*/*_0001.jpg"))[:8]
    rows = [
        {"image": {"bytes": path.read_bytes(), "path": None}, "age": number, "gender": number % 2, "race": 3}
        for number, path in enumerate(photos)
    ]
    rows[-1]["image"]["bytes"] = b"not a picture"
    parquet.write_table(pyarrow.Table.from_pylist(rows), table := tmp_path / "faces.parquet")
    faces = load_strangers(table, analyzer)
    assert (faces.crops.shape, faces.groups.tolist(), faces.skipped) == ((4, 112, 112, 3), [0, 0, 1, 1], 1)
    table.write_bytes(table.read_bytes()[:-100])
    with pytest.raises(ExportError, match="is not FairFace's table"):
        load_strangers(table, analyzer)
