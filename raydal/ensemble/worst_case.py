"""The worst-case set: the members over which WOMP takes its maximum."""

import functools
from dataclasses import dataclass, replace
from typing import Self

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
from raydal.ensemble.womp import accuracy_floor, womp, worst_errors


@dataclass(frozen=True)
class WorstCaseSet:
    """Measured members, and which of them bound a model's error. Masks are (members,)."""

    members: Members
    worst_errors: Tensor
    """Upper limits on their error rates, with the sampling term and the extra error."""
    faults: dict[str, Tensor]
    kept: Tensor
    """Which members are in the set."""
    witnesses: Tensor
    """Valid members outside it, which the floor also counts. A model can fit kept members that are
    all wrong in different ways, but not members that it was not trained on."""
    estimators: Tensor
    """The members whose probabilities make the accuracy estimate."""
    invalid_reason: str | None = None
    """Why the members' agreement gives no floor, if it does not."""

    @classmethod
    def of_restarts(cls, members: Members, priors: Tensor, chosen: Tensor | None = None) -> Self:
        """For members that each found their own alignment: the `chosen` ones, or else as in B.4."""
        worst = _worst_errors(members)
        found = faults(members, worst, priors)
        kept = members.better_half() if chosen is None else chosen & members.finite()
        witnesses = members.finite() & ~kept & valid(found) & (chosen is None)
        made = cls(members, worst, found, kept, witnesses, kept | witnesses)
        return made.invalidated(invalid_reason(found, kept))

    @classmethod
    def of_methods(cls, members: Members, methods: Tensor, priors: Tensor, alone: str) -> Self:
        """For members that differ by their numbered `methods`. `alone` says why one is too few.

        Where classes are far apart, other class priors alone give every right member a high
        divergence. So the better half counts as aligned, as in B.4, unless it is plainly not.
        """
        worst, divergences = _worst_errors(members), members.score_divergence
        limit = divergences.nanmedian().clamp(Validity.ALIGNED_BELOW, Validity.SEPARATED_FROM)
        found = faults(members, worst, priors) | {MISALIGNED: ~(divergences <= limit)}
        kept, reason = valid(found) & members.finite(), None
        if len(methods[kept].unique()) < 2:
            few = len(methods.unique()) < 2 and kept.any()
            reason = alone if few else commonest_fault(found, torch.ones_like(kept))
        return cls(members, worst, found, kept, torch.zeros_like(kept), kept, reason)

    def invalidated(self, reason: str | None) -> Self:
        """This set with neither a floor nor an estimate, if there is a `reason`."""
        none = torch.zeros_like(self.kept)
        return replace(self, invalid_reason=reason, estimators=none) if reason else self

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
        return accuracy_floor(predicted, self.labels[counted], self.worst_errors[counted])

    def estimate(self, predicted: Tensor) -> float | None:
        """The estimators' mean probability of the `predicted` labels, or the floor if higher."""
        if not self.estimators.any():
            return None
        chances = self.members.probabilities[:, torch.arange(len(predicted)), predicted]
        mean = float(chances[self.estimators].double().mean())
        return max(mean, self.floor(predicted) or 0)

    @functools.cached_property
    def vote(self) -> Tensor:
        """The mean probabilities of the kept members, or of all if there are none."""
        voters = self.kept if self.kept.any() else self.members.finite()
        return self.members.probabilities[voters].mean(0)


def _worst_errors(members: Members) -> Tensor:
    rows = int(members.target_rows.min())
    return worst_errors(members.source_error, members.source_rows, rows) + members.extra_error
