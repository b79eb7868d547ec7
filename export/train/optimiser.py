"""Muon (orthogonalised momentum) for weight matrices and AdamW for the rest: far fewer steps than AdamW alone."""

from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_NARROWEST_MATRIX = 16


class Optimiser:
    def __init__(self, model: nn.Module, decay: float = 0.05) -> None:
        self._model, self._decay = model, decay
        self._matrices = [weight for weight in model.parameters() if _is_matrix(weight)]
        self._momenta = [torch.zeros_like(weight.flatten(1)) for weight in self._matrices]
        rest = [weight for weight in model.parameters() if not _is_matrix(weight)]
        self._adam = torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0)

    def step(self, loss: Tensor, rate: float) -> None:
        torch.autograd.backward(loss)
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        with torch.no_grad():
            for weight, momentum in zip(self._matrices, self._momenta, strict=True):
                if weight.grad is None:
                    continue
                gradient = weight.grad.flatten(1)
                update = _orthogonalise(gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM))
                size = rate * 0.2 * max(update.shape) ** 0.5  # as large as AdamW's step, so one rate serves both
                weight.mul_(1 - rate * self._decay).sub_(update.reshape(weight.shape), alpha=size)
        self._model.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": self._momenta}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for momentum, saved in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved)


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(weight.shape[:2]) >= _NARROWEST_MATRIX


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value close to one."""
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
