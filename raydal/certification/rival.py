"""Search for evidence of a symmetry, after a certificate has failed.

Each trial fits two maps: the *near* map, close to the identity, and the best *far* map. If the far
map aligns held-out rows as well as the near one, it is a *rival*, and the data are ambiguous.
Unlike a certificate the search guarantees nothing, so it may start from the identity.

`search_for_rival` runs the steps: `propose`, `near_and_far`, and then the two-sample tests.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Generator, Tensor

from raydal.certification.features import Features
from raydal.certification.likelihood import by_likelihood, components_for, maximise_likelihood
from raydal.certification.mapping import MapUnits
from raydal.certification.mixture import Mixture, Sample, fit_mixture
from raydal.certification.moments import Candidates, MomentObjective, skewed_axes
from raydal.certification.pairing import Pairing, own_whitenings
from raydal.certification.splits import Split, independent_rows
from raydal.certification.two_sample import (
    AS_GOOD_WITHIN,
    COMPARISONS,
    NEAR_ALIGNS_AT,
    degrees_of_freedom,
    held_out_accuracies,
    mismatch,
)
from raydal.nn.orthogonal import polar
from raydal.nn.projection import Projection
from raydal.units import Unit

_DEVIATIONS = 2.0
"""Rank moments reject a far map whose mismatch exceeds the near map's by this many deviations."""
_ALIKE_BELOW = 0.3
"""The two maps agree along an axis if they differ by less than this fraction of their largest
difference along any axis."""

R = TypeVar("R")
_STAGE = "rival search"
_MOST_ROWS = 20_000
_HALVED_ROWS, _HALVINGS = 18_000, 8


class NearAndFar(NamedTuple):
    """A trial's best (d, d) map near the identity, and its best one far from it."""

    near: Tensor
    far: Tensor


def propose(
    a: Tensor, b: Tensor, pairing: Pairing, found: Candidates, steps: int, generator: Generator
) -> Tensor:
    """A rough estimate of the likeliest far map from `a` onto `b`.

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
    refined = partial(maximise_likelihood, mixture, sample, orthogonal=False)
    far = map(refined, by_likelihood(mixture, sample, proposals))
    return NearAndFar(near=refined(identity), far=next(filter(pairing.is_far, far), -identity))


def mismatches(
    a: Tensor, b: Tensor, pairing: Pairing, proposals: Tensor, generator: Generator
) -> Tensor:
    """Fit the near and the far map, and score each by the smooth test on rank moments.

    Returns (3,): the two χ² statistics per degree of freedom, for which 1 is pure noise, and then
    the degrees of freedom. Axes on which the maps agree would only add noise, and are left out.
    """
    basis = skewed_axes(MomentObjective(a, b).b)
    near, far = (t.T.to(a) @ basis for t in near_and_far(a, b, pairing, proposals, generator))
    apart = (far - near).norm(dim=0)
    alike, b = apart < _ALIKE_BELOW * apart.max(), b @ basis
    found = [mismatch(a @ t, b) - mismatch(a @ t[:, alike], b[:, alike]) for t in (near, far)]
    count = degrees_of_freedom(len(alike)) - degrees_of_freedom(int(alike.sum()))
    return torch.tensor([*(each / count for each in found), count], dtype=torch.float64)


def _mixture(x: Tensor, generator: Generator) -> Mixture:
    return fit_mixture(Sample(x), components_for(*x.shape), generator)


class MomentEvidence(NamedTuple):
    """The median `mismatches` over random halvings of the rows, and their difference's noise."""

    near: float
    far: float
    deviation: float

    @classmethod
    def of(cls, found: Tensor) -> "MomentEvidence":
        """Summarise the (halvings, 3) results of `mismatches`.

        Under a symmetry, the spread of the near mismatch and that of the difference both bound the
        noise. A wrong far map widens only the second, so the smaller is taken. A symmetry also
        changes the sign of half the moments, so the deviation is at least that of their χ².
        """
        near, far, count = found.T
        deviation = max(min((far - near).std(), near.std()), count.mean().rsqrt())
        return cls(float(near.quantile(0.5)), float(far.quantile(0.5)), float(deviation))

    @property
    def refutes(self) -> bool:
        """Whether the far map is clearly worse than the near one.

        Under a symmetry, the sample's own asymmetry is common to all halvings, and as large as the
        noise of one. So the difference is compared with the deviation, and not the standard error.
        A near mismatch above 1 comes from an imperfect fit, and the far map is allowed twice that
        excess.
        """
        return self.far - self.near > _DEVIATIONS * self.deviation + max(0.0, self.near - 1)


