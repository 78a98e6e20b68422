"""`evaluate`: the one place where predictions become WOMP, floor, estimate, range and trust."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from raydal.arrays import normalised
from raydal.errors import listed
from raydal.evaluate import measured, observing, own_domains, scores, trust
from raydal.evaluate.labels import Labelled
from raydal.evaluate.own_domains import Case, Estimate, Public
from raydal.evaluate.predictions import Context, Member
from raydal.evaluate.scores import Oracle
from raydal.evaluate.summary import Basis, ClassFigures, Evaluation, FamilyRecord, ModelRecord
from raydal.evaluate.trust import Verdict, deciding, verdict
from raydal.evaluate.worst_case import ALIGNED_BELOW, FAULTS, RARE_BELOW, WorstCaseSet
from raydal.metrics import ACCURACY, Goal
from raydal.records import Notice, notices
from raydal.scored import Scored
from raydal.tasks.contract import Task
from raydal.track_record import Forecast

_MOST_ROWS = 20_000
"""The rows on which the figures by class are estimated."""
_PRIOR_ROWS = 10
"""What the model's own probabilities are worth beside the labels, for a class that has few."""
_RANKS_FROM = 0.6
"""An AUC that is clear of a coin's."""
_EXTRA_ERROR_MATTERS_FROM = 0.04
"""A smaller allowance for unfamiliar rows is within the noise of a fold's error."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model that was made from an ensemble's members, and may become the predictor."""

    name: str
    family: str
    protocol: str
    probabilities: np.ndarray
    """Calibrated, on the target rows that the members predicted."""
    kind: Literal["womp-trained", "refined"] = "womp-trained"
    """A refined model was changed afterwards, by target labels or for another metric."""
    class_weights: np.ndarray | None = None
    """The weights by which a metric multiplies the probabilities before the decision."""
    cross_validated: np.ndarray | None = None
    """If it learnt from labelled rows: their probabilities, from models that did not see them."""

    def weighted(self, probabilities: np.ndarray) -> np.ndarray:
        """Calibrated probabilities as this model outputs them."""
        weights = self.class_weights
        return probabilities if weights is None else normalised(probabilities * weights)

    def threshold(self, goal: Goal) -> float | None:
        """The probability from which the positive one of two classes is predicted, if it is set."""
        if self.class_weights is None or len(self.class_weights) != 2 or goal.positive is None:
            return goal.threshold
        return goal.threshold or float(1 - normalised(self.class_weights)[goal.positive])

    @functools.cached_property
    def outputs(self) -> np.ndarray:
        return self.weighted(self.probabilities)


class Ensemble(NamedTuple):
    """A worst-case set, and the models that were trained against it. The last is its best."""

    worst_case: WorstCaseSet
    candidates: Sequence[Candidate] = ()

    def outputs(self) -> dict[str, np.ndarray]:
        """The outputs of every member and candidate that did not diverge, by its name."""
        members = {
            each.name: each.reported_outputs for each in self.worst_case.members if each.finite
        }
        return members | {each.name: each.outputs for each in self.candidates}


class EvaluationResult(NamedTuple):
    """The fields of a summary, its warnings, and the tables by which a report compares models."""

    evaluation: Evaluation
    notices: list[Notice]
    tables: dict[str, pa.Table]


def choose(ensembles: Sequence[Ensemble], labelled: Labelled | None = None) -> tuple[Ensemble, str]:
    """The ensemble and the name of the model with the highest floor, or else the least WOMP.

    Each ensemble is represented by its last candidate. For models that were trained elsewhere,
    each member competes. Where no floor beats guessing, families that pair the columns go first.
    Columns that share their names compete even without overlap: a map is not right for that.
    """
    context = ensembles[0].worst_case.context

    def rank(finalist: tuple[Ensemble, Member | Candidate]) -> tuple[float, bool, float]:
        (worst, _), model = finalist
        decisions = context.task.decide(model.outputs)
        floor, womp = worst.floor(decisions), worst.womp(decisions)
        if floor is not None and not (context.paired_by_name or context.assessed):
            floor = _verdict(worst, decisions, labelled).floor(floor)
        paired = any(each.family.needs_same_columns for each in worst.members)
        beats_guessing = floor is not None and floor > context.target_priors.max()
        return (
            (floor or 0.0) if beats_guessing else 0.0,
            paired,
            -math.inf if womp is None else -womp,
        )

    finalists: list[tuple[Ensemble, Member | Candidate]] = [
        (ensemble, model)
        for ensemble in ensembles
        for model in (ensemble.worst_case.members if context.assessed else ensemble.candidates[-1:])
    ]
    ensemble, model = max(finalists, key=rank) if len(finalists) > 1 else finalists[0]
    return ensemble, model.name


