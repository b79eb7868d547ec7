"""Builds a whole door bundle from its makers' files and FairFace. It needs no PyTorch, and none of a site's faces."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from edge.bundle import Bundle
from edge.bundle.patterns import BLOCKS
from edge.vision.analyzer import Analyzer
from export.adapt.centring import neutral_map
from export.adapt.pairs import maps_of, worn_pairs
from export.adapt.statistics import least_moved
from export.assembly import MAX_FACES, Parts, draft, finish
from export.dictionary import binarise
from export.draft import analyzer_of, replacing_bundle
from export.faces import FaceSet, load_strangers
from export.graphs.joining import by_position, joined
from export.graphs.liveness import LivenessModel, with_liveness
from export.graphs.networks import import_detector
from export.graphs.surgery import load_network
from export.graphs.trunk import Trunk, split_trunk
from export.hub import RELEASES
from export.makers.blockwise import with_float_weights
from export.makers.espdl import read_mobilefacenet

LIVENESS_SCALES = {"minifasnet-near": 2.7, "minifasnet-far": 4.0}
MOBILEFACENET_GAIN = 0.125  # brings its map to the range of SFace's
MOBILEFACENET_WEIGHT = 1.5  # gives the two embeddings one mean length, on FairFace
LEARNING_PAIRS = 2000
DOUBT = (
    "MobileFaceNet is stated to be MIT-licensed, but it resembles InsightFace's network of that name, which is for "
    "research only, and its training data is not stated. So this bundle is marked for evaluation."
)


@dataclass(frozen=True)
class Recipe:
    trunks: tuple[str, ...]  # releases
    discard: tuple[float, float, float]  # for each block of the eyes, the nose and the mouth


RECIPES = {
    "sface": Recipe(("sface-quantised",), (0.1, 0.07, 0.07)),
    "duo": Recipe(("sface-quantised", "mobilefacenet"), (0.15, 0.1, 0.1)),
}


def fetch_bundle(name: str, out: Path, models: Path | None, faces: Path | None, say: Callable[[str], None]) -> Bundle:
    """`models` and `faces` take the place of the downloads."""
    recipe, rng = RECIPES[name], np.random.default_rng(0)
    with replacing_bundle(out) as folder:
        files = {}
        for part in (*recipe.trunks, "yunet", *LIVENESS_SCALES):
            say(f"{RELEASES[part].origin}: stated to be {RELEASES[part].licence}")
            files[part] = RELEASES[part].get(models)
        say(f"FairFace, by Kärkkäinen and Joo: {RELEASES['fairface'].licence}" if faces is None else f"faces: {faces}")
        source = faces or RELEASES["fairface"].get(None, "--faces")
        parts = _parts(name, files)
        if not parts.commercial:
            say(DOUBT)
        say("reading faces")
        strangers = load_strangers(source, analyzer := analyzer_of(draft(parts)), MAX_FACES)
        say("learning the masks")
        parts = _with_masks(parts, analyzer, strangers[1::2], recipe, rng)
        del analyzer
        int8, origin = len(recipe.trunks) == 1, source.resolve().name  # the two together lose too much in INT8
        bundle = finish(draft(parts), parts, [strangers], origin, rng, int8=int8, whiten=False, say=say)
        checks = [LivenessModel(files[part], scale) for part, scale in LIVENESS_SCALES.items()]
        with_liveness(bundle, checks, "not stated").write(folder)
    return Bundle(out)


def _parts(name: str, files: dict[str, Path]) -> Parts:
    """With masks that drop nothing."""
    trunk, trunks = _trunk(files), [RELEASES[part] for part in RECIPES[name].trunks]
    return Parts(
        name=name,
        trunk=trunk,
        keep=np.ones((BLOCKS, len(trunk.head) - 1), bool),
        detector=import_detector(files["yunet"]),
        sources={"detector": RELEASES["yunet"].origin, "trunk": " and ".join(one.origin for one in trunks)},
        licences={"detector": RELEASES["yunet"].licence, "trunk": " and ".join(one.licence for one in trunks)},
        commercial="mobilefacenet" not in files,
        trust_int8=True,
    )


def _trunk(files: dict[str, Path]) -> Trunk:
    sface = by_position(split_trunk(with_float_weights(load_network(files["sface-quantised"])), "raw"))
    if "mobilefacenet" not in files:
        return sface
    second = split_trunk(read_mobilefacenet(files["mobilefacenet"].read_bytes()), "arcface")
    return joined(sface, replace(second, head=second.head * np.float32(MOBILEFACENET_WEIGHT)), MOBILEFACENET_GAIN)


def _with_masks(parts: Parts, analyzer: Analyzer, faces: FaceSet, recipe: Recipe, rng: Generator) -> Parts:
    """Each block drops the elements that drawn masks, scarves and sunglasses move most."""
    maps = maps_of(analyzer, faces.crops, "Describing faces")
    means = least_moved(worn_pairs(analyzer, faces, maps, LEARNING_PAIRS, rng))
    keep = binarise(means, np.repeat(recipe.discard, 3).tolist())
    return replace(parts, keep=keep, fill=neutral_map(maps, parts.trunk.head))
