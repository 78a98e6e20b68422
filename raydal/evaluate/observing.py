"""From a model's probabilities on one domain to the figures that `own_domains` forecasts by."""

import math
from typing import NamedTuple

import numpy as np

from raydal import stats
from raydal.evaluate.own_domains import Figures, Public
from raydal.metrics import Goal
from raydal.scored import Scored
from raydal.tasks.contract import Task
from raydal.track_record import NumberSignals, Signals, TrackRecord

_DRAWS, _MOST_ROWS = 60, 2000
"""A sampling error is simulated from this many samples, of at most this many rows."""
_BY_CHANCE = 0.3
"""Predictions count as moved by as much as they exceed what sampling gives this often."""


def figures(goal: Goal, belief: Scored, truth: np.ndarray | None, rows: int) -> Figures:
    """The figures of a sample from a domain of so many `rows`, by a model's `belief` about it.

    With the `truth`, they are those of the sample itself.
    """
    expected, size = goal(belief.without_absent()), rows if truth is None else len(truth)
    variance = expected * (1 - expected) / size
    if goal.name != "accuracy":
        rng, few = np.random.default_rng(0), min(size, _MOST_ROWS)
        samples = (belief.take(rng.integers(len(belief.truth), size=few)) for _ in range(_DRAWS))
        drawn = (each.drawn(rng) for each in samples)
        values = [value for value in map(goal, drawn) if not math.isnan(value)]
        variance = float(np.var(values or [0, 1])) * few / size
    measured = math.nan
    if truth is not None:
        measured = goal(belief.labelled(truth))
    # One row's worth of doubt keeps the error of a flawless model from 0.
    doubt = expected if goal.of_numbers and goal.sign < 0 else 1
    error = math.sqrt(max(0.0, variance) + (doubt / size) ** 2) or 1e-12
    return Figures(expected, error, None if math.isnan(measured) else measured)


def all_figures(
    goal: Goal, belief: Scored, truth: np.ndarray | None, rows: int
) -> dict[str, Figures]:
    """The `figures` of all metrics that are `reported` with the `goal`, by their names."""
    return {each.name: figures(each, belief, truth, rows) for each in goal.reported}


class HeldOutRows(NamedTuple):
    """A model's calibrated outputs on labelled rows that it did not train on."""

    outputs: np.ndarray
    truth: np.ndarray
    weights: np.ndarray | None = None


def by_record(
    task: Task, outputs: np.ndarray, source: HeldOutRows, distance: float, record: TrackRecord
) -> Public:
    """What public shifts say of a domain on which a model's outputs have changed so.

    `distance` is how far the domain's columns are from the `source`'s.
    """
    expected, before = (
        float(task.expected_loss(task.decide(x), x).mean()) for x in (outputs, source.outputs)
    )
    error = float(task.loss(task.decide(source.outputs), source.truth).mean())
    if not task.classes:
        by_chance = stats.ks_limit(len(source.outputs), len(outputs), _BY_CHANCE)
        moved = NumberSignals(
            outputs_moved=max(
                0, stats.ks_distance(source.outputs[:, 0], outputs[:, 0]) - by_chance
            ),
            columns_moved=min(1.0, distance),
        )
        rise, spread, widening = record.numbers.forecast(moved)
        # A mixture errs less than its members expect, as the source shows.
        return Public(spread, rise + math.log(max(error / before, 1e-6)), widening, moved)
    priors = task.priors(source.truth.clip(max=len(task.classes) - 1))
    signals = Signals(
        outputs_moved=max(0.0, 1 - expected - 1 / np.count_nonzero(priors))
        * (priors @ list(map(stats.ks_distance, source.outputs.T, outputs.T))),
        shares_moved=np.abs(outputs.mean(0) - priors).sum() / 2,
        confidence_fell=max(0.0, expected - error),
    )
    spread = max(record.spread(**dict(signals)), 1e-6)
    return Public(spread, 0.0, 1 + spread / max(expected, 1e-3))
