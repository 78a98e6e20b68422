"""Extend a map from a few dimensions to hundreds, by iterated nearest-neighbour Procrustes.

Rows that a map of low rank brings together are alike in the next few dimensions too. So each step
pairs mutual nearest neighbours, solves the orthogonal Procrustes problem on those pairs, and keeps
more of the solution's singular directions. Samples `a` and `b` are (rows, columns) and centred.
"""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.certification.moments import ASCENT_STEPS, MomentObjective
from raydal.nn.checkpoints import current_progress
from raydal.nn.neighbours import nearest

_GROWTH = 1.5
"""The factor by which a step raises the rank."""
_GAINING_FROM = 1.1
"""The rank is not raised while each step finds this many times more mutual neighbours."""
_MOST_STAYS = 6
_LAST_STEPS = 2
_FEW_ROWS, _SMALLER_STARTS = 6000, (6, 10, 16)
_RESTARTS = 64
_QUERIES = 3000
_MEMORY = 0.5
"""The weight of the pairs from earlier steps, which were found with other query rows."""


class Pairs(NamedTuple):
    """Corresponding rows of two samples, as two (pairs,) tensors of row numbers."""

    a: Tensor
    b: Tensor

    def take(self, which: Tensor | slice) -> "Pairs":
        return Pairs(a=self.a[which], b=self.b[which])


class Isometry(NamedTuple):
    """A partial isometry, which takes each column of `read` to the same column of `write`.

    `read` is (columns of a, rank), and `write` is (columns of b, rank). Both are orthonormal.
    """

    read: Tensor
    write: Tensor

    @classmethod
    def nearest_to(cls, matrix: Tensor) -> "Isometry":
        """The polar factor of a (columns of b, columns of a) matrix, strongest directions first."""
        u, _, vt = torch.linalg.svd(matrix, full_matrices=False)
        return cls(vt.T, u)

    @classmethod
    def procrustes(cls, a: Tensor, b: Tensor) -> "Isometry":
        """The isometry that takes each row of `a` nearest to the same row of `b`."""
        return cls.nearest_to(b.T @ a).first(len(a))

    @property
    def rank(self) -> int:
        return self.read.shape[1]

    @property
    def matrix(self) -> Tensor:
        """The matrix T for which a · Tᵀ is the mapped sample."""
        return self.write @ self.read.T

    def first(self, rank: int) -> "Isometry":
        return Isometry(self.read[:, :rank], self.write[:, :rank])

    def _directions(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        a, b = a[:, : len(self.read)] @ self.read, b[:, : len(self.write)] @ self.write
        return F.normalize(a, dim=1), F.normalize(b, dim=1)

    def nearness(self, a: Tensor, b: Tensor) -> float:
        """The mean cosine between a mapped row of `a` and its nearest row of `b`."""
        a, b = self._directions(a[:_QUERIES], b)
        return float((a * b[nearest(a, b)]).sum(1).mean())

    def mutual_neighbours(self, a: Tensor, b: Tensor, queries: Tensor) -> Pairs:
        """Pair the `queries` of `a` with rows of `b` that are their mutual nearest by angle."""
        a, b = self._directions(a, b)
        partners = nearest(a[queries], b)
        mutual = nearest(b[partners], a) == queries
        return Pairs(queries[mutual], partners[mutual])


def grow(
    a: Tensor, b: Tensor, start: Isometry, generator: Generator, known: Pairs | None = None
) -> Isometry:
    """Extend `start` to an isometry of full rank from `a` onto `b`.

    `start` may cover only the first columns. Any `known` pairs are added to those of every step.
    """
    full, t = min(a.shape[1], b.shape[1]), Isometry(read=start.read.to(a), write=start.write.to(a))
    cross = a.new_zeros(b.shape[1], a.shape[1])
    matched, stays, steps_left = 0 if known else math.inf, 0, _LAST_STEPS
    while steps_left:
        current_progress().advance(0)
        queries = torch.randperm(len(a), generator=generator)[:_QUERIES].to(a.device)
        pairs = t.mutual_neighbours(a, b, queries)
        gaining = len(pairs.a) >= _GAINING_FROM * matched and stays < _MOST_STAYS
        matched = len(pairs.a)
        if gaining:
            stays += 1
        if known:
            pairs = Pairs(a=torch.cat([pairs.a, known.a]), b=torch.cat([pairs.b, known.b]))
        cross = _MEMORY * cross + b[pairs.b].T @ a[pairs.a]
        t = Isometry.nearest_to(cross).first(t.rank if gaining else math.ceil(_GROWTH * t.rank))
        if t.rank == full and not gaining:
            steps_left -= 1
    return t


def grow_best(a: Tensor, b: Tensor, start: Isometry, generator: Generator) -> Isometry:
    """Run `grow` on principal components, from `start` or from a better start of lower rank.

    With few rows, third moments find the right map only in few dimensions. So several smaller
    starts are grown a little, and the one that brings the samples closest goes on.
    """
    dims = [dim for dim in _SMALLER_STARTS if dim < start.rank and min(len(a), len(b)) < _FEW_ROWS]
    if dims:
        x, y = a[:, : 2 * start.rank], b[:, : 2 * start.rank]
        starts = [start, *(_by_moments(a[:, :dim], b[:, :dim], generator) for dim in dims)]
        start = max((grow(x, y, t, generator) for t in starts), key=lambda t: t.nearness(x, y))
    return grow(a, b, start, generator)


def _by_moments(a: Tensor, b: Tensor, generator: Generator) -> Isometry:
    """Find a start by matching third moments.

    Random restarts keep the PCA's signs from mattering.
    """
    objective = MomentObjective(a / a.std(0), b / b.std(0))
    found = objective.ascend(objective.starts([generator] * _RESTARTS), ASCENT_STEPS)
    t = objective.search(found, ASCENT_STEPS, generator).maps[0]
    return Isometry.nearest_to(b.std(0)[:, None] * t * a.std(0))
