"""Bring every domain's numbers to one level, so that models learn what holds within a domain."""

import numpy as np

from raydal.models.regressor import ridge

_MOST_ROWS, _TREND_PERIODS, _DAMPING = 20_000, 6, 0.7
"""The next period's level is that of a line through the last few, with a damped slope."""


def levelled(
    x: np.ndarray, labels: np.ndarray, domains: np.ndarray, ages: np.ndarray
) -> np.ndarray:
    """The labels as they would be in a typical domain or, in time order, in the next period.

    A domain's level is its fixed effect in a linear model of the scaled rows `x`. For labels that
    are all positive it is a factor, and otherwise an offset.
    """
    positive = labels.min() > 0
    y, places = np.log(labels) if positive else labels, np.unique(domains, return_inverse=True)[1]
    y, few = (y - (centre := np.median(y))) / (unit := y.std() or 1.0), slice(_MOST_ROWS)
    rows = np.hstack([x[few], np.eye(places.max() + 1, dtype=x.dtype)[places[few]]])
    penalties = np.append(np.full(x.shape[1], max(1, x.shape[1] / 3)), np.ones(places.max() + 1))
    levels = ridge(rows, y[few], np.ones(len(rows)), penalties)[x.shape[1] :][places]
    expected = np.median(levels)
    if ages.any():
        recent = ages < _TREND_PERIODS
        slope, latest = np.polyfit(-ages[recent], levels[recent], 1, w=0.8 ** ages[recent])
        expected = latest + _DAMPING * slope
    y = (y + expected - levels) * unit + centre
    return np.asarray(np.exp(y) if positive else y.clip(min=0 if labels.min() >= 0 else -np.inf))
