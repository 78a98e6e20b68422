"""Train a perceptron with one hidden layer: on labels, or on the worst case of several votes."""

import torch
from torch import Generator, Tensor

from raydal.nn.adam import Adam, ParameterGroup, falling
from raydal.nn.checkpoints import State
from raydal.nn.settings import ClassifierSettings, WompSettings
from raydal.nn.stacked import StackedMLP
from raydal.nn.stepping import train_stacked
from raydal.nn.training import batches, take

CLASSIFIER_WIDTH = 128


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


def train_womp(
    x: Tensor,
    probabilities: Tensor,
    settings: WompSettings,
    generator: Generator,
) -> StackedMLP:
    """Minimise the worst cross-entropy to (members, rows, classes) `probabilities` on rows `x`."""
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
