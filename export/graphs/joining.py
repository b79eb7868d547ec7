"""Reshapes trunks for a door: a smaller map that gives the same embedding, and two trunks run as one."""

import hashlib
from dataclasses import replace

import numpy as np
from onnx import ModelProto, compose, helper

from export.graphs.simplify import add_weight
from export.graphs.surgery import OPSET, copy_of, finish_with, prune, rename, replace_all
from export.graphs.trunk import Trunk


def by_position(trunk: Trunk) -> Trunk:
    """Move the head into the network, all but its last sum: the map becomes what each place adds to the embedding.

    SFace's 1,024 channels so become 128, and a mask can still drop what an occluded place contributes.
    """
    (channels, rows, columns), size = trunk.map_shape, trunk.head.shape[1]
    places, model = rows * columns, copy_of(trunk.network)
    rename(model, "output", "places.flat")
    weights = trunk.head[:-1].reshape(channels, places, size).transpose(1, 0, 2)
    shape = add_weight(model, "places.shape", np.array([0, channels, places]))
    model.graph.node.extend(
        [
            helper.make_node("Reshape", ["places.flat", shape], ["places.map"]),
            helper.make_node("Transpose", ["places.map"], ["places.rows"], perm=[2, 0, 1]),
            helper.make_node("MatMul", ["places.rows", add_weight(model, "places.head", weights)], ["places.parts"]),
            helper.make_node("Transpose", ["places.parts"], ["places.planes"], perm=[1, 2, 0]),
        ]
    )
    head = np.vstack([np.repeat(np.eye(size, dtype=np.float32), places, axis=0), trunk.head[-1]])
    network, space = finish_with(model, "places.planes", "Flatten", rank=2), _space("by position", trunk)
    return replace(trunk, network=network, map_shape=(size, rows, columns), head=head, feature_space=space)


def joined(first: Trunk, second: Trunk, gain: float) -> Trunk:
    """One map, the second's channels after the first's, and a block-diagonal head. Both read the same pixels.

    `gain` multiplies the second's map, since a template stores the whole map with one scale.
    """
    assert first.map_shape[1:] == second.map_shape[1:] and first.preprocessing.mean == second.preprocessing.mean
    model, other = (_prefixed(trunk.network, prefix) for trunk, prefix in ((first, "first/"), (second, "second/")))
    rename(model, "first/normalised", "normalised")
    ratio = np.array(first.preprocessing.std / second.preprocessing.std, np.float32)
    model.graph.initializer.extend(other.graph.initializer)
    nodes = [
        helper.make_node("Mul", ["normalised", add_weight(model, "second/ratio", ratio)], ["second/normalised"]),
        *other.graph.node,
        helper.make_node("Mul", ["second/output", add_weight(model, "second/gain", np.array(gain, "f4"))], ["second"]),
        helper.make_node("Concat", ["first/output", "second"], ["both"], axis=1),
    ]
    model.graph.node.extend(nodes)
    (elements, size), (more, wider) = first.head[:-1].shape, second.head[:-1].shape
    head = np.zeros((elements + more + 1, size + wider), np.float32)
    head[:elements, :size], head[elements:-1, size:] = first.head[:-1], second.head[:-1] / np.float32(gain)
    head[-1] = np.r_[first.head[-1], second.head[-1]]
    return replace(
        first,
        network=prune(finish_with(model, "both", "Identity", rank=2)),
        map_shape=(first.map_shape[0] + second.map_shape[0], *first.map_shape[1:]),
        head=head,
        feature_space=_space(f"joined at {gain}", first, second),
    )


def _prefixed(network: ModelProto, prefix: str) -> ModelProto:
    model = compose.add_prefix(network, prefix)
    replace_all(model.opset_import, [helper.make_opsetid("", OPSET)])
    return model


def _space(recipe: str, *trunks: Trunk) -> str:
    """Galleries store this, so the recipe must never change."""
    return hashlib.sha256(" ".join([recipe, *(trunk.feature_space for trunk in trunks)]).encode()).hexdigest()
