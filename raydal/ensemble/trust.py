"""How far a floor and an estimate can be believed, given the checks that could refute them.

The floor's premise is that a member of the worst-case set errs no more on the target than on the
source. No unlabelled rows can prove that. They can show its usual ways to fail.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from raydal.constants import GO_BY_INTERVAL, LABEL_SOME, ClassPriors, Estimate, Validity
from raydal.ensemble.members import MISALIGNED, valid
from raydal.ensemble.worst_case import WorstCaseSet
from raydal.records import Label, Notice, notices
from raydal.runs.summaries import Check, Model, Trust


@dataclass(frozen=True)
class Verdict:
    """The checks of one worst-case set."""

    checks: Sequence[Check]
    classes: int
    unsupported: float | None
    """The share of the members' skill that the source cannot vouch for, if that is known."""
    source_accuracy: float = 0.0

    @property
    def trust(self) -> Trust:
        results = {check.passed for check in self.checks}
        return "doubtful" if False in results else "unknown" if None in results else "supported"

    @property
    def reason(self) -> str:
        """The findings that decide the `trust`."""
        deciding = {"doubtful": False, "unknown": None, "supported": True}[self.trust]
        return "; ".join(check.finding for check in self.checks if check.passed is deciding)

    def _failure(self, name: str) -> str | None:
        return next((c.finding for c in self.checks if c.name == name and c.passed is False), None)

    def judged(self, model: Model) -> Model:
        """Without a floor where the domains do not overlap, and with a more cautious estimate.

        On unsupported rows the accuracy lies between chance and the confidence: take the middle.
        The members' confidence may have fallen for the same cause, so half of its fall counts.
        """
        floor = (
            None if self._failure("overlap") or self._failure("labels") else model.accuracy_floor
        )
        if (estimate := model.accuracy_estimate) is not None:
            seen = max(0.0, self.source_accuracy - estimate) / 2
            unseen = max(0.0, self._at_stake(estimate + seen, self.unsupported or 0) / 2 - seen)
            estimate = max(estimate - unseen, floor or 0)
        return model.model_copy(update={"accuracy_floor": floor, "accuracy_estimate": estimate})

    def estimate_range(self, model: Model, rows: float) -> tuple[float, float] | None:
        """For a model that is not yet `judged`, and was calibrated and scored on so many `rows`."""
        if (confidence := model.accuracy_estimate) is None:
            return None
        margin = Estimate.WITHIN + 2 * math.sqrt(2 * confidence * (1 - confidence) / rows)
        doubt = Estimate.UNCHECKED if self.unsupported is None else self.unsupported
        low = confidence - self._at_stake(confidence, doubt) - margin
        floor = self.judged(model).accuracy_floor if self.trust == "supported" else None
        return max(low, floor or 0.0), min(1.0, max(confidence, floor or 0) + margin)

    def _at_stake(self, confidence: float, share: float) -> float:
        return max(0.0, confidence - 1 / self.classes) * share

    def notices(self) -> list[Notice]:
        overlap, labels = self._failure("overlap"), self._failure("labels")
        categories, shares = self._failure("categories"), self._failure("class shares")
        return notices(
            {
                "premise-refuted": labels and f"there is no floor: {labels}. {GO_BY_INTERVAL}",
                "no-overlap": overlap and f"there is no floor: {overlap}. {LABEL_SOME}",
                "unseen-categories": categories
                and f"{categories}. If it is a new spelling, correct it, or else --drop the column",
                "class-shares": shares and f"{shares}. {LABEL_SOME}",
            }
        )


def class_shares(expected: Tensor, found: Tensor, rows: int, classes: Sequence[Label]) -> Check:
    """Whether the shares `found` are as `expected`, within the sampling of so many `rows`."""
    gaps = found - expected
    noise = float((expected * (1 - expected) / rows).sqrt().sum())
    if gaps.abs().sum() / 2 < max(ClassPriors.DOUBTFUL_FROM, noise):
        return Check(name="class shares", passed=True, finding="the class shares are as expected")
    most = int(gaps.abs().argmax())
    finding = (
        f"class shares seem to differ: the models find {'more' if gaps[most] > 0 else 'less'} of "
        f'"{classes[most]}" in the target than the source suggests, so the accuracy may be lower '
        "than it seems"
    )
    return Check(name="class shares", passed=False, finding=finding)


def uniqueness(worst: WorstCaseSet, priors: Tensor) -> Check:
    """For members that each found their own alignment: whether they found the same one."""
    floor = worst.floor(worst.vote.argmax(1)) if worst.kept.any() else None
    passed = floor is not None and bool(floor > priors.max())
    agree = "agree" if passed else "disagree, or err on the source"
    finding = worst.invalid_reason or f"independent alignments of the domains {agree}"
    if passed and worst.members.divergence[worst.kept].median() > Validity.OVERLAP_BELOW:
        finding = "independent alignments agree, but the aligned domains can still be told apart"
        return Check(name="uniqueness", passed=None, finding=finding)
    return Check(name="uniqueness", passed=passed, finding=finding)


def diversity(worst: WorstCaseSet, predicted: Tensor, candidates: Tensor) -> Check:
    """Whether the set has several methods, and no dissenter among the `candidates` was dropped."""
    if worst.invalid_reason:
        return Check(name="diversity", passed=False, finding=worst.invalid_reason)
    others = {cause: which for cause, which in worst.faults.items() if cause != MISALIGNED}
    dropped = candidates & valid(others) & worst.members.finite() & ~worst.kept
    risks = worst.worst_errors + (worst.labels != predicted).double().mean(1)
    lower = torch.where(dropped, risks, 0).max() - risks[worst.kept].max()
    if lower < ClassPriors.DOUBTFUL_FROM:
        return Check(name="diversity", passed=True, finding="the models come from several methods")
    finding = (
        f"the floor would be {lower:.2f} lower with the models that were left out for not "
        "aligning the domains, and they may be the right ones"
    )
    return Check(name="diversity", passed=False, finding=finding)
