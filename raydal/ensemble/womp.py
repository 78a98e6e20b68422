"""The worst case over maps (Gulrajani and Hashimoto 2022, section 4 and B.4).

If some member errs no more on the target than on the source, then by the triangle inequality a
predictor's target error is at most the worst of (source error + disagreement with the predictor).
"""

import functools

import numpy as np
import scipy.optimize
import scipy.stats
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Generator, Tensor

from raydal.constants import Mixing
from raydal.nn.adam import Adam, ParameterGroup, falling
from raydal.nn.checkpoints import State
from raydal.nn.stacked import StackedMLP
from raydal.nn.stepping import train_stacked
from raydal.nn.training import batches, take
from raydal.settings import Settings
from raydal.stats import CONFIDENCE

_MIXTURE_STEPS, _MIXTURE_VALUES = 20, 100_000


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


def worst_errors(
    errors: Tensor, source_rows: Tensor, target_rows: int, risk: float = 1 - CONFIDENCE
) -> Tensor:
    """The error rates that `target_rows` new rows stay below, after `errors` on `source_rows`.

    This is the exact one-sided prediction limit for a binomial count. Each fails at the `risk`.
    """
    counts = np.arange(target_rows)

    @functools.cache
    def limit(error: float, rows: float) -> int:
        if not error < 1:
            return target_rows
        chances = scipy.stats.betabinom.pmf(
            counts, target_rows, error * rows + 1, (1 - error) * rows
        )
        return int(chances.cumsum().searchsorted(1 - risk))

    return (
        torch.tensor(list(map(limit, errors.tolist(), source_rows.tolist()))).double() / target_rows
    )


def upper_limits(shares: Tensor, rows: int, risk: float) -> Tensor:
    """The Clopper–Pearson limits of `shares` that were measured on so many `rows`."""
    counts = shares.numpy() * rows
    limits = scipy.stats.beta.isf(risk, counts + 1, rows - counts)
    return torch.from_numpy(limits).nan_to_num(1.0)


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


@torch.enable_grad()
def womp_mixture(
    probabilities: Tensor, prior: Tensor, member_labels: Tensor, source_errors: Tensor
) -> Tensor:
    """Weights for models' `probabilities` that minimise a smooth WOMP + 2 KL(weights ‖ prior)."""
    rows = min(member_labels.shape[1], _MIXTURE_VALUES // probabilities.shape[2])
    probabilities, member_labels = probabilities[:, :rows], member_labels[:, :rows]
    logs = (prior / prior.sum()).log().float()

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        scores = torch.tensor(flat, dtype=torch.float32, requires_grad=True)
        weights = scores.softmax(0)
        mixed = torch.tensordot(weights, probabilities, 1) + 1e-9
        votes = (mixed.T.log() / Mixing.VOTE_TEMPERATURE).softmax(0)
        risks = source_errors + 1 - votes.gather(0, member_labels).mean(1)
        worst = Mixing.MAX_TEMPERATURE * (risks / Mixing.MAX_TEMPERATURE).logsumexp(0)
        value = worst + Mixing.PULL * weights @ (scores.log_softmax(0) - logs)
        return float(value.detach()), torch.autograd.grad(value, scores)[0].double().numpy()

    if not len(member_labels):
        return logs.exp()
    found = scipy.optimize.minimize(
        loss, logs.double().numpy(), jac=True, options={"maxiter": _MIXTURE_STEPS, "gtol": 1e-4}
    )
    return torch.from_numpy(found.x).float().softmax(0)
