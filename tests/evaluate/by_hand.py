"""Members whose figures are set by hand, on a target of 100 rows with two alternating classes."""

from dataclasses import replace

import numpy as np
import scipy.stats

from raydal.evaluate.labels import Labelled
from raydal.evaluate.predictions import Context, FamilyTraits, Member
from raydal.evaluate.worst_case import WorstCaseSet
from raydal.shift.evidence import Diagnosis
from raydal.shift.rules import PriorFit, Shift, ShiftEvidence
from raydal.stats import Distance
from raydal.tasks.classification import Classification
from raydal.track_record import Linear, TrackRecord

TASK = Classification(("no", "yes"))
TRUTH = np.arange(100) % 2
RECORD = TrackRecord(
    data_sets=5,
    pairs=20,
    priors_believed_from=0.8,
    rescaling=Linear(constant=-1, weights={"rows_closer": 2}),
    overconfidence=Linear(constant=0.02, weights={"shares_moved": 0.25}),
    spread=Linear(constant=0.01, weights={"outputs_moved": 0.5, "confidence_fell": 0.2}),
    below=3,
    above=1.5,
    supported_up_to=0.1,
    partly_outside_counts=0.4,
)
"""Round numbers, so that no test changes when the shipped record is fitted anew."""


def context(**changes):
    """A source of 1,000 rows, with equal class priors."""
    return replace(Context(TASK, np.arange(1000) % 2, 100, 100), **changes)


def diagnosis(
    kind="none", new_categories=None, class_weights=(1, 1), rows=1000, leaking=None, **shift
):
    """The estimated priors are the source's times the `class_weights`, and do not fit the rows."""
    evidence = ShiftEvidence.model_construct(
        new_categories=new_categories or {},
        leaking=leaking or {},
        source_priors=[0.5, 0.5],
        priors=PriorFit(priors=np.divide(class_weights, 2).tolist(), energy=Distance(1, 0)),
    )
    weights = np.array(class_weights, float), np.ones(rows), np.ones(rows)
    return Diagnosis(evidence, Shift(kind, **shift), ["age", "dose", "ward"], *weights)


def flipped(stop, start=0, truth=TRUTH):
    """The `truth`, but for the rows from `start` to `stop`."""
    rows = np.arange(len(truth))
    return truth ^ ((start <= rows) & (rows < stop))


def outputs(decisions, confidence=0.9):
    """Two classes' probabilities."""
    second = np.where(decisions, confidence, 1 - np.asarray(confidence))
    return np.column_stack([1 - second, second])


def member(name, decisions=TRUTH, confidence=0.9, error=0.1, traits=None, **changes):
    """A member without faults. Unless its `traits` say otherwise, it has a method of its own."""
    probabilities = changes.pop("outputs", outputs(decisions, confidence))
    plain = Member(
        name=name,
        family=FamilyTraits(**{"name": name, "method": name, **(traits or {})}),
        task=TASK,
        outputs=probabilities,
        reported_outputs=probabilities,
        source_error=error,
        stressed_error=error,
        source_rows=1000,
        extra_error=0.0,
        skill=0.3,
        divergence=0.0,
        score_divergence=0.0,
        atc=0.9,
    )
    return replace(plain, **changes)


def restart(name, *arguments, **changes):
    """A member that found an alignment of its own."""
    traits = {"name": "map", "method": "map", "independent": True, "needs_same_columns": False}
    return member(name, *arguments, traits=traits, **changes)


def diverged(name, make=member):
    return make(name, confidence=np.nan, divergence=np.nan, score_divergence=np.nan)


def pooled(*members, **changes):
    return WorstCaseSet.of_methods(members, context(**changes))


def restarts(*members, **changes):
    """The set that keeps all of these members."""
    return WorstCaseSet.of_restarts(members, context(**changes), np.ones(len(members), bool))


def labelled(truth=TRUTH[:60], **changes):
    """The target's first rows, as if they had been drawn."""
    rows = np.arange(len(truth))
    return replace(
        Labelled(rows, truth, rows, len(rows), len(rows), "drawn", None, 0, []), **changes
    )


def limit(error, risk=0.05, rows=1000, new_rows=100):
    """SciPy's prediction limit for the error on `new_rows`."""
    a, b = error * rows + 1, (1 - error) * rows
    return scipy.stats.betabinom.ppf(1 - risk, new_rows, a, b) / new_rows


def mean_sampling_error(confidence, source_rows=1000, target_rows=100):
    """The mean of a half-normal law, with the variance of a difference of two shares."""
    inverse = 1 / source_rows + 1 / target_rows
    deviation = (confidence * (1 - confidence) * inverse + inverse**2) ** 0.5
    return scipy.stats.halfnorm.mean(scale=deviation)


def names(members):
    return [each.name for each in members]
