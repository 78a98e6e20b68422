"""The mappers. Each runs independent restarts, and then makes one map of their results.

A map T carries the rows of `a` onto those of `b`: a · Tᵀ is distributed as `b`.
"""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Generator, Tensor

from raydal.identifiability.likelihood import refine
from raydal.identifiability.moments import Candidates, MomentObjective
from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.checkpoints import State
from raydal.nn.discriminator import ADAM_BETAS, Discriminator
from raydal.nn.divergence import DivergenceSettings, divergence
from raydal.nn.encoders import OrthogonalEncoder
from raydal.nn.orthogonal import polar
from raydal.nn.stepping import train_stacked
from raydal.nn.training import batches, take
from raydal.settings import Settings

_CHEAP_DIM = 16
"""On MNIST at 32, a second mixture doubles the refinement and takes 6% off the error."""


class Mapper(Settings):
    """MAP, with its settings as fields. A subclass needs only `restart`."""

    def restart(self, a: Tensor, b: Tensor, generators: Sequence[Generator]) -> Candidates:
        """One map and its score for each generator. `a` and `b` are whitened, (rows, d)."""
        raise NotImplementedError

    def finish(
        self, a: Tensor, b: Tensor, found: Candidates, orthogonal: bool, generator: Generator
    ) -> Tensor:
        """One (d, d) map from all restarts' results. It is orthogonal if `orthogonal` is true."""
        return found.ranked().maps[0]

    @property
    def restart_steps(self) -> int:
        """The training steps that `restart` reports."""
        return 1

    def values(self, dim: int) -> int:
        """About how many numbers one restart touches in a step, which sizes the groups."""
        return 4 * dim**2


class MomentMapper(Mapper):
    """Match third moments, search around the best match, and refine it by likelihood."""

    steps: PositiveInt = 30
    """The most steps of an ascent."""
    mixtures: NonNegativeInt | None = None
    """Fitted to each sample for the refinement; 0 leaves it out. Unset, 2 if that is cheap."""

    def restart(self, a: Tensor, b: Tensor, generators: Sequence[Generator]) -> Candidates:
        objective = MomentObjective(a, b)
        return objective.ascend(objective.starts(generators), self.steps)

    def finish(
        self, a: Tensor, b: Tensor, found: Candidates, orthogonal: bool, generator: Generator
    ) -> Tensor:
        objective = MomentObjective(a, b)
        found = objective.search(found, self.steps, generator)
        if self.mixtures == 0:
            return found.maps[0]
        finalists = objective.finalists(found, generator)
        mixtures = self.mixtures or (2 if a.shape[1] <= _CHEAP_DIM else 1)
        return refine(a, b, finalists, mixtures, orthogonal, generator)


class AdversarialMapper(Mapper):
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
    def restart_steps(self) -> int:
        return self.steps + self.divergence.steps

    def values(self, dim: int) -> int:
        return Discriminator.values(dim, self.width, self.batch)

    def restart(self, a: Tensor, b: Tensor, generators: Sequence[Generator]) -> Candidates:
        dim = a.shape[1]
        maps = OrthogonalEncoder(dim, dim, generators).to(a.device)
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
        fixed = b.expand(len(generators), *b.shape)
        scores = -divergence(fixed, a @ average, self.divergence, generators)
        return Candidates(average.mT, scores)

    def finish(
        self, a: Tensor, b: Tensor, found: Candidates, orthogonal: bool, generator: Generator
    ) -> Tensor:
        count = math.ceil(self.top_share * len(found.maps))
        top = found.take(found.finite()).ranked().maps[:count]
        mean = top.double().mean(0)
        return polar(mean) if mean.isfinite().all() else mean
