"""What the held-out rows of a single source, and the public record, say of the target."""

from collections.abc import Sequence

import numpy as np

from raydal.evaluate import observing
from raydal.evaluate.evaluation import Ensemble
from raydal.evaluate.observing import HeldOutRows
from raydal.evaluate.own_domains import Case
from raydal.evaluate.predictions import Predictions
from raydal.families.problem import Problem
from raydal.shift.domains import Moments
from raydal.track_record import TrackRecord

_MOST_ROWS = 10_000


def source_rows(
    ensemble: Ensemble, predictions: Sequence[Predictions], problem: Problem
) -> HeldOutRows:
    """The ensemble's vote on the source's rows, each by the models that did not train on it."""
    worst = ensemble.worst_case
    weights = dict.fromkeys((each.family for each in worst.members), 0.0)
    for member, weight in (worst.estimators or dict.fromkeys(worst.voters, 1.0)).items():
        weights[member.family] += weight
    totals = np.zeros(len(problem.labels))
    sums = np.zeros((len(totals), predictions[0].target.shape[2]))
    for family in (each for each in predictions if each.family in weights):
        for rows, outputs in (each for each in family.held_out if np.isfinite(each.outputs).all()):
            sums[rows] += weights[family.family] * outputs
            totals[rows] += weights[family.family]
    known = np.flatnonzero(totals)[:_MOST_ROWS]
    return HeldOutRows(sums[known] / totals[known, None], problem.labels[known])


def public_case(
    name: str, outputs: np.ndarray, source: HeldOutRows, problem: Problem, record: TrackRecord
) -> Case:
    """A single target, of which only the public record can speak."""
    view, task, outputs = problem.corrected(), problem.task, outputs[:_MOST_ROWS]
    distance = Moments.of(view.source).distance(Moments.of(view.target))
    rows = problem.context.independent_target_rows
    figures = observing.all_figures(problem.context.goal, task.believed(outputs), None, rows)
    public, seen = observing.by_record(task, outputs, source, distance, record), problem.diagnosis
    leaking = seen.evidence.leaking.items() if seen else ()
    unfilled = {seen.column_names[column]: share for column, share in leaking if seen}
    return Case(name, rows, figures, public, unfilled=unfilled)
