"""The training loop that every stage shares: schedule, progress, checkpoints and ONNX export."""

import copy
import pickle
import warnings
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn

from edge.errors import ConfigError, FacelatchError
from export.train.optimiser import Optimiser

_CHECKPOINT_FORMAT = 1
_CHECKPOINT_STEPS = 250

Item = TypeVar("Item")


class TrainingError(FacelatchError):
    """Training diverged, or its checkpoint cannot be used."""


@dataclass(frozen=True)
class Plan:
    steps: int
    batch: int
    seed: int = 0
    peak_rate: float = 6e-3

    def rng(self, step: int) -> np.random.Generator:
        """It depends only on the seed and the step, so a resumed run sees the same batches."""
        return np.random.default_rng([self.seed, step])

    def rate(self, step: int) -> float:
        """A short warm-up, a plateau, and a straight descent over the last 70%."""
        warm_up = min(100, self.steps / 10)
        return self.peak_rate * min((step + 1) / warm_up, 1, (1 - step / self.steps) / 0.7)


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA where PyTorch sees it."""
    if name == "cuda" and not torch.cuda.is_available():
        raise ConfigError("PyTorch sees no CUDA device; install a CUDA build of it, or pass --device cpu")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def feed(faces: np.ndarray, device: torch.device) -> Tensor:
    """N x H x W x 3 uint8 RGB -> the networks' input. It stays channels-last in memory, which is faster."""
    return torch.from_numpy(faces).to(device).permute(0, 3, 1, 2).float().div_(127.5).sub_(1)


def fit(model: nn.Module, loss_of: Callable[[np.random.Generator], Tensor], plan: Plan, checkpoint: Path) -> None:
    """Train in place, going on from `checkpoint` if it exists. `loss_of` draws its batch from the step's generator."""
    fit_batches(model, loss_of, lambda steps: map(plan.rng, steps), plan, checkpoint)


def fit_batches(
    model: nn.Module,
    loss_of: Callable[[Item], Tensor],
    batches: Callable[[range], Iterable[Item]],
    plan: Plan,
    checkpoint: Path,
) -> None:
    """As `fit`, for batches that are made ahead. `batches` is given the steps that are left."""
    optimiser = Optimiser(model)
    first = _resume(model, optimiser, plan, checkpoint) if checkpoint.exists() else 0
    model.train()
    recent: list[float] = []
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as progress:
        task = progress.add_task("training", total=plan.steps, completed=first)
        for step, batch in enumerate(batches(range(first, plan.steps)), first):
            loss = loss_of(batch)
            if not loss.isfinite():
                raise TrainingError(f"the loss is {loss.item()} at step {step}; the last checkpoint is untouched")
            optimiser.step(loss, plan.rate(step))
            recent = [*recent[-99:], loss.item()]
            progress.update(task, advance=1, description=f"loss {np.mean(recent):.4f}")
            if (step + 1) % _CHECKPOINT_STEPS == 0 or step + 1 == plan.steps:
                _save(model, optimiser, plan, step + 1, checkpoint)
    model.eval()


def export_onnx(model: nn.Module, shape: tuple[int, ...], output: str, path: Path) -> None:
    """Write opset 17 with a free batch size and batch norms folded. `shape` is that of one `image`."""
    partial = path.with_name(path.name + ".partial")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the newer exporter starts at opset 18
        torch.onnx.export(
            copy.deepcopy(model).cpu().eval(),
            (torch.zeros(1, *shape),),
            str(partial),
            input_names=["image"],
            output_names=[output],
            dynamic_axes={"image": {0: "batch"}, output: {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    partial.replace(path)


def _save(model: nn.Module, optimiser: Optimiser, plan: Plan, step: int, path: Path) -> None:
    partial = path.with_name(path.name + ".partial")
    state = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
    torch.save({"format": _CHECKPOINT_FORMAT, "plan": asdict(plan), "step": step, **state}, partial)
    partial.replace(path)


def _resume(model: nn.Module, optimiser: Optimiser, plan: Plan, path: Path) -> int:
    try:
        saved = torch.load(path, "cpu", weights_only=True)
        if (saved["format"], saved["plan"]) != (_CHECKPOINT_FORMAT, asdict(plan)):
            raise TrainingError(f"{path} is from another run, {saved['plan']}; use those settings or move it away")
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
    except (EOFError, KeyError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise TrainingError(f"{path} is not a checkpoint of this network; move it away to start afresh") from error
    return saved["step"]
