"""The projection check: compare two splits, each under its own PCA.

One PCA for all splits breaks a symmetry of the raw data, since the kept subspace is never exactly
invariant. A split's own PCA moves with the symmetry, and so preserves it. A map between two such
PCAs gives a *frame* K: the raw-space directions to which the first split's axes U are sent. For a
symmetry S, K and S·K have the same distribution, so ‖(S − I)·U z‖ is at most twice ‖(K − U) z‖, in
any norm.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.certification.certificate import TrialError
from raydal.certification.features import Features, with_near_ties
from raydal.certification.growing import Isometry, grow_best
from raydal.certification.splits import Split
from raydal.cluster.runner import Runner
from raydal.nn.orthogonal import polar
from raydal.nn.projection import Components, Projection, Spread
from raydal.units import Unit

PASSES_AT_RMS = 0.25
PASSES_AT_WORST = 0.5
"""A trial passes the projection check if both figures of its `Movement` are within these limits."""
FAR_AT_RMS = 0.5
FAR_AT_OPERATOR = 1.0
"""A map is far from the identity beyond these limits, with and without dropped dimensions."""


class Movement(NamedTuple):
    """How far a frame has moved the first split's kept components. Infinite if the trial failed."""

    rms: float
    """ρ: the root-mean-square distance that the points move, over their spread."""
    worst: float
    """η: the distance that the worst unit direction moves, however little variance it has."""

    @property
    def passes(self) -> bool:
        return self.rms <= PASSES_AT_RMS and self.worst <= PASSES_AT_WORST


class Pairing(NamedTuple):
    """The PCAs of the first split and a later one.

    The methods take a map `t` from the first split's whitened components to the later split's.
    """

    first: Components
    other: Components
    dim: int
    """The number of components that the certificate is about. The PCAs may hold a few more."""
    lossless: bool
    """Whether those components reconstruct every row."""

    @property
    def full_rank(self) -> bool:
        """Whether the later split varies along as many components as the first."""
        return bool(self.other.axes.any(0).all())

    def leading(self, count: int, dim: int) -> "Pairing":
        """This pairing with only `count` components of each split, of which `dim` are kept."""
        return Pairing(self.first.first(count), self.other.first(count), dim, self.lossless)

    def between(self, a: Tensor, b: Tensor) -> "Pairing":
        """A pairing with the same dimensions, between two other samples of raw rows."""
        first, other = (pairing_with(self.first, self.dim, self.lossless, x).other for x in (a, b))
        return self._replace(first=first, other=other)

    def identity(self) -> Tensor:
        """The orthogonal map that comes nearest to leaving the raw rows as they are."""
        return self.carry(self.first)

    def carry(self, components: Components) -> Tensor:
        """The orthogonal change of coordinates from whitened `components` to the later split's."""
        return polar(self.other.whitening().matrix.T @ components.colouring())

    def frame(self, t: Tensor) -> Tensor:
        """The (columns, dim) frame K, from the isometry that is nearest to `t` on the data."""
        t = t.to(self.first.axes)
        isometry = polar(self.other.spreads[:, None] * t * self.first.spreads)
        return self.other.axes @ isometry[:, : self.dim]

    def movement(self, t: Tensor) -> Movement:
        if not t.isfinite().all():
            return Movement(math.inf, math.inf)
        kept = self.first.first(self.dim)
        moved = self.frame(t) - kept.axes
        rms = (moved * kept.spreads).norm() / kept.spreads.norm()
        return Movement(float(rms), float(torch.linalg.matrix_norm(moved, ord=2)))

    def is_far(self, t: Tensor) -> bool:
        """Whether `t` is far enough from the identity to count as another alignment."""
        if not self.lossless:
            return self.movement(t).rms > FAR_AT_RMS
        return TrialError.of(self.back() @ t.to(self.first.axes)).operator > FAR_AT_OPERATOR

    def back(self) -> Tensor:
        """The matrix from the later split's whitened components to the first's, if lossless."""
        return self.first.whitening().matrix.T @ self.other.colouring()

    def grown(self, t: Tensor, a: Tensor, b: Tensor, generator: Generator) -> Tensor:
        """Extend `t` from the leading components to all, on the splits' raw rows `a` and `b`."""
        first, other, count = self.first, self.other, len(t)
        start = other.spreads[:count, None] * t.to(first.axes) * first.spreads[:count]
        a, b = (first.rotation()(a).float(), other.rotation()(b).float())
        isometry = grow_best(a, b, Isometry.nearest_to(start), generator)
        return isometry.matrix.double() * first.spreads / other.spreads[:, None]

    def column_movement(self, t: Tensor) -> Tensor:
        """(columns,): how far `t` moves each column, in root mean square over its deviation."""
        before = self.first.colouring()
        after = self.other.colouring() @ t.to(before)
        return (after - before).norm(dim=1) / before.norm(dim=1).clamp(min=1e-300)

    def undo(self, t: Tensor) -> Projection:
        """The projection that takes raw rows back through `t`, into the certificate's features."""
        if self.lossless:
            return Projection(self.other.mean, self.other.whitening().matrix @ t.inverse().T)
        moved = self.first.first(self.dim)._replace(mean=self.other.mean, axes=self.frame(t))
        return moved.whitening()


def pairing_with(first: Components, dim: int, lossless: bool, split: Tensor) -> Pairing:
    """Pair the first split's components with as many from the PCA of another `split`."""
    own = Spread.of(split).components(first.scales).first(first.rank)
    # Components that the split lacks are zero, which fails its trial.
    lacking = (0, first.rank - own.rank)
    axes, spreads = F.pad(own.axes, lacking), F.pad(own.spreads, lacking, value=1.0)
    return Pairing(first, own._replace(axes=axes, spreads=spreads), dim, lossless)


def own_whitenings(pairings: Sequence[Pairing]) -> list[Projection]:
    """The whitening of each split by its own PCA: the first split's, then each later split's."""
    return [pairings[0].first.whitening(), *(each.other.whitening() for each in pairings)]


class OwnComponents:
    """The pairing of each later split with the first, computed on the workers at most once."""

    def __init__(
        self, parts: Sequence[Split], features: Features, dim: int, runner: Runner
    ) -> None:
        self._parts, self._features, self._dim, self._runner = parts, features, dim, runner
        self._found: Callable[[], list[Pairing]] | None = None

    def start(self) -> Callable[[], list[Pairing]]:
        """Submit the units if that has not been done, and return a function that waits for them."""
        if not self._found:
            features, (first, *others) = self._features, self._parts
            components = with_near_ties(features.components, self._dim, len(first.x))
            call = partial(pairing_with, components, self._dim, features.lossless)
            calls = (partial(call, part.x) for part in others)
            units = [Unit("principal components", each, threadable=True) for each in calls]
            self._found = self._runner.defer(units)
        return self._found

    @cached_property
    def wide(self) -> list[Pairing]:
        """The pairings in all `dim` dimensions, which the label bound uses."""
        return self.start()()

    @cached_property
    def kept(self) -> list[Pairing]:
        """The pairings in the dimensions of the certificate."""
        features = self._features
        count = with_near_ties(features.components, features.dim, len(self._parts[0].x)).rank
        return [each.leading(count, features.dim) for each in self.wide]
