"""One training run: where it runs, and what feeds it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from export.train.loop import Plan, fit_batches
from export.train.networks import write_onnx

Batch = tuple[np.ndarray, ...]
Sampler = Callable[[Generator, int], Batch]


@dataclass(frozen=True)
class StagePlan(Plan):
    """Names the stage and its inputs too, so that a checkpoint is resumed only by the run that wrote it."""

    inputs: str = ""


@dataclass(frozen=True)
class Run:
    plan: Plan
    out: Path  # the ONNX file; its checkpoint is beside it, as .pt
    device: torch.device
    workers: int = 0  # processes that make batches ahead; their number changes no result

    def variety(self, most: int) -> int:
        """How many random things to draw beforehand: enough that each is used about twenty times."""
        return min(most, self.plan.steps * self.plan.batch // 20 + 1)

    def place(self, network: nn.Module) -> None:
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type == "cuda")

    def train(
        self, network: nn.Module, sampler: Sampler, loss_of: Callable[[Batch], Tensor], **others: nn.Module
    ) -> None:
        """Train in place and write the ONNX file. `others` learn and are checkpointed too, but are not exported."""

        def batches(steps: range) -> Iterator[Batch]:
            source = _Steps(sampler, self.plan)
            for parts in DataLoader(source, None, sampler=steps, num_workers=self.workers, worker_init_fn=_one_thread):
                yield tuple(part.numpy() for part in parts)  # tensors cross between processes without a copy

        model = nn.ModuleDict({"network": network, **others})
        fit_batches(model, loss_of, batches, self.plan, self.out.with_suffix(".pt"))
        write_onnx(network, self.out)


class _Steps(Dataset[Batch]):
    def __init__(self, sampler: Sampler, plan: Plan) -> None:
        self._sampler, self._plan = sampler, plan

    def __getitem__(self, step: int) -> Batch:
        return self._sampler(self._plan.rng(step), self._plan.batch)


def _one_thread(worker: int) -> None:
    cv2.setNumThreads(0)
