"""Evidence of a symmetry: a map far from the identity that aligns held-out rows as well as it.

Unlike a certificate, the search may use the identity as a start, since it promises nothing.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from raydal.certify.likelihood import by_likelihood, maximise_likelihood, parts_for
from raydal.certify.mixture import Mixture, Sample, fit_mixture
from raydal.certify.moments import Candidates, MomentObjective
from raydal.certify.pairing import Pairing
from raydal.certify.rank_moments import mismatch, skewed_axes, terms
from raydal.nn.neighbours import nearest
from raydal.nn.projection import Projection

NEAR_ALIGNS_AT = 0.6
AS_GOOD_WITHIN = 0.03

COMPARISONS = 12_000
_MOST_ROUNDS = 8
_DEVIATIONS = 2.0
_ALIKE_BELOW = 0.3
"""Of the most that the near map and the far one differ along an axis."""


class NearAndFar(NamedTuple):
    near: Tensor
    far: Tensor


def propose(
    a: Tensor, b: Tensor, pairing: Pairing, found: Candidates, steps: int, generator: Generator
) -> Tensor:
    """The likeliest far map from `a` onto `b`, roughly.

    `a` and `b` are the whitened splits of `pairing`, and `found` holds the restarts' optima.
    """
    objective, identity = MomentObjective(a, b), pairing.identity().to(a)

    def far_ones(candidates: Candidates) -> Candidates:
        return candidates.take([i for i, t in enumerate(candidates.maps) if pairing.is_far(t)])

    around = objective.ascend(objective.neighbours(identity, generator), steps)
    far = far_ones(Candidates.joined([found, around]))
    starts = [-identity]  # Third moments cannot find negation: data with that symmetry have none.
    if len(far.maps):
        far = objective.search(far, steps, generator, keep=far_ones)
        starts += filter(pairing.is_far, objective.finalists(far, generator))
    ranked = by_likelihood(_mixture(b, generator), Sample(a), starts)
    return next(filter(pairing.is_far, ranked), -identity.double())


def near_and_far(
    a: Tensor, b: Tensor, pairing: Pairing, proposals: Tensor, generator: Generator
) -> NearAndFar:
    """The best map near the identity, and the best far one that any of the `proposals` leads to."""
    mixture, sample, identity = _mixture(b, generator), Sample(a), pairing.identity().to(a.device)
    refined = functools.partial(maximise_likelihood, mixture, sample, orthogonal=False)
    far = map(refined, by_likelihood(mixture, sample, proposals))
    return NearAndFar(refined(identity), next(filter(pairing.is_far, far), -identity))


def mismatches(
    a: Tensor, b: Tensor, pairing: Pairing, proposals: Tensor, generator: Generator
) -> Tensor:
    """What the near map and the far one leave of the samples' rank moments, over pure noise's.

    Third comes the number of moments. Those of axes on which the maps agree would only add noise,
    and are left out.
    """
    basis = skewed_axes(MomentObjective(a, b).b)
    near, far = (t.T.to(a) @ basis for t in near_and_far(a, b, pairing, proposals, generator))
    apart = (far - near).norm(dim=0)
    alike, b = apart < _ALIKE_BELOW * apart.max(), b @ basis
    found = [mismatch(a @ t, b) - mismatch(a @ t[:, alike], b[:, alike]) for t in (near, far)]
    count = terms(len(alike)) - terms(int(alike.sum()))
    return torch.tensor([*(each / count for each in found), count], dtype=torch.float64)


def _mixture(x: Tensor, generator: Generator) -> Mixture:
    return fit_mixture(Sample(x), parts_for(*x.shape), generator)


def two_sample_accuracy(a: Tensor, b: Tensor) -> float:
    """The share of rows whose nearest other row is from their own sample: ½ if they are alike."""
    rows = torch.cat([a, b])
    from_a = torch.arange(len(rows), device=rows.device) < len(a)
    return float((from_a[nearest(rows, rows, skip_self=True)] == from_a).double().mean())


def held_out_accuracies(plain: Tensor, mapped: Sequence[Tensor], generator: Generator) -> Tensor:
    """How well each version of the rows in `mapped` can be told from the `plain` rows.

    No row is on both sides. Few rows are halved several times over, to steady the result.
    """
    rounds = min(math.ceil(COMPARISONS / len(plain)), _MOST_ROUNDS)
    half = min(len(plain), COMPARISONS) // 2
    accuracies = []
    for _ in range(rounds):
        order = torch.randperm(len(plain), generator=generator)
        left, right = order[:half], order[half : 2 * half]
        accuracies.append([two_sample_accuracy(plain[left], rows[right]) for rows in mapped])
    return torch.tensor(accuracies, dtype=torch.float64).mean(0)


class MomentEvidence(NamedTuple):
    """The median `mismatches` between random halves of all rows, and the noise in their gap."""

    near: float
    far: float
    deviation: float

    @classmethod
    def of(cls, found: Tensor) -> "MomentEvidence":
        """`found` is (halvings, 3).

        Under a symmetry either spread bounds the noise, and a wrong far map widens the gap's alone.
        Half of the moments then change sign, so never claim less than their χ² has.
        """
        near, far, count = found.T
        deviation = max(min((far - near).std(), near.std()), count.mean().rsqrt())
        return cls(float(near.quantile(0.5)), float(far.quantile(0.5)), float(deviation))

    @property
    def refutes(self) -> bool:
        """Whether the far map is clearly the worse.

        Under a symmetry the sample's own asymmetry is common to all halvings, and as large as the
        noise of one. So the gap is held against the deviation, and not the standard error. What
        the near map leaves beyond noise comes from its fit, and the far one may fit twice as badly.
        """
        return self.far - self.near > _DEVIATIONS * self.deviation + max(0.0, self.near - 1)


class Evidence(NamedTuple):
    """Mean held-out two-sample accuracies over the trials."""

    near: float
    far: float
    standard_error: float
    """The standard error of their difference."""
    moments: MomentEvidence | None = None
    """Sought only where the accuracies tie."""

    @classmethod
    def of(cls, accuracies: Tensor, rows: int) -> "Evidence":
        """`accuracies` is (trials, 2), near then far, each measured on `rows` rows."""
        near, far = accuracies.T
        # A few trials can agree by chance, so never claim less than the binomial error.
        spread = max(float((far - near).std()), 0.5 / math.sqrt(min(rows, COMPARISONS)))
        return cls(float(near.mean()), float(far.mean()), spread / math.sqrt(len(near)))

    @property
    def tied(self) -> bool:
        as_good = self.far - self.near + 2 * self.standard_error <= AS_GOOD_WITHIN
        return self.near <= NEAR_ALIGNS_AT and as_good

    @property
    def ambiguous(self) -> bool:
        return self.tied and not (self.moments and self.moments.refutes)


class Rival(NamedTuple):
    """The outcome of the search."""

    evidence: Evidence
    accuracies: Tensor
    """(trials, 2): near and far."""
    read: Projection
    """The far map that aligns best: from raw rows to their images in whitened features."""
    moved: Tensor
    """(columns,): how far that map moves each, relative to its spread."""


def class_moves(z: Tensor, labels: Tensor, queries: Tensor, mapped: Tensor) -> Tensor:
    """(classes, classes): the share of each class's `queries` that land nearest to each class.

    `mapped` holds those rows after the rival map, in the coordinates of `z`.
    """
    classes = int(labels.max()) + 1
    pairs = labels[queries] * classes + labels[nearest(mapped, z)]
    counts = pairs.bincount(minlength=classes**2).view(classes, classes).double()
    return counts / counts.sum(1, keepdim=True).clamp(min=1)
