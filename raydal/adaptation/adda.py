"""ADDA as in B.2: two separate encoders, a classifier and a discriminator, trained jointly."""

import math
from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Generator, Tensor, nn

from raydal.adaptation.classifier import CLASSIFIER_WIDTH, cross_entropy_gradient
from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.checkpoints import State
from raydal.nn.discriminator import ADAM_BETAS, Discriminator
from raydal.nn.encoders import Encoder
from raydal.nn.stacked import StackedMLP
from raydal.nn.stepping import train_stacked
from raydal.nn.training import batches, take
from raydal.settings import Settings


class AddaSettings(Settings):
    """The settings of ADDA, for any encoder."""

    steps: NonNegativeInt
    """Training steps."""
    batch: PositiveInt = 512
    """Rows of each domain in a step."""
    encoder_lr: PositiveFloat
    """Adam's learning rate for both encoders."""
    classifier_lr: PositiveFloat
    """Adam's learning rate for the classifier."""
    discriminator_lr: PositiveFloat = 1e-3
    """Adam's learning rate for the discriminator."""
    discriminator_width: PositiveInt = 512
    """Width of the discriminator's two hidden layers."""
    gradient_penalty: NonNegativeFloat = 10.0
    """Weight of the discriminator's gradient penalty."""
    classifier_decay: NonNegativeFloat = 0.0
    """Adam's weight decay for the classifier."""
    discriminator_decay: NonNegativeFloat = 0.0
    """Adam's weight decay for the discriminator."""

    def encoder(self, shape: Sequence[int], generators: Sequence[Generator]) -> Encoder:
        """Fresh encoders for rows of this shape, one a generator."""
        raise NotImplementedError

    def values(self, shape: Sequence[int]) -> int:
        """About how many numbers a member's step touches."""
        encoder = self.encoder(shape, [Generator()])
        weights = 2 * sum(map(torch.numel, encoder.parameters()))
        own = 4 * (weights + encoder.latent * CLASSIFIER_WIDTH + self.batch * math.prod(shape))
        return own + Discriminator.values(encoder.latent, self.discriminator_width, self.batch)


class VectorSettings(AddaSettings):
    """ADDA on each domain's own principal components, randomly rotated."""

    dim: PositiveInt = 128
    """The most principal components to keep."""
    whiten: bool = True
    """Whether the components are scaled to unit variance."""
    latent: PositiveInt = 64
    """Size of the latent space."""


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
        self.source_encoder = settings.encoder(shape, generators)
        self.target_encoder = settings.encoder(shape, generators)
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
    encoders = nn.ModuleList([model.source_encoder, model.target_encoder])
    optimiser = Adam(
        ParameterGroup(encoders, settings.encoder_lr),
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
