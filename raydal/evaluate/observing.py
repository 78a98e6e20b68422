"""From a model's probabilities on one domain to the figures that `own_domains` forecasts by."""

import math

import numpy as np

from raydal import stats
from raydal.arrays import normalised
from raydal.evaluate.own_domains import Figures
from raydal.metrics import ACCURACY, Goal, Scored
from raydal.track_record import Signals, TrackRecord

_DRAWS, _MOST_ROWS = 60, 2000
"""A sampling error is simulated from this many samples, of at most this many rows."""


def figures(goal: Goal, belief: Scored, truth: np.ndarray | None, rows: int) -> Figures:
    """The figures of a sample from a domain of so many `rows`, by a model's `belief` about it.

    With the `truth`, they are those of the sample itself.
    """
    expected, size = goal(belief.without_absent()), rows if truth is None else len(truth)
    variance = expected * (1 - expected) / size
    if goal.name != "accuracy":
        rng, few = np.random.default_rng(0), min(size, _MOST_ROWS)
        samples = (belief.take(rng.integers(len(belief.truth), size=few)) for _ in range(_DRAWS))
        drawn = (_with_drawn_labels(each, rng) for each in samples)
        values = [value for value in map(goal, drawn) if not math.isnan(value)]
        variance = float(np.var(values or [0, 1])) * few / size
    measured = math.nan
    if truth is not None:
        measured = goal(Scored.by_labels(belief.probabilities, truth, belief.decisions))
    # One row's worth of doubt keeps the error of a flawless model from 0.
    error = math.sqrt(max(0.0, variance) + 1 / size**2)
    return Figures(expected, error, None if math.isnan(measured) else measured)


def _with_drawn_labels(belief: Scored, rng: np.random.Generator) -> Scored:
    labels = (normalised(belief.truth).cumsum(1) < rng.random((len(belief.truth), 1))).sum(1)
    return Scored.by_labels(belief.probabilities, labels, belief.decisions)


def all_figures(
    goal: Goal, belief: Scored, truth: np.ndarray | None, rows: int
) -> dict[str, Figures]:
    """The `figures` of the accuracy and of the `goal`, by their names."""
    return {each.name: figures(each, belief, truth, rows) for each in (ACCURACY, goal)}


def public_spread(
    probabilities: np.ndarray, held_out: np.ndarray, truth: np.ndarray, record: TrackRecord
) -> float:
    """The mean error of the estimate on public shifts that change a model's probabilities so.

    `held_out` are its probabilities on rows like those that it trained on, with their `truth`.
    """
    priors = normalised(np.bincount(truth, minlength=held_out.shape[1]))
    confidence = float(probabilities.max(1).mean())
    moved = priors @ list(map(stats.ks_distance, held_out.T, probabilities.T))
    signals = Signals(
        outputs_moved=max(0.0, confidence - 1 / np.count_nonzero(priors)) * moved,
        shares_moved=np.abs(probabilities.mean(0) - priors).sum() / 2,
        confidence_fell=max(0.0, (held_out.argmax(1) == truth).mean() - confidence),
    )
    return max(record.spread(**dict(signals)), 1e-6)
