"""The worst case over maps (Gulrajani and Hashimoto 2022, section 4 and B.4).

If some member errs no more on the target than on the source, then by the triangle inequality a
predictor's target error is at most the worst of (source error + disagreement with the predictor).
"""

import functools
import math

import numpy as np
import scipy.stats
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Generator, Tensor

from raydal.constants import CONFIDENCE, Mixing
from raydal.nn.adam import Adam, ParameterGroup, falling
from raydal.nn.checkpoints import State
from raydal.nn.stacked import StackedMLP
from raydal.nn.stepping import train_stacked
from raydal.nn.training import batches, minimise, take
from raydal.settings import Settings

_MIXTURE_STEPS, _MIXTURE_LR, _MIXTURE_VALUES = 60, 0.1, 100_000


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
    calibrate: bool = False
    """Whether its confidence is lowered to suit the valid members that it was not trained on."""


def womp(predicted: Tensor, member_labels: Tensor, source_errors: Tensor) -> float:
    """max over members of source error + disagreement, in 0–1 loss.

    `predicted` is (rows,), `member_labels` (members, rows) and `source_errors` (members,) rates.
    """
    return float((source_errors + (member_labels != predicted).double().mean(1)).max())


def worst_errors(errors: Tensor, source_rows: Tensor, target_rows: int) -> Tensor:
    """The error rates that `target_rows` new rows stay below, after `errors` on `source_rows`.

    This is the exact one-sided prediction limit for a binomial count. Only the one member that
    preserves labels has to be within it, so there is no correction for the number of members.
    """
    counts = np.arange(target_rows)

    @functools.cache
    def limit(error: float, rows: float) -> int:
        if not error < 1:
            return target_rows
        chances = scipy.stats.betabinom.pmf(
            counts, target_rows, error * rows + 1, (1 - error) * rows
        )
        return int(chances.cumsum().searchsorted(CONFIDENCE))

    return (
        torch.tensor(list(map(limit, errors.tolist(), source_rows.tolist()))).double() / target_rows
    )


def accuracy_floor(predicted: Tensor, member_labels: Tensor, worst_errors: Tensor) -> float:
    """1 − WOMP, with the sampling error of the source errors counted in."""
    return max(0.0, 1 - womp(predicted, member_labels, worst_errors))


def train_womp(
    x: Tensor,
    probabilities: Tensor,
    settings: WompSettings,
    generator: Generator,
) -> StackedMLP:
    """Minimise the worst cross-entropy over the members' `probabilities` for the rows `x`."""
    widths = [x[0].numel(), settings.width, probabilities.shape[2]]
    network = StackedMLP(widths, [generator]).to(x.device)
    optimiser = Adam(ParameterGroup(network, settings.lr))
    x, by_row = x.flatten(1), probabilities.transpose(0, 1).contiguous()

    def learn(rows: Tensor, rate: Tensor) -> None:
        logits, backward = network.manual_forward(take(x, rows))
        votes, logs = take(by_row, rows[0]), logits.mT.log_softmax(1).mT
        worst = (votes * logs[0, :, None]).sum(0).sum(1).argmin(0, keepdim=True)
        backward(logs.exp_().sub_(votes.index_select(1, worst)[:, 0]).div_(settings.batch))
        optimiser.step(rate)

    rates = falling(settings.lr, settings.steps, x.device)
    draws = batches(len(x), settings.batch, [generator], x.device)
    state: list[State] = [network, *optimiser.state, generator]
    train_stacked(
        learn, lambda step: (next(draws), rates[step * settings.anneal]), settings.steps, state
    )
    return network


def womp_mixture(probabilities: Tensor, member_labels: Tensor, source_errors: Tensor) -> Tensor:
    """Weights for models' `probabilities` that minimise a smooth WOMP + 2 KL(weights ‖ equal)."""
    rows = _MIXTURE_VALUES // probabilities.shape[2]
    probabilities, member_labels = probabilities[:, :rows], member_labels[:, :rows]
    scores = torch.zeros(len(probabilities), requires_grad=True)

    def loss(step: int) -> Tensor:
        weights = scores.softmax(0)
        mixed = torch.tensordot(weights, probabilities, 1) + 1e-9
        votes = (mixed.log() / Mixing.VOTE_TEMPERATURE).softmax(1)
        risks = source_errors + 1 - votes.T.gather(0, member_labels).mean(1)
        worst = Mixing.MAX_TEMPERATURE * (risks / Mixing.MAX_TEMPERATURE).logsumexp(0)
        return worst + Mixing.PULL * weights @ (weights * len(weights)).log()

    steps = _MIXTURE_STEPS if len(member_labels) else 0
    minimise(loss, torch.optim.Adam([scores], _MIXTURE_LR), steps)
    return scores.detach().softmax(0)


def sample_margin(rows: int) -> float:
    """Hoeffding's bound, at confidence 0.999, on the error of a share among `rows` random rows."""
    return math.sqrt(math.log(1000) / (2 * rows))
