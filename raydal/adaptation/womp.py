"""The worst case over maps (Gulrajani and Hashimoto 2022, section 4 and B.4).

If some member errs no more on the target than on the source, then by the triangle inequality a
predictor's target error is at most the worst of (source error + disagreement with the predictor).
"""

import numpy as np
import scipy.stats
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Generator, Tensor

from raydal.nn.stacked import StackedMLP
from raydal.nn.training import Tick, batches, descend, no_tick
from raydal.settings import Settings

CONFIDENCE = 0.95


class WompSettings(Settings):
    """The WOMP-trained predictor. The defaults are the paper's."""

    steps: PositiveInt = 10_000
    """Training steps."""
    batch: PositiveInt = 512
    """Rows in a step."""
    width: PositiveInt = 512
    """Width of the hidden layer."""
    lr: PositiveFloat = 1e-3
    """Adam's learning rate."""
    anneal: bool = False
    """Whether that falls linearly to 0."""


def womp(predicted: Tensor, member_labels: Tensor, source_errors: Tensor) -> float:
    """max over members of source error + disagreement, in 0–1 loss.

    `predicted` is (rows,), `member_labels` (members, rows) and `source_errors` (members,) rates.
    """
    return float((source_errors + (member_labels != predicted).double().mean(1)).max())


def worst_errors(errors: Tensor, source_rows: int, target_rows: int) -> Tensor:
    """The error rate that `target_rows` new rows stay below, after `errors` in `source_rows`.

    This is the exact one-sided prediction limit for a binomial count. Only the one member that
    preserves labels has to be within it, so there is no correction for the number of members.
    """
    counts = np.arange(target_rows)

    def limit(wrong: int) -> int:
        if wrong == source_rows:
            return target_rows
        chances = scipy.stats.betabinom.pmf(counts, target_rows, wrong + 1, source_rows - wrong)
        return int(chances.cumsum().searchsorted(CONFIDENCE))

    return torch.tensor([limit(wrong) for wrong in errors.tolist()]).double() / target_rows


def accuracy_floor(predicted: Tensor, member_labels: Tensor, worst_errors: Tensor) -> float:
    """1 − WOMP, with the sampling error of the source errors counted in."""
    return max(0.0, 1 - womp(predicted, member_labels, worst_errors))


def train_womp(
    x: Tensor,
    probabilities: Tensor,
    settings: WompSettings,
    generator: Generator,
    tick: Tick = no_tick,
) -> StackedMLP:
    """Minimise the worst cross-entropy over the members' `probabilities` for the rows `x`."""
    widths = [x[0].numel(), settings.width, probabilities.shape[2]]
    network = StackedMLP(widths, [generator]).to(x.device)
    optimiser = torch.optim.Adam(network.parameters(), lr=settings.lr, fused=True)
    last_factor = 0.0 if settings.anneal else 1.0
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, last_factor, settings.steps)
    draws = batches(len(x), settings.batch, [generator], x.device)
    for _ in range(settings.steps):
        rows = next(draws)
        losses = -(probabilities[:, rows[0]] * network(x[rows]).log_softmax(2)).sum(2).mean(1)
        descend(optimiser, losses.max())
        schedule.step()
        tick()
    return network