def evaluate(
    ensembles: Sequence[Ensemble],
    predictor: str,
    outputs: np.ndarray,
    oracle: Oracle,
    labelled: Labelled | None = None,
) -> EvaluationResult:
    """Judge every model of a job, and say how far the predictor can be trusted.

    Args:
        ensembles: The job's worst-case sets with their candidates.
        predictor: The name of the member or candidate that predicts.
        outputs: The predictor's outputs for all of the target's rows, for the oracle's figures.
        oracle: The target's own labels, which reach only the fields that start with `oracle_`.
        labelled: The target rows that were learnt from, if any. They measure the accuracy.
    """
    winner = next(each for each in ensembles if predictor in each.outputs())
    context, models, verdicts = winner.worst_case.context, dict[str, ModelRecord](), []
    for ensemble in ensembles:
        own = ensemble.outputs()
        best = (
            predictor
            if ensemble is winner
            else next((c.name for c in ensemble.candidates[::-1]), "")
        )
        judged = Verdict([])
        if best:
            judged = _verdict(ensemble.worst_case, context.task.decide(own[best]), labelled)
        models |= _model_records(ensemble, judged, oracle)
        verdicts.append(judged)
    final = next(v for each, v in zip(ensembles, verdicts, strict=True) if each is winner)

    candidate = _as_candidate(winner, predictor)
    worst, decisions = winner.worst_case, context.task.decide(candidate.outputs)
    floor, estimate = models[predictor].accuracy_floor, models[predictor].accuracy_estimate
    basis: Basis | None = None
    span, signals = None if estimate is None else (0.0, 1.0), None
    if forecast := trust.forecast(worst, decisions):
        span = forecast.range
        if context.image_record:
            basis, floor = "public-images", floor and min(floor, span[0])
        else:
            basis, signals = "public-shifts", trust.signals(worst, worst.confidence(decisions) or 0)
    sample = labelled if labelled and not labelled.doubt else None
    if sample:
        basis, (estimate, span) = "labels", _measured_accuracy(candidate, sample, context)
        floor = floor and min(floor, estimate)
    elif held_out := context.own_domains:
        basis, (estimate, low, high) = held_out.basis, held_out.estimates["accuracy"]
        span, floor = (low, high), floor and min(floor, low)
    figures = {"accuracy_estimate": estimate, "accuracy_floor": floor}
    models[predictor] = models[predictor].model_copy(update=figures)

    expected, true = _expected(candidate, estimate, sample, context.task), oracle.scored(outputs)
    goal, balanced = context.goal, Goal("balanced-accuracy")
    value, metric_range, present = estimate, span, expected and expected.without_absent()
    if present and goal.name != "accuracy":
        value, metric_range = _metric(candidate, present, sample, context, forecast)
    evaluation = Evaluation(
        classes=sorted(oracle.task.classes),
        predictor=predictor,
        womp=models[predictor].womp,
        accuracy_floor=floor,
        accuracy_estimate=estimate,
        estimate_range=span,
        basis=basis,
        signals=signals,
        accuracy_interval=span if sample else None,
        trust=final.trust,
        trust_reason="; ".join(check.finding for check in deciding(final.checks, final.trust)),
        checks=final.checks,
        metric=goal.name,
        positive=None if goal.positive is None else oracle.task.classes[goal.positive],
        threshold=candidate.threshold(goal),
        metric_estimate=value,
        metric_range=metric_range,
        metric_baseline=present and goal.baseline(present),
        balanced_accuracy_estimate=value
        if goal.name == balanced.name
        else present and balanced(present),
        oracle_accuracy=oracle.accuracy(outputs, sampled=False),
        oracle_interval=oracle.interval(outputs),
        oracle_rows=oracle.rows,
        oracle_ece=oracle.calibration_error(outputs, sampled=False),
        oracle_metric=true and goal(true),
        oracle_balanced_accuracy=true and balanced(true),
        by_class=_class_figures(expected, true, oracle),
        families=[_family(e, each, models[each.name]) for e in ensembles for each in e.candidates],
        models=list(models.values()),
    )

    advice = "To check, label 50 rows with raydal sample"
    if context.assessed:
        advice = "To check, give 50 random rows of the target their true label, and assess again"
    if sample:
        advice = "Rely on the measured accuracy interval"
    found = [*oracle.notices(outputs), *(labelled.notices() if labelled else ())]
    if not context.own_domains:
        found += [note for each in ensembles for note in _member_notices(each.worst_case, advice)]
    found += check_notices(final, advice)
    if candidate.kind != "refined":
        found += _floor_notices(evaluation, context, advice)
    everything = {name: x for each in ensembles for name, x in each.outputs().items()}
    tables = {
        "calibration": oracle.calibration_table(everything),
        "disagreement": scores.disagreement_table(everything, context.task),
    }
    return EvaluationResult(evaluation, found, tables)


