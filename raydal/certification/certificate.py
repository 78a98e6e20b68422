"""Algorithm 1 of Gulrajani and Hashimoto (2022), and the bounds that follow from its trials.

A trial hides a random rotation in one split of the data, and asks a mapper to recover it. For a
symmetry S, the trial's map T and the map S·T have the same distribution. So if m independent trials
all land within ε of the identity, then, at confidence 1 − 2⁻ᵐ, some T has S·T within ε too.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from raydal.nn.orthogonal import haar, polar
from raydal.nn.projection import Projection, Spread
from raydal.sampling import assign_folds

NO_SYMMETRY_BELOW = math.sqrt(3)
"""Any symmetry but the identity has a power at least this far from the identity."""
PASSES_AT_ERROR = NO_SYMMETRY_BELOW / (2 + NO_SYMMETRY_BELOW)
"""The trial error ε at which the bound 2ε / (1 − ε) reaches `NO_SYMMETRY_BELOW`."""


def split_count(delta: float) -> int:
    """The number of splits for a confidence of 1 − δ: the paper's k, rounded up."""
    return 1 + math.ceil(-math.log2(delta))


def split_rows(groups: Tensor, count: int, generator: Generator) -> list[Tensor]:
    """Shuffle the rows into `count` splits, and return the row numbers of each.

    `groups` is (rows,), and numbers each row's group from 0. A group stays in one split. All splits
    get equally many groups, so that the trials are identically distributed. Leftover groups are
    unused.
    """
    total = int(groups.max()) + 1
    place = torch.randperm(total, generator=generator)[groups]
    shuffled = place.argsort(stable=True)
    rows = shuffled[place[shuffled] < total - total % count]
    folds = torch.from_numpy(assign_folds(groups[rows].numpy(), count, consecutive=True))
    return [rows[folds == fold] for fold in range(count)]


FindMaps = Callable[[Tensor, Sequence[Tensor]], Iterable[Tensor]]
"""The paper's MAP. Given a sample `a` and several samples `b`, it returns for each `b` a (d, d)
matrix T for which a · Tᵀ is distributed as `b`."""


def algorithm_1(
    splits: Sequence[Tensor], find_maps: FindMaps, generator: Generator, *, whiten_each: bool
) -> Iterator[Tensor]:
    """Run the trials of CERTIFY, and return the map T from the first split to each later one.

    `splits` are (rows, d), in coordinates that whiten the first. With `whiten_each`, each later one
    is whitened again by its own covariance. MAP sees it under a random rotation, and so cannot
    favour the identity. Each T is (d, d), and NaN if its trial failed. The certificate is
    `column_bound` or `operator_bound` of the trials' errors. MAP starts at once, and is waited for
    only when the maps are read.
    """
    first, *later = splits
    dim = first.shape[1]
    unchanged = Projection(first.new_zeros(dim), torch.eye(dim).to(first))
    whitenings = [_whitening(x) if whiten_each else unchanged for x in later]
    rotations = [Projection(mean, w @ haar(dim, generator).T) for mean, w in whitenings]
    rotated = [rotate(x).float() for rotate, x in zip(rotations, later, strict=True)]

    def undo_rotation(rotation: Projection, found: Tensor) -> Tensor:
        if not (found.isfinite().all() and torch.linalg.matrix_rank(rotation.matrix) == dim):
            return torch.full_like(rotation.matrix, math.nan)
        # Proposition 3.5 is about orthogonal maps, whatever the mapper returned.
        found = found.double() if whiten_each else polar(found.double())
        t: Tensor = torch.linalg.solve(rotation.matrix.T, found)
        return t

    return itertools.starmap(
        undo_rotation, zip(rotations, find_maps(first.float(), rotated), strict=True)
    )


def _whitening(split: Tensor) -> Projection:
    """The split's own ZCA whitening.

    A singular split gives a singular matrix, and a failed trial.
    """
    components = Spread.of(split).components()
    return Projection(components.mean, components.whitening().matrix @ components.axes.T)


class TrialError(NamedTuple):
    """How far a trial's T is from the identity. Infinite if the trial failed."""

    operator: float
    """The spectral norm ‖T − I‖₂."""
    column: float
    """The largest Euclidean norm of a column of T − I."""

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
    """The bound that Algorithm 1 returns: 2 √d times the largest error of a column."""
    return 2 * math.sqrt(dim) * max(error.column for error in errors)
