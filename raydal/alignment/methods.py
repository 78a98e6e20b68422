"""Methods that fit an affine map from one space of vectors to another, and measures of a map.

`a` and `b` are (rows, columns) in float32. Their widths may differ.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.certification.features import choose_dim
from raydal.certification.growing import Isometry, Pairs, grow, grow_best
from raydal.certification.mappers import MomentMapper
from raydal.certification.moments import MomentObjective
from raydal.certification.two_sample import two_sample_accuracy
from raydal.nn.neighbours import nearest
from raydal.nn.projection import Spread
from raydal.stats import excess_p_value

SAME_ITEMS_BELOW = 0.25
"""A mapped row is the same item as a row of the other space if their distance is below this share
of the usual one between neighbours there."""
_COVERED, _UNCOVERED_FROM, _FALSE_ALARMS = 0.95, 0.1, 0.001
"""The share of the rows that random pairs are taken to cover, the uncovered share that matters, and
the level of its test."""
_QUERIES = 2000
_TWO_SAMPLE_ROWS = 3000
_BY_ANGLE_FROM = 32
"""Rows with more columns are compared by angle, as is usual for embeddings. Narrower rows would
lose too much with their length."""
_TIED_WITHIN = 3.0
"""An optimum ties if it leaves at most this many times as much of the moments unmatched as the
best."""
_SEPARATION_DIM = 32
"""The number of principal components in `separation`. Over hundreds of dimensions, the small errors
of a correct map would add up and set the samples apart."""
_PENALTIES = np.logspace(-8, 0, 9)


class Affine(NamedTuple):
    """The map x ↦ offset + (x − mean) · matrix."""

    mean: Tensor
    matrix: Tensor
    offset: Tensor

    @classmethod
    def scaled(cls, isometry: Isometry, a: Tensor, b: Tensor) -> "Affine":
        """Shift and scale an isometry, so that it gives `a` the mean and total variance of `b`."""
        mean, offset, matrix = a.mean(0), b.mean(0), isometry.matrix.T
        sizes = ((a - mean) @ isometry.read).square().sum(1).mean(), b.var(0, correction=0).sum()
        return cls(mean, matrix * (sizes[1] / sizes[0].clamp(min=1e-30)).sqrt(), offset)

    def stretched(self, factor: float) -> "Affine":
        return self._replace(matrix=factor * self.matrix)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addmm(self.offset, x - self.mean, self.matrix)


def _directions(x: Tensor) -> Tensor:
    """Centre the rows and scale them to length 1, so that no long row outweighs the rest."""
    return F.normalize(x - x.mean(0), dim=1)


def procrustes(a: Tensor, b: Tensor, pairs: Pairs, generator: Generator) -> Affine:
    """The orthogonal Procrustes solution on the pairs, with a shift and one scale."""
    a, b = a[pairs.a], b[pairs.b]
    return Affine.scaled(Isometry.procrustes(a - a.mean(0), b - b.mean(0)), a, b)


def least_squares(a: Tensor, b: Tensor, pairs: Pairs, generator: Generator) -> Affine:
    """Ridge regression on the pairs, with its penalty chosen by leave-one-out cross-validation."""
    from sklearn.linear_model import RidgeCV  # slow to import

    a, b = a[pairs.a], b[pairs.b]
    x, y = ((each - each.mean(0)).double().numpy(force=True) for each in (a, b))
    weights = RidgeCV(_PENALTIES * max(np.square(x).sum(), 1e-30)).fit(x, y).coef_
    return Affine(a.mean(0), torch.from_numpy(weights.reshape(b.shape[1], -1).T).to(a), b.mean(0))


def grown(a: Tensor, b: Tensor, pairs: Pairs, generator: Generator) -> Affine:
    """Procrustes on the pairs, then refined on the mutual nearest neighbours among all rows."""
    x, y = _directions(a), _directions(b)
    start = Isometry.procrustes(x[pairs.a], y[pairs.b])
    return Affine.scaled(grow(x, y, start, generator, pairs), a, b)


def unpaired(a: Tensor, b: Tensor, restarts: int, runner_up: bool, generator: Generator) -> Affine:
    """Fit a map without pairs, by matching third moments in the leading principal components.

    If those are all the dimensions, the map may be any linear one. Otherwise it is grown to the
    rest as an isometry. With `runner_up`, the fit starts from the second best optimum if that
    nearly ties.
    """
    mapper, rows = MomentMapper(mixtures=1), min(len(a), len(b))
    own = [spread.components(spread.deviations()) for spread in map(Spread.of, (a, b))]
    keeps_all = own[0].rank == own[1].rank == choose_dim(own[0].rank, rows)
    x, y = (a, b) if keeps_all else (_directions(a), _directions(b))
    if not keeps_all:
        own = [Spread.of(each).components() for each in (x, y)]
    dim = choose_dim(min(own[0].rank, own[1].rank), rows)
    first, other = (each.first(dim) for each in own)
    u, v = first.whitening()(x).float(), other.whitening()(y).float()
    found = mapper.restart(u, v, [generator] * restarts)
    found = MomentObjective(u, v).search(found, mapper.steps, generator)
    leading = found.distinct(2 if runner_up else 1)
    tied = leading.maps[1 - leading.scores <= _TIED_WITHIN * (1 - leading.scores[0]).abs()]
    t = tied[-1]
    if not keeps_all:
        start = Isometry.nearest_to(other.spreads[:, None] * t.double() * first.spreads)
        u, v = own[0].rotation()(x).float(), own[1].rotation()(y).float()
        read, write = (grow if runner_up else grow_best)(u, v, start, generator)
        axes = [each.axes.float() for each in own]
        return Affine.scaled(Isometry(axes[0] @ read, axes[1] @ write), a, b)
    t = t if len(tied) > 1 else mapper.finish(u, v, found, False, generator)
    matrix = first.whitening().matrix @ t.double().T @ other.colouring().T
    return Affine(first.mean.float(), matrix.float(), other.mean.float())


def _compared(x: Tensor) -> Tensor:
    """The rows as they are compared: at unit length if they are wide, and else unchanged."""
    return F.normalize(x, dim=1) if x.shape[1] > _BY_ANGLE_FROM else x


def ranks(mapped: Tensor, b: Tensor, counterparts: Tensor) -> Tensor:
    """For each `mapped` row, the number of rows of `b` that are nearer to it than its counterpart.

    `counterparts` holds a row number of `b` for each mapped row.
    """
    mapped, b = _compared(mapped), _compared(b)
    mapped, b = mapped - b.mean(0), b - b.mean(0)
    halves, found = b.square().sum(1) / 2, []
    for rows, own in zip(mapped.split(256), counterparts.split(256), strict=True):
        closeness = torch.addmm(-halves, rows, b.T)
        found.append((closeness > closeness.gather(1, own[:, None]) + 1e-6 * halves.mean()).sum(1))
    return torch.cat(found)


def agreement(one: Affine, other: Affine, a: Tensor) -> float:
    """The share of the rows of `a` that two maps send to the same place.

    A row counts if its image under `other` is among the 1% of images nearest to its image under
    `one`.
    """
    a = a[:_QUERIES]
    found = ranks(one(a), other(a), torch.arange(len(a), device=a.device))
    return float((found <= len(a) // 100).double().mean())


def separation(mapped: Tensor, b: Tensor) -> float:
    """The nearest-neighbour two-sample accuracy between `mapped` and `b`: 0.5 if they mix."""
    rows = min(len(mapped), len(b), _TWO_SAMPLE_ROWS)
    x, y = (_compared(each[:rows] - b.mean(0)) for each in (mapped, b))
    leading = Spread.of(torch.cat([x, y])).components().first(_SEPARATION_DIM).whitening()
    return two_sample_accuracy(leading(x).float(), leading(y).float())


def nearness(mapped: Tensor, b: Tensor) -> float:
    """The median distance from a mapped row to its nearest row of `b`, relative to that within `b`.

    It is near 0 if both samples hold the same items, and near 1 for other items of one
    distribution.
    """
    across = _nearest_distances(mapped[:_QUERIES], b)
    within = _nearest_distances(b[:_QUERIES], b, skip_self=True)
    return float(across.median() / within.median())


def uncovered(a: Tensor, b: Tensor, paired: Tensor, found: Affine) -> float:
    """The share of the rows of `a` on which held-out pairs cannot have tested a map.

    Such a row is further from every `paired` row than 95% of those are from each other, and the map
    does not send it right onto a row of `b`. The result is 0 if a random choice of pairs could have
    left that many, or if they are too few to matter.
    """
    known = a[paired].unique(dim=0)
    others = a[~torch.isin(torch.arange(len(a), device=a.device), paired)][:_QUERIES]
    if not len(others) or len(known) < 2:
        return 0.0
    apart = _nearest_distances(known, known, skip_self=True).sort().values
    rank = min(len(known), math.ceil(_COVERED * (len(known) + 1)))
    far = _nearest_distances(others, known) > apart[rank - 1]
    spacing = _nearest_distances(b[:_QUERIES], b, skip_self=True).median()
    count = int((far & (_nearest_distances(found(others), b) > SAME_ITEMS_BELOW * spacing)).sum())
    p_value = excess_p_value(count, len(others), 1 - rank / len(known), len(known))
    share = count / len(others) * (1 - len(paired.unique()) / len(a))
    return share if p_value < _FALSE_ALARMS and share > _UNCOVERED_FROM else 0.0


def _nearest_distances(queries: Tensor, rows: Tensor, *, skip_self: bool = False) -> Tensor:
    """The distance from each query to its nearest row. With `skip_self`, query i is row i."""
    queries, rows = queries - rows.mean(0), rows - rows.mean(0)
    distances: Tensor = (queries - rows[nearest(queries, rows, skip_self=skip_self)]).norm(dim=1)
    return distances
