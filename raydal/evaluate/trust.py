"""What can be said of a predictor without target labels: its floor, estimate, range and trust.

The floor's premise is that a member of the worst-case set errs no more on the target than on the
source. No unlabelled rows can prove that. The checks here look for its usual ways to fail, and the
track record tells how often it failed all the same on public data.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raydal.errors import listed
from raydal.evaluate.own_domains import leakage_check
from raydal.evaluate.predictions import Context
from raydal.evaluate.summary import Check, Trust
from raydal.evaluate.worst_case import WorstCaseSet
from raydal.shift import rules
from raydal.shift.evidence import Diagnosis
from raydal.track_record import Forecast, ImageRecord, ImageSignals, Signals

_DOUBTFUL_FROM = 0.1
"""A floor can be off by as much as the class priors' total variation. From here on it matters."""
_OVERLAP_BELOW = 0.02
"""The divergence at which a probe gets six rows in ten. Past it, an alignment is approximate."""
_MOST_ROWS = 0.5
"""If more of the target is outside the source, the floor would speak of a minority of its rows."""


@dataclass(frozen=True)
class Verdict:
    """The checks of one worst-case set."""

    checks: Sequence[Check]
    outside: float = 0.0
    """The share of the target's rows that have too few source rows like them."""

    @property
    def trust(self) -> Trust:
        results = {check.passed for check in self.checks}
        return "doubtful" if False in results else "unknown" if None in results else "supported"

    def failure(self, name: str) -> str | None:
        """The finding of the check of this name, if it failed."""
        return next((c.finding for c in self.checks if c.name == name and c.passed is False), None)

    def floor(self, bound: float | None) -> float | None:
        """The worst-case `bound`, with every row `outside` counted as wrong.

        The members agree on such rows even if those are of a class that they have never seen.
        There is no floor if a check shows that its premise fails.
        """
        if bound is None or any(map(self.failure, ("overlap", "leakage", "labels"))):
            return None
        return max(0.0, bound - self.outside)


def signals(worst: WorstCaseSet, confidence: float) -> Signals:
    """What the track record reads of a table's members, whose predictor has this `confidence`."""
    context, members = worst.context, list(worst.estimators)

    def mean(values: Sequence[float | np.ndarray]) -> np.ndarray:
        return np.asarray(np.average(np.array(values), 0, list(worst.estimators.values())))

    at_stake = max(0.0, confidence - 1 / len(context.task.classes))
    source_accuracy = 1 - float(mean([each.source_error for each in members]))
    shares = mean([each.outputs.mean(0, dtype=float) for each in members])
    return Signals(
        outputs_moved=at_stake * float(mean([each.outputs_moved for each in members])),
        shares_moved=float(np.abs(shares - context.source_priors).sum() / 2),
        confidence_fell=max(0.0, source_accuracy - confidence),
    )


def sampling_error(worst: WorstCaseSet, confidence: float) -> float:
    """The mean error of an accuracy that is calibrated on the source and counted on the target."""
    member = next(iter(worst.estimators))
    target_rows = worst.context.effective_target_rows(member.error_correlation)
    rows = 1 / (1 / member.source_rows + 1 / target_rows)
    # One row's worth of doubt keeps the error of a flawless model from 0.
    variance = (confidence * (1 - confidence) + 1 / rows) / rows
    return math.sqrt(2 / math.pi * variance)


def forecast(worst: WorstCaseSet, decisions: np.ndarray) -> Forecast | None:
    """The accuracy of these `decisions` by the track record, if that applies to the set."""
    if worst.context.image_record:
        return _forecast_for_images(worst, worst.context.image_record, decisions)
    record, confidence = worst.context.track_record, worst.confidence(decisions)
    if not record or worst.independent or confidence is None:
        return None
    found = signals(worst, confidence)
    expected = record.forecast(confidence, found, sampling_error(worst, confidence))
    # Every row whose outcome is yet to be filled in would be predicted wrongly.
    diagnosis, (low, high) = worst.context.diagnosis, expected.range
    unfilled = max(diagnosis.evidence.leaking.values(), default=0) if diagnosis else 0
    return expected._replace(range=(max(0.0, low - unfilled), high))


def _forecast_for_images(
    worst: WorstCaseSet, record: ImageRecord, decisions: np.ndarray
) -> Forecast | None:
    """None unless all members have learnt something, since their agreement is then no evidence."""
    context, members = worst.context, worst.members
    if context.failed_families or not all(
        each.finite and worst.faults[each] <= {"misaligned"} for each in members
    ):
        return None
    found = ImageSignals(
        agreement=1 - statistics.fmean(each.disagreement(decisions) for each in members),
        source_accuracy=1 - statistics.fmean(each.source_error for each in members),
        classes=len(context.task.classes),
        rows=context.target_rows,
    )
    return record.forecast(found)


def deciding(checks: Sequence[Check], trust: Trust) -> list[Check]:
    """The checks whose result makes the `trust` what it is."""
    result = {"doubtful": False, "unknown": None, "supported": True}[trust]
    return [check for check in checks if check.passed is result]


