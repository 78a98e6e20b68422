"""The two mappers. Each runs independent restarts, and then makes one map of their results.

A map T carries the rows of `a` onto those of `b`: a · Tᵀ is distributed as `b`.
"""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Generator, Tensor

from raydal.identifiability.likelihood import refine
from raydal.identifiability.moments import Candidates, Landscape
from raydal.nn.adam import Adam, Player
from raydal.nn.discriminator import ADAM_BETAS, Discriminator
from raydal.nn.divergence import DivergenceSettings, divergence
from raydal.nn.encoders import OrthogonalEncoder
from raydal.nn.orthogonal import polar
from raydal.nn.pacing import Tick, no_tick
from raydal.nn.stepping import Step
from raydal.nn.training import batches, take
from raydal.settings import Settings

_CHEAP_DIM = 16
"""On MNIST at 32, a second mixture doubles the refinement and takes 6% off the error."""


class MomentMapper(Settings):
    """Match third moments, search around the best match, and refine it by likelihood."""

    steps: PositiveInt = 30
    """The most steps of a climb."""
    mixtures: NonNegativeInt | None = None
    """Fitted to each sample for the refinement; 0 leaves it out. Unset, 2 if that is cheap."""

    @property
    def restart_ticks(self) -> int:
        return 1

    def values(self, dim: int) -> int:
        """How many numbers a restart touches in a step. The moments are shared."""
        return 4 * dim**2

    def restart(
        self, a: Tensor, b: Tensor, generators: Sequence[Generator], tick: Tick = no_tick
    ) -> Candidates:
        landscape = Landscape(a, b)
        return landscape.climb(landscape.starts(generators), self.steps)

    def finish(
        self,
        a: Tensor,
        b: Tensor,
        found: Candidates,
        orthogonal: bool,
        generator: Generator,
        tick: Tick = no_tick,
    ) -> Tensor:
        landscape = Landscape(a, b)
        found = landscape.search(found, self.steps, generator)
        if self.mixtures == 0:
            return found.maps[0]
        finalists = landscape.finalists(found, generator)
        mixtures = self.mixtures or (2 if a.shape[1] <= _CHEAP_DIM else 1)
        return refine(a, b, finalists, mixtures, orthogonal, generator, tick)


class AdversarialMapper(Settings):
    """The mapper of Gulrajani and Hashimoto (2022), B.1. The defaults are the paper's."""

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
    top_share: Annotated[float, Field(gt=0, le=1)] = 12 / 128
    """The share of the restarts that is averaged: 12 of 128."""
    divergence: DivergenceSettings = DivergenceSettings()

    @property
    def restart_ticks(self) -> int:
        return self.steps + self.divergence.steps

    def values(self, dim: int) -> int:
        return Discriminator.values(dim, self.width, self.batch)

    def restart(
        self, a: Tensor, b: Tensor, generators: Sequence[Generator], tick: Tick = no_tick
    ) -> Candidates:
        dim = a.shape[1]
        maps = OrthogonalEncoder(dim, dim, generators).to(a.device)
        discriminator = Discriminator(dim, self.width, generators).to(a.device)
        optimiser = Adam(
            Player(maps, self.lr),
            Player(discriminator, self.discriminator_lr, self.discriminator_decay),
            betas=ADAM_BETAS,
        )
        average = maps.weight.detach().clone()

        def learn(a_rows: Tensor, b_rows: Tensor) -> None:
            mapped, back = maps.ahead(take(a, a_rows))
            x = torch.cat([take(b, b_rows), mapped], dim=1)
            back(-discriminator.back(x, self.gradient_penalty, inputs=True)[:, self.batch :])
            optimiser.step()
            average.lerp_(maps.weight, 1 - self.average_decay)

        step = Step(learn, tick)
        a_rows, b_rows = (batches(len(x), self.batch, generators, a.device) for x in (a, b))
        for _ in tick.steps(
            self.steps, maps, discriminator, average, *optimiser.state, *generators
        ):
            step(next(a_rows), next(b_rows))
        fixed = b.expand(len(generators), *b.shape)
        scores = -divergence(fixed, a @ average, self.divergence, generators, tick)
        return Candidates(average.mT, scores)

    def finish(
        self,
        a: Tensor,
        b: Tensor,
        found: Candidates,
        orthogonal: bool,
        generator: Generator,
        tick: Tick = no_tick,
    ) -> Tensor:
        count = math.ceil(self.top_share * len(found.maps))
        top = found.take(found.finite()).ranked().maps[:count]
        mean = top.double().mean(0)
        return polar(mean) if mean.isfinite().all() else mean


Mapper = MomentMapper | AdversarialMapper
