"""The mappers. Each runs independent restarts, and then makes one map of their results.

A map T carries the rows of `a` onto those of `b`: a · Tᵀ is distributed as `b`.
"""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Generator, Tensor

from raydal.identifiability.likelihood import MOST_PARTS, parts_for, refine
from raydal.identifiability.mixture import Mixture, Sample, fit_mixture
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
from raydal.tensors import Tensors

_USUAL_MIXTURES = 2
"""On MNIST a second one takes 6% off the error."""
_ROUGH_PARTS, _CHEAP_DIM = 30, 16


class Mapper(Settings):
    """MAP, with its settings as fields. A subclass needs only `restart`."""

    threadable: ClassVar = False
    """Whether its units may share a process."""

    def restart(self, a: Tensor, b: Tensor, generators: Sequence[Generator]) -> Candidates:
        """One map and its score for each generator. `a` and `b` are whitened, (rows, d)."""
        raise NotImplementedError

    def prepare(self, a: Tensor, rows: int, generator: Generator) -> Tensors:
        """What `finish` needs of `a` alone. All trials share it, whose `b` have so many `rows`."""
        return {}

    def finish(
        self,
        a: Tensor,
        b: Tensor,
        found: Candidates,
        orthogonal: bool,
        generator: Generator,
        prepared: Tensors | None = None,
    ) -> Tensor:
        """One (d, d) map from all restarts' results. It is orthogonal if `orthogonal` is true."""
        return found.ranked().maps[0]

    def rough(self, dim: int) -> Self:
        """A quicker mapper, for where it matters which optimum is found but not how exactly."""
        return self

    @property
    def restart_steps(self) -> int:
        """The training steps that `restart` reports."""
        return 1

    def values(self, dim: int) -> int:
        """About how many numbers one restart touches in a step, which sizes the groups."""
        return 4 * dim**2


class MomentMapper(Mapper):
    """Match third moments, search around the best match, and refine it by likelihood."""

    threadable: ClassVar = True

    steps: PositiveInt = 30
    """The most steps of an ascent."""
    mixtures: NonNegativeInt | None = None
    """Fitted to each sample for the refinement; 0 leaves it out. Unset, 2."""
    parts: PositiveInt = MOST_PARTS
    """The most components of a mixture."""

    def rough(self, dim: int) -> Self:
        fewer = {"mixtures": min(1, self._count), "parts": min(self.parts, _ROUGH_PARTS)}
        return self.model_copy(update=fewer) if dim > _CHEAP_DIM else self

    @property
    def _count(self) -> int:
        return _USUAL_MIXTURES if self.mixtures is None else self.mixtures

    def _mixtures(self, x: Tensor, rows: int, generator: Generator) -> list[Mixture]:
        """Of `x`, for a map to or from a sample of so many `rows`."""
        sample, parts = Sample(x), min(self.parts, parts_for(min(len(x), rows), x.shape[1]))
        return [fit_mixture(sample, parts, generator) for _ in range(self._count)]

    def restart(self, a: Tensor, b: Tensor, generators: Sequence[Generator]) -> Candidates:
        objective = MomentObjective(a, b)
        return objective.ascend(objective.starts(generators), self.steps)

    def prepare(self, a: Tensor, rows: int, generator: Generator) -> Tensors:
        fields = zip(*self._mixtures(a, rows, generator), strict=True)
        return dict(zip(Mixture._fields, map(torch.stack, fields), strict=False))

    def finish(
        self,
        a: Tensor,
        b: Tensor,
        found: Candidates,
        orthogonal: bool,
        generator: Generator,
        prepared: Tensors | None = None,
    ) -> Tensor:
        objective = MomentObjective(a, b)
        found = objective.search(found, self.steps, generator)
        if self.mixtures == 0:
            return found.maps[0]
        finalists = objective.finalists(found, generator)
        shared = prepared or self.prepare(a, len(b), generator)
        of_a = list(map(Mixture, shared["forms"], shared["log_weights"]))
        return refine(a, b, finalists, of_a, self._mixtures(b, len(a), generator), orthogonal)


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
        self,
        a: Tensor,
        b: Tensor,
        found: Candidates,
        orthogonal: bool,
        generator: Generator,
        prepared: Tensors | None = None,
    ) -> Tensor:
        count = math.ceil(self.top_share * len(found.maps))
        top = found.take(found.finite()).ranked().maps[:count]
        mean = top.double().mean(0)
        return polar(mean) if mean.isfinite().all() else mean
