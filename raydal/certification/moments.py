"""Search for the orthogonal map that carries one sample's third-moment tensor onto another's.

For whitened samples the first two moments say nothing about the map, and the third is the first
that does. With M_A and M_B the (d, d, d) tensors of the samples, a map T is scored by the cosine
between M_A ×₁T ×₂T ×₃T and M_B.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from raydal.nn.checkpoints import current_progress
from raydal.nn.orthogonal import haar, near_polar, polar
from raydal.nn.products import product

SAME_OPTIMUM_WITHIN = 1.0
"""Two maps count as the same optimum if their difference has at most this spectral norm."""
MOST_DIM = 128
"""The most dimensions of a search. A step costs d⁴, so with more a search would take hours."""
ASCENT_STEPS = 30
"""The usual limit on the steps of an ascent."""

_VALUES_IN_CACHE = 1 << 17
_FEWEST_ROWS_A_CHUNK = 128
_DAMPING = 0.3
_SETTLED = 5e-6
_HAAR_SHARE, _COORDINATE_SHARE, _MIXED_SHARE = 0.1, 0.15, 0.45
"""The probabilities of a uniform start, one along the coordinates, and one with mixed axes."""
_MIXED_WITHIN = (0.6, 1.0)
"""The least and the most standard deviation, in ranks, of the band over which axes are mixed."""
_SIGN_ROUNDS, _MIXED_SIGN_DRAWS = 6, 8
_REDRAWN_AXES = (2, 3, 4, 6, 8, 12)
"""The numbers of badly matched axes that `neighbours` rotates together at random."""
_REDRAWS = 4
_MOST_ROUNDS = 8

_REAL_GAIN = 1e-4
_FINALISTS = 6
_REFLECTED = 4


class Candidates(NamedTuple):
    """Maps, (count, d, d), with their scores, (count,). A higher score is better."""

    maps: Tensor
    scores: Tensor

    def finite(self) -> Tensor:
        """A (count,) mask of the maps that are finite and have a finite score."""
        return self.scores.isfinite() & self.maps.isfinite().flatten(1).all(1)

    def ranked(self) -> "Candidates":
        """The candidates, best first. Maps that failed come last."""
        order = self.scores.nan_to_num(nan=-torch.inf).argsort(descending=True, stable=True)
        return self.take(order)

    def take(self, which: Tensor | list[int]) -> "Candidates":
        return Candidates(self.maps[which], self.scores[which])

    def distinct(self, most: int) -> "Candidates":
        """The best maps, up to `most`, of which no two are the same optimum."""
        ranked = self.ranked()
        kept = [0]
        for index in range(1, len(ranked.maps)):
            if len(kept) == most:
                break
            distances = torch.linalg.matrix_norm(ranked.maps[kept] - ranked.maps[index], ord=2)
            if distances.min() > SAME_OPTIMUM_WITHIN:
                kept.append(index)
        return ranked.take(kept)

    @classmethod
    def joined(cls, groups: Iterable["Candidates"]) -> "Candidates":
        maps, scores = zip(*groups, strict=True)
        return cls(maps=torch.cat(maps), scores=torch.cat(scores))


def third_moment(x: Tensor, y: Tensor | None = None, z: Tensor | None = None) -> Tensor:
    """The (d, d, d) mean of x ⊗ y ⊗ z over the rows, or of x ⊗ x ⊗ x if only `x` is given."""
    if y is None or z is None:
        return _symmetric_moment(x)
    total = x.new_zeros(x.shape[1] ** 2, x.shape[1])
    rows = max(_FEWEST_ROWS_A_CHUNK, _VALUES_IN_CACHE // len(total))
    for xs, ys, zs in zip(*(view.split(rows) for view in (x, y, z)), strict=True):
        total.addmm_((xs[:, :, None] * ys[:, None]).flatten(1).T, zs)
    return total.unflatten(0, (x.shape[1], -1)) / len(x)


def _symmetric_moment(x: Tensor) -> Tensor:
    """The mean of x ⊗ x ⊗ x, which by its symmetry takes a third of the general case's work."""
    dim = x.shape[1]
    total = x.new_zeros(dim, dim, dim)
    for chunk in x.split(max(_FEWEST_ROWS_A_CHUNK, _VALUES_IN_CACHE // dim)):
        columns = chunk.T.contiguous()
        for i in range(dim):
            total[i, i:, i:] += product(columns[i] * columns[i:], columns[i:].T)
    for i in range(dim):
        total[i:, i, i:] = total[i:, i:, i] = total[i, i:, i:].clone()
    return total / len(x)


def axes(moment: Tensor) -> Tensor:
    """The eigenvectors of the unfolded tensor's Gram matrix, as columns, strongest first."""
    unfolded = moment.flatten(1)
    vectors: Tensor = torch.linalg.eigh(unfolded @ unfolded.T).eigenvectors
    return vectors.flip(1)


def rotated(moment: Tensor, basis: Tensor) -> Tensor:
    """The tensor in the coordinates of `basis`, whose vectors are its columns."""
    return torch.einsum("...ijk,ia,jb,kc->...abc", moment, basis, basis, basis)


def _mixed(basis: Tensor, generator: Generator) -> Tensor:
    """Rotate each vector of `basis` at random towards the vectors next to it in rank."""
    ranks = torch.arange(len(basis)).to(basis)
    width = ranks.new_empty(()).uniform_(*_MIXED_WITHIN, generator=generator)
    band = (-0.5 * ((ranks[:, None] - ranks) / width).square()).exp()
    return basis @ polar(band * torch.randn(band.shape, generator=generator))


def _signs(agreement: Tensor, draws: int, rounds: int, generator: Generator) -> Tensor:
    """Choose signs s that make Σ agreement_ijk sᵢ sⱼ sₖ large.

    The result is the best of `draws` random sign vectors, after `rounds` steps of ascent on each.
    """
    signs = (torch.randint(2, (len(agreement), draws), generator=generator) * 2 - 1).to(agreement)

    def slopes() -> Tensor:
        return ((agreement @ signs) * signs).sum(1)

    for _ in range(rounds):
        signs = signs.copysign(slopes())
    return signs[:, (slopes() * signs).sum(0).argmax()]


def _orthogonal(maps: Tensor) -> Tensor:
    """The `maps`, with any that `near_polar` left short made orthogonal."""
    short = maps.square().sum((1, 2)) < maps.shape[1] - 1e-3
    return maps.index_put((short,), polar(maps[short]))


def _robust_moment(x: Tensor) -> Tensor:
    """The third moment with far rows pulled in, which commutes with every orthogonal map.

    Otherwise a few outliers make most of the tensor, and the best map is the one that pairs them.
    """
    return third_moment(x * (1 + x.square().mean(1, keepdim=True)).rsqrt())


class MomentObjective:
    """The third-moment score of orthogonal maps from whitened `a` onto `b`, and its search."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        self.a, self.b = (m / m.norm().clamp(min=1e-30) for m in map(_robust_moment, (a, b)))
        self.dim = a.shape[1]

    def starts(self, generators: Sequence[Generator]) -> Tensor:
        """Draw a starting map for each generator, as (generators, d, d).

        Most starts take the axes of one sample onto those of the other, with random signs. The axes
        are those of the tensors, or else the coordinates, which match where both samples come from
        a PCA. Two samples do not agree on axes of similar strength, so many starts also mix those
        at random. A few starts are uniformly random.
        """
        a, b = self.a.cpu(), self.b.cpu()
        of_a, of_b = axes(a), axes(b)
        along = rotated(a, of_a)
        by_axes, by_coordinates = along * rotated(b, of_b), a * b

        def start(generator: Generator) -> Tensor:
            kind = float(torch.rand((), generator=generator))
            if kind < _HAAR_SHARE:
                return haar(self.dim, generator).to(a)
            if kind > 1 - _MIXED_SHARE:
                onto = _mixed(of_b, generator)
                agreement = along * rotated(b, onto)
                return onto * _signs(agreement, _MIXED_SIGN_DRAWS, _SIGN_ROUNDS, generator) @ of_a.T
            # With all their rounds, most of these starts would be the same.
            rounds = int(torch.randint(_SIGN_ROUNDS, (), generator=generator))
            if kind < _HAAR_SHARE + _COORDINATE_SHARE:
                return _signs(by_coordinates, 1, rounds, generator).diag()
            return of_b * _signs(by_axes, 1, rounds, generator) @ of_a.T

        return torch.stack([start(g) for g in generators]).to(self.a)

    def gradient(self, maps: Tensor) -> Tensor:
        """A third of the score's gradient: G_ia = Σ B_ijk T_jb T_kc A_abc."""
        dim = self.dim
        gradients = []
        # A few maps at a time keep the intermediate tensors in the cache.
        for t in maps.split(max(1, _VALUES_IN_CACHE // dim**3)):
            half_a = product(t.flatten(0, 1), self.a.view(dim, -1))  # k b a, since A is symmetric
            half_b = product(self.b.view(1, -1, dim).expand(len(t), -1, -1), t)  # i k b
            gradients.append(product(half_b.view(len(t), dim, -1), half_a.view(len(t), -1, dim)))
        return torch.cat(gradients)

    def ascend(self, starts: Tensor, steps: int) -> Candidates:
        """Climb from each of the (count, d, d) `starts` to a local optimum of the score.

        A step replaces a map by the polar factor of its gradient. A step that lowers the score is
        taken back, and the map's later steps are damped. Undamped, such steps would oscillate ever
        more widely, even from the best map of all.
        """
        maps, trying = starts.clone(), starts
        gradients, damping = torch.zeros_like(maps), maps.new_zeros(len(maps))
        scores = torch.full((len(maps),), -torch.inf).to(maps)
        moving = torch.arange(len(maps), device=maps.device)
        for step in range(steps + 1):
            current_progress().advance(0)
            gradient = self.gradient(trying)
            reached = (gradient * trying).sum((1, 2))
            gain = reached - scores[moving]
            rose, fell = moving[gain > 0], moving[gain <= 0]
            maps[rose], gradients[rose] = trying[gain > 0], gradient[gain > 0]
            scores[rose], damping[fell] = reached[gain > 0], 2 * damping[fell] + _DAMPING / self.dim
            moving = moving[gain.abs() > _SETTLED]
            if step == steps or not len(moving):
                break
            trying = near_polar(gradients[moving] + damping[moving, None, None] * maps[moving])
        return Candidates(_orthogonal(maps), scores)

    def neighbours(self, t: Tensor, generator: Generator) -> Tensor:
        """Starting maps, (count, d, d), that resemble `t` but lie outside its basin of attraction.

        The leading axes of the residual tensor show where `t` is wrong. Each axis is reflected by
        itself, and the first few are rotated together at random, which covers swaps.
        """
        worst_axes = axes(rotated(self.b, t) - self.a)
        identity = torch.eye(self.dim).to(t)
        changes = [identity - 2 * torch.outer(axis, axis) for axis in worst_axes.T]
        for count in (count for count in _REDRAWN_AXES if count <= self.dim):
            span = worst_axes[:, :count]
            for _ in range(_REDRAWS):
                changes.append(identity + span @ (haar(count, generator).to(t) @ span.T - span.T))
        return t @ torch.stack(changes)

    def finalists(self, found: Candidates, generator: Generator) -> Tensor:
        """The maps that are worth comparing by likelihood, as (count, d, d).

        They are the best optima, and the very best reflected along the axes that it matches worst.
        Where skew is faint, the true map need not be an optimum at all.
        """
        best = found.distinct(_FINALISTS).maps
        return torch.cat([best, self.neighbours(best[0], generator)[: min(self.dim, _REFLECTED)]])

    def search(
        self,
        found: Candidates,
        steps: int,
        generator: Generator,
        keep: Callable[[Candidates], Candidates] = lambda candidates: candidates,
    ) -> Candidates:
        """Local search: ascend from the best map's neighbours until that gains nothing.

        Returns `found` and the new optima that the filter `keep` lets through, best first.
        """
        found = found.ranked()
        for _ in range(_MOST_ROUNDS):
            best = found.scores[0]
            tried = keep(self.ascend(self.neighbours(found.maps[0], generator), steps))
            found = Candidates.joined([found, tried]).ranked()
            if found.scores[0] < best + _REAL_GAIN:
                break
        return found


def skewed_axes(moment: Tensor) -> Tensor:
    """The orthonormal columns with the greatest total skew: the independent components."""
    basis = axes(moment)
    for _ in range(ASCENT_STEPS):
        basis = polar(torch.einsum("ijk,ja,ka->ia", moment, basis, basis))
    return basis


def axis_swaps(moment: Tensor) -> Tensor:
    """The identity and every exchange of two `skewed_axes`, as (count, d, d)."""
    identity = torch.eye(len(moment)).to(moment)
    pairs = itertools.combinations(skewed_axes(moment).T, 2)
    return torch.stack([identity, *(identity - torch.outer(u - v, u - v) for u, v in pairs)])
