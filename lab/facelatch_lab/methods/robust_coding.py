"""Regularised robust coding (Yang, Zhang, Yang and Zhang, 2013): a weight for each pixel, relearned at each step."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit

from facelatch_lab.methods.linear import TINY, Matrix, conjugate_gradients, ridge_inverse, shrink

STEEPNESS = 8.0  # the logistic's slope times its cut-off
SOLVER_STEPS = 4  # a round; each starts from the last round's codes
BATCH = 128


@dataclass(frozen=True)
class Settings:
    penalty: float = 0.1
    norm: Literal[1, 2] = 2  # of the codes: a Laplacian prior or a Gaussian
    weight: Literal["hinge", "logistic"] = "hinge"
    trusted: float = 0.6  # the least share of pixels whose weight is above one half
    harmless: float = 1 / 255  # so is that of any pixel with a smaller error, so that a clean face loses few
    rounds: int = 15
    tolerance: float = 0.01  # a picture is done when its weights change by less than this share


def pixel_weights(squared_errors: Matrix, cutoff: Matrix, kind: Literal["hinge", "logistic"]) -> Matrix:
    """One half at the cut-off. The hinge is the logistic's tangent there, held between 0 and 1."""
    margin = np.float32(STEEPNESS) * (1 - squared_errors / cutoff)
    return expit(margin) if kind == "logistic" else (margin / 4 + np.float32(0.5)).clip(0, 1)


class RobustCoder:
    """Minimises |W^(1/2) (y - atoms x)|^2 + penalty |x|^norm, with W set from the errors of the round before."""

    def __init__(self, atoms: Matrix, settings: Settings) -> None:
        self._atoms, self._settings = atoms, settings
        self._pull = np.float32(settings.penalty if settings.norm == 2 else settings.penalty / 2)
        # Each picture has its own normal matrix. All are near this one, whose inverse makes a few steps enough.
        self._preconditioner = ridge_inverse(settings.trusted * (atoms.T @ atoms), float(self._pull))

    def code(self, signals: Matrix, first_guess: Matrix) -> tuple[Matrix, Matrix]:
        """The codes (atoms, N) and weights (pixels, N) of columns. The first errors are those from `first_guess`."""
        parts = [self._code(signals[:, at : at + BATCH], first_guess) for at in range(0, signals.shape[1], BATCH)]
        return np.hstack([codes for codes, _ in parts]), np.hstack([weights for _, weights in parts])

    def _code(self, signals: Matrix, first_guess: Matrix) -> tuple[Matrix, Matrix]:
        settings = self._settings
        codes = np.zeros((self._atoms.shape[1], signals.shape[1]), np.float32)
        sparse, dual = np.zeros_like(codes), np.zeros_like(codes)  # ADMM's, for the 1-norm; else they stay zero
        errors, weights = signals.copy(), self._weigh(signals - first_guess)
        is_open = np.ones(signals.shape[1], bool)
        for _ in range(settings.rounds):
            codes += self._step(weights, errors, sparse - dual - codes) * is_open
            if settings.norm == 1:
                sparse = shrink(codes + dual, 1.0)
                dual += (codes - sparse) * is_open
            errors = signals - self._atoms @ codes
            change = (self._weigh(errors) - weights) * is_open
            is_open &= np.linalg.norm(change, axis=0) >= settings.tolerance * (np.linalg.norm(weights, axis=0) + TINY)
            weights += change
            if not is_open.any():
                break
        return codes, weights

    def _step(self, weights: Matrix, errors: Matrix, to_prior: Matrix) -> Matrix:
        def normal(codes: Matrix) -> Matrix:
            return self._atoms.T @ (weights * (self._atoms @ codes)) + self._pull * codes

        wanted = self._atoms.T @ (weights * errors) + self._pull * to_prior
        return conjugate_gradients(normal, wanted, self._preconditioner.dot, SOLVER_STEPS)

    def _weigh(self, errors: Matrix) -> Matrix:
        squared, rank = errors**2, int(self._settings.trusted * (len(errors) - 1))
        cutoff = np.partition(squared.T.copy(), rank)[:, rank]
        return pixel_weights(squared, np.maximum(cutoff, np.float32(self._settings.harmless**2)), self._settings.weight)
