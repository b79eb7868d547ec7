"""Learns a dictionary by each method, and picks what to ship."""

import importlib.util
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import BLOCKS, CLEAR
from edge.vision.analyzer import Analyzer
from export.adapt.choice import Choice, Validation, choose
from export.adapt.fitting import fit_together
from export.adapt.pairs import Pairs, block_pairs, worn_pairs
from export.adapt.refitting import refitted_heads
from export.adapt.splits import Budget, Splits
from export.adapt.statistics import least_moved, median_change
from export.graphs.trunk import Trunk

MOVED, FITTED = "least moved", "fitted together"
PDSN, LABEL_FREE, NO_DIFFERENCE = "PDSN", "PDSN, label-free", "PDSN, no difference loss"
ALONE, SHIPPED = "trunk alone", "this bundle"
BATCH, PEAK_RATE = 32, 1e-2
FITTING_STEPS = 4  # times a generator's
CLEAR_TOLERANCE = 0.003  # the false rejects of bare faces that a refitted head may add


@dataclass(frozen=True, eq=False)
class Study:
    means: dict[str, NDArray[np.float32]]  # by method
    choice: Choice
    head: NDArray[np.float32]  # the one to ship
    refitted: bool
    augmented_head: NDArray[np.float32]
    errors: dict[str, float]  # mean false rejects of validation faces, bare ones too, at each step
    median_change: NDArray[np.float32]  # (9, map elements)


def study(
    analyzer: Analyzer,
    trunk: Trunk,
    splits: Splits,
    bare: NDArray[np.float32],
    budget: Budget,
    device: str,
    seed: int,
    say: Callable[[str], None],
) -> Study:
    """The analyzer's maps and the training faces' `bare` ones are centred, and the trunk's head is for such maps."""
    rng = np.random.default_rng([seed, 1])
    blocks = block_pairs(analyzer, splits.training, bare, budget.pairs, rng)
    means, change = {MOVED: least_moved(blocks)}, np.stack([median_change(blocks, block) for block in range(BLOCKS)])
    if importlib.util.find_spec("torch"):
        means |= _learn(blocks, trunk, budget, device, seed, say)
    else:
        say("PyTorch is not installed, so PDSN's generators are left out; the `train` extra adds them")
    del blocks

    worn = worn_pairs(analyzer, splits.training, bare, budget.worn_pairs, rng)
    validation = Validation.of(analyzer, splits.validation, rng)
    means[FITTED] = fit_together(worn, trunk.head, means[MOVED] * least_moved(worn), FITTING_STEPS * budget.steps, rng)
    choice = choose(validation, trunk.head, means)

    bar = validation.error(CLEAR, trunk.head, None) + CLEAR_TOLERANCE
    safe = [
        head for head in refitted_heads(worn, trunk.head, choice.keep) if validation.error(CLEAR, head, None) <= bar
    ]
    head = min([trunk.head, *safe], key=lambda head: validation.overall(head, choice.keep))
    augmented = min(refitted_heads(worn, trunk.head, None), key=lambda head: validation.overall(head, None))
    steps = {ALONE: (trunk.head, None), "masked": (trunk.head, choice.keep), SHIPPED: (head, choice.keep)}
    errors = {name: validation.overall(*step) for name, step in steps.items()}
    return Study(means, choice, head, head is not trunk.head, augmented, errors, change)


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
