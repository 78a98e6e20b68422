"""The mappers. Each runs independent restarts, and then makes one map of their results.

A map T carries the rows of `a` onto those of `b`: a · Tᵀ is distributed as `b`.
"""

from collections.abc import Sequence
from typing import ClassVar, Self

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Generator, Tensor

from raydal.certify.likelihood import MOST_PARTS, likeliest, parts_for, refine
from raydal.certify.mixture import Mixture, Sample, fit_mixture
from raydal.certify.moments import Candidates, MomentObjective
from raydal.certify.rank_moments import MOST_UNTIED_DIM, untied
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

    @property
    def finish_steps(self) -> int:
        """Those that `finish` reports."""
        return 3

    def values(self, dim: int) -> int:
        """About how many numbers one restart touches in a step, which sizes the groups."""
        return 4 * dim**2


class MomentMapper(Mapper):
    """Match third moments, search around the best match, and refine it by likelihood."""

    threadable: ClassVar = True

    steps: PositiveInt = 30
    """The most steps of an ascent."""
    mixtures: NonNegativeInt | None = None
    """Mixtures that are fitted to each sample for the refinement; 0 leaves it out. Unset, 2."""
    parts: PositiveInt = MOST_PARTS
    """The most components of a mixture. Past 16 dimensions, the projection check takes one mixture
    of up to 30."""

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
        # A density says little of rows that mostly repeat, as counts and codes do.
        if self.mixtures == 0 or 2 * len(a[:, 0].unique()) < len(a):
            return found.maps[0]
        finalists = objective.finalists(found, generator)
        shared = prepared or self.prepare(a, len(b), generator)
        of_a = list(map(Mixture, shared["forms"], shared["log_weights"]))
        of_b, samples = self._mixtures(b, len(a), generator), (Sample(a), Sample(b))
        start = likeliest(*samples, finalists, of_a[0], of_b[0])
        if objective.dim <= MOST_UNTIED_DIM:
            start = untied(objective, a, b, start, found, self.steps)
        return refine(*samples, start, of_a, of_b, orthogonal)
