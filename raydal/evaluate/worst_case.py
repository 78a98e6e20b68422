"""The worst case over maps, WOMP (Gulrajani and Hashimoto 2022, section 4 and B.4).

If some member errs no more on the target than on the source, then by the triangle inequality any
predictor's target error is at most the worst, over the members, of the member's source error plus
its disagreement with the predictor. This module chooses the members that count, and gives that
bound.
"""

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from raydal import stats
from raydal.evaluate.predictions import Context, Member, Predictions, members_of
from raydal.evaluate.summary import Fault, NoFloorCause

ALIGNED_BELOW = 0.2
"""The score divergence at which a probe tells about three rows in four apart."""
RARE_BELOW = 0.25
"""Accuracy says little if all classes but the commonest are together this rare."""
FAULTS: dict[Fault, str] = {
    "uninformative": "are not clearly better than guessing on the source",
    "collapsed": "give nearly the whole target one label",
    "misaligned": "do not align the domains",
}
"""What makes the agreement of members mean nothing, and the words for it."""
_SEPARATED_FROM = 0.45
"""The divergence at which a probe tells nine rows in ten apart, too many for other class priors."""
_INFORMATIVE_FROM = 5
"""A member's log-likelihood ratio over guessing, on held-out rows: 150 to 1."""
_COLLAPSED_BELOW = 0.05
"""The rows outside the commonest class, relative to the source. Members this constant all agree."""


class NoFloor(NamedTuple):
    """Why the members' agreement gives no floor."""

    cause: NoFloorCause
    finding: str