class Evidence(NamedTuple):
    """How well the near and the far maps align held-out rows.

    `near` and `far` are two-sample accuracies, averaged over the trials. 0.5 is a perfect
    alignment.
    """

    near: float
    far: float
    standard_error: float
    """The standard error of their difference."""
    moments: MomentEvidence | None = None
    """The finer test by rank moments, which is run only if the accuracies tie."""

    @classmethod
    def of(cls, accuracies: Tensor, rows: int) -> "Evidence":
        """Summarise (trials, 2) accuracies, near then far, each measured on `rows` rows."""
        near, far = accuracies.T
        # A few trials can agree by chance, so the spread is at least the binomial error.
        spread = max(float((far - near).std()), 0.5 / math.sqrt(min(rows, COMPARISONS)))
        return cls(float(near.mean()), float(far.mean()), spread / math.sqrt(len(near)))

    @property
    def tied(self) -> bool:
        """Whether the near map aligns the rows, and the far map does so about as well."""
        as_good = self.far - self.near + 2 * self.standard_error <= AS_GOOD_WITHIN
        return self.near <= NEAR_ALIGNS_AT and as_good

    @property
    def ambiguous(self) -> bool:
        """Whether the accuracies tie, and rank moments do not break the tie."""
        return self.tied and not (self.moments and self.moments.refutes)


class Rival(NamedTuple):
    """The outcome of the search."""

    evidence: Evidence
    accuracies: Tensor
    """(trials, 2): the two-sample accuracies of each trial's near and far map."""
    read: Projection
    """The far map that aligns best, as a projection from raw rows to whitened features."""
    moved: Tensor
    """(columns,): how far that map moves each column, relative to the column's deviation."""


def _unit(step: str, call: partial[R]) -> Unit[R]:
    return Unit(f"{_STAGE}: {step}", call, threadable=True)


def _fit(splits: Sequence[Split], pairings: Sequence[Pairing], maps: MapUnits) -> list[NearAndFar]:
    """Fit each trial's near and far map on the workers."""
    whitenings = zip(own_whitenings(pairings), splits, strict=True)
    a, *others = (whiten(split.x[:_MOST_ROWS]).float() for whiten, split in whitenings)
    mapper, trials = maps.settings.moments, list(enumerate(zip(others, pairings, strict=True)))
    found = maps.restarts(_STAGE, mapper, a, others)
    proposing = [
        partial(propose, a, b, pairing, found[t], mapper.steps, maps.stream(_STAGE, "proposing", t))
        for t, (b, pairing) in trials
    ]
    proposed = maps.runner.run([_unit("proposing", call) for call in proposing])

    def proposals(pairing: Pairing) -> Tensor:
        """A symmetry is the same in every trial, so each may start from the others' maps too."""
        each = zip(pairings, proposed, strict=True)
        return torch.stack([pairing.carry(by.other) @ far for by, far in each])

    refining = [
        partial(near_and_far, a, b, pairing, proposals(pairing), maps.stream(_STAGE, "refining", t))
        for t, (b, pairing) in trials
    ]
    return maps.runner.run([_unit("refining", call) for call in refining])


def search_for_rival(
    splits: Sequence[Split], pairings: Sequence[Pairing], features: Features, maps: MapUnits
) -> Rival:
    """Fit a near and a far map in each trial, and score both on the splits that it did not see."""
    fitted = _fit(splits, pairings, maps)
    reads = [[each.undo(t) for t in both] for each, both in zip(pairings, fitted, strict=True)]
    others = splits[1:]
    rows = [split.x[split.independent[: COMPARISONS // (len(others) - 1)]] for split in others]
    units = []
    for trial, both in enumerate(reads):
        held_out = torch.cat(rows[:trial] + rows[trial + 1 :])
        plain, *mapped = (read(held_out).float() for read in (features.kept.whitening(), *both))
        call = partial(held_out_accuracies, plain, mapped, maps.stream(_STAGE, trial, "held out"))
        units.append(_unit("held-out test", call))
    accuracies = torch.stack(maps.runner.run(units))
    evidence = Evidence.of(accuracies, len(held_out))
    if evidence.tied:
        evidence = evidence._replace(moments=_moments(splits, pairings, fitted, maps))
    best = int(accuracies[:, 1].argmin())
    return Rival(
        evidence=evidence,
        accuracies=accuracies,
        read=reads[best][1],
        moved=pairings[best].column_movement(fitted[best].far),
    )


def mismatches_of_halves(
    x: Tensor, pairings: list[Pairing], far: list[Tensor], generator: Generator
) -> Tensor:
    """The `mismatches` between two random halves of `x`, starting from the trials' `far` maps."""
    a, b = (x[rows] for rows in torch.randperm(len(x), generator=generator).chunk(2))
    halves = pairings[0].between(a, b)
    back = polar(halves.first.colouring().T @ pairings[0].first.whitening().matrix).T
    each = zip(pairings, far, strict=True)
    proposals = [halves.carry(trial.other) @ polar(t) @ back for trial, t in each]
    a, b = halves.first.whitening()(a).float(), halves.other.whitening()(b).float()
    return mismatches(a, b, halves, torch.stack(proposals), generator)


def _moments(
    splits: Sequence[Split], pairings: Sequence[Pairing], fitted: list[NearAndFar], maps: MapUnits
) -> MomentEvidence:
    """Compare the maps by rank moments, which see differences that nearest neighbours miss."""
    x = independent_rows(splits, _HALVED_ROWS)
    call = partial(mismatches_of_halves, x, list(pairings), [each.far for each in fitted])
    calls = [partial(call, maps.stream(_STAGE, "halves", number)) for number in range(_HALVINGS)]
    return MomentEvidence.of(torch.stack(maps.runner.run([_unit("moments", c) for c in calls])))