def verdict(worst: WorstCaseSet, decisions: np.ndarray, by_labels: Sequence[Check] = ()) -> Verdict:
    """Check the premise of the floor under these `decisions`, after any checks `by_labels`."""
    if failed := worst.context.failed_families:
        finding = f"{listed(failed)} failed, so the result is that of the other families alone"
        by_labels = [*by_labels, Check(name="families", passed=None, finding=finding)]
    if own := worst.context.own_domains:
        seen = worst.context.diagnosis
        of_pair = [_overlap(worst, seen), *_categories(seen)] if seen else []
        return Verdict([*by_labels, *of_pair, *own.checks])
    context, record = worst.context, _record(worst, decisions)
    if worst.independent:
        shares = _class_shares(context.source_priors, worst)
        return Verdict([*by_labels, record, _uniqueness(worst), shares])
    diversity = _diversity(worst, decisions)
    if not (diagnosis := context.diagnosis):
        return Verdict([*by_labels, record, _class_shares(context.source_priors, worst), diversity])
    checks = [*by_labels, *_leakage(diagnosis), _overlap(worst, diagnosis)]
    checks += [*_categories(diagnosis), record]
    if record.passed is None:
        checks.append(_class_shares(_expected_priors(context, diagnosis), worst))
    counts = context.track_record.partly_outside_counts if context.track_record else 0
    outside = max(diagnosis.shift.outside, counts * diagnosis.shift.partly_outside)
    return Verdict([*checks, diversity], outside)


def _record(worst: WorstCaseSet, decisions: np.ndarray) -> Check:
    """Whether the shift is as mild as those public ones on which the floor nearly always held."""
    context = worst.context
    reweighted = context.goal.changes_decisions
    if context.track_record and not reweighted and (expected := forecast(worst, decisions)):
        mild = expected.spread <= context.track_record.supported_up_to
        finding = "the models behave on the target much as they do on the source"
        if not mild:
            finding = (
                "the models behave differently on the target than on the source, or there are few "
                "rows, so the estimate is uncertain"
            )
        return Check(name="track record", passed=mild, finding=finding)
    if context.image_record:
        finding = "raydal's record for images has too few pairs to support a floor"
        return Check(name="track record", passed=None, finding=finding)
    case = "images or pretrained features, apart from fine-tuning with the default settings"
    if context.assessed:
        case = "models that were trained elsewhere"
    elif worst.independent or context.unrelated_columns:
        case = "columns that do not correspond"
    elif context.track_record and reweighted:
        case = (
            "an accuracy floor when a threshold, and not the likeliest class, decides the "
            "prediction"
        )
    elif context.chosen_families:
        case = "families that you chose, or for very many classes"
    elif context.track_record:
        finding = "no model is good enough to estimate the accuracy from"
        return Check(name="track record", passed=None, finding=finding)
    return Check(name="track record", passed=None, finding=f"raydal has no track record for {case}")


def _expected_priors(context: Context, diagnosis: Diagnosis) -> np.ndarray:
    """The class priors that the explanation of the shift implies for the target."""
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
        finding = (
            "independent alignments of the domains disagree, or are inaccurate even on the source"
        )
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


def _overlap(worst: WorstCaseSet, diagnosis: Diagnosis) -> Check:
    """Whether the source has rows like most of the target's, as a kept member sees them."""
    families, shift = [each.family for each in worst.kept or worst.members], diagnosis.shift

    def check(passed: bool | None, finding: str) -> Check:
        return Check(name="overlap", passed=passed, finding=finding)

    if shift.rescaled and not any(each.rescales for each in families):
        if any(each.adapts for each in families):
            return check(None, "the target needs rescaling, which the families may or may not do")
        return check(False, "the target needs rescaling, and no model adapts to it")
    after = " after rescaling" if shift.rescaled else ""
    if shift.outside > _MOST_ROWS:
        where = f" in {listed(diagnosis.names(shift.moved))}" if shift.moved else ""
        unlike = f"{shift.outside:.0%} of the target's rows are unlike any of the source's"
        return check(False, f"{unlike}{where}, even{after}" if after else f"{unlike}{where}")
    if (rows := worst.context.rows) < rules.FEWEST_ROWS:
        return check(None, f"{rows} rows are too few to measure the domains' overlap")
    return check(True, f"the source has rows like {1 - shift.outside:.0%} of the target's{after}")


def _leakage(diagnosis: Diagnosis) -> list[Check]:
    """A failed check, if some column seems to be filled in only after the outcome."""
    columns = diagnosis.evidence.leaking
    return [leakage_check(diagnosis.names([*columns]))] if columns else []


def _categories(diagnosis: Diagnosis) -> list[Check]:
    """Whether the source has the target's categories, if there are columns of such."""
    if not (shares := diagnosis.evidence.new_categories):
        return []
    column = max(shares, key=shares.__getitem__)
    if shares[column] <= rules.MOST_OUTSIDE:
        return [Check(name="categories", passed=True, finding="few categories are new")]
    name = listed(diagnosis.names([column]))
    finding = (
        f"in {shares[column]:.0%} of the target's rows, {name} has a value that the source does "
        "not have"
    )
    return [Check(name="categories", passed=False, finding=finding)]
