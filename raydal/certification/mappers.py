"""The mappers: implementations of the subroutine MAP of Gulrajani and Hashimoto (2022).

A mapper takes whitened (rows, d) samples `a` and `b`, and finds a (d, d) map T for which a · Tᵀ is
distributed as `b`. It runs independent restarts, and then makes one map of their results.
`MomentMapper` is the default, and `AdversarialMapper` is the paper's (appendix B.1).
"""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Generator, Tensor

from raydal.certification.likelihood import MOST_COMPONENTS, components_for, likeliest, refine
from raydal.certification.mixture import Mixture, Sample, fit_mixture
from raydal.certification.moments import (
    ASCENT_STEPS,
    Candidates,
    MomentObjective,
    axis_swaps,
    skewed_axes,
)
from raydal.certification.two_sample import mismatch
from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.checkpoints import State, Tensors
from raydal.nn.discriminator import ADAM_BETAS, Discriminator
from raydal.nn.divergence import divergence
from raydal.nn.encoders import OrthogonalEncoder
from raydal.nn.orthogonal import polar
from raydal.nn.settings import DivergenceSettings
from raydal.nn.stepping import train_stacked
from raydal.nn.training import batches, stream, take
from raydal.settings import Settings

MOST_UNTIED_DIM = 16
"""The most dimensions in which every swap of two axes is tried, which takes d² / 2 ascents."""
_TIED_WITHIN = 2.0
"""A map ties with the best if it leaves at most this many times as much of the moments
unmatched."""
_OTHER_OPTIMA = 16
_USUAL_MIXTURES = 2
"""The default number of mixtures for each sample. On MNIST the second takes 6% off the error."""
_ROUGH_COMPONENTS, _CHEAP_DIM = 30, 16


class Mapper(Settings):
    """The interface of a mapper, whose fields are its settings. A subclass needs only `restart`."""

    threadable: ClassVar = False
    """Whether the mapper's units may run in threads of one process."""

    def restart(self, a: Tensor, b: Tensor, generators: Sequence[Generator]) -> Candidates:
        """One map and its score for each generator. `a` and `b` are whitened, (rows, d)."""
        raise NotImplementedError

    def prepare(self, a: Tensor, rows: int, generator: Generator) -> Tensors:
        """Compute what `finish` needs of `a` alone, once for all trials. `rows` is a `b`'s size."""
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
        """The number of steps that `restart` reports to the progress bar."""
        return 1

    @property
    def finish_steps(self) -> int:
        """The number of steps that `finish` reports to the progress bar."""
        return 3

    def values(self, dim: int) -> int:
        """About how many numbers a restart touches in a step. It decides how many share a unit."""
        return 4 * dim**2


class MomentMapper(Mapper):
    """Match third moments, search around the best match, and refine it by likelihood."""

    threadable: ClassVar = True

    steps: PositiveInt = ASCENT_STEPS
    """The most steps of one ascent on the third moments."""
    mixtures: NonNegativeInt | None = None
    """The number of mixtures fitted to each sample for the refinement. 0 skips the refinement.
    Unset, 2."""
    parts: PositiveInt = MOST_COMPONENTS
    """The most components of a mixture. Past 16 dimensions, the projection check takes one mixture
    of up to 30."""

    def rough(self, dim: int) -> Self:
        fewer = {"mixtures": min(1, self._count), "parts": min(self.parts, _ROUGH_COMPONENTS)}
        return self.model_copy(update=fewer) if dim > _CHEAP_DIM else self

    @property
    def _count(self) -> int:
        return _USUAL_MIXTURES if self.mixtures is None else self.mixtures

    def _mixtures(self, x: Tensor, rows: int, generator: Generator) -> list[Mixture]:
        """Fit the mixtures of `x`. `rows` is the size of the sample at the map's other end."""
        sample, parts = Sample(x), min(self.parts, components_for(min(len(x), rows), x.shape[1]))
        return [fit_mixture(sample, parts, generator) for _ in range(self._count)]

    def restart(self, a: Tensor, b: Tensor, generators: Sequence[Generator]) -> Candidates:
        objective = MomentObjective(a, b)
        return objective.ascend(objective.starts(generators), self.steps)

    def prepare(self, a: Tensor, rows: int, generator: Generator) -> Tensors:
        if not (mixtures := self._mixtures(a, rows, generator)):
            return {}
        return {
            "forms": torch.stack([mixture.forms for mixture in mixtures]),
            "log_weights": torch.stack([mixture.log_weights for mixture in mixtures]),
        }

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
            start = _break_ties(objective, a, b, start, found, self.steps)
        return refine(*samples, start, of_a, of_b, orthogonal)


def _break_ties(
    objective: MomentObjective, a: Tensor, b: Tensor, t: Tensor, found: Candidates, steps: int
) -> Tensor:
    """Return `t`, or a map with equally good third moments that has less rank `mismatch`.

    Where coordinates are nearly independent and alike in skew, every permutation of them is an
    optimum of the third moments, and a mixture's likelihood is too coarse to choose. Their
    distributions still differ in shape, so this swaps axes greedily while the smooth test improves.
    """
    basis, exchanges = skewed_axes(objective.a), axis_swaps(objective.a)
    along = a @ basis
    best, least = t.to(a), mismatch(along, b @ t.to(a) @ basis)
    others, unmatched = found.distinct(_OTHER_OPTIMA), 1 - float(found.scores.max())
    for _ in range(objective.dim):
        tried = Candidates.joined([others, objective.ascend(best @ exchanges, steps)])
        others, unmatched = others.take([]), min(unmatched, 1 - float(tried.scores.max()))
        far = torch.linalg.matrix_norm(tried.maps - best, ord=2) > 1
        tied = tried.maps[far & (1 - tried.scores <= _TIED_WITHIN * unmatched)]
        values = [mismatch(along, b @ each @ basis) for each in tied]
        if not values or min(values) >= least:
            break
        best, least = tied[values.index(min(values))], min(values)
    return best


class AdversarialTraining(Settings):
    """The settings of training maps against discriminators. The defaults are the paper's."""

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
        """Train a map for each generator, from `starts` or at random.

        Returns the maps' moving averages, (generators, d, d).
        """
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


class AdversarialMapper(AdversarialTraining, Mapper):
    """The paper's mapper: adversarial restarts, ranked by their divergence, and the best averaged.

    With `copies`, the restarts may be brief, since only the best of them are trained further.
    Copies of the winner are then refined in both directions, and their mean cancels the noise of
    adversarial training. The defaults are the paper's.
    """

    top_share: Annotated[float, Field(gt=0, le=1)] = 12 / 128
    """The share of the restarts that is kept: 12 of 128."""
    divergence: DivergenceSettings = DivergenceSettings()
    copies: NonNegativeInt = 0
    """Copies of the best restart to refine in each direction. 0 averages the kept restarts as they
    are."""
    refine: AdversarialTraining = AdversarialTraining(
        steps=4000, batch=256, width=128, lr=1e-2, discriminator_lr=4e-3, gradient_penalty=0
    )
    """The training of the copies. Its high learning rate keeps a map moving, which shows the
    discriminator where the samples' density is steep."""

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
