"""The dictionary stage alone, for a trunk that will then be fine-tuned under its masks."""

import numpy as np

from edge.bundle.patterns import BLOCKS
from export.adapt.pairs import block_pairs, maps_of
from export.assembly import Parts, draft
from export.draft import analyzer_of
from export.faces import FaceSet
from export.graphs.trunk import Trunk
from export.train.pdsn import LABEL_FREE, PAPER, learn_mean_masks
from export.train.run import Run


def write_mean_masks(trunk: Trunk, faces: FaceSet, count: int, run: Run, *, labels: bool) -> None:
    """Learn from `count` pairs for each block, and write (9, map elements) to `run.out`."""
    rng = np.random.default_rng(run.plan.seed)
    faces = faces[np.sort(rng.permutation(len(faces))[:count])]
    analyzer = analyzer_of(draft(Parts("unmasked", trunk, np.ones((BLOCKS, len(trunk.head) - 1), bool))))
    pairs = block_pairs(analyzer, faces, maps_of(analyzer, faces.crops, "Reading maps"), count, rng)
    objective, checkpoint = PAPER if labels else LABEL_FREE, run.out.with_suffix(".pt")
    np.save(run.out, learn_mean_masks(pairs, trunk.head, trunk.map_shape, objective, run.plan, run.device, checkpoint))
