"""The worst-case set: the members over which WOMP takes its maximum."""

import functools
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from raydal.constants import Validity
from raydal.ensemble.members import (
    MISALIGNED,
    Members,
    commonest_fault,
    faults,
    invalid_reason,
    valid,
)
from raydal.ensemble.womp import accuracy_floor, upper_limits, womp, worst_errors
from raydal.stats import CONFIDENCE


class Sampling(NamedTuple):
    """What a floor's confidence must cover."""

    measurements: int = 1
    """How many error rates the job measured. The set and the predictor were chosen by them all."""
    spare_rows: int = 0
    """If the target was sampled: so many last rows steered nothing, and stand for the rest."""


@dataclass(frozen=True)
class WorstCaseSet:
    """Measured members, and which of them bound a model's error. Masks are (members,)."""

    members: Members
    faults: dict[str, Tensor]
    kept: Tensor
    """Which members are in the set."""
    witnesses: Tensor
    """Valid members outside it, which the floor also counts. A model can fit kept members that are
    all wrong in different ways, but not members that it was not trained on."""
    estimators: Tensor
    """The members' weights in the accuracy estimate."""
    invalid_reason: str | None = None
    """Why the members' agreement gives no floor, if it does not."""
    aligning: bool = True
    """Whether a member must align the domains to be kept."""
    sampling: Sampling = field(default_factory=Sampling)
    refuted: Tensor = field(default_factory=lambda: torch.tensor(False))
    """Members that were kept until target labels showed them to err too often."""

    @classmethod
    def of_restarts(cls, members: Members, priors: Tensor, chosen: Tensor | None = None) -> Self:
        """For members that each found their own alignment: the `chosen` ones, or else as in B.4."""
        found = faults(members, _worst_errors(members), priors)
        kept = members.better_half() if chosen is None else chosen & members.finite()
        witnesses = members.finite() & ~kept & valid(found) & (chosen is None)
        made = cls(members, found, kept, witnesses, kept | witnesses)
        return made.invalidated(invalid_reason(found, kept))

    @classmethod
    def of_methods(
        cls, members: Members, methods: Tensor, priors: Tensor, alone: str, *, aligning: bool = True
    ) -> Self:
        """For members that differ by their numbered `methods`. `alone` says why one is too few.

        Where classes are far apart, other class priors alone give every right member a high
        divergence. So the better half counts as aligned, as in B.4, unless it is plainly not.
        Unless the members are `aligning` the domains, a divergence is that of the rows themselves,
        and the right member has it too.
        """
        worst, divergences = _worst_errors(members), members.score_divergence
        limit = divergences.nanmedian().clamp(Validity.ALIGNED_BELOW, Validity.SEPARATED_FROM)
        found = faults(members, worst, priors) | {MISALIGNED: ~(divergences <= limit) & aligning}
        kept, reason = valid(found) & members.finite(), None
        if len(methods[kept].unique()) < 2:
            few = len(methods.unique()) < 2 and kept.any()
            reason = alone if few else commonest_fault(found, torch.ones_like(kept))
        return cls(members, found, kept, torch.zeros_like(kept), kept, reason, aligning)

    def invalidated(self, reason: str | None) -> Self:
        """This set with neither a floor nor an estimate, if there is a `reason`."""
        none = torch.zeros_like(self.kept)
        return replace(self, invalid_reason=reason, estimators=none) if reason else self

    @functools.cached_property
    def worst_errors(self) -> Tensor:
        """Upper limits on the members' error rates: the worst that was measured, and sampling."""
        errors = torch.cat([self.members.source_error[:, None], self.members.stressed_errors], 1)
        worst = self.members._replace(source_error=errors.amax(1))
        return _worst_errors(worst, self._risk)

    @property
    def _risk(self) -> float:
        """The chance that one limit fails. By the union bound, all hold at the confidence."""
        measurements, spare = self.sampling
        return (1 - CONFIDENCE) / measurements / (2 if spare else 1)

    @functools.cached_property
    def labels(self) -> Tensor:
        """Each member's predicted labels, (members, rows)."""
        return self.members.probabilities.argmax(2)

    def womp(self, predicted: Tensor) -> float | None:
        if not self.kept.any():
            return None
        return womp(predicted, self.labels[self.kept], self.members.source_error[self.kept])

    def floor(self, predicted: Tensor) -> float | None:
        if self.invalid_reason:
            return None
        counted = self.kept | self.witnesses
        labels, errors = self.labels[counted], self.worst_errors[counted]
        floor = accuracy_floor(predicted, labels, errors)
        if not (spare := self.sampling.spare_rows):
            return floor
        disagreement = (labels[:, -spare:] != predicted[-spare:]).double().mean(1)
        limits = upper_limits(disagreement, spare, self._risk)
        return max(0.0, min(floor, 1 - float((errors + limits).max())))

    def estimate(self, predicted: Tensor) -> float | None:
        """The estimators' mean probability of the `predicted` labels."""
        if not self.estimators.any():
            return None
        known = predicted < self.members.probabilities.shape[2]  # Target labels can add classes.
        chances = self.members.probabilities[:, torch.arange(len(known)), predicted * known] * known
        counted = self.estimators > 0
        weights = self.estimators[counted].double()
        return float(chances[counted].double().mean(1) @ weights / weights.sum())

    @functools.cached_property
    def vote(self) -> Tensor:
        """The mean probabilities of the `voters`."""
        return self.members.probabilities[self.voters].mean(0)

    @property
    def voters(self) -> Tensor:
        """The members that are kept or refuted, or all if there are none."""
        return self.kept | self.refuted if self.kept.any() else self.members.finite()


def _worst_errors(members: Members, risk: float = 1 - CONFIDENCE) -> Tensor:
    rows = int(members.target_rows.min())
    return worst_errors(members.source_error, members.source_rows, rows, risk) + members.extra_error
