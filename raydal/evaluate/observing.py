"""From a model's probabilities on one domain to the figures that `own_domains` forecasts by."""

import math

import numpy as np

from raydal import stats
from raydal.arrays import normalised
from raydal.evaluate.own_domains import Figures
from raydal.evaluate.scores import Scored
from raydal.tasks import METRICS
from raydal.track_record import Signals, TrackRecord

_DRAWS, _MOST_ROWS = 40, 1000
"""A sampling error is simulated from this many samples, of at most this many rows."""


def score(metric: str, outputs: np.ndarray, truth: np.ndarray) -> float:
    """The metric of (rows, classes) `outputs`, against each row's class number."""
    return METRICS[metric].score(Scored.by_labels(outputs, truth).confusion())


def figures(
    metric: str,
    probabilities: np.ndarray,
    outputs: np.ndarray,
    truth: np.ndarray | None,
    rows: int,
) -> Figures:
    """The figures of a sample from a domain of so many `rows`.

    `probabilities` are calibrated, and `outputs` are those by which the rows are labelled.
    """
    belief = Scored(outputs, np.pad(normalised(probabilities.astype(float)), ((0, 0), (0, 1))))
    expected = METRICS[metric].score(belief.confusion())
    size = len(outputs) if truth is not None else rows
    variance = expected * (1 - expected) / size
    if metric != "accuracy":
        rng, few = np.random.default_rng(0), min(size, _MOST_ROWS)
        draws = (rng.integers(len(outputs), size=few) for _ in range(_DRAWS))
        scores = [
            score(metric, outputs[at], rng.multinomial(1, belief.truth[at]).argmax(1))
            for at in draws
        ]
        variance = float(np.nanvar(scores)) * few / size
    measured = None if truth is None else score(metric, outputs, truth)
    # One row's worth of doubt keeps the error of a flawless model from 0.
    return Figures(expected, math.sqrt(variance + 1 / size**2), measured)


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
