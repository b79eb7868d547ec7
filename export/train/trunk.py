"""Trains a trunk: on labels or from a teacher, on bare faces or behind occluders and their binary masks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from export.adapt.splits import turns_of
from export.faces import FaceSet
from export.train.camera import Camera
from export.train.loop import TrainingError, feed
from export.train.networks import TrunkNet
from export.train.objectives import CosFace, Distillation, distance, embed_all, matching_axes, principal_axes
from export.train.run import Batch, Run
from export.train.teacher import Teacher
from export.train.trunk_samples import TrunkSamples

COVERED_WEIGHT, AGREEMENT_WEIGHT = 0.6, 0.3  # beside 1 for the bare faces
_AXIS_FACES = 32_768
_CENTRE_FACES = 4  # of each person


@dataclass(frozen=True, eq=False)
class Occlusion:
    covers: Sequence[np.ndarray]  # RGBA layers
    keep: NDArray[np.bool_] | None  # (9, map elements); without masks, this is plain augmentation


def train_trunk(
    network: TrunkNet,
    faces: FaceSet,
    run: Run,
    *,
    is_new: bool,
    teacher: Teacher | None = None,
    occlusion: Occlusion | None = None,
) -> None:
    """Without a teacher the loss is CosFace, and `faces.people` must count from 0 with no gaps."""
    run.place(network.eval())
    rng = np.random.default_rng(run.plan.seed)
    learned = None if is_new else lambda faces: network(feed(faces, run.device))
    size = network.head.out_features
    objective = (
        _distillation(teacher, faces, size, learned, rng) if teacher else _cosface(faces, size, learned, rng)
    ).to(run.device)
    covers, keep = (occlusion.covers, occlusion.keep) if occlusion else ((), None)
    samples = TrunkSamples(faces, covers, Camera(rng, run.variety(1000)), invent=not objective.needs_people)
    dropped = None if keep is None else torch.from_numpy(~keep).to(run.device).float()

    def loss_of(batch: Batch) -> Tensor:
        sources, people, views, blocks = batch
        with run.autocast():
            maps = network.features(feed(views, run.device))
        masks = None if dropped is None else torch.from_numpy(blocks).to(dropped) @ dropped == 0
        return trunk_loss(maps.flatten(1).float(), masks, network.head, objective, objective.targets(sources, people))

    run.train(network, samples.batch, loss_of, objective=objective)


def trunk_loss(maps: Tensor, masks: Tensor | None, head: nn.Module, objective: nn.Module, targets: Tensor) -> Tensor:
    """`maps` holds a bare face for each target, and then any number of the first ones covered, each with its mask."""
    bare, covered = maps[: len(targets)], maps[len(targets) :]
    loss = objective(head(bare), targets)
    if not len(covered):
        return loss
    probes = head(covered if masks is None else covered * masks)
    loss = loss + COVERED_WEIGHT * objective(probes, targets[: len(covered)])
    if masks is None:
        return loss
    # At the door, the enrolled face goes under the probe's mask, and must then look like that probe.
    return loss + AGREEMENT_WEIGHT * distance(head(bare[: len(covered)] * masks), probes.detach())


def _distillation(
    teacher: Teacher, faces: FaceSet, size: int, learned: Teacher | None, rng: np.random.Generator
) -> Distillation:
    if len(faces) <= size:
        raise TrainingError(f"{len(faces)} faces cannot fix the {size} axes that a teacher is read on; give thousands")
    sample = _rgb(faces, rng.permutation(len(faces))[:_AXIS_FACES])
    taught = embed_all(teacher, sample)
    centre = taught.mean(0)
    taught = taught - centre
    basis = matching_axes(taught, embed_all(learned, sample)) if learned else principal_axes(taught, size)
    return Distillation(teacher, centre, basis)


def _cosface(faces: FaceSet, size: int, learned: Teacher | None, rng: np.random.Generator) -> CosFace:
    """A trained trunk starts from its own mean for each person: random centres would first undo what it knows."""
    people = int(faces.people.max()) + 1
    if learned is None:
        return CosFace(torch.from_numpy(rng.standard_normal((people, size), np.float32)))
    first = np.flatnonzero(turns_of(faces.people) < _CENTRE_FACES)
    embeddings = F.normalize(embed_all(learned, _rgb(faces, first))).cpu()
    return CosFace(torch.zeros(people, size).index_add_(0, torch.from_numpy(faces.people[first]), embeddings))


def _rgb(faces: FaceSet, which: NDArray[np.intp]) -> np.ndarray:
    return np.ascontiguousarray(faces.crops[which, ..., ::-1])
