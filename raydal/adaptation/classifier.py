"""Plain supervised training on the source."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Generator, Tensor

from raydal.nn.adam import Adam, Player, falling
from raydal.nn.pacing import Tick, no_tick
from raydal.nn.stacked import StackedMLP
from raydal.nn.stepping import Step
from raydal.nn.training import batches, take
from raydal.settings import Settings

CLASSIFIER_WIDTH = 128


class ClassifierSettings(Settings):
    """A classifier trained on the source alone."""

    steps: PositiveInt = 3000
    """Training steps."""
    batch: PositiveInt = 64
    """Rows in a step."""
    lr: PositiveFloat = 3e-3
    """Adam's first learning rate, which falls linearly to 0."""


def cross_entropy_slope(logits: Tensor, labels: Tensor) -> Tensor:
    """Of each member's mean loss, for (members, rows, classes) and (members, rows)."""
    # A CPU's softmax is many times faster across long rows than along short ones.
    slope = logits.mT.softmax(1)
    known = labels[:, None] == torch.arange(slope.shape[1], device=slope.device)[:, None]
    return slope.sub_(known.to(slope.dtype)).div_(labels.shape[1]).mT


def train_classifier(
    x: Tensor,
    labels: Tensor,
    classes: int,
    settings: ClassifierSettings,
    generator: Generator,
    tick: Tick = no_tick,
) -> StackedMLP:
    """ADDA's classifier, as a stack of one."""
    network = StackedMLP([x.shape[1], CLASSIFIER_WIDTH, classes], [generator]).to(x.device)
    optimiser = Adam(Player(network, settings.lr))

    def learn(rows: Tensor, rate: Tensor) -> None:
        logits, back = network.ahead(take(x, rows))
        back(cross_entropy_slope(logits, take(labels, rows)))
        optimiser.step(rate)

    step, rates = Step(learn, tick), falling(settings.lr, settings.steps, x.device)
    draws = batches(len(x), settings.batch, [generator], x.device)
    for number in tick.steps(settings.steps, network, *optimiser.state, generator):
        step(next(draws), rates[number])
    return network
