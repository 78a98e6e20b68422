"""Algorithm 1 of Gulrajani and Hashimoto (2022), and the bounds that follow from its trials.

For a symmetry S, a trial's map T and the map S·T have the same law. So if m independent trials all
land within ε of the identity, then, at confidence 1 − 2⁻ᵐ, some T has S·T within ε too.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from raydal.nn.orthogonal import haar, polar
from raydal.nn.projection import Projection, Spread

NO_SYMMETRY_BELOW = math.sqrt(3)
"""Any symmetry but the identity has a power at least this far from the identity."""


def split_count(delta: float) -> int:
    """The paper's k, rounded up."""
    return 1 + math.ceil(-math.log2(delta))


def split_rows(groups: Tensor, count: int, generator: Generator) -> list[Tensor]:
    """The row numbers of `count` shuffled splits. `groups` numbers each row's group from 0.

    Splits have equally many groups, so that the trials are alike in law. The rest is left out.
    """
    total = int(groups.max()) + 1
    place = torch.randperm(total, generator=generator)[groups]
    order = place.argsort(stable=True)
    edges = torch.searchsorted(place[order], torch.arange(1, count + 1) * (total // count))
    return list(order.tensor_split(edges)[:count])


class Trials:
    """Algorithm 1: MAP is to carry `first` onto each of the `others`, which are in disguise."""

    def __init__(self, splits: Sequence[Tensor], whiten_each: bool, generator: Generator) -> None:
        """`splits` are (rows, d), in coordinates that whiten the first."""
        first, *later = splits
        self._dim, self._whiten_each = first.shape[1], whiten_each
        self._disguises, self.first, self.others = [], first.float(), []
        for split in later:
            mean, matrix = _whitening(split) if whiten_each else _unchanged(self._dim)
            self._disguises.append(matrix @ haar(self._dim, generator).T)
            self.others.append(Projection(mean, self._disguises[-1])(split).float())

    def undisguised(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Each trial's T, from what MAP found. A failed trial's T is NaN."""
        return [self._undo(*trial) for trial in zip(self._disguises, maps, strict=True)]

    def _undo(self, disguise: Tensor, found: Tensor) -> Tensor:
        if not (found.isfinite().all() and torch.linalg.matrix_rank(disguise) == self._dim):
            return torch.full_like(disguise, math.nan)
        # Proposition 3.5 is about orthogonal maps, whatever the mapper returned.
        found = found.double() if self._whiten_each else polar(found.double())
        t: Tensor = torch.linalg.solve(disguise.T, found)
        return t


def _unchanged(dim: int) -> Projection:
    identity = torch.eye(dim, dtype=torch.float64)
    return Projection(identity.new_zeros(dim), identity)


def _whitening(split: Tensor) -> Projection:
    """The split's own whitening. It is singular, and fails the trial, if the split is."""
    components = Spread.of(split).components()
    return Projection(components.mean, components.whitening().matrix @ components.axes.T)


class TrialError(NamedTuple):
    """How far a trial's T is from the identity. Infinite if the trial failed."""

    operator: float
    column: float

    @classmethod
    def of(cls, t: Tensor) -> "TrialError":
        if not t.isfinite().all():
            return cls(math.inf, math.inf)
        error = t - torch.eye(len(t)).to(t)
        return cls(float(torch.linalg.matrix_norm(error, ord=2)), float(error.norm(dim=0).max()))


def operator_bound(errors: Sequence[TrialError], whiten_each: bool) -> float:
    """The bound on ‖S − I‖₂: for affine symmetries if `whiten_each`, else for orthogonal ones."""
    worst = max(error.operator for error in errors)
    if not whiten_each:
        return 2 * worst
    # S − I = (S·T − T) · T⁻¹, and ‖T⁻¹‖ ≤ 1 / (1 − ε).
    return 2 * worst / (1 - worst) if worst < 1 else math.inf


def column_bound(errors: Sequence[TrialError], dim: int) -> float:
    """What Algorithm 1 returns."""
    return 2 * math.sqrt(dim) * max(error.column for error in errors)
