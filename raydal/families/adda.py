"""ADDA as in Gulrajani and Hashimoto (2022), B.2.

Two separate encoders, a classifier and a discriminator are trained jointly.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Generator, Tensor, nn

from raydal.families import components
from raydal.families.contract import Domain, Group, Plan, TrainingData
from raydal.families.problem import Problem
from raydal.families.settings import AddaSettings, CNNSettings, MLPSettings, VectorSettings
from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.checkpoints import State
from raydal.nn.classifier import CLASSIFIER_WIDTH, cross_entropy_gradient
from raydal.nn.devices import on_device
from raydal.nn.discriminator import ADAM_BETAS, Discriminator
from raydal.nn.encoders import CNNEncoder, Encoder, MLPEncoder, OrthogonalEncoder
from raydal.nn.stacked import StackedMLP
from raydal.nn.stepping import train_stacked
from raydal.nn.training import batches, infer, stream, take


def adda_plan(problem: Problem, settings: AddaSettings) -> Plan:
    """The plan of an `AddaFamily`, whose members train in groups as one stacked model."""
    if isinstance(settings, VectorSettings):
        view = components.rotated(problem, settings)
    else:
        assert isinstance(settings, CNNSettings)
        view = problem.reframed() if settings.reframe else problem.as_given()
    values = values_a_step(settings, view.source.shape[1:])
    return Plan(view, partial(_fit, settings), steps=settings.steps, values=values)


def encoders(
    settings: AddaSettings, shape: Sequence[int], generators: Sequence[Generator]
) -> Encoder:
    """Fresh encoders of the settings' kind for rows of this shape, one for each generator."""
    if isinstance(settings, CNNSettings):
        return CNNEncoder(shape, settings.layers, generators)
    assert isinstance(settings, VectorSettings)
    if isinstance(settings, MLPSettings):
        return MLPEncoder(shape[0], settings.latent, generators)
    return OrthogonalEncoder(shape[0], min(settings.latent, shape[0]), generators)


def values_a_step(settings: AddaSettings, shape: Sequence[int]) -> int:
    """About how many numbers one member's step touches."""
    encoder = encoders(settings, shape, [Generator()])
    weights = 2 * sum(map(torch.numel, encoder.parameters()))
    own = 4 * (weights + encoder.latent * CLASSIFIER_WIDTH + settings.batch * math.prod(shape))
    return own + Discriminator.values(encoder.latent, settings.discriminator_width, settings.batch)


class Adda(nn.Module):
    """A group of members. No two members, and no member's two encoders, share a start."""

    def __init__(
        self,
        shape: Sequence[int],
        classes: int,
        settings: AddaSettings,
        generators: Sequence[Generator],
    ) -> None:
        super().__init__()
        self.source_encoder = encoders(settings, shape, generators)
        self.target_encoder = encoders(settings, shape, generators)
        latent = self.source_encoder.latent
        self.classifier = StackedMLP([latent, CLASSIFIER_WIDTH, classes], generators)
        self.discriminator = Discriminator(latent, settings.discriminator_width, generators)
        self.gradient_penalty = settings.gradient_penalty

    def manual_backward(self, source: Tensor, labels: Tensor, target: Tensor) -> None:
        """Set all gradients. The encoders maximise the discriminator's loss."""
        z_source, source_backward = self.source_encoder.manual_forward(source)
        z_target, target_backward = self.target_encoder.manual_forward(target)
        logits, classifier_backward = self.classifier.manual_forward(z_source, inputs=True)
        z = torch.cat([z_source, z_target], dim=1)
        game = self.discriminator.manual_backward(z, self.gradient_penalty, inputs=True)
        source_game, target_game = game.chunk(2, dim=1)
        source_backward(
            classifier_backward(cross_entropy_gradient(logits, labels)).sub_(source_game)
        )
        target_backward(-target_game)


def train_adda(
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    classes: int,
    settings: AddaSettings,
    generators: Sequence[Generator],
) -> Adda:
    """Train one member a generator. `source` and `target` are (rows, ...), alike past the rows."""
    model = Adda(source.shape[1:], classes, settings, generators).to(source.device)
    both = nn.ModuleList([model.source_encoder, model.target_encoder])
    optimiser = Adam(
        ParameterGroup(both, settings.encoder_lr),
        ParameterGroup(model.classifier, settings.classifier_lr, settings.classifier_decay),
        ParameterGroup(
            model.discriminator, settings.discriminator_lr, settings.discriminator_decay
        ),
        betas=ADAM_BETAS,
    )

    def learn(rows: Tensor, target_rows: Tensor) -> None:
        model.manual_backward(take(source, rows), take(labels, rows), take(target, target_rows))
        optimiser.step()

    draws = [batches(len(x), settings.batch, generators, x.device) for x in (source, target)]
    state: list[State] = [model, *optimiser.state, *generators]
    train_stacked(learn, lambda _: [next(draw) for draw in draws], settings.steps, state)
    return model


def _fit(settings: AddaSettings, data: TrainingData, seeds: Sequence[int]) -> Group:
    source, labels, target = map(on_device, (data.source, data.labels, data.target))
    generators = [stream(seed) for seed in seeds]
    model = train_adda(source, labels, target, len(data.task.classes), settings, generators)
    return _AddaGroup(model, len(seeds))


@dataclass(frozen=True)
class _AddaGroup(Group):
    model: Adda
    members: int

    def _encoder(self, domain: Domain) -> nn.Module:
        return self.model.source_encoder if domain == "source" else self.model.target_encoder

    def scores(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        network = nn.Sequential(self._encoder(domain), self.model.classifier)
        return infer(network, on_device(x), self.members).numpy(force=True)

    def latents(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        return infer(self._encoder(domain), on_device(x), self.members).numpy(force=True)
