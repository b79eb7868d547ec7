"""Checks a trunk's preprocessing on real people: a wrong one still gives plausible numbers."""

from collections.abc import Callable

import numpy as np
from onnx import ModelProto

from edge.backends.cpu import CpuRunner
from edge.progress import track
from edge.vision.embedding import unit
from export.errors import ExportError
from export.faces import FaceSet
from export.graphs.rectifiers import without_prelu
from export.graphs.surgery import float_graph
from export.graphs.trunk import Trunk, split_trunk
from export.presets import PRESETS

FACES = 128
CLEARLY_BETTER, BETTER = 1.15, 1.02  # times the separation
FAIR_SEPARATION = 2.0


def checked_trunk(
    trunk: Trunk, source: ModelProto, faces: FaceSet, *, declared: bool, say: Callable[[str], None]
) -> tuple[Trunk, dict[str, float]]:
    """The trunk to use, and each preset's separation. A guessed preset gives way; a declared one is refused."""
    faces, own = faces[:FACES], PRESETS[trunk.preset]
    found = {trunk.preset: separation(trunk, faces)}
    for name, preset in track(list(PRESETS.items()), "Checking the preprocessing"):
        if preset.width is None and (preset.channels, preset.mean, preset.std) != (own.channels, own.mean, own.std):
            try:
                found[name] = separation(split_trunk(source, name), faces)
            except ExportError:  # a wrong scale can overflow, or make every embedding zero
                found[name] = 0
    best = max(found, key=found.__getitem__)
    ranking = f"{best} tells these people apart better than {trunk.preset} ({found[best]:.1f} against "
    ranking += f"{found[trunk.preset]:.1f} deviations)"
    if found[best] < FAIR_SEPARATION:
        say(f"warning: no preset tells these people well apart ({found[best]:.1f} deviations); check the folders")
    elif found[best] > CLEARLY_BETTER * found[trunk.preset]:
        if declared:
            raise ExportError(f"the preset {ranking}; pass --preset {best}")
        say(f"the preset {ranking}, so it is used")
        return split_trunk(source, best), found
    elif found[best] > BETTER * found[trunk.preset]:
        say(f"warning: the preset {ranking}; check which the trunk was trained with")
    return trunk, found


def separation(trunk: Trunk, faces: FaceSet) -> float:
    """The distance between genuine and impostor scores, in standard deviations (d')."""
    runner = CpuRunner(float_graph(without_prelu(trunk.network), trunk.preprocessing))
    with np.errstate(all="ignore"):
        maps = np.concatenate([runner.run(crop[None]) for crop in faces.crops])
        embeddings, (first, second) = unit(maps @ trunk.head[:-1] + trunk.head[-1]), np.triu_indices(len(faces), 1)
        scores, same = (embeddings @ embeddings.T)[first, second], faces.people[first] == faces.people[second]
        distance = (scores[same].mean() - scores[~same].mean()) / np.sqrt(
            (scores[same].var() + scores[~same].var()) / 2
        )
    return float(distance) if np.isfinite(distance) else 0
