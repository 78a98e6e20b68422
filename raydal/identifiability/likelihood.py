"""Refine a map between two samples by maximum likelihood under a mixture fitted to one of them."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.identifiability.mixture import Mixture, Sample, fit_mixture
from raydal.nn.checkpoints import current_progress
from raydal.nn.orthogonal import polar

_ROUNDS = 12
_MAY_TRAIL_BY = (2.0, 1.0, 0.5, 0.25, 0.12, 0.06)
_SCREENING_ROWS = 1000
_SETTLED = 1e-3
_DAMPING = 0.02
_LONGEST_STEP = 0.5
_GRADIENT_STEPS = 30
_MOST_PARTS = 100


def parts_for(rows: int, dim: int) -> int:
    """A mixture's size: it grows as √rows (60 at 12,000), while each part has rows enough."""
    return max(1, min(round(0.55 * math.sqrt(rows)), rows // (4 * dim), 4 * dim, _MOST_PARTS))


def _conjugate_gradients(curvature: Callable[[Tensor], Tensor], gradient: Tensor) -> Tensor:
    """Solve curvature(x) = gradient, but go no further where the curvature is not positive."""
    solution, residual, direction = torch.zeros_like(gradient), gradient, gradient
    first = size = float(gradient.square().sum())
    for step in range(_GRADIENT_STEPS):
        bent = curvature(direction)
        bend = float((direction * bent).sum())
        if not bend > 0:
            return solution if step else gradient
        solution, residual = solution + size / bend * direction, residual - size / bend * bent
        size, previous = float(residual.square().sum()), size
        if size < 1e-4 * first:
            break
        direction = residual + size / previous * direction
    return solution


def _newton_step(forms: Tensor, scatter: Tensor, orthogonal: bool) -> Tensor:
    """The change E for which y ↦ y + E [y, 1] most raises the expected log-likelihood.

    That is −½ Σₖ tr(Fₖ H Sₖ Hᵀ) + log det H, for H = I + E and the mean scatter Sₖ of the mapped
    rows. The last row of E is 0. An orthogonal E is skew, and has no shift.
    """
    # With the parts in the middle axis, the sum over them is two plain products.
    by_row, stacked = forms.transpose(0, 1).flatten(0, 1).float(), scatter.flatten(0, 1).float()

    def allowed(change: Tensor) -> Tensor:
        if orthogonal:
            return F.pad(change[:-1, :-1] - change[:-1, :-1].T, (0, 1, 0, 1)) / 2
        return F.pad(change[:-1], (0, 0, 0, 1))

    def curvature(change: Tensor) -> Tensor:
        bent = (by_row @ change).view(len(change), -1) @ stacked
        return allowed(bent + allowed(change.T) + _DAMPING * change)

    gradient = allowed(torch.eye(forms.shape[1]).to(forms) - (forms @ scatter).sum(0))
    change = _conjugate_gradients(curvature, gradient.float()).double()
    return change * (_LONGEST_STEP / change.norm()).clamp(max=1)


class _Step(NamedTuple):
    map: Tensor
    log_likelihood: float
    """The mean over the rows, before the step."""


def _affine(t: Tensor) -> Tensor:
    return torch.block_diag(t.double(), t.new_ones(1, 1).double())


def _ascent(mixture: Mixture, sample: Sample, start: Tensor, orthogonal: bool) -> Iterator[_Step]:
    """Newton steps on the likelihood of the mapped sample, until they settle."""
    dim, affine = len(start), _affine(start)
    for _ in range(_ROUNDS):
        log_likelihood, _, scatter = mixture.pulled_back(affine).expect(sample)
        if not math.isfinite(log_likelihood):
            yield _Step(start.double(), -math.inf)
            return
        mapped_scatter = affine @ scatter @ affine.T / len(sample.x)
        change = _newton_step(mixture.forms, mapped_scatter, orthogonal)
        affine = torch.linalg.matrix_exp(change) @ affine
        yield _Step(affine[:dim, :dim], log_likelihood)
        if change.norm() < _SETTLED * dim**0.5:
            return


def maximise_likelihood(
    mixture: Mixture, sample: Sample, start: Tensor, orthogonal: bool
) -> Tensor:
    """The map near `start` under which `sample` is likeliest."""
    *_, last = _ascent(mixture, sample, start, orthogonal)
    return last.map


def _pruned_ascents(
    candidates: Sequence[Sequence[Iterator[_Step]]], allowances: Sequence[float]
) -> list[Tensor]:
    """Step each candidate while it trails by no more than allowed. Returns maps, best first.

    A candidate's score is the mean over its ascents, and its map is that of the first.
    """
    steps = [[next(ascent) for ascent in ascents] for ascents in candidates]

    def score(index: int) -> float:
        return statistics.fmean(step.log_likelihood for step in steps[index])

    everyone = range(len(candidates))
    for allowance in allowances:
        needed = max(map(score, everyone)) - allowance
        leading = [index for index in everyone if score(index) >= needed]
        for index in leading if len(leading) > 1 else []:
            steps[index] = list(map(next, candidates[index], steps[index]))
    return [steps[index][0].map for index in sorted(everyone, key=score, reverse=True)]


def by_likelihood(mixture: Mixture, sample: Sample, starts: Iterable[Tensor]) -> list[Tensor]:
    """The `starts`, each a little improved as an affine map, likeliest first."""
    return _pruned_ascents(
        [[_ascent(mixture, sample, t, orthogonal=False)] for t in starts], _MAY_TRAIL_BY
    )


def _screened(starts: Tensor, mixture: Mixture, x: Tensor) -> Tensor:
    """The `starts`, less those that a sample of the rows shows to trail in the first round."""
    if len(x) < 2 * _SCREENING_ROWS:
        return starts
    few = Sample(x[:: len(x) // _SCREENING_ROWS])
    scores = torch.tensor([mixture.pulled_back(_affine(t)).log_likelihood(few) for t in starts])
    return starts[~(scores < scores.max() - 1.5 * _MAY_TRAIL_BY[0])]


def refine(
    a: Tensor,
    b: Tensor,
    starts: Tensor,
    mixtures: int,
    orthogonal: bool,
    generator: Generator,
) -> Tensor:
    """The mean of the likeliest maps from `a` onto `b`, under `mixtures` fits to each sample.

    The likeliest of `starts` is refined. A mixture's own errors pull a map one way and its inverse
    the other, so the two directions largely cancel.
    """
    sample_a, sample_b = Sample(a), Sample(b)
    parts = parts_for(min(len(a), len(b)), a.shape[1])

    of_a, of_b = (
        [fit_mixture(sample, parts, generator) for _ in range(mixtures)]
        for sample in (sample_a, sample_b)
    )
    starts = _screened(starts, of_b[0], a)
    # Held orthogonal and scored both ways, a wrong map cannot stretch to suit one mixture's errors.
    both_ways = [
        [_ascent(of_b[0], sample_a, t, True), _ascent(of_a[0], sample_b, t.T, True)] for t in starts
    ]
    start = _pruned_ascents(both_ways, _MAY_TRAIL_BY[:3])[0]
    maps = []
    for onto_a, onto_b in zip(of_a, of_b, strict=True):
        maps.append(maximise_likelihood(onto_b, sample_a, start, orthogonal))
        maps.append(maximise_likelihood(onto_a, sample_b, start.inverse(), orthogonal).inverse())
        current_progress().advance()
    mean = torch.stack(maps).mean(0)
    return polar(mean) if orthogonal else mean
