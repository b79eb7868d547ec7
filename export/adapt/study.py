"""Learns a dictionary by each method, and picks what to ship."""

import importlib.util
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import BLOCKS
from edge.vision.analyzer import Analyzer
from edge.vision.embedding import MaskedHead
from export.adapt.choice import Choice, Validation, choose
from export.adapt.fitting import fit_together
from export.adapt.pairs import Pairs, block_pairs, maps_of, worn_pairs
from export.adapt.splits import Budget, Splits
from export.adapt.statistics import least_moved, median_change, refitted_heads
from export.dictionary import binarise
from export.graphs.trunk import Trunk
from export.whitening import whitened, whitening

MOVED, FITTED = "least moved", "fitted together"
PDSN, LABEL_FREE, NO_DIFFERENCE = "PDSN", "PDSN, label-free", "PDSN, no difference loss"
BATCH, PEAK_RATE = 32, 1e-2
FITTING_STEPS = 3  # times a generator's
RIDGES = (0.3, 1, 3, 10)
PROVISIONAL_DISCARD = 0.1  # whitening looks at masked faces too, and comes before the ratio is known


@dataclass(frozen=True, eq=False)
class Study:
    means: dict[str, NDArray[np.float32]]  # by method
    choice: Choice
    head: NDArray[np.float32]  # the one to ship
    whitened: bool
    head_errors: dict[str, float]  # validation false rejects with the trunk's own head, and the whitened one
    augmented_head: NDArray[np.float32]
    median_change: NDArray[np.float32]  # (9, map elements)


def study(
    analyzer: Analyzer,
    trunk: Trunk,
    splits: Splits,
    spare: NDArray[np.uint8],
    budget: Budget,
    device: str,
    seed: int,
    say: Callable[[str], None],
) -> Study:
    """`spare` holds more faces to whiten on, with no labels."""
    rng = np.random.default_rng([seed, 1])
    bare = maps_of(analyzer, splits.training.crops, "Describing training faces")
    worn = worn_pairs(analyzer, splits.training, bare, budget.pairs, rng)
    blocks = block_pairs(analyzer, splits.training, bare, budget.pairs, rng)
    means, change = {MOVED: least_moved(blocks)}, np.stack([median_change(blocks, block) for block in range(BLOCKS)])
    if importlib.util.find_spec("torch"):
        means |= _learn(blocks, trunk, budget, device, seed, say)
    else:
        say("PyTorch is not installed, so PDSN's generators are left out; the `train` extra adds them")
    del blocks

    validation, heads = Validation.of(analyzer, splits.validation, rng), {"own": trunk.head}
    provisional = replace(analyzer.bundle.masks, keep=binarise(means[MOVED], PROVISIONAL_DISCARD))
    faces = np.concatenate([bare, maps_of(analyzer, spare, "Describing strangers")])
    if (matrix := whitening(MaskedHead(trunk.head, provisional), faces)) is not None:
        heads["whitened"] = whitened(trunk.head, matrix).astype(np.float32)
    errors = {
        name: min(validation.overall(head, masks) for masks in (provisional.keep, None)) for name, head in heads.items()
    }
    best = min(errors, key=errors.__getitem__)
    means[FITTED] = fit_together(worn, heads[best], means[MOVED], FITTING_STEPS * budget.steps, rng)
    choice = choose(validation, heads[best], means)
    augmented = min(refitted_heads(worn, heads[best], RIDGES), key=lambda head: validation.overall(head, None))
    return Study(means, choice, heads[best], best == "whitened", errors, augmented, change)


def _learn(
    pairs: Pairs, trunk: Trunk, budget: Budget, device: str, seed: int, say: Callable[[str], None]
) -> dict[str, NDArray[np.float32]]:
    from export.train import pdsn
    from export.train.loop import Plan, choose_device

    plan, chosen, means = Plan(budget.steps, BATCH, seed, PEAK_RATE), choose_device(device), {}
    for name, objective in {PDSN: pdsn.PAPER, LABEL_FREE: pdsn.LABEL_FREE, NO_DIFFERENCE: pdsn.NO_DIFFERENCE}.items():
        say(f"training nine mask generators on {chosen}: {name}")
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = Path(folder, "generators.pt")
            means[name] = pdsn.learn_mean_masks(pairs, trunk.head, trunk.map_shape, objective, plan, chosen, checkpoint)
    return means