@dataclass(frozen=True)
class WorstCaseSet:
    """Measured members, and which of them bound a predictor's error."""

    context: Context
    members: Sequence[Member]
    faults: Mapping[Member, set[Fault]]
    kept: Sequence[Member]
    """The members that WOMP is the worst case over."""
    estimators: Mapping[Member, float]
    """The weights of the members whose confidence estimates the accuracy."""
    witnesses: Sequence[Member] = ()
    """Validation members: valid ones outside the set, which the floor also counts. A model can fit
    kept members that are all wrong in different ways, but not members it was not trained on."""
    rejected: Sequence[Member] = ()
    """Members that were kept until target labels showed them to err too often."""
    no_floor: NoFloor | None = None
    estimable: bool = True
    """Whether the members' confidence means anything."""
    measurements: int = 1
    """How many error rates the job measured. The set and the predictor were chosen by them all."""

    @classmethod
    def of_restarts(
        cls, members: Sequence[Member], context: Context, chosen: np.ndarray | None = None
    ) -> Self:
        """The set of members that each found their own alignment.

        It holds those of the mask `chosen`, or else the half with the lower divergence (B.4).
        """
        faults = {each: _faults(each, context.source_priors, context) for each in members}
        finite, witnesses = [each for each in members if each.finite], []
        if chosen is None:
            better = sorted(finite, key=lambda each: each.divergence)[: math.ceil(len(members) / 2)]
            kept = [each for each in finite if each in better]
            witnesses = [each for each in finite if each not in kept and not faults[each]]
        else:
            kept = [each for each, own in zip(members, chosen, strict=True) if own and each.finite]
        made = cls(context, members, faults, kept, dict.fromkeys(kept + witnesses, 1.0), witnesses)
        if len(kept) < 2:
            finding = "fewer than two models are left to check each other"
            return made.invalidated(NoFloor("few-members", finding))
        valid = sum(not faults[each] for each in kept)
        return (
            made if valid >= max(2, len(kept) / 2) else made.invalidated(_commonest(faults, kept))
        )

    @classmethod
    def of_methods(cls, members: Sequence[Member], context: Context) -> Self:
        """The set of members that differ by their methods. It holds all that have no fault.

        Where classes are far apart, other class priors alone give every right member a high
        divergence. So the better half counts as aligned, as in B.4, unless it is plainly not. If
        the target is taken as it is, the divergence is that of the rows themselves, and no fault.
        """
        divergences = sorted(each.score_divergence for each in members if each.finite) or [0.0]
        limit = np.clip(divergences[(len(divergences) - 1) // 2], ALIGNED_BELOW, _SEPARATED_FROM)
        limit = math.inf if context.same_units else limit
        faults = {each: _faults(each, context.target_priors, context, limit) for each in members}
        kept = [each for each in members if each.finite and not faults[each]]
        made = cls(context, members, faults, kept, dict.fromkeys(kept, 1.0))
        if len({each.family.method for each in kept}) > 1:
            return made
        if len({each.family.method for each in members}) > 1 or not kept:
            return replace(made, no_floor=_commonest(faults, members))
        finding = (
            "all the models come from one method, so they can share a mistake. Add another --family"
        )
        if context.assessed:
            finding = "it needs two models that differ"
        return replace(made, no_floor=NoFloor("one-method", finding))

    def invalidated(self, no_floor: NoFloor) -> Self:
        """This set with neither a floor nor an estimate."""
        return replace(self, no_floor=no_floor, estimable=False)

    @property
    def independent(self) -> bool:
        """Whether each member found an alignment of its own."""
        return self.members[0].family.independent

    @property
    def title(self) -> str:
        """What a warning calls the members."""
        if self.independent:
            return self.members[0].family.name
        return "the models" if self.context.assessed else "the models on shared features"

    @property
    def _risk(self) -> float:
        """The probability that one limit fails. By the union bound, all hold at the confidence."""
        limits = self.measurements * (2 if self.context.holdout_rows else 1)
        return (1 - stats.CONFIDENCE) / limits

    @functools.cached_property
    def error_limits(self) -> dict[Member, float]:
        """The upper limit on each member's error: the worst that was measured, plus sampling."""
        return {
            each: _error_limit(each, each.stressed_error, self.context, self._risk)
            for each in self.members
        }

    def womp(self, decisions: np.ndarray) -> float | None:
        """The paper's bound on the error of a predictor's `decisions`, with no sampling term."""
        risks = (each.source_error + each.disagreement(decisions) for each in self.kept)
        return max(risks, default=None)

    def floor(self, decisions: np.ndarray) -> float | None:
        """1 − WOMP over the kept members and the witnesses, with the sampling errors counted in."""
        if self.no_floor or not self.context.task.has_accuracy:
            return None
        risks, holdout = [], self.context.holdout_rows
        for member in (*self.kept, *self.witnesses):
            disagreement = member.disagreement(decisions)
            if holdout:
                unseen = member.disagreement(decisions, slice(-holdout, None))
                disagreement = max(disagreement, stats.upper_limit(unseen, holdout, self._risk))
            risks.append(self.error_limits[member] + disagreement)
        return max(0.0, 1 - max(risks))

    def confidence(self, decisions: np.ndarray) -> float | None:
        """The accuracy that the `estimators` expect of these decisions."""
        if not (self.estimable and self.estimators):
            return None
        task = self.context.task
        losses = [task.expected_loss(decisions, each.outputs).mean() for each in self.estimators]
        return 1 - float(np.average(losses, weights=list(self.estimators.values())))

    @property
    def voters(self) -> list[Member]:
        """The members that are or were kept, or all that are finite if there are none."""
        return [*self.kept, *self.rejected] or [each for each in self.members if each.finite]

    @functools.cached_property
    def vote(self) -> np.ndarray:
        """The mean outputs of the `voters`."""
        return np.asarray(sum(each.outputs for each in self.voters) / len(self.voters))


def worst_case_sets(families: Sequence[Predictions], context: Context) -> list[WorstCaseSet]:
    """One set for each family of independent members, after one for all other families."""
    pooled = [each for each in families if not each.family.independent]
    sets = []
    if pooled:
        members = [member for each in pooled for member in members_of(each, context)]
        sets.append(WorstCaseSet.of_methods(members, context))
    for each in (each for each in families if each.family.independent):
        worst = WorstCaseSet.of_restarts(members_of(each, context), context, each.chosen)
        sets.append(worst.invalidated(NoFloor("poor-map", each.doubt)) if each.doubt else worst)

    def finished(worst: WorstCaseSet) -> WorstCaseSet:
        reason = context.unrelated_columns
        if reason and any(each.family.needs_same_columns for each in worst.members):
            worst = worst.invalidated(NoFloor("unrelated-columns", reason))
        return replace(worst, measurements=measurements)

    measurements = len(pooled) + sum(len(each.members) for each in sets if each.independent)
    return [finished(each) for each in sets]


def _error_limit(member: Member, error: float, context: Context, risk: float) -> float:
    """The error that as many new rows as the target has stay below."""
    target_rows = context.effective_target_rows(member.error_correlation)
    limit = stats.upper_limit(error, member.source_rows, risk, target_rows)
    return limit + member.extra_error


def _faults(
    member: Member, priors: np.ndarray, context: Context, aligned_up_to: float = ALIGNED_BELOW
) -> set[Fault]:
    task, guessing_error = context.task, 1 - priors.max()

    def outside_commonest(decisions: np.ndarray) -> float:
        return float(1 - np.bincount(decisions).max() / len(decisions))

    variety = outside_commonest(task.strata(member.decisions))
    if guessing_error < RARE_BELOW:
        # A member can know much of a rare class, never predict it, and err as guessing does.
        variety = max(
            variety, outside_commonest((task.coarsened(member.outputs) / priors).argmax(1))
        )
    informative = member.skill * member.source_rows > _INFORMATIVE_FROM
    if task.has_accuracy:
        informative |= (
            _error_limit(member, member.source_error, context, 1 - stats.CONFIDENCE)
            < guessing_error
        )
    found: dict[Fault, bool] = {
        "uninformative": not informative,
        "collapsed": variety < _COLLAPSED_BELOW * guessing_error
        and (task.has_accuracy or member.family.independent),
        "misaligned": not member.score_divergence <= aligned_up_to,
    }
    return {fault for fault, present in found.items() if present}


def _commonest(faults: Mapping[Member, set[Fault]], among: Sequence[Member]) -> NoFloor:
    """The fault that most of these members have."""
    counts = Counter(fault for member in among for fault in faults[member])
    fault = max(FAULTS, key=counts.__getitem__)
    return NoFloor(fault, f"{counts[fault]} of {len(among)} models {FAULTS[fault]}")
