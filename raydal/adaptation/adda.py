"""ADDA as in B.2: two separate encoders, a classifier and a discriminator, trained jointly."""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Generator, Tensor, nn

from raydal.adaptation.classifier import CLASSIFIER_WIDTH, cross_entropy
from raydal.nn.discriminator import ADAM_BETAS, Discriminator, reverse_gradient
from raydal.nn.encoders import CNNEncoder, Encoder, MLPEncoder, OrthogonalEncoder
from raydal.nn.pacing import Tick, no_tick
from raydal.nn.stacked import StackedMLP
from raydal.nn.training import batches, descend
from raydal.settings import Settings


class AddaSettings(Settings):
    """The adversarial game, for any encoder."""

    steps: NonNegativeInt
    """Training steps."""
    batch: PositiveInt = 512
    """Rows of each domain in a step."""
    encoder_lr: PositiveFloat
    """Adam's learning rate for both encoders."""
    classifier_lr: PositiveFloat
    """Adam's learning rate for the classifier."""
    discriminator_lr: PositiveFloat
    """Adam's learning rate for the discriminator."""
    discriminator_width: PositiveInt = 512
    """Width of the discriminator's two hidden layers."""
    gradient_penalty: NonNegativeFloat
    """Weight of the discriminator's gradient penalty."""
    classifier_decay: NonNegativeFloat = 0.0
    """Adam's weight decay for the classifier."""
    discriminator_decay: NonNegativeFloat = 0.0
    """Adam's weight decay for the discriminator."""

    def encoder(self, shape: Sequence[int], generators: Sequence[Generator]) -> Encoder:
        """Fresh encoders for rows of this shape, one a generator."""
        raise NotImplementedError


class VectorSettings(AddaSettings):
    """ADDA on each domain's own principal components, randomly rotated."""

    dim: PositiveInt = 128
    """The most principal components to keep."""
    whiten: bool = True
    """Whether the components are scaled to unit variance."""
    latent: PositiveInt = 64
    """Size of the latent space."""


class OrthogonalSettings(VectorSettings):
    def encoder(self, shape: Sequence[int], generators: Sequence[Generator]) -> Encoder:
        return OrthogonalEncoder(shape[0], min(self.latent, shape[0]), generators)


class MLPSettings(VectorSettings):
    def encoder(self, shape: Sequence[int], generators: Sequence[Generator]) -> Encoder:
        return MLPEncoder(shape[0], self.latent, generators)


class CNNSettings(AddaSettings):
    """ADDA on pixels."""

    layers: PositiveInt = 2
    """Convolutional layers."""
    reframe: bool = False
    """Whether the target's images are first zoomed and shifted to be framed like the source's."""

    def encoder(self, shape: Sequence[int], generators: Sequence[Generator]) -> Encoder:
        return CNNEncoder(shape, self.layers, generators)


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

    def forward(self, source: Tensor, labels: Tensor, target: Tensor) -> Tensor:
        """Each member's loss. Its gradient moves every player in its own direction."""
        z_source, z_target = self.source_encoder(source), self.target_encoder(target)
        game: Tensor = self.discriminator(
            reverse_gradient(z_source), reverse_gradient(z_target), self.gradient_penalty
        )
        penalties = self.source_encoder.penalty() + self.target_encoder.penalty()
        return cross_entropy(self.classifier(z_source), labels) + game + penalties


def train_adda(
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    classes: int,
    settings: AddaSettings,
    generators: Sequence[Generator],
    tick: Tick = no_tick,
) -> Adda:
    """Train one member a generator. `source` and `target` are (rows, ...), alike past the rows."""
    model = Adda(source.shape[1:], classes, settings, generators).to(source.device)
    encoders = nn.ModuleList([model.source_encoder, model.target_encoder])
    players = [
        (encoders, settings.encoder_lr, 0.0),
        (model.classifier, settings.classifier_lr, settings.classifier_decay),
        (model.discriminator, settings.discriminator_lr, settings.discriminator_decay),
    ]
    optimiser = torch.optim.Adam(
        [{"params": p.parameters(), "lr": lr, "weight_decay": decay} for p, lr, decay in players],
        betas=ADAM_BETAS,
        fused=True,
    )
    source_rows = batches(len(source), settings.batch, generators, source.device)
    target_rows = batches(len(target), settings.batch, generators, source.device)
    for _ in tick.steps(settings.steps, model, optimiser, *generators):
        rows = next(source_rows)
        descend(optimiser, model(source[rows], labels[rows], target[next(target_rows)]))
    return model
