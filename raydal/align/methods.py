"""Ways to fit an affine map from one space of vectors to another, and to measure it.

`a` and `b` are (rows, columns) in float32, and their widths may differ.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.certify.features import choose_dim
from raydal.certify.growing import Isometry, Pairs, grow, grow_best
from raydal.certify.mappers import MomentMapper
from raydal.certify.moments import MomentObjective
from raydal.certify.two_sample import two_sample_accuracy
from raydal.nn.neighbours import nearest
from raydal.nn.projection import Spread

_QUERIES = 2000
_TWO_SAMPLE_ROWS = 3000
_BY_ANGLE_FROM = 32
"""Wider rows are compared by angle, as embeddings are. Narrower ones lose too much by it."""
_TIED_WITHIN = 3.0
"""The factor by which an optimum may leave more of the moments unmatched than the best."""
_SEPARATION_DIM = 32
"""In hundreds of dimensions, the small errors of a right map would add up to set it apart."""
_PENALTIES = np.logspace(-8, 0, 9)


class Affine(NamedTuple):
    """x ↦ offset + (x − mean) · matrix."""

    mean: Tensor
    matrix: Tensor
    offset: Tensor

    @classmethod
    def scaled(cls, isometry: Isometry, a: Tensor, b: Tensor) -> "Affine":
        """The one that gives `a` the mean and the size of `b`."""
        mean, offset, matrix = a.mean(0), b.mean(0), isometry.matrix.T
        sizes = ((a - mean) @ isometry.read).square().sum(1).mean(), b.var(0, correction=0).sum()
        return cls(mean, matrix * (sizes[1] / sizes[0].clamp(min=1e-30)).sqrt(), offset)

    def stretched(self, factor: float) -> "Affine":
        return self._replace(matrix=factor * self.matrix)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addmm(self.offset, x - self.mean, self.matrix)


def _directions(x: Tensor) -> Tensor:
    """Centred rows of length 1, so that no long one outweighs the rest."""
    return F.normalize(x - x.mean(0), dim=1)


def procrustes(a: Tensor, b: Tensor, pairs: Pairs, generator: Generator) -> Affine:
    """The rotation that fits the pairs best."""
    a, b = a[pairs.a], b[pairs.b]
    return Affine.scaled(Isometry.procrustes(a - a.mean(0), b - b.mean(0)), a, b)


def least_squares(a: Tensor, b: Tensor, pairs: Pairs, generator: Generator) -> Affine:
    """Ridge regression on the pairs, with its penalty chosen by leaving one out."""
    from sklearn.linear_model import RidgeCV  # slow to import

    a, b = a[pairs.a], b[pairs.b]
    x, y = ((each - each.mean(0)).double().numpy(force=True) for each in (a, b))
    weights = RidgeCV(_PENALTIES * max(np.square(x).sum(), 1e-30)).fit(x, y).coef_
    return Affine(a.mean(0), torch.from_numpy(weights.reshape(b.shape[1], -1).T).to(a), b.mean(0))


def grown(a: Tensor, b: Tensor, pairs: Pairs, generator: Generator) -> Affine:
    """Procrustes on the pairs, and then on all the rows that it brings together."""
    x, y = _directions(a), _directions(b)
    start = Isometry.procrustes(x[pairs.a], y[pairs.b])
    return Affine.scaled(grow(x, y, start, generator, pairs), a, b)


def unpaired(a: Tensor, b: Tensor, restarts: int, runner_up: bool, generator: Generator) -> Affine:
    """By third moments in the leading dimensions, grown to the rest.

    With `runner_up` it starts from the second best optimum, if that nearly ties.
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
    return F.normalize(x, dim=1) if x.shape[1] > _BY_ANGLE_FROM else x


def ranks(mapped: Tensor, b: Tensor, counterparts: Tensor) -> Tensor:
    """For each `mapped` row, how many rows of `b` are nearer to it than its counterpart is."""
    mapped, b = _compared(mapped), _compared(b)
    mapped, b = mapped - b.mean(0), b - b.mean(0)
    halves, found = b.square().sum(1) / 2, []
    for rows, own in zip(mapped.split(256), counterparts.split(256), strict=True):
        closeness = torch.addmm(-halves, rows, b.T)
        found.append((closeness > closeness.gather(1, own[:, None]) + 1e-6 * halves.mean()).sum(1))
    return torch.cat(found)


def agreement(one: Affine, other: Affine, a: Tensor) -> float:
    """The share of rows whose two images are nearer to each other than to 99% of the others'."""
    a = a[:_QUERIES]
    found = ranks(one(a), other(a), torch.arange(len(a), device=a.device))
    return float((found <= len(a) // 100).double().mean())


def separation(mapped: Tensor, b: Tensor) -> float:
    """The share of rows that a nearest neighbour assigns to their own sample: ½ if they mix."""
    rows = min(len(mapped), len(b), _TWO_SAMPLE_ROWS)
    x, y = (_compared(each[:rows] - b.mean(0)) for each in (mapped, b))
    leading = Spread.of(torch.cat([x, y])).components().first(_SEPARATION_DIM).whitening()
    return two_sample_accuracy(leading(x).float(), leading(y).float())


def nearness(mapped: Tensor, b: Tensor) -> float:
    """A mapped row's median distance to `b`, over that between its rows: 0 for the same items."""
    mapped, b = mapped[:_QUERIES] - b.mean(0), b - b.mean(0)
    across = (mapped - b[nearest(mapped, b)]).norm(dim=1)
    within = (b[:_QUERIES] - b[nearest(b[:_QUERIES], b, skip_self=True)]).norm(dim=1)
    return float(across.median() / within.median())
