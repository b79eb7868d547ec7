from dataclasses import replace

import numpy as np
import pytest

from edge.backends.cpu import CpuRunner
from export.graphs.joining import by_position, joined
from export.graphs.rounding import with_integer_products
from export.graphs.surgery import Preprocessing, float_graph
from export.graphs.trunk import import_trunk
from tests.export.test_bundle import save_network

PICTURES = np.random.default_rng(0).integers(0, 256, (3, 112, 112, 3), np.uint8)


@pytest.fixture
def trunks(tmp_path):
    for seed, size in enumerate((4, 24)):
        save_network(tmp_path / f"{seed}.onnx", 8, 16, embedding=size, seed=seed)
    return [import_trunk(tmp_path / f"{seed}.onnx") for seed in range(2)]


def embeddings(trunk):
    maps = CpuRunner(float_graph(trunk.network, trunk.preprocessing)).run(PICTURES)
    assert maps.shape == (len(PICTURES), np.prod(trunk.map_shape))
    return maps @ trunk.head[:-1] + trunk.head[-1]


def test_a_map_by_position_is_smaller_and_gives_the_same_embedding(trunks):
    smaller = by_position(trunks[0])
    np.testing.assert_allclose(embeddings(smaller), embeddings(trunks[0]), atol=1e-4)
    assert smaller.map_shape == (4, 7, 7) and smaller.feature_space != trunks[0].feature_space


def test_its_products_are_close_in_int8(trunks):
    exact = by_position(trunks[1])
    planes = (PICTURES.transpose(0, 3, 1, 2) / 127.5 - 1).astype(np.float32)
    quick = replace(exact, network=with_integer_products(exact.network, planes))
    assert np.linalg.norm(embeddings(quick) - embeddings(exact)) < 0.03 * np.linalg.norm(embeddings(exact))
    assert "MatMul" not in {node.op_type for node in quick.network.graph.node}


def test_joined_trunks_give_both_embeddings_end_to_end(trunks):
    first, second = by_position(trunks[0]), replace(trunks[1], preprocessing=Preprocessing(std=64))
    both = joined(first, second, 0.125)
    np.testing.assert_allclose(embeddings(both), np.hstack([embeddings(first), embeddings(second)]), atol=1e-4)
    assert len({trunk.feature_space for trunk in (first, second, both, joined(first, second, 1))}) == 4
