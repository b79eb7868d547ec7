"""What a trunk's embeddings are drawn to: their person's centre, or a teacher's embedding."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from export.train.loop import TrainingError
from export.train.teacher import Teacher

SCALE, MARGIN = 30, 0.35  # CosFace's
_CHUNK = 128


def cosface(embeddings: Tensor, centres: Tensor, labels: Tensor) -> Tensor:
    """The large-margin cosine loss. `centres` has a unit row for each person."""
    cosines = F.normalize(embeddings) @ centres.T
    return F.cross_entropy(SCALE * (cosines - MARGIN * F.one_hot(labels, len(centres))), labels)


def distance(embeddings: Tensor, targets: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(embeddings, targets).mean()


def embed_all(embed: Callable[[np.ndarray], Tensor], faces: np.ndarray) -> Tensor:
    with torch.no_grad():
        return torch.cat([embed(faces[start : start + _CHUNK]) for start in range(0, len(faces), _CHUNK)])


class CosFace(nn.Module):
    """Learns a centre for each person, from a first guess in `centres`."""

    needs_people = True

    def __init__(self, centres: Tensor) -> None:
        super().__init__()
        if len(centres) < 2:
            raise TrainingError("CosFace needs a folder for each of two people or more; without labels, use a teacher")
        # The middle axis keeps them from Muon, whose cost would grow with the square of the number of people.
        self.centres = nn.Parameter(F.normalize(centres)[:, None])

    def targets(self, faces: np.ndarray, people: np.ndarray) -> Tensor:
        return torch.from_numpy(people).to(self.centres.device)

    def forward(self, embeddings: Tensor, targets: Tensor) -> Tensor:
        return cosface(embeddings, F.normalize(self.centres[:, 0]), targets)


class Distillation(nn.Module):
    """The target is the teacher's embedding, less the mean of all faces, on as many axes as the student has."""

    needs_people = False
    centre: Tensor
    basis: Tensor

    def __init__(self, teacher: Teacher, centre: Tensor, basis: Tensor) -> None:
        super().__init__()
        self._teacher = teacher
        self.register_buffer("centre", centre)
        self.register_buffer("basis", basis)

    def targets(self, faces: np.ndarray, people: np.ndarray) -> Tensor:
        return (self._teacher(faces) - self.centre) @ self.basis

    def forward(self, embeddings: Tensor, targets: Tensor) -> Tensor:
        return distance(embeddings, targets)


def principal_axes(taught: Tensor, count: int) -> Tensor:
    """For a new student: the axes along which centred embeddings vary most. Those that the teacher lacks are zero."""
    axes = torch.linalg.eigh(taught.T @ taught).eigenvectors.flip(1)[:, :count]
    return F.pad(axes, (0, count - axes.shape[1]))


def matching_axes(taught: Tensor, learned: Tensor) -> Tensor:
    """For a trained student: the rotation that brings the teacher's embeddings nearest to its own (Procrustes)."""
    left, _, right = torch.linalg.svd(taught.T @ F.normalize(learned), full_matrices=False)
    return left @ right
