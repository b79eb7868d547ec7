"""Learns, from people outside the gallery, how any face changes with light, expression and what covers it."""

import numpy as np
from numpy.typing import NDArray

from facelatch_lab.methods.linear import TINY, Matrix, lasso, unit_columns

ROUNDS = 4
TOLERANCE = 1e-2
MAX_ATOMS = 400
DAMPED_FROM = 0.003  # a direction with this share of all the variation is shortened to 0.7


def damping_of(photos: Matrix, labels: NDArray[np.intp]) -> Matrix:
    """Shortens the directions in which a person's photos differ from their first, and leaves the rest alone.

    PCA's widest axes are those of covers and light. Undamped, a covered face is mostly its cover, and what the
    variation atoms miss of that outweighs the difference between two people.
    """
    differences = photos - photos[:, np.unique(labels, return_index=True)[1][labels]]
    energies, directions = np.linalg.eigh(differences @ differences.T)
    shares = energies.clip(0) / (energies.sum() + TINY)
    return (directions / np.sqrt(1 + shares / np.float32(DAMPED_FROM))).T


def learn_variations(photos: Matrix, people: NDArray[np.intp], sparsity: float) -> Matrix:
    """Minimise |x - n a - D b|^2 + sparsity (|a| + |b|_1) over each varied photo x and its person's first one n."""
    firsts = np.unique(people, return_index=True)[1]
    standard, varied, labels = photos[:, firsts], np.delete(photos, firsts, 1), np.delete(people, firsts)
    differences = varied - standard[:, labels]
    atoms = unit_columns(differences[:, np.linspace(0, len(labels) - 1, min(len(labels), MAX_ATOMS), dtype=int)])
    plain, previous = standard.shape[1], np.inf
    allowed = np.vstack([np.arange(plain)[:, None] == labels, np.ones((atoms.shape[1], len(labels)), bool)])
    for _ in range(ROUNDS):
        both = np.hstack([standard, atoms])
        codes = lasso(both, varied, sparsity, allowed)
        residual = varied - both @ codes
        for atom, usage in zip(atoms.T, codes[plain:], strict=True):
            if len(used := np.flatnonzero(usage)):
                left = residual[:, used] + np.outer(atom, usage[used])
                pull = left @ usage[used]
                atom[:] = pull / (np.linalg.norm(pull) + TINY)
                residual[:, used] = left - np.outer(atom, usage[used])
        objective = float((residual**2).sum() + sparsity * np.abs(codes).sum())
        if previous - objective < TOLERANCE * objective:
            break
        previous = objective
    return atoms
