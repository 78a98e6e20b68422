"""The checks that could refute a floor's premise, and what follows for the floor and estimate.

The premise is that a member of the worst-case set errs no more on the target than on the source.
No unlabelled rows can prove that. They can show its usual ways to fail.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raydal.errors import listed
from raydal.evaluate.predictions import Context
from raydal.evaluate.summary import Check, Trust
from raydal.evaluate.worst_case import WorstCaseSet
from raydal.shift import rules
from raydal.shift.evidence import Diagnosis

_DOUBTFUL_FROM = 0.1
"""A floor can be off by as much as the class priors' total variation. From here on it matters."""
_OVERLAP_BELOW = 0.02
"""The divergence at which a probe gets six rows in ten. Past it, an alignment is approximate."""
_ESTIMATE_WITHIN = 0.06
"""What calibration lost between overlapping domains, on nine development pairs in ten."""
_UNCHECKED = 0.5
"""The share of the skill that is taken to be in doubt where the overlap is not known."""


@dataclass(frozen=True)
class Verdict:
    """The checks of one worst-case set."""

    checks: Sequence[Check]
    classes: int
    unsupported: float | None = None
    """The share of the members' skill that the source cannot support, if that is known."""
    source_accuracy: float = 0.0

    @property
    def trust(self) -> Trust:
        results = {check.passed for check in self.checks}
        return "doubtful" if False in results else "unknown" if None in results else "supported"

    def failure(self, name: str) -> str | None:
        """The finding of the check of this name, if it failed."""
        return next((c.finding for c in self.checks if c.name == name and c.passed is False), None)

    def floor(self, bound: float | None) -> float | None:
        """The worst-case `bound`, unless a check shows that its premise fails."""
        return None if self.failure("overlap") or self.failure("labels") else bound

    def estimate(self, confidence: float | None, bound: float | None) -> float | None:
        """The members' `confidence`, lowered for rows that the source does not support.

        On such rows the accuracy lies between chance and the confidence, so the middle is taken.
        The confidence may have fallen for the same cause, so half of its fall counts towards that.
        """
        if confidence is None:
            return None
        seen = max(0.0, self.source_accuracy - confidence) / 2
        unseen = max(
            0.0, self._above_chance(confidence + seen) * (self.unsupported or 0) / 2 - seen
        )
        return max(confidence - unseen, self.floor(bound) or 0)

    def estimate_range(
        self, confidence: float | None, bound: float | None, rows: int
    ) -> tuple[float, float] | None:
        """How far off the estimate may be, if it was calibrated and scored on so many `rows`."""
        if confidence is None:
            return None
        margin = _ESTIMATE_WITHIN + 2 * math.sqrt(2 * confidence * (1 - confidence) / rows)
        doubt = _UNCHECKED if self.unsupported is None else self.unsupported
        low = confidence - self._above_chance(confidence) * doubt - margin
        floor = (bound or 0.0) if self.trust == "supported" else 0.0
        return max(low, floor), min(1.0, max(confidence, floor) + margin)

    def _above_chance(self, accuracy: float) -> float:
        return max(0.0, accuracy - 1 / self.classes)


def deciding(checks: Sequence[Check], trust: Trust) -> list[Check]:
    """The checks whose result makes the `trust` what it is."""
    result = {"doubtful": False, "unknown": None, "supported": True}[trust]
    return [check for check in checks if check.passed is result]


def verdict(worst: WorstCaseSet, decisions: np.ndarray, by_labels: Sequence[Check] = ()) -> Verdict:
    """Check the premise of the floor under these `decisions`, after any checks `by_labels`."""
    context, classes = worst.context, len(worst.context.task.classes)
    diagnosis = None if worst.independent else context.diagnosis
    shares = _class_shares(_expected_priors(context, diagnosis), worst)
    if worst.independent:
        return Verdict([*by_labels, _uniqueness(worst), shares], classes)
    diversity = _diversity(worst, decisions)
    if not diagnosis:
        finding = "the overlap of images is not measured"
        if context.assessed:
            finding = "predictions alone cannot show whether the domains overlap"
        overlap = Check(name="overlap", passed=None, finding=finding)
        return Verdict([*by_labels, overlap, shares, diversity], classes)
    accuracy = 1 - min(each.source_error for each in worst.members if each.finite)
    if shares.passed and diagnosis.shift.kind == "batch" and accuracy < rules.SEPARATE_CLASSES:
        finding = "rescaling takes the class shares to be the source's, which cannot be checked"
        shares = Check(name="class shares", passed=None, finding=finding)
    passed, finding, unsupported = _overlap(worst, diagnosis)
    overlap = Check(name="overlap", passed=passed, finding=finding)
    checks = [*by_labels, overlap, *_categories(worst, diagnosis), shares, diversity]
    return Verdict(checks, classes, unsupported, accuracy)


def _expected_priors(context: Context, diagnosis: Diagnosis | None) -> np.ndarray:
    """The class priors that the explanation of the shift implies for the target."""
    if not diagnosis:
        return context.source_priors
    weights = diagnosis.full_importance * diagnosis.class_weights[context.truth]
    return context.task.priors(context.truth, weights)


