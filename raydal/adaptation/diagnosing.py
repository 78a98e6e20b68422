"""Diagnose the shift between two tables as a unit, and record what the predictor did about it."""

from dataclasses import replace
from functools import partial

import numpy as np

from raydal.adaptation.summary import ShiftRecord
from raydal.cluster.runner import Runner
from raydal.evaluate.evaluation import Ensemble
from raydal.families.problem import Problem
from raydal.sampling import derive
from raydal.shift import evidence
from raydal.track_record import TrackRecord
from raydal.units import Unit

_UNITS_STRETCH_FROM = 1.5


def diagnose(problem: Problem, record: TrackRecord, runner: Runner) -> evidence.Diagnosis:
    """Measure the shift as a unit, and decide what it is."""
    assert problem.coded
    target = problem.usable_target[: evidence.MOST_ROWS]
    call = partial(
        evidence.measure,
        source=problem.source.x,
        labels=problem.task.strata(problem.labels),
        folds=problem.source.folds,
        target=target,
        origins=problem.origins,
        new_categories=problem.coded.unseen(),
        task=problem.task.coarse,
        seed=derive(problem.settings.seed, "shift"),
        halves=(problem.source.first_half(), problem.target.first_half()[: len(target)]),
    )
    (measurement,) = runner.run([Unit("the kind of shift", call, uses_torch=False)])
    names = [each.name for each in problem.coded.codings[0].inputs]
    found = evidence.Diagnosis.of(measurement, names, record)
    return found if problem.task.classes else _for_numbers(found, problem)


def _for_numbers(found: evidence.Diagnosis, problem: Problem) -> evidence.Diagnosis:
    """The diagnosis with no correction but that of plainly changed units.

    Larger houses cost more, so a column that has only moved must keep its scale. Other units also
    stretch it, by a factor of 1.6 for miles and of more for most.
    """
    features = problem.origins.column.searchsorted(found.shift.rescaled)
    ours, theirs = (x[:, features].std(0) for x in (problem.source.x, problem.usable_target))
    stretched = np.maximum(ours, theirs) > _UNITS_STRETCH_FROM * np.minimum(ours, theirs)
    sure = found.shift.kind == "units" and found.shift.rows_closer is None and stretched.all()
    shift = found.shift._replace(
        priors=(), rows_closer=None, rescaled=found.shift.rescaled if sure else ()
    )
    return replace(found, shift=shift, class_weights=np.ones_like(found.class_weights))


def shift_record(ensemble: Ensemble, problem: Problem) -> ShiftRecord | None:
    """The diagnosis by the columns' names, for the ensemble that predicts."""
    if ensemble.worst_case.independent or not (diagnosis := problem.diagnosis):
        return None
    shift, families = diagnosis.shift, [each.family for each in ensemble.worst_case.members]
    shares = zip(
        map(str, problem.task.coarse.classes), problem.context.target_priors.tolist(), strict=True
    )
    weights = ensemble.worst_case.estimators
    rescaled = sum(w for each, w in weights.items() if each.family.rescales)
    rescaled /= sum(weights.values()) or 1
    follows = [
        any(each.rescales for each in families) or not shift.rescaled,
        any(each.adapts for each in families),
    ]
    return ShiftRecord(
        kind=shift.kind,
        outside=shift.outside,
        class_shares=dict(sorted(shares)) if shift.priors else None,
        rescaled=diagnosis.names(shift.rescaled),
        moved=diagnosis.names(shift.moved),
        rescaled_weight=rescaled if shift.rescaled and weights else None,
        applied=all(follows),
    )
