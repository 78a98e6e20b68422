"""The members whose word counts, and what they say of any model's labels for the target."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from raydal.adaptation.members import (
    ALIGNED_BELOW,
    MISALIGNED,
    Members,
    commonest_fault,
    faults,
    flaw,
    sound,
)
from raydal.adaptation.womp import accuracy_floor, womp, worst_errors

APART_FROM = 0.45
"""A score divergence at which a probe tells nine rows in ten apart."""


@dataclass(frozen=True)
class Jury:
    members: Members
    worst_errors: Tensor
    faults: dict[str, Tensor]
    kept: Tensor
    """Which members are in the worst-case set."""
    witnesses: Tensor
    """Sound members outside it. A model can please kept members that are all wrong in different
    ways, and members that it never saw show that up."""
    flaw: str | None
    """Why their agreement is no evidence, if it is not."""
    believed: Tensor
    """The members whose probabilities make the estimate."""

    @classmethod
    def of_restarts(cls, members: Members, kept: Tensor, spare: Tensor, shares: Tensor) -> Self:
        """Members that each found their own alignment. The `spare` ones might have been kept."""
        worst = _worst(members)
        found = faults(members, worst, shares)
        cause = flaw(found, kept)
        witnesses = spare & sound(found)
        return cls(members, worst, found, kept, witnesses, None, kept | witnesses).discredited(
            cause
        )

    @classmethod
    def of_methods(cls, members: Members, methods: Tensor, shares: Tensor, alone: str) -> Self:
        """Members that differ by their `methods`, which are numbers. `alone` is the flaw of one.

        Where classes are far apart, other class shares alone give every right member a high
        divergence. So the better half counts as aligned, as in B.4, unless it is plainly not.
        """
        worst = _worst(members)
        limit = members.score_divergence.nanmedian().clamp(ALIGNED_BELOW, APART_FROM)
        found = faults(members, worst, shares) | {MISALIGNED: ~(members.score_divergence <= limit)}
        kept = sound(found) & members.finite()
        cause = None
        if len(methods[kept].unique()) < 2:
            few = len(methods.unique()) < 2 and kept.any()
            cause = alone if few else commonest_fault(found, torch.ones_like(kept))
        return cls(members, worst, found, kept, torch.zeros_like(kept), cause, kept)

    def discredited(self, cause: str | None) -> Self:
        return replace(self, flaw=cause, believed=torch.zeros_like(self.kept)) if cause else self

    @functools.cached_property
    def labels(self) -> Tensor:
        """(members, rows)."""
        return self.members.probabilities.argmax(2)

    def womp(self, predicted: Tensor) -> float | None:
        if not self.kept.any():
            return None
        return womp(predicted, self.labels[self.kept], self.members.source_error[self.kept])

    def floor(self, predicted: Tensor) -> float | None:
        heard = self.kept | self.witnesses
        if self.flaw:
            return None
        return accuracy_floor(predicted, self.labels[heard], self.worst_errors[heard])

    def estimate(self, predicted: Tensor) -> float | None:
        """The mean probability that they give to the `predicted` labels, or the floor if higher."""
        if not self.believed.any():
            return None
        chances = self.members.probabilities[:, torch.arange(len(predicted)), predicted]
        mean = float(chances[self.believed].double().mean())
        return max(mean, self.floor(predicted) or 0)

    @functools.cached_property
    def vote(self) -> Tensor:
        """The mean probabilities of the kept members, or of all if there are none."""
        voters = self.kept if self.kept.any() else self.members.finite()
        return self.members.probabilities[voters].mean(0)


def _worst(members: Members) -> Tensor:
    rows = members.probabilities.shape[1]
    return worst_errors(members.source_error, members.source_rows, rows) + members.extra_error
