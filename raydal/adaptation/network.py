"""Train one network for both domains, which keeps the correspondence between their columns."""

import math
from functools import partial
from typing import Annotated, NamedTuple, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.constants import Networks
from raydal.nn.adam import Adam, ParameterGroup, one_cycle
from raydal.nn.checkpoints import State
from raydal.nn.discriminator import Discriminator, reverse_gradient
from raydal.nn.networks import Network, global_generators
from raydal.nn.perturb import perturb
from raydal.nn.training import minimise, stream_on
from raydal.settings import Settings

_SHORTEST_CYCLE = 20
_DISCRIMINATOR_WIDTH = 64


class NetworkSettings(Settings):
    """The members of every family that has one network for both domains."""

    steps: PositiveInt | None = None
    """Of a matched family's network. Unset, 15 passes over the source, but 400 to 3,000 steps for
    tables and 500 to 1,000 for images."""
    batch: Annotated[int, Field(ge=2)] = 64
    """Rows in a step."""
    width: PositiveInt = 128
    """Size of the built-in encoders' latent space."""
    lr: PositiveFloat = 3e-3
    """Adam's highest learning rate, in one cycle."""
    decay: NonNegativeFloat | None = None
    """Adam's weight decay. Unset, 2e-4 for images, and for tables 0.02 c with c = √min(1, columns /
    rows)."""
    perturbation: NonNegativeFloat | None = None
    """The spread of the noise on columns, or the strength of the affine maps on images. Unset,
    min(√(columns / 400), 2 c, 1.5), or 1."""
    adversary: PositiveFloat = 0.3
    """Weight of the discriminator's loss in `shared` and `own`."""

    def with_defaults_for(self, source: Tensor) -> Self:
        """These settings, with values that suit the `source` rows for the unset ones."""
        if source.ndim == 2:
            # Many columns are redundant, and few rows are soon memorised.
            crowding = math.sqrt(min(1.0, source.shape[1] / len(source)))
            spread = min(math.sqrt(source.shape[1] / 400), 2 * crowding, Networks.MOST_NOISE)
            (fewest, most), decay = Networks.TABLE_STEPS, Networks.MOST_DECAY * crowding
        else:
            (fewest, most), decay, spread = Networks.IMAGE_STEPS, 2e-4, 1.0
        steps = min(max(Networks.EPOCHS * len(source) // self.batch, fewest), most)
        suited = {"steps": steps, "decay": decay, "perturbation": spread}
        return self.model_copy(update={k: v for k, v in suited.items() if getattr(self, k) is None})


class Labelled(NamedTuple):
    x: Tensor
    labels: Tensor
    """(rows, classes) probabilities."""
    weights: Tensor
    """How often each row is drawn, relative to the others."""


def train_network(
    network: Network,
    rows: Labelled,
    settings: NetworkSettings,
    generator: Generator,
    *,
    target: Tensor | None = None,
) -> Network:
    """Fit perturbed `rows`. With a `target`, go on to align it by ADDA with a shared encoder.

    Both domains pass in one batch, so that batch norm cannot hide the shift between them.
    """
    settings, batch, device = settings.with_defaults_for(rows.x), settings.batch, rows.x.device
    steps, strength = settings.steps or 0, settings.perturbation or 0
    discriminator = Discriminator(network.width, _DISCRIMINATOR_WIDTH, [generator])
    optimiser = Adam(
        ParameterGroup(network.to(device).train(), settings.lr, settings.decay or 0),
        ParameterGroup(discriminator.to(device), settings.lr),
    )
    rate = partial(one_cycle, settings.lr, steps=max(steps, _SHORTEST_CYCLE))
    draws = torch.multinomial(rows.weights.cpu(), steps * batch, True, generator=generator)
    draws = draws.view(steps, batch).to(device)
    generator = stream_on(device, generator)
    # Images are dear, and the target's serve the discriminator alone.
    unlabelled = batch if rows.x.ndim == 2 else batch // 2

    def loss(step: int) -> Tensor:
        x = rows.x[drawn := draws[step]]
        if target is not None and step >= Networks.WARM_UP * steps:
            more = torch.randint(len(target), (unlabelled,), generator=generator, device=device)
            x = torch.cat([x, target[more]])
        z = network.encoder(perturb(x, strength, generator))
        error = F.cross_entropy(network.head(z[:batch]), rows.labels[drawn])
        if len(z) == batch:
            return error
        latents = reverse_gradient(z)[None].split(batch, dim=1)
        adversarial: Tensor = discriminator(*latents, penalty_weight=1.0)
        return error + settings.adversary * adversarial

    state: list[State] = [network, discriminator, generator, *global_generators(device)]
    minimise(loss, optimiser, steps, state=state, rate=rate)
    return network.eval()
