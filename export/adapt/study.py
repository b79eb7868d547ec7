"""Learns a dictionary by each method, and picks what to ship."""

import importlib.util
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import BLOCKS, CLEAR
from edge.vision.analyzer import Analyzer
from export.adapt.choice import Choice, Validation, choose
from export.adapt.fitting import fit_together
from export.adapt.pairs import Pairs, block_pairs, maps_of, worn_pairs
from export.adapt.refitting import refitted_heads
from export.adapt.splits import Budget, Splits
from export.adapt.statistics import least_moved, median_change
from export.adapt.trials import Masks
from export.graphs.trunk import Trunk

MOVED, FITTED = "least moved", "fitted together"
PDSN, LABEL_FREE, NO_DIFFERENCE = "PDSN", "PDSN, label-free", "PDSN, no difference loss"
ALONE, SHIPPED = "trunk alone", "this bundle"
BATCH, PEAK_RATE = 32, 1e-2
FITTING_STEPS = 4  # times a generator's
CLEAR_TOLERANCE = 0.002  # the false rejects of bare faces that a new head may add


@dataclass(frozen=True, eq=False)
class Study:
    means: dict[str, NDArray[np.float32]]  # by method
    choice: Choice
    head: NDArray[np.float32]  # the one to ship
    head_name: str
    base_head: NDArray[np.float32]  # the one that the masks were chosen with
    augmented_head: NDArray[np.float32]
    errors: dict[str, float]  # mean false rejects of validation faces, bare ones too, at each step
    median_change: NDArray[np.float32]  # (9, map elements)


def study(
    analyzer: Analyzer, trunk: Trunk, splits: Splits, budget: Budget, device: str, seed: int, say: Callable[[str], None]
) -> Study:
    """The analyzer's maps are centred, and the trunk's head is for such maps."""
    rng = np.random.default_rng([seed, 1])
    bare = maps_of(analyzer, splits.training.crops, "Describing training faces")
    blocks = block_pairs(analyzer, splits.training, bare, budget.pairs, rng)
    means, change = {MOVED: least_moved(blocks)}, np.stack([median_change(blocks, block) for block in range(BLOCKS)])
    if importlib.util.find_spec("torch"):
        means |= _learn(blocks, trunk, budget, device, seed, say)
    else:
        say("PyTorch is not installed, so PDSN's generators are left out; the `train` extra adds them")
    del blocks

    worn = worn_pairs(analyzer, splits.training, bare, budget.worn_pairs, rng)
    validation = Validation.of(analyzer, splits.validation, rng)
    bar = validation.error(CLEAR, trunk.head, None) + CLEAR_TOLERANCE

    def best(heads: Iterable[NDArray[np.float32]], masks: Masks | None) -> NDArray[np.float32]:
        safe = (head for head in heads if validation.error(CLEAR, head, None) <= bar)
        return min(safe, key=lambda head: validation.overall(head, masks))

    # With no bias the average face's embedding is zero, so people share less of theirs.
    base = best([trunk.head, np.vstack([trunk.head[:-1], 0 * trunk.head[-1]])], None)
    means[FITTED] = fit_together(worn, base, means[MOVED] * least_moved(worn), FITTING_STEPS * budget.steps, rng)
    choice = choose(validation, base, means)
    head = best([base, *refitted_heads(worn, base, choice.keep)], choice.keep)
    augmented = min(refitted_heads(worn, base, None), key=lambda head: validation.overall(head, None))

    changes = ["centred"] * (base is not trunk.head) + ["refitted"] * (head is not base)
    steps = {ALONE: (trunk.head, None), "centred": (base, None), "masked": (base, choice.keep)}
    errors = {name: validation.overall(*step) for name, step in (steps | {SHIPPED: (head, choice.keep)}).items()}
    return Study(means, choice, head, " and ".join(changes) or "unchanged", base, augmented, errors, change)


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
