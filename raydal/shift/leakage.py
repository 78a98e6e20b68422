"""Find columns that are filled in only after the outcome, such as a refund after a cancellation.

Such a column gives away the label in the source, and is still blank in the target. The models then
agree, confidently, that the outcome never happens, and no other measure of the shift objects.
"""

import numpy as np
import scipy.special

from raydal.features.scaling import FeatureOrigins

_PURE_FROM = 0.9
"""A column gives away a class if this share of the rows in which it is filled have that class."""
_BLANK_FROM = 0.9
"""A column is nearly constant if this share of the target's rows has one value."""
_COMMON_FROM = 0.7
"""Most rows of any kind have a class that is this common, so their purity shows nothing."""
_FALSE_ALARMS = 0.001
"""A small target can lack filled rows by chance."""
_MATTERS_FROM, _FEWEST_ROWS = 0.02, 20


def leaking_columns(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, origins: FeatureOrigins
) -> dict[int, float]:
    """For each such column, by how much the share of filled rows is lower in the target.

    The domains are coded (rows, features). A row is *filled* if it lacks the target's usual value.
    """
    usual, priors = (
        np.quantile(target, 0.5, axis=0, method="lower"),
        np.bincount(labels) / len(labels),
    )
    # Each domain imputes its own median, so only the flag of a missing value says anything.
    imputed = np.zeros(len(usual), bool)
    flagged = np.flatnonzero(origins.missing_flag >= 0)
    imputed[flagged] = usual[origins.missing_flag[flagged]] != 0
    starts, found = np.flatnonzero(np.diff(origins.column, prepend=-1)), {}
    ours, theirs = (
        np.logical_or.reduceat((x != usual) & ~imputed, starts, 1) for x in (source, target)
    )
    before, after = ours.mean(0), theirs.mean(0)
    fell = (after <= 1 - _BLANK_FROM) & (before - after >= np.maximum(_MATTERS_FROM, after))
    fell &= scipy.special.bdtr(theirs.sum(0), len(target), before) < _FALSE_ALARMS
    for place in np.flatnonzero(fell & (ours.sum(0) >= _FEWEST_ROWS)):
        shares = np.bincount(labels[ours[:, place]]) / ours[:, place].sum()
        if shares.max() >= _PURE_FROM and priors[shares.argmax()] < _COMMON_FROM:
            found[int(origins.column[starts[place]])] = float(before[place] - after[place])
    return found