def _verdict(worst: WorstCaseSet, decisions: np.ndarray, labelled: Labelled | None) -> Verdict:
    return verdict(worst, decisions, [measured.premise_check(worst, labelled)] if labelled else [])


def _as_candidate(ensemble: Ensemble, name: str) -> Candidate:
    """The candidate of this name, or the member of this name in the form of one."""
    members = (Candidate(m.name, m.family.name, "", m.outputs) for m in ensemble.worst_case.members)
    return next(each for each in (*ensemble.candidates, *members) if each.name == name)


def _model_records(ensemble: Ensemble, judged: Verdict, oracle: Oracle) -> dict[str, ModelRecord]:
    """The records of the members, and then of the candidates, by their names."""
    worst, task = ensemble.worst_case, ensemble.worst_case.context.task

    def figures(outputs: np.ndarray) -> dict[str, Any]:
        decisions = task.decide(outputs)
        forecast, floor = trust.forecast(worst, decisions), judged.floor(worst.floor(decisions))
        estimate = forecast.estimate if forecast else worst.confidence(decisions)
        return {
            "womp": worst.womp(decisions),
            "accuracy_floor": floor if floor is None or estimate is None else min(floor, estimate),
            "accuracy_estimate": estimate,
            "entropy": scores.entropy(outputs),
            "infomax": scores.infomax(outputs),
            "agreement": 1 - task.loss(decisions, task.decide(worst.vote)).mean(),
            "oracle_accuracy": oracle.accuracy(outputs),
            "oracle_ece": oracle.calibration_error(outputs),
        }

    def of_member(member: Member) -> ModelRecord:
        known = {}
        if member.finite:
            known = figures(member.reported_outputs) | {"source_accuracy": 1 - member.source_error}
            known |= {
                name: getattr(member, name) for name in ("divergence", "score_divergence", "atc")
            }
        kept = member in worst.kept
        return ModelRecord(
            name=member.name, family=member.family.name, kind="member", kept=kept, **known
        )

    records = [of_member(each) for each in worst.members] + [
        ModelRecord(
            name=each.name, family=each.family, kind=each.kind, kept=True, **figures(each.outputs)
        )
        for each in ensemble.candidates
    ]
    return {record.name: record for record in records}


def _family(ensemble: Ensemble, candidate: Candidate, model: ModelRecord) -> FamilyRecord:
    worst = ensemble.worst_case
    return FamilyRecord(
        name=candidate.family,
        protocol=candidate.protocol,
        accuracy_floor=model.accuracy_floor,
        accuracy_estimate=model.accuracy_estimate,
        oracle_accuracy=model.oracle_accuracy,
        worst_case_set=[each.name for each in worst.kept],
        witnesses=[each.name for each in worst.witnesses],
        no_floor=worst.no_floor.cause if worst.no_floor else None,
    )


