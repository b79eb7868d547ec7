"""Learns the class dictionary: a few atoms for each person, with codes that tell people apart."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from facelatch_lab.methods.linear import TINY, Matrix, membership, shrink, unit_columns

ROUNDS = 8
CODING_STEPS = 25
TOLERANCE = 1e-3  # of the objective's change in a round
NEIGHBOURS = 3
INCOHERENCE = 0.1  # the dictionary term's weight beside the code terms


@dataclass(frozen=True)
class Terms:
    """Which terms join the two reconstruction errors."""

    fisher: bool = False
    laplacian: bool = False
    incoherence: bool = True
    row_sparse: bool = True  # the 2,1-norm over each person's codes; else the 1-norm
    silence_others: bool = False  # FDDL's third error: other people's atoms should rebuild nothing


SCHEMES = {1: Terms(), 2: Terms(fisher=True), 3: Terms(laplacian=True), 4: Terms(fisher=True, laplacian=True)}
FDDL = Terms(fisher=True, incoherence=False, row_sparse=False, silence_others=True)


@dataclass(frozen=True, eq=False)
class ClassDictionary:
    atoms: Matrix  # (values, atoms): as many for each person as they had samples
    labels: NDArray[np.intp]
    mean_codes: Matrix  # (atoms, people)
    objectives: list[float]  # after each round


def fisher_matrix(labels: NDArray[np.intp]) -> Matrix:
    """Q with tr(X Q X') = tr(Sw) - tr(Sb) + |X|^2. The last term makes it convex, as in FDDL."""
    same = labels[:, None] == labels
    return (2 * np.eye(len(labels)) - 2 * same / same.sum(1) + 1 / len(labels)).astype(np.float32)


def laplacian_matrix(samples: Matrix) -> Matrix:
    """Of the graph of mutual nearest neighbours, with a heat kernel as wide as their mean distance."""
    lengths = (samples**2).sum(0)
    distances = (lengths[:, None] + lengths - 2 * samples.T @ samples).clip(0)
    np.fill_diagonal(distances, np.inf)
    near = distances <= np.sort(distances)[:, [min(NEIGHBOURS, len(distances) - 1) - 1]]
    weights = np.exp(-distances / (distances[near].mean() + 1e-9)) * (near & near.T)
    return (np.diag(weights.sum(1)) - weights).astype(np.float32)


def learn_classes(
    samples: Matrix, labels: NDArray[np.intp], terms: Terms, sparsity: float, discrimination: float
) -> ClassDictionary:
    """Alternate between all the codes and each atom, until the objective settles."""
    problem = _Problem(samples, labels, terms, sparsity, discrimination)
    atoms = np.empty_like(samples)
    for own in problem.members > 0:  # each person's eigenvectors
        vectors = np.linalg.svd(samples[:, own], full_matrices=False)[0]
        atoms[:, own] = vectors[:, np.arange(own.sum()) % vectors.shape[1]]
    codes, objectives = (atoms.T @ samples) * problem.own, list[float]()
    for _ in range(ROUNDS):
        codes = problem.better_codes(atoms, codes)
        atoms = problem.better_atoms(atoms, codes)
        objectives.append(problem.objective(atoms, codes))
        if len(objectives) > 1 and objectives[-2] - objectives[-1] < TOLERANCE * objectives[-2]:
            break
    return ClassDictionary(atoms, labels, codes @ problem.members.T / problem.members.sum(1), objectives)


class _Problem:
    def __init__(
        self, samples: Matrix, labels: NDArray[np.intp], terms: Terms, sparsity: float, discrimination: float
    ) -> None:
        self.samples, self.labels, self.terms, self.sparsity = samples, labels, terms, sparsity
        self.members, self.own = membership(labels), (labels[:, None] == labels).astype(np.float32)
        self.apart = discrimination * INCOHERENCE * terms.incoherence
        self.graph = np.zeros_like(self.own)
        if terms.fisher:
            self.graph += discrimination * fisher_matrix(labels)
        if terms.laplacian:
            self.graph += discrimination * laplacian_matrix(samples)
        self.graph_norm = _largest_eigenvalue(self.graph)

    def objective(self, atoms: Matrix, codes: Matrix) -> float:
        gram = atoms.T @ atoms
        total = sum(((self.samples - atoms @ part) ** 2).sum() for part in (codes, codes * self.own))
        if self.terms.silence_others:
            total += (codes * (1 - self.own) * ((gram * self.own) @ codes)).sum()
        total += self.sparsity * (self._row_lengths(codes) if self.terms.row_sparse else np.abs(codes)).sum()
        return float(total + (codes * (codes @ self.graph)).sum() + self.apart * (gram**2 * (1 - self.own)).sum())

    def better_codes(self, atoms: Matrix, codes: Matrix) -> Matrix:
        """FISTA, on every person's codes at once."""
        gram, fits = atoms.T @ atoms, (atoms.T @ self.samples) * (1 + self.own)
        within = gram * self.own
        step = 1 / (_largest_eigenvalue(gram) + float(np.abs(within).sum(1).max()) + self.graph_norm)
        ahead, pace = codes, 1.0
        for _ in range(CODING_STEPS):
            alone = within @ ahead
            slope = gram @ ahead + (alone if self.terms.silence_others else alone * self.own) - fits
            moved = self._sparser(ahead - step * (slope + ahead @ self.graph), step * self.sparsity / 2)
            next_pace = (1 + math.sqrt(1 + 4 * pace**2)) / 2
            ahead, codes, pace = moved + (pace - 1) / next_pace * (moved - codes), moved, next_pace
        return codes

    def better_atoms(self, atoms: Matrix, codes: Matrix) -> Matrix:
        """Each atom in turn, on the unit sphere. The incoherence term is majorised, so no step raises the objective."""
        own_codes = codes * self.own
        usage, wanted = codes @ codes.T + own_codes @ own_codes.T, (codes + own_codes) @ self.samples.T
        if self.terms.silence_others:
            usage += ((codes - own_codes) @ (codes - own_codes).T) * self.own
        np.fill_diagonal(usage, 0)
        bound, rows = 2 * _largest_eigenvalue(atoms.T @ atoms), atoms.T.copy()
        for index, atom in enumerate(rows):
            overlaps = (rows @ atom) * (1 - self.own[index])
            pull = wanted[index] - (usage[index] + 2 * self.apart * overlaps) @ rows
            atom[:] = unit_columns(pull + (2 * self.apart * bound + 1e-6) * atom)
        return rows.T

    def _row_lengths(self, codes: Matrix) -> Matrix:
        return np.sqrt(codes**2 @ self.members.T)

    def _sparser(self, codes: Matrix, by: float) -> Matrix:
        if not self.terms.row_sparse:
            return shrink(codes, by)
        return codes * (1 - by / (self._row_lengths(codes) + TINY)).clip(0)[:, self.labels]


def _largest_eigenvalue(symmetric: Matrix) -> float:
    return float(np.linalg.eigvalsh(symmetric)[-1])
