"""Plain supervised training on the source."""

from collections.abc import Sequence

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from raydal.nn.encoders import CNNEncoder
from raydal.nn.pacing import Tick, no_tick
from raydal.nn.stacked import StackedMLP
from raydal.nn.training import batches, descend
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


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Each member's mean loss: (members, rows, classes) and (members, rows) → (members,)."""
    return F.cross_entropy(logits.mT, labels, reduction="none").mean(1)


def _network(shape: Sequence[int], classes: int, generator: Generator) -> nn.Module:
    if len(shape) == 1:
        return StackedMLP([shape[0], CLASSIFIER_WIDTH, classes], [generator])
    encoder = CNNEncoder(shape, 2, [generator])
    head = StackedMLP([encoder.latent, CLASSIFIER_WIDTH, classes], [generator])
    return nn.Sequential(encoder, head)


def train_classifier(
    x: Tensor,
    labels: Tensor,
    classes: int,
    settings: ClassifierSettings,
    generator: Generator,
    tick: Tick = no_tick,
) -> nn.Module:
    """ADDA's classifier as a stack of one, behind its CNN encoder where `x` holds images."""
    network = _network(x.shape[1:], classes, generator).to(x.device)
    optimiser = torch.optim.Adam(network.parameters(), lr=settings.lr, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, settings.steps)
    draws = batches(len(x), settings.batch, [generator], x.device)
    for _ in tick.steps(settings.steps, network, optimiser, schedule, generator):
        rows = next(draws)
        descend(optimiser, cross_entropy(network(x[rows]), labels[rows]))
        schedule.step()
    return network
