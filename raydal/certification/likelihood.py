"""Refine a map between two samples by maximum likelihood under a mixture fitted to one of them.

Each step is like one of EM: it fixes the responsibilities, and takes a Newton step on the map. A
map is (d, d). An affine map is (d + 1, d + 1), and acts on [x, 1].
"""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raydal.certification.mixture import Mixture, Sample
from raydal.nn.checkpoints import current_progress
from raydal.nn.orthogonal import polar

_ROUNDS = 12
_MAY_TRAIL_BY = (2.0, 1.0, 0.5, 0.25, 0.12, 0.06)
"""For each round, how many nats a row a candidate may lie behind the best and still be improved."""
_SCREENING_ROWS = 1000
_SETTLED = 0.06
"""An ascent stops at a step shorter than this fraction of d / √rows, which is about the error that
sampling leaves in a map."""
_OVER_RELAXATION = 1.5
"""Steps are lengthened by this factor, because under fixed responsibilities they fall short."""
_DAMPING = 0.02
_LONGEST_STEP = 0.5
_GRADIENT_STEPS = 30
_MOST_CHANGE = 1.0
"""A refinement that moves a map further than this, in spectral norm, is discarded."""
MOST_COMPONENTS = 100


def components_for(rows: int, dim: int) -> int:
    """A mixture's size. It grows as √rows (60 at 12,000), while each component has rows enough."""
    return max(1, min(round(0.55 * math.sqrt(rows)), rows // (4 * dim), 4 * dim, MOST_COMPONENTS))


def _conjugate_gradients(
    curvature: Callable[[np.ndarray], np.ndarray], gradient: np.ndarray
) -> np.ndarray:
    """Solve curvature(x) = gradient by conjugate gradients, stopping at non-positive curvature."""
    solution, residual, direction = np.zeros_like(gradient), gradient, gradient
    first = size = float(np.vdot(gradient, gradient))
    for step in range(_GRADIENT_STEPS):
        bent = curvature(direction)
        bend = float(np.vdot(direction, bent))
        if not bend > 0:
            return solution if step else gradient
        solution, residual = solution + size / bend * direction, residual - size / bend * bent
        size, previous = float(np.vdot(residual, residual)), size
        if size < 1e-4 * first:
            break
        direction = residual + size / previous * direction
    return solution


@np.errstate(all="ignore")
def _newton_step(forms: Tensor, scatter: Tensor, orthogonal: bool) -> Tensor:
    """The change E for which y ↦ y + E [y, 1] most raises the expected log-likelihood.

    That is −½ Σₖ tr(Fₖ H Sₖ Hᵀ) + log det H, for H = I + E and the mean scatter Sₖ of the mapped
    rows. The last row of E is 0. An orthogonal E is skew, and has no shift. The matrices are so
    small that NumPy's lower overhead counts for more than any device.
    """
    # With the components in the middle axis, the sum over them is two plain products.
    by_row, stacked = (
        x.flatten(0, 1).float().numpy(force=True) for x in (forms.transpose(0, 1), scatter)
    )
    free = np.ones(forms.shape[1:], np.float32)
    free[:, -1], free[-1] = not orthogonal, 0

    def allowed(change: np.ndarray) -> np.ndarray:
        return np.asarray(free * ((change - change.T) / 2 if orthogonal else change))

    def curvature(change: np.ndarray) -> np.ndarray:
        bent = (by_row @ change).reshape(len(change), -1) @ stacked
        return allowed(bent + change.T + _DAMPING * change)

    gradient = torch.eye(forms.shape[1]).to(forms) - (forms @ scatter).sum(0)
    found = _conjugate_gradients(curvature, allowed(gradient.float().numpy(force=True)))
    change = torch.from_numpy(found).to(forms)
    return change * (_LONGEST_STEP / change.norm()).clamp(max=1)


class _Step(NamedTuple):
    map: Tensor
    log_likelihood: float
    """The mean log-likelihood of the rows before the step."""


def as_affine(t: Tensor) -> Tensor:
    """The affine form of a linear map, with no shift."""
    return torch.block_diag(t.double(), t.new_ones(1, 1).double())


def _ascent(
    mixture: Mixture, sample: Sample, start: Tensor, orthogonal: bool, stretch: float = 1.0
) -> Iterator[_Step]:
    """Yield Newton steps on the likelihood of the mapped sample, until they converge."""
    dim, affine = len(start), as_affine(start)
    for _ in range(_ROUNDS):
        log_likelihood, _, scatter = mixture.pulled_back(affine).expect(sample)
        if not math.isfinite(log_likelihood):
            yield _Step(start.double(), -math.inf)
            return
        mapped_scatter = affine @ scatter @ affine.T / len(sample.x)
        change = _newton_step(mixture.forms, mapped_scatter, orthogonal)
        affine = torch.linalg.matrix_exp(stretch * change) @ affine
        yield _Step(affine[:dim, :dim], log_likelihood)
        if change.norm() < _SETTLED * dim / math.sqrt(len(sample.x)):
            return


def maximise_likelihood(
    mixture: Mixture, sample: Sample, start: Tensor, orthogonal: bool
) -> Tensor:
    """The map near `start` under which `sample` is likeliest."""
    *_, last = _ascent(mixture, sample, start, orthogonal, _OVER_RELAXATION)
    return last.map


def with_free_priors(
    mixture: Mixture, classes: int, sample: Sample, affine: Tensor
) -> tuple[Tensor, float]:
    """Maximise the likelihood over both the map and the class priors, starting from `affine`.

    The `mixture` lists equally many components for each class in turn, and their weights sum to 1
    within a class. Returns the affine map and its mean log-likelihood.
    """
    priors = mixture.log_weights.new_full((classes, 1), 1 / classes)
    for _ in range(2 * _ROUNDS):
        log_weights = (mixture.log_weights.view(classes, -1) + priors.log()).flatten()
        weighted = mixture._replace(log_weights=log_weights)
        log_likelihood, counts, scatter = weighted.pulled_back(affine).expect(sample)
        if not math.isfinite(log_likelihood):
            break
        priors = (counts.view(classes, -1).sum(1, keepdim=True) + 1) / (counts.sum() + classes)
        change = _newton_step(mixture.forms, affine @ scatter @ affine.T / len(sample.x), False)
        affine = torch.linalg.matrix_exp(_OVER_RELAXATION * change) @ affine
        if change.norm() < _SETTLED * len(affine) / math.sqrt(len(sample.x)):
            break
    return affine, log_likelihood


def _pruned_ascents(
    candidates: Sequence[Sequence[Iterator[_Step]]], allowances: Sequence[float]
) -> list[Tensor]:
    """Advance only the candidates that are near the best, and return all their maps, best first.

    `allowances` gives, for each round, how far a candidate may lie behind. A candidate's score is
    the mean log-likelihood of its ascents, and its map is that of the first ascent.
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
    """Improve each of the `starts` by a few affine steps, and return them, likeliest first."""
    return _pruned_ascents(
        [[_ascent(mixture, sample, t, orthogonal=False)] for t in starts], _MAY_TRAIL_BY
    )


def _screened(starts: Tensor, mixture: Mixture, x: Tensor) -> Tensor:
    """Drop the `starts` that are far behind the best on a subsample of the rows `x`."""
    if len(x) < 2 * _SCREENING_ROWS:
        return starts
    few = Sample(x[:: len(x) // _SCREENING_ROWS])
    scores = torch.tensor([mixture.pulled_back(as_affine(t)).log_likelihood(few) for t in starts])
    return starts[~(scores < scores.max() - 1.5 * _MAY_TRAIL_BY[0])]


def likeliest(a: Sample, b: Sample, starts: Tensor, of_a: Mixture, of_b: Mixture) -> Tensor:
    """The likeliest of the orthogonal `starts` from `a` onto `b`, after a few steps on each.

    `of_a` and `of_b` are mixtures that were fitted to the two samples.
    """
    starts = _screened(starts, of_b, a.x)
    # Held orthogonal and scored both ways, a wrong map cannot stretch to suit one mixture's errors.
    both_ways = [[_ascent(of_b, a, t, True), _ascent(of_a, b, t.T, True)] for t in starts]
    return _pruned_ascents(both_ways, _MAY_TRAIL_BY[:3])[0]


def refine(
    a: Sample,
    b: Sample,
    start: Tensor,
    of_a: Sequence[Mixture],
    of_b: Sequence[Mixture],
    orthogonal: bool,
) -> Tensor:
    """Refine `start` in both directions, under the mixtures `of_a` and `of_b`, and average.

    A mixture's own errors bias a map one way and its inverse the other, so the two directions
    largely cancel.
    """
    current_progress().advance()
    forward = [maximise_likelihood(each, a, start, orthogonal) for each in of_b]
    back = [maximise_likelihood(each, b, forward[0].inverse(), orthogonal) for each in of_a]
    mean = (torch.stack(forward).mean(0) + torch.stack(back).inverse().mean(0)) / 2
    # On rows with few distinct values, the likelihood may grow without limit by a stretch.
    if not (mean.isfinite().all() and torch.linalg.matrix_norm(mean - start, ord=2) < _MOST_CHANGE):
        return start.double()
    return polar(mean) if orthogonal else mean