def _measured_accuracy(
    candidate: Candidate, labelled: Labelled, context: Context
) -> tuple[float, tuple[float, float]]:
    """The accuracy on the target rows that have no label, with its interval."""
    assert candidate.cross_validated is not None
    if labelled.weights is not None:
        value, low, high = by_labels(ACCURACY, candidate, labelled, context.task)
        return value, (low, high)
    task, held_out = context.task, candidate.cross_validated[: labelled.counted]
    decisions, others = task.decide(candidate.weighted(held_out)), task.decide(candidate.outputs)
    right = 1 - task.loss(decisions, labelled.truth[: labelled.counted])
    left_out = np.r_[labelled.places, labelled.unused]
    estimate, span = measured.prediction_powered(
        right=right,
        expected=1 - task.expected_loss(decisions, held_out),
        others=1 - np.delete(task.expected_loss(others, candidate.probabilities), left_out),
        rows=labelled.effective_rows,
    )
    return estimate, measured.widened(span, right, labelled)


def _expected(
    candidate: Candidate, accuracy: float | None, labelled: Labelled | None, task: Task
) -> Scored | None:
    """What stands for the truth: the predictor's own belief, and any cross-validated labels."""
    if accuracy is None:
        return None
    few = slice(_MOST_ROWS)
    belief = Scored.by_belief(candidate.outputs[few], candidate.probabilities[few], accuracy)
    if not labelled or candidate.cross_validated is None:
        return belief
    sample = counted(candidate, labelled, task).weighted(
        1 if labelled.weights is None else labelled.weights
    )
    return sample.joined(belief.weighted(_PRIOR_ROWS / len(belief.truth)))


def counted(candidate: Candidate, labelled: Labelled, task: Task) -> Scored:
    """The counted rows' labels, beside the outputs of models that did not see them."""
    assert candidate.cross_validated is not None
    held_out = candidate.weighted(candidate.cross_validated[: labelled.counted])
    return task.scored(held_out, labelled.truth[: labelled.counted])


def by_labels(
    goal: Goal,
    candidate: Candidate,
    labelled: Labelled,
    task: Task,
    among: np.ndarray | None = None,
) -> Estimate:
    """A metric and its interval by the counted labels, or by those `among` a mask of the rows."""
    among = np.ones(len(candidate.outputs), bool) if among is None else among
    own = np.flatnonzero(among[labelled.places[: labelled.counted]])
    sample = counted(candidate, labelled, task).take(own)
    everything = task.believed(candidate.outputs[among])
    weights = None if labelled.weights is None else labelled.weights[own]
    value, low, high = measured.by_sample(goal, sample, everything, weights)
    if labelled.rival_weights is not None:
        _, least, most = measured.by_sample(goal, sample, everything, labelled.rival_weights[own])
        low, high = min(low, least), max(high, most)
    # Rows that were labelled in groups are worth fewer.
    wider = 1.0 if weights is not None else math.sqrt(labelled.counted / labelled.effective_rows)
    return Estimate(*goal.clipped([value + wider * (each - value) for each in (value, low, high)]))


def _metric(
    candidate: Candidate,
    expected: Scored,
    labelled: Labelled | None,
    context: Context,
    forecast: Forecast | None,
) -> tuple[float, tuple[float, float] | None]:
    """The estimate of another metric than the accuracy, and its range if that has a basis."""
    goal, value = context.goal, context.goal(expected)
    if labelled:
        _, low, high = by_labels(goal, candidate, labelled, context.task)
        return value, (min(low, value), max(high, value))
    if context.own_domains:
        found = context.own_domains.estimates[goal.name]
    elif forecast and context.track_record:
        rows = context.independent_target_rows
        case = Case(
            "", rows, observing.all_figures(goal, expected, None, rows), Public(forecast.spread)
        )
        found = own_domains.estimate(case, [], goal, context.track_record)
    else:
        return value, None
    return found.value, found[1:]


def _class_figures(
    expected: Scored | None, true: Scored | None, oracle: Oracle
) -> list[ClassFigures]:
    """In the sorted order of the classes."""
    columns = expected.by_class() if expected else {}
    columns |= (
        {f"oracle_{name}": values for name, values in true.by_class().items()} if true else {}
    )
    return [
        ClassFigures(
            label=oracle.task.classes[n], **{k: values[n] for k, values in columns.items()}
        )
        for n in oracle.task.coarse.sorted_numbers
    ]


