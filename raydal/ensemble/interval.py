"""An accuracy with its interval, from labelled rows that the model did not train on."""

import math
from typing import NamedTuple

import scipy.stats
from torch import Tensor

from raydal.constants import FewLabels
from raydal.stats import CONFIDENCE


class Accuracy(NamedTuple):
    estimate: float
    interval: tuple[float, float]


def prediction_powered(right: Tensor, expected: Tensor, others: Tensor, rows: float) -> Accuracy:
    """The accuracy on the unlabelled rows (Angelopoulos et al. 2023, with their power tuning).

    `right` says which labelled rows were predicted correctly, and they are worth so many `rows`.
    `expected` are the model's own chances of that, and `others` those of the unlabelled rows.
    """
    right, expected = right.double(), expected.double()
    estimate, variance_left = float(right.mean()), 1.0
    if len(others) and right.var() > 0 and expected.var() > 0:
        slope = (((right - right.mean()) * expected).sum() / len(right) / expected.var()).clamp(
            0, 1
        )
        estimate += float(slope * (others.double().mean() - expected.mean()))
        variance_left = float((right - slope * expected).var() / right.var())
    estimate = min(1.0, max(0.0, estimate))
    worth = rows / max(variance_left, FewLabels.LEAST_VARIANCE_LEFT)
    return Accuracy(estimate, binomial_interval(estimate, worth, len(others) or math.inf))


def binomial_interval(accuracy: float, rows: float, others: float) -> tuple[float, float]:
    """For the accuracy on so many `others`, given that on so many `rows`.

    These are Jeffreys' limits, but for two changes. The lower one never takes the errors for none.
    The upper one forgives an error, since the final model has more labels than any fold's.
    """
    worth = 1 / (1 / rows + 1 / others)
    right, wrong, tail = accuracy * worth, (1 - accuracy) * worth, (1 - CONFIDENCE) / 2
    low = scipy.stats.beta.ppf(tail, right + 0.5, max(wrong + 0.5, 1)) if right >= 1 else 0
    high = scipy.stats.beta.isf(tail, right + 1.5, wrong - 0.5) if wrong >= 1.5 else 1
    return float(low), float(high)
