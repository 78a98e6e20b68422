"""Find the features that the target records in other units: a·x + b, for the source's x.

Another population also has other means and deviations, and rescaling it does harm. So a feature
must keep its shape, and must have moved further than a selection from the source's rows could.
Distances here are in the source's standard deviations.
"""

import math
from typing import NamedTuple

import numpy as np

from raydal import stats
from raydal.features.scaling import Scaling, each_by_itself, winsorised

_MOST_ROWS, _QUANTILES = 5000, 200
_SHAPE_WITHIN, _SHAPE_ERRORS = 0.03, 2
"""The Wasserstein distance allowed between standardised shapes: for rounding, and in standard
errors for sampling."""
_OUT_OF_RANGE = 0.2
"""The share of values past the source's extremes, of which a selection has next to none."""
_WIDER, _NARROWER = 1.25, 1 / 3
"""Ratios of deviations. A selection that keeps the shape is hardly wider, nor this narrow."""
_GROSS_FROM = 8
"""The factor or offset that is believed even on few rows, or where all else has moved."""
_JOINT_WITHIN, _JITTER = 0.005, 0.25
"""The energy distance that may remain between the rescaled features, and the noise that blurs them
first: whole numbers, rescaled by a sample's moments, miss each other by a little."""


class UnitChanges(NamedTuple):
    """Masks over the features."""

    changed: np.ndarray
    """Features that rescaling aligns, jointly too, of which some moved beyond any selection."""
    gross: np.ndarray
    """The same, if some of them moved far more than a population does."""
    other_spread: np.ndarray
    """Features that are so much wider or narrower that even a few rows show it."""


def unit_changes(source: np.ndarray, target: np.ndarray) -> UnitChanges:
    """For two unscaled (rows, features) of numbers, in random order."""
    given = source[:_MOST_ROWS], target[:_MOST_ROWS]
    source, target = map(winsorised, given)
    ours, theirs = each_by_itself(source, np.ones(len(source)), target)
    a, b, varying = ours(source), theirs(target), np.isfinite(ours.deviation)
    noise = math.sqrt(1 / len(a) + 1 / len(b))
    margin = stats.STANDARD_ERRORS * noise

    shape, gap = (np.abs(_quantiles(a) - _quantiles(x)).mean(0) for x in (b, ours(target)))
    explained = varying & (shape < _SHAPE_WITHIN + _SHAPE_ERRORS * noise)
    explained &= gap > np.maximum(2 * shape, margin)
    for n in np.flatnonzero(explained):
        # Unlike moments, ranks are not swayed by a few outliers.
        distance = stats.ks_distance(given[0][:, n], given[1][:, n], standardised=True)
        explained[n] = distance > stats.STANDARD_ERRORS

    log_ratio, offset = _log_ratio(ours, theirs), np.abs(theirs.mean - ours.mean) / ours.deviation
    out_of_range = ((target < source.min(0)) | (target > source.max(0))).mean(0) > _OUT_OF_RANGE
    wider, narrower = log_ratio > math.log(_WIDER) + margin, log_ratio < math.log(_NARROWER)
    beyond = explained & (gap > stats.STANDARD_ERRORS * shape) & (out_of_range | wider | narrower)
    gross = beyond & (np.maximum(np.exp(np.abs(log_ratio)), offset) > _GROSS_FROM)

    def jointly_aligned(sure: np.ndarray) -> np.ndarray:
        # Once some features have other units, a smaller change of others needs no other cause.
        for features in (explained, sure) if sure.any() else ():
            jitter = np.random.default_rng(0)
            samples = (x[: stats.ENERGY_ROWS, features] for x in (a, b))
            left = stats.energy_distance(*(jitter.normal(x, _JITTER) for x in samples))
            if not left.significant or left.value < _JOINT_WITHIN:
                return features
        return np.zeros_like(sure)

    other_spread = np.abs(log_ratio) > math.log(_GROSS_FROM / 2)
    return UnitChanges(jointly_aligned(beyond), jointly_aligned(gross), other_spread)


def _quantiles(x: np.ndarray) -> np.ndarray:
    places = (np.arange(_QUANTILES) + 0.5) / _QUANTILES * len(x)
    return np.asarray(np.sort(x, axis=0)[places.astype(int)])


def _log_ratio(ours: Scaling, theirs: Scaling) -> np.ndarray:
    """The logarithm of the target's deviation over the source's, and 0 for an ignored feature."""
    varying = np.isfinite(ours.deviation)
    return np.log(np.where(varying, theirs.deviation, 1) / np.where(varying, ours.deviation, 1))
