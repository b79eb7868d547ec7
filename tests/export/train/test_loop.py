import pytest

pytest.importorskip("torch")

import torch
from torch import nn

from export.train.loop import Plan, TrainingError, fit

PLAN = Plan(steps=300, batch=16, peak_rate=0.03)


def run(checkpoint, plan=PLAN, stop_after=None, scale=1.0):
    """Teach a layer to reverse its input. Returns the layer and each step's loss."""
    torch.manual_seed(0)
    layer, losses = nn.Linear(16, 16), []

    def loss_of(rng):
        if len(losses) == stop_after:
            raise KeyboardInterrupt
        x = torch.from_numpy(rng.standard_normal((plan.batch, 16), "float32"))
        loss = (layer(x) - x.flip(1)).square().mean() * scale
        losses.append(loss.item())
        return loss

    fit(layer, loss_of, plan, checkpoint)
    return layer, losses


def test_an_interrupted_run_ends_with_the_same_weights(tmp_path):
    whole, losses = run(tmp_path / "whole.pt")
    assert losses[-1] < losses[0] / 100
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut.pt", stop_after=270)
    resumed, rest = run(tmp_path / "cut.pt")
    assert rest == losses[250:]
    assert torch.equal(resumed.weight, whole.weight)


def test_another_runs_checkpoint_is_refused_and_kept(tmp_path):
    run(tmp_path / "run.pt", Plan(steps=2, batch=4))
    saved = (tmp_path / "run.pt").read_bytes()
    with pytest.raises(TrainingError, match="another run"):
        run(tmp_path / "run.pt")
    assert (tmp_path / "run.pt").read_bytes() == saved
    (tmp_path / "run.pt").write_bytes(saved[:100])
    with pytest.raises(TrainingError, match="not a checkpoint"):
        run(tmp_path / "run.pt")


def test_divergence_stops_the_run(tmp_path):
    with pytest.raises(TrainingError, match="nan at step 0"):
        run(tmp_path / "run.pt", scale=float("nan"))
