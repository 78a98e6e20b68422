"""What labelled target rows measure: the accuracy, and whether the floor's premise holds."""

import math
from dataclasses import replace

import numpy as np

from raydal import stats
from raydal.evaluate.labels import Labelled
from raydal.evaluate.own_domains import Estimate
from raydal.evaluate.predictions import Member
from raydal.evaluate.summary import Check
from raydal.evaluate.worst_case import NoFloor, WorstCaseSet
from raydal.metrics import Goal
from raydal.scored import Scored

_LEVEL = (1 - stats.CONFIDENCE) / 2
"""The probability of rejecting a right member. The floor's own limits get the other half."""
_PLAUSIBLE_FROM = 0.1
"""The p-value above which the labels bear a member's source error out."""
_DRAWS, _MANY_LABELS = 400, 2000
_LEAST_VARIANCE_LEFT = 0.7
"""What the confidence leaves unexplained is itself estimated, and few rows flatter it."""


def prediction_powered(
    right: np.ndarray, expected: np.ndarray, others: np.ndarray, rows: float
) -> tuple[float, tuple[float, float]]:
    """The accuracy on the unlabelled rows, and its interval (Angelopoulos et al. 2023, PPI++).

    Args:
        right: Which labelled rows were predicted correctly, by models that had not seen them.
        expected: Those models' own probabilities of being right.
        others: The final model's probabilities of being right on the unlabelled rows.
        rows: The effective sample size of the labelled rows.
    """
    estimate, variance_left = float(right.mean()), 1.0
    if len(others) and right.var() > 0 and expected.var() > 0:
        covariance = ((right - right.mean()) * expected).mean()
        slope = np.clip(covariance / expected.var(ddof=1), 0, 1)
        estimate += float(slope * (others.mean() - expected.mean()))
        variance_left = float((right - slope * expected).var() / right.var())
    estimate, rows = min(1.0, max(0.0, estimate)), rows / max(variance_left, _LEAST_VARIANCE_LEFT)
    return estimate, accuracy_interval(estimate, rows, len(others) or math.inf)


def widened(
    span: tuple[float, float], right: np.ndarray, labelled: Labelled
) -> tuple[float, float]:
    """The `span`, extended to hold as well if the counted rows were chosen by their outcome."""
    if (weights := labelled.rival_weights) is None:
        return span
    low, high = stats.interval(
        float(weights @ right), stats.effective_rows(labelled.groups, weights)
    )
    return min(span[0], low), max(span[1], high)


def accuracy_interval(accuracy: float, rows: float, others: float) -> tuple[float, float]:
    """The interval of the accuracy on so many `others`, given a cross-validated one on `rows`.

    Half an error is forgiven, since the final model has more labels than any fold's. That makes
    the lower limit Jeffreys'. With about one error or no success, the interval reaches 1 or 0,
    which the accuracy on a finite number of `others` may well be.
    """
    effective_rows = 1 / (1 / rows + 1 / others)
    low, high = stats.interval(min(1.0, accuracy + 0.5 / effective_rows), effective_rows)
    right, wrong = accuracy * effective_rows, (1 - accuracy) * effective_rows
    return (low if right >= 1 else 0.0), (high if wrong >= 1.5 else 1.0)


def by_sample(
    goal: Goal, sample: Scored, everything: Scored, weights: np.ndarray | None = None
) -> Estimate:
    """Any metric and its 95% interval, from labelled rows that were drawn with known chances.

    This is the Bayesian bootstrap with one more row, of the worst or the best kind (Gaffke 2005).
    For a proportion that gives the Clopper–Pearson interval.

    Args:
        goal: The metric.
        sample: The labelled rows.
        everything: The rows that they were drawn from. Only their outputs are read.
        weights: The inverse of each labelled row's chance of being drawn, if those differ.
    """
    weights = np.ones(len(sample.truth)) if weights is None else weights
    rng, tail = np.random.default_rng(0), (1 - stats.CONFIDENCE) / 2
    scored = sample.weighted(weights)
    extremes = [
        scored.joined(row.weighted(weights[like]))
        for row, like in everything.extremes(sample, goal.positive)
    ]
    draws = rng.exponential(
        size=(_DRAWS if len(weights) < _MANY_LABELS else _DRAWS // 4, len(weights) + 1)
    )
    values = np.array([[goal(each.weighted(draw)) for draw in draws] for each in extremes])
    low = np.quantile(np.nan_to_num(values, nan=0), tail, 1).min()
    high = np.quantile(np.nan_to_num(values, nan=1), 1 - tail, 1).max()
    value = goal(scored)
    value = (low + high) / 2 if math.isnan(value) else value
    return Estimate(*goal.clipped([value, min(low, value), max(high, value)]))


def _error(member: Member, labelled: Labelled) -> float:
    """A member's error on the counted rows."""
    places, truth = labelled.places[: labelled.counted], labelled.truth[: labelled.counted]
    losses = member.task.loss(member.decisions[places], truth)
    return float(np.average(losses, weights=labelled.weights))


def without_rejected(worst: WorstCaseSet, labelled: Labelled) -> WorstCaseSet:
    """The set of only those members whose limits on their errors the labels do not refute."""
    if labelled.doubt or not (worst.kept and worst.context.task.has_accuracy):
        return worst
    worst = replace(worst, measurements=2 * worst.measurements)

    def may_hold(member: Member) -> bool:
        best = stats.upper_limit(1 - _error(member, labelled), labelled.effective_rows, _LEVEL)
        return 1 - best <= worst.error_limits[member]

    if not (kept := list(filter(may_hold, worst.kept))):
        finding = "every model makes clearly more errors on your labelled rows than on the source"
        return worst.invalidated(NoFloor("refuted", finding))
    rejected = [each for each in worst.kept if each not in kept]
    return replace(
        worst, kept=kept, rejected=rejected, witnesses=[*filter(may_hold, worst.witnesses)]
    )


def premise_check(worst: WorstCaseSet, labelled: Labelled) -> Check:
    """Whether some member errs no more on the labelled rows than on the source."""
    if labelled.doubt:
        finding = "the target labels were set aside, and so cannot test the models"
        return Check(name="labels", passed=None, finding=finding)
    errors, rows = {m: _error(m, labelled) for m in worst.voters}, round(labelled.effective_rows)
    p_values = {
        member: stats.excess_p_value(
            round(error * rows), rows, member.source_error, member.source_rows
        )
        for member, error in errors.items()
    }
    shown = max(p_values, key=p_values.__getitem__)
    passed = True if p_values[shown] > _PLAUSIBLE_FROM else None
    if p_values[shown] < _LEVEL:
        shown, passed = min(errors, key=errors.__getitem__), False
    finding = (
        f"{'even the best' if passed is False else 'a'} model is wrong on {errors[shown]:.0%} of "
        f"the labelled target rows, against {shown.source_error:.0%} on the source"
    )
    return Check(name="labels", passed=passed, finding=finding)
