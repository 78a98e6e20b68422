"""Extend a map from a few dimensions to hundreds, by nearest-neighbour Procrustes steps.

Rows that a map of low rank brings together are alike in the next few dimensions too. So each step
pairs mutual nearest neighbours, solves Procrustes' problem on those pairs, and keeps more of the
solution's singular directions. A sample is (rows, columns) and centred.
"""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.certify.moments import ASCENT_STEPS, MomentObjective
from raydal.nn.checkpoints import current_progress
from raydal.nn.neighbours import nearest

_GROWTH = 1.5
_GAINING_FROM = 1.1
"""While the number of neighbours rises by this factor, the rank stays."""
_MOST_STAYS = 6
_LAST_STEPS = 2
_FEW_ROWS, _SMALLER_STARTS = 6000, (6, 10, 16)
_RESTARTS = 64
_QUERIES = 3000
_MEMORY = 0.5
"""The weight of earlier steps' pairs, which came from other queries."""


class Pairs(NamedTuple):
    """The numbers of rows of two samples that belong together."""

    a: Tensor
    b: Tensor

    def take(self, which: Tensor | slice) -> "Pairs":
        return Pairs(a=self.a[which], b=self.b[which])


class Isometry(NamedTuple):
    """The map that takes each column of `read` to that of `write`. Both are orthonormal."""

    read: Tensor
    write: Tensor

    @classmethod
    def nearest_to(cls, matrix: Tensor) -> "Isometry":
        """For a (b's columns, a's) matrix. Its strongest directions come first."""
        u, _, vt = torch.linalg.svd(matrix, full_matrices=False)
        return cls(vt.T, u)

    @classmethod
    def procrustes(cls, a: Tensor, b: Tensor) -> "Isometry":
        """The one that takes each row of `a` nearest to that of `b`."""
        return cls.nearest_to(b.T @ a).first(len(a))

    @property
    def rank(self) -> int:
        return self.read.shape[1]

    @property
    def matrix(self) -> Tensor:
        """T, for which a · Tᵀ is the mapped sample."""
        return self.write @ self.read.T

    def first(self, rank: int) -> "Isometry":
        return Isometry(self.read[:, :rank], self.write[:, :rank])

    def _directions(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        a, b = a[:, : len(self.read)] @ self.read, b[:, : len(self.write)] @ self.write
        return F.normalize(a, dim=1), F.normalize(b, dim=1)

    def nearness(self, a: Tensor, b: Tensor) -> float:
        """The mean cosine between a mapped row and its nearest of `b`."""
        a, b = self._directions(a[:_QUERIES], b)
        return float((a * b[nearest(a, b)]).sum(1).mean())

    def mutual_neighbours(self, a: Tensor, b: Tensor, queries: Tensor) -> Pairs:
        """Those `queries` of `a` that are nearest to their own nearest row of `b`, by angle."""
        a, b = self._directions(a, b)
        partners = nearest(a[queries], b)
        mutual = nearest(b[partners], a) == queries
        return Pairs(queries[mutual], partners[mutual])


def grow(
    a: Tensor, b: Tensor, start: Isometry, generator: Generator, known: Pairs | None = None
) -> Isometry:
    """The isometry of full rank from `a` onto `b`. The `start` may cover only their first columns.

    `known` pairs join those of every step.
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
    """`grow` for principal components, from `start` or from fewer of them, whichever ends nearer.

    Few rows find the moments' optimum only in few dimensions, and growing them costs little.
    """
    dims = [dim for dim in _SMALLER_STARTS if dim < start.rank and min(len(a), len(b)) < _FEW_ROWS]
    if dims:
        x, y = a[:, : 2 * start.rank], b[:, : 2 * start.rank]
        starts = [start, *(_by_moments(a[:, :dim], b[:, :dim], generator) for dim in dims)]
        start = max((grow(x, y, t, generator) for t in starts), key=lambda t: t.nearness(x, y))
    return grow(a, b, start, generator)


def _by_moments(a: Tensor, b: Tensor, generator: Generator) -> Isometry:
    """Its starts have random signs, so it cannot favour the signs that a PCA happened to give."""
    objective = MomentObjective(a / a.std(0), b / b.std(0))
    found = objective.ascend(objective.starts([generator] * _RESTARTS), ASCENT_STEPS)
    t = objective.search(found, ASCENT_STEPS, generator).maps[0]
    return Isometry.nearest_to(b.std(0)[:, None] * t * a.std(0))