def _class_shares(expected: np.ndarray, worst: WorstCaseSet) -> Check:
    """Whether the members find the `expected` class priors in the target, within sampling."""
    gaps = worst.vote.mean(0) - expected
    noise = np.sqrt(expected * (1 - expected) / worst.context.rows).sum()
    if np.abs(gaps).sum() / 2 < max(_DOUBTFUL_FROM, noise):
        return Check(name="class shares", passed=True, finding="the class shares are as expected")
    most = int(np.abs(gaps).argmax())
    finding = (
        f"class shares seem to differ: the models find {'more' if gaps[most] > 0 else 'less'} of "
        f'"{worst.context.task.classes[most]}" in the target than the source suggests, so the '
        "accuracy may be lower than it seems"
    )
    return Check(name="class shares", passed=False, finding=finding)


def _uniqueness(worst: WorstCaseSet) -> Check:
    """Whether members that each found their own alignment found the same one."""
    if worst.no_floor:
        return Check(name="uniqueness", passed=False, finding=worst.no_floor.finding)
    floor = worst.floor(worst.context.task.decide(worst.vote)) or 0
    if floor <= worst.context.source_priors.max():
        finding = "independent alignments of the domains disagree, or err on the source"
        return Check(name="uniqueness", passed=False, finding=finding)
    if np.quantile([each.divergence for each in worst.kept], 0.5, method="lower") > _OVERLAP_BELOW:
        finding = "independent alignments agree, but the aligned domains can still be told apart"
        return Check(name="uniqueness", passed=None, finding=finding)
    finding = "independent alignments of the domains agree"
    return Check(name="uniqueness", passed=True, finding=finding)


def _diversity(worst: WorstCaseSet, decisions: np.ndarray) -> Check:
    """Whether the set has several methods, and no adapting dissenter was dropped from it."""
    if worst.no_floor:
        return Check(name="diversity", passed=False, finding=worst.no_floor.finding)
    risks = {
        each: worst.error_limits[each] + each.disagreement(decisions) for each in worst.members
    }
    dropped = [
        risks[each]
        for each in worst.members
        if each.finite and each.family.adapts and worst.faults[each] <= {"misaligned"}
    ]
    lower = max(dropped, default=0) - max(risks[each] for each in worst.kept)
    if lower < _DOUBTFUL_FROM:
        return Check(name="diversity", passed=True, finding="the models come from several methods")
    finding = (
        f"the floor would be {lower:.2f} lower with the models that were left out for not "
        "aligning the domains, and they may be the right ones"
    )
    return Check(name="diversity", passed=False, finding=finding)


def _overlap(worst: WorstCaseSet, diagnosis: Diagnosis) -> tuple[bool | None, str, float | None]:
    """Whether the domains overlap as a kept member sees them, why, and the unsupported skill."""
    families = [each.family for each in worst.kept or worst.members]
    shift, moved = diagnosis.shift, listed(diagnosis.names(diagnosis.shift.moved))
    if shift.rescaled and not any(each.rescales for each in families):
        if any(each.adapts for each in families):
            return None, "the target needs rescaling, which the families may or may not do", None
        return False, "the target needs rescaling, and no model adapts to it", 1.0
    if shift.moved and not any(each.skips_moved for each in families):
        finding = f"the domains do not overlap in {moved}, which all models read"
        return False, finding, max(shift.unsupported, _UNCHECKED)
    if shift.moved and shift.unsupported > rules.MOST_UNSUPPORTED:
        finding = f"the domains do not overlap in {moved}, on which the labels depend"
        return False, finding, shift.unsupported
    if not shift.moved and shift.outside > rules.MOST_OUTSIDE:
        after = ", even after rescaling" if shift.rescaled else ""
        finding = f"{shift.outside:.0%} of the target's rows are unlike any of the source's{after}"
        return False, finding, shift.unsupported
    if (rows := worst.context.rows) < rules.FEWEST_ROWS:
        return None, f"{rows} rows are too few to measure the domains' overlap", None
    how = f" but for {moved}" if shift.moved else " after rescaling" if shift.rescaled else ""
    return True, f"the domains overlap{how}", shift.unsupported


def _categories(worst: WorstCaseSet, diagnosis: Diagnosis) -> list[Check]:
    """Whether the categories that the members read are known, if they read any."""
    skipping = any(each.family.skips_moved for each in worst.kept or worst.members)
    skipped = diagnosis.shift.moved if skipping else ()
    shares = {k: v for k, v in diagnosis.evidence.new_categories.items() if k not in skipped}
    if not shares:
        return []
    column = max(shares, key=shares.__getitem__)
    if shares[column] <= rules.MOST_OUTSIDE:
        return [Check(name="categories", passed=True, finding="few categories are new")]
    name = listed(diagnosis.names([column]))
    finding = f"in {shares[column]:.0%} of the target's rows, {name} has a value that is new"
    return [Check(name="categories", passed=False, finding=finding)]