def _member_notices(worst: WorstCaseSet, advice: str) -> list[Notice]:
    finite = [each for each in worst.members if each.finite]
    diverged = [each.name for each in worst.members if not each.finite]
    collapsed = [each.name for each in finite if "collapsed" in worst.faults[each]]
    aligned = [each for each in worst.members if "misaligned" not in worst.faults[each]]
    aligning = worst.independent or not worst.context.same_units
    loose = aligning and any(each.score_divergence > ALIGNED_BELOW for each in aligned)
    divergence = max((each.score_divergence for each in worst.kept), default=0)
    extra = np.mean([each.extra_error for each in worst.kept] or 0)
    return notices(
        {
            "diverged": diverged
            and f"these models diverged, and are left out: {listed(diverged)}. Lower their "
            "learning rate with --set",
            "collapsed": collapsed
            and f"these models {FAULTS['collapsed']}, and do not count: {listed(collapsed)}. "
            f"{advice}",
            "no-alignment": finite
            and not aligned
            and f"{worst.title}: no model makes the target look like the source. {advice}",
            "loose-alignment": loose
            and not worst.no_floor
            and "even after adapting, most models' outputs on the target differ from those on the "
            f"source (a divergence of up to {divergence:.2f}, where 0 is the same and 0.69 is no "
            f"overlap), so they may share a mistake. {advice}",
            "unfamiliar-target": extra >= _EXTRA_ERROR_MATTERS_FROM
            and "the target's rows are further from the source's than those are from each other, "
            f"and on such outlying source rows the error rate is {100 * extra:.0f} percentage "
            "points higher. The estimate and the floor allow for that, but may still be too high. "
            f"{advice}",
            "no-floor": finite
            and worst.no_floor
            and f"{worst.title}: no accuracy floor (lower bound) can be given: "
            f"{worst.no_floor.finding}. {advice}",
        }
    )


def check_notices(judged: Verdict, advice: str) -> list[Notice]:
    overlap, labels = judged.failure("overlap"), judged.failure("labels")
    categories, shares = judged.failure("categories"), judged.failure("class shares")
    leakage = judged.failure("leakage")
    further = next((c.finding for c in judged.checks if c.name == "reach" and not c.passed), None)
    return notices(
        {
            "premise-refuted": labels
            and f"no accuracy floor (lower bound) can be given: {labels}. {advice}",
            "no-overlap": overlap
            and f"no accuracy floor (lower bound) can be given: {overlap}. {advice}",
            "leakage": leakage and f"{leakage}. If it is, leave the column out with --drop",
            "unseen-categories": categories
            and f"{categories}. If it is a new spelling, correct it, or else --drop the column",
            "further-out": further and f"{further}. {advice}",
            "class-shares": shares and f"{shares}. {advice}",
        }
    )


def _floor_notices(evaluation: Evaluation, context: Context, advice: str) -> list[Notice]:
    """A warning if the floor is no better than guessing."""
    floor, commonest = evaluation.accuracy_floor, context.target_priors.max()
    if context.own_domains:
        # Such a run has no diagnosis, so those priors are only the source's.
        commonest = max(each.share or 0 for each in evaluation.by_class)
    if floor is None or floor > commonest or context.goal.name != "accuracy":
        return []
    auc = min(evaluation.by_class, key=lambda each: each.share or 0).auc or 0
    if 1 - commonest < RARE_BELOW and auc > _RANKS_FROM and not context.assessed:
        message = (
            f"one class is an estimated {commonest:.0%} of the target, so accuracy says little. "
            f"The model can detect the rarest class (estimated AUC {auc:.2f}). To make it predict "
            "that class more often, pass --metric balanced-accuracy"
        )
        return [Notice(code="unequal-classes", message=message)]
    if evaluation.basis:
        return []
    message = (
        "the accuracy floor (a lower bound) is no better than always predicting the commonest "
        f"class ({commonest:.2f}), because the models are inaccurate on the source or disagree on "
        f"the target. {advice}"
    )
    return [Notice(code="floor-at-chance", message=message)]
