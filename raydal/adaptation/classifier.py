"""Plain supervised training on the source."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Generator, Tensor

from raydal.nn.adam import Adam, ParameterGroup, falling
from raydal.nn.checkpoints import State
from raydal.nn.stacked import StackedMLP
from raydal.nn.stepping import train_stacked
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


def cross_entropy_gradient(logits: Tensor, labels: Tensor) -> Tensor:
    """The gradient of each member's mean loss in its (members, rows, classes) `logits`."""
    # A CPU's softmax is many times faster across long rows than along short ones.
    gradient = logits.mT.softmax(1)
    known = labels[:, None] == torch.arange(gradient.shape[1], device=gradient.device)[:, None]
    return gradient.sub_(known.to(gradient.dtype)).div_(labels.shape[1]).mT


def train_classifier(
    x: Tensor,
    labels: Tensor,
    classes: int,
    settings: ClassifierSettings,
    generator: Generator,
) -> StackedMLP:
    """ADDA's classifier trained on `x` alone, as a stacked model with one member."""
    network = StackedMLP([x.shape[1], CLASSIFIER_WIDTH, classes], [generator]).to(x.device)
    optimiser = Adam(ParameterGroup(network, settings.lr))

    def learn(rows: Tensor, rate: Tensor) -> None:
        logits, backward = network.manual_forward(take(x, rows))
        backward(cross_entropy_gradient(logits, take(labels, rows)))
        optimiser.step(rate)

    rates = falling(settings.lr, settings.steps, x.device)
    draws = batches(len(x), settings.batch, [generator], x.device)
    state: list[State] = [network, *optimiser.state, generator]
    train_stacked(learn, lambda step: (next(draws), rates[step]), settings.steps, state)
    return network
