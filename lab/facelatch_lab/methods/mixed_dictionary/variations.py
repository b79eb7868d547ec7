"""Learns, from people outside the gallery, how any face changes with light, expression and what covers it."""

import numpy as np
from numpy.typing import NDArray

from facelatch_lab.methods.linear import TINY, Matrix, lasso, membership, unit_columns

ROUNDS = 4
TOLERANCE = 1e-2
MAX_ATOMS = 400


def learn_variations(
    standard: Matrix, standard_labels: NDArray[np.intp], varied: Matrix, labels: NDArray[np.intp], sparsity: float
) -> Matrix:
    """Minimise |x - N a - D b|^2 + sparsity (|a|_1 + |b|_1) over each varied photo x and its person's plain ones N."""
    members = membership(standard_labels)
    differences = varied - (standard @ members.T / members.sum(1))[:, labels]
    atoms = unit_columns(differences[:, np.linspace(0, len(labels) - 1, min(len(labels), MAX_ATOMS), dtype=int)])
    plain, previous = standard.shape[1], np.inf
    allowed = np.vstack([standard_labels[:, None] == labels, np.ones((atoms.shape[1], len(labels)), bool)])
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
