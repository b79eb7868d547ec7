"""The solvers that the companion methods share. Each takes a batch of problems, one to a column."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
TINY = np.float32(1e-20)
LASSO_STEPS = 80


def unit_columns(matrix: Matrix) -> Matrix:
    """A zero stays zero."""
    return matrix / (np.linalg.norm(matrix, axis=0) + TINY)


def shrink(values: Matrix, by: float | Matrix) -> Matrix:
    return values - values.clip(-by, by)


def conjugate_gradients(
    apply: Callable[[Matrix], Matrix], wanted: Matrix, precondition: Callable[[Matrix], Matrix], steps: int
) -> Matrix:
    """Approach x with apply(x) = wanted. Each column may have its own symmetric, positive matrix."""
    solution, residual = np.zeros_like(wanted), wanted.copy()
    direction, previous = np.zeros_like(wanted), np.ones(wanted.shape[1], np.float32)
    for _ in range(steps):
        slope = precondition(residual)
        size = np.einsum("ij,ij->j", residual, slope)
        direction = slope + direction * (size / (previous + TINY))
        applied, previous = apply(direction), size
        length = size / (np.einsum("ij,ij->j", direction, applied) + TINY)
        solution += direction * length
        residual -= applied * length
    return solution


def ridge_inverse(gram: Matrix, ridge: float) -> Matrix:
    return np.linalg.inv(gram + ridge * np.eye(len(gram))).astype(np.float32)


def lasso(atoms: Matrix, signals: Matrix, sparsity: float, allowed: NDArray[np.bool_] | None = None) -> Matrix:
    """Minimise |signal - atoms x|^2 + sparsity |x|_1 by over-relaxed ADMM, for atoms and signals of about unit length.

    `allowed`, (atoms, signals), says which atoms each signal may use.
    """
    penalty = 5 * sparsity
    inverse = ridge_inverse(atoms.T @ atoms, penalty)
    fitted, pull = inverse @ (atoms.T @ signals), np.float32(penalty) * inverse
    codes, dual = np.zeros_like(fitted), np.zeros_like(fitted)
    for _ in range(LASSO_STEPS):
        dual += np.float32(1.7) * (fitted + pull @ (codes - dual)) - np.float32(0.7) * codes
        codes = shrink(dual, sparsity / 2 / penalty)
        if allowed is not None:
            codes *= allowed
        dual -= codes
    return codes


def membership(labels: NDArray[np.integer]) -> Matrix:
    """(classes, items): 1 where the item is of the class."""
    return (np.arange(labels.max() + 1)[:, None] == labels).astype(np.float32)


def class_residuals(atoms: Matrix, labels: NDArray[np.integer], codes: Matrix, signals: Matrix) -> Matrix:
    """(classes, signals): the squared error when only one class's atoms and codes are kept."""
    within = (atoms.T @ atoms) * (labels[:, None] == labels)
    return (signals**2).sum(0) + membership(labels) @ (codes * (within @ codes - 2 * atoms.T @ signals))


def collaborative_classes(
    atoms: Matrix, labels: NDArray[np.integer], signals: Matrix, ridge: float
) -> NDArray[np.intp]:
    """CRC (Zhang, Yang and Feng, 2011): ridge codes, and each class's error over the size of its codes."""
    codes = ridge_inverse(atoms.T @ atoms, ridge) @ (atoms.T @ signals)
    return (class_residuals(atoms, labels, codes, signals) / (membership(labels) @ codes**2 + TINY)).argmin(0)


def sparse_classes(atoms: Matrix, labels: NDArray[np.integer], signals: Matrix, sparsity: float) -> NDArray[np.intp]:
    """SRC (Wright and others, 2009), without its extra atom for each pixel."""
    return class_residuals(atoms, labels, lasso(atoms, signals, sparsity), signals).argmin(0)


@dataclass(frozen=True, eq=False)
class Subspace:
    mean: Matrix  # (values, 1)
    axes: Matrix  # (values, dimensions), orthonormal, widest first
    spreads: Matrix  # (dimensions,) standard deviations

    @classmethod
    def of(cls, samples: Matrix, dimensions: int) -> "Subspace":
        """PCA of columns, through the smaller Gram matrix. It keeps no more axes than the samples span."""
        mean = samples.mean(1, keepdims=True)
        centred = samples - mean
        is_tall = len(centred) > centred.shape[1]
        energies, vectors = np.linalg.eigh(centred.T @ centred if is_tall else centred @ centred.T)
        kept = np.flatnonzero(energies > 1e-6 * energies[-1])[::-1][:dimensions]
        axes = unit_columns(centred @ vectors[:, kept]) if is_tall else vectors[:, kept]
        return cls(mean, axes, np.sqrt(energies[kept] / np.float32(centred.shape[1])))

    def project(self, samples: Matrix) -> Matrix:
        return self.axes.T @ (samples - self.mean)
