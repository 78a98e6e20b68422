"""The mapper of Gulrajani and Hashimoto (2022), B.1: linear maps trained against discriminators."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Generator, Tensor

from raydal.certify.mappers import Mapper
from raydal.certify.moments import Candidates
from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.checkpoints import State
from raydal.nn.discriminator import ADAM_BETAS, Discriminator
from raydal.nn.divergence import DivergenceSettings, divergence
from raydal.nn.encoders import OrthogonalEncoder
from raydal.nn.orthogonal import polar
from raydal.nn.stepping import train_stacked
from raydal.nn.training import batches, stream, take
from raydal.settings import Settings
from raydal.tensors import Tensors


class Game(Settings):
    """How maps are trained against their discriminators. The defaults are the paper's."""

    steps: PositiveInt = 8000
    """Training steps."""
    batch: PositiveInt = 512
    """Rows of each sample in a step."""
    width: PositiveInt = 512
    """Width of the discriminator's two hidden layers."""
    lr: PositiveFloat = 1e-3
    """Adam's learning rate for the map."""
    discriminator_lr: PositiveFloat = 1e-3
    """Adam's learning rate for the discriminator."""
    discriminator_decay: NonNegativeFloat = 1e-5
    """Adam's weight decay for the discriminator."""
    gradient_penalty: NonNegativeFloat = 1.0
    """Weight of the discriminator's gradient penalty."""
    average_decay: Annotated[float, Field(ge=0, lt=1)] = 0.999
    """Decay of each map's moving average."""

    def train(
        self, a: Tensor, b: Tensor, generators: Sequence[Generator], starts: Tensor | None = None
    ) -> Tensor:
        """The moving average of a map for each generator, from `starts` or from random ones."""
        dim = a.shape[1]
        maps = OrthogonalEncoder(dim, dim, generators).to(a.device)
        if starts is not None:
            maps.weight.data.copy_(starts.mT)
        discriminator = Discriminator(dim, self.width, generators).to(a.device)
        optimiser = Adam(
            ParameterGroup(maps, self.lr),
            ParameterGroup(discriminator, self.discriminator_lr, self.discriminator_decay),
            betas=ADAM_BETAS,
        )
        average = maps.weight.detach().clone()

        def learn(a_rows: Tensor, b_rows: Tensor) -> None:
            mapped, backward = maps.manual_forward(take(a, a_rows))
            x = torch.cat([take(b, b_rows), mapped], dim=1)
            gradient = discriminator.manual_backward(x, self.gradient_penalty, inputs=True)
            backward(-gradient[:, self.batch :])
            optimiser.step()
            average.lerp_(maps.weight, 1 - self.average_decay)

        draws = [batches(len(x), self.batch, generators, a.device) for x in (a, b)]
        state: list[State] = [maps, discriminator, average, *optimiser.state, *generators]
        train_stacked(learn, lambda _: [next(draw) for draw in draws], self.steps, state)
        return average.mT


class AdversarialMapper(Game, Mapper):
    """Restarts ranked by their divergence, and the mean of the best. The defaults are the paper's.

    With `copies`, the restarts may be brief, since the best of them go on alone. Copies of the
    winner are then refined in both directions: their mean cancels the noise of their games.
    """

    top_share: Annotated[float, Field(gt=0, le=1)] = 12 / 128
    """The share of the restarts that is kept: 12 of 128."""
    divergence: DivergenceSettings = DivergenceSettings()
    copies: NonNegativeInt = 0
    """Of the winner, in each direction. 0 averages the kept restarts as they are."""
    refine: Game = Game(
        steps=4000, batch=256, width=128, lr=1e-2, discriminator_lr=4e-3, gradient_penalty=0
    )
    """A map that moves this much teaches its discriminator where the samples' density is steep."""

    def rough(self, dim: int) -> Self:
        return self.model_copy(update={"copies": min(1, self.copies)})

    @property
    def restart_steps(self) -> int:
        return self.steps + self.divergence.steps

    @property
    def finish_steps(self) -> int:
        return self.restart_steps + 2 * self.refine.steps if self.copies else 1

    def values(self, dim: int) -> int:
        return Discriminator.values(dim, self.width, self.batch)

    def restart(
        self, a: Tensor, b: Tensor, generators: Sequence[Generator], starts: Tensor | None = None
    ) -> Candidates:
        maps, fixed = self.train(a, b, generators, starts), b.expand(len(generators), *b.shape)
        return Candidates(maps, -divergence(fixed, a @ maps.mT, self.divergence, generators))

    def finish(
        self,
        a: Tensor,
        b: Tensor,
        found: Candidates,
        orthogonal: bool,
        generator: Generator,
        prepared: Tensors | None = None,
    ) -> Tensor:
        kept = _finite(found)[: math.ceil(self.top_share * len(found.maps))]
        if self.copies and len(kept):
            kept = _finite(self.restart(a, b, _streams(len(kept), generator), kept))
        if self.copies and len(kept):
            there = self.refine.train(a, b, _streams(self.copies, generator), kept[0])
            back = self.refine.train(b, a, _streams(self.copies, generator), kept[0].T)
            kept = torch.cat([there, back.mT])
        mean = kept.double().mean(0)
        return polar(mean) if mean.isfinite().all() else mean


def _finite(found: Candidates) -> Tensor:
    """The maps that did not diverge, best first."""
    return found.take(found.finite()).ranked().maps


def _streams(count: int, generator: Generator) -> list[Generator]:
    return list(map(stream, torch.randint(1 << 62, (count,), generator=generator).tolist()))
