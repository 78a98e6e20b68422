"""`evaluate` for numbers: WOMP in absolute error, and each metric's estimate and range."""

from collections.abc import Sequence

import numpy as np

from raydal.evaluate import trust
from raydal.evaluate.evaluation import Ensemble, EvaluationResult, by_labels, check_notices, counted
from raydal.evaluate.labels import Labelled
from raydal.evaluate.scores import Oracle
from raydal.evaluate.summary import (
    Basis,
    Check,
    Evaluation,
    FamilyRecord,
    MetricFigures,
    ModelRecord,
    with_coherent_constant,
)
from raydal.evaluate.trust import Verdict, deciding
from raydal.evaluate.worst_case import WorstCaseSet
from raydal.metrics import Goal


def evaluate(
    ensembles: Sequence[Ensemble],
    predictor: str,
    outputs: np.ndarray,
    oracle: Oracle,
    labelled: Labelled | None = None,
) -> EvaluationResult:
    """Judge a regression's models. The arguments are those of `evaluation.evaluate`."""
    winner = next(each for each in ensembles if predictor in each.outputs())
    candidate = next(each for each in winner.candidates if each.name == predictor)
    worst, task, true = winner.worst_case, oracle.task, oracle.scored(outputs)
    goal, own = worst.context.goal, worst.context.own_domains
    sample = labelled if labelled and not labelled.doubt else None
    basis: Basis | None = "labels" if sample else own.basis if own else None
    expected = task.believed(candidate.outputs)
    if sample:
        expected = counted(candidate, sample, task)

    def figures(metric: Goal) -> MetricFigures:
        found = (
            by_labels(metric, candidate, sample, task)
            if sample
            else own and own.estimates[metric.name]
        )
        return MetricFigures(
            estimate=found.value if found else metric(expected) if worst.estimable else None,
            range=found[1:] if found else None,
            baseline=metric.baseline(expected),
            oracle_value=true and metric(true),
            oracle_baseline=true and metric.baseline(true),
        )

    metrics = with_coherent_constant({each.name: figures(each) for each in goal.reported})
    models = [record for each in ensembles for record in _models(each)]
    judged = trust.verdict(worst, task.decide(candidate.outputs)) if own else _unmeasured(worst)
    evaluation = Evaluation(
        task="regression",
        classes=[],
        predictor=predictor,
        womp=next(each.womp for each in models if each.name == predictor),
        accuracy_floor=None,
        accuracy_estimate=None,
        basis=basis,
        trust=judged.trust,
        trust_reason="; ".join(each.finding for each in deciding(judged.checks, judged.trust)),
        checks=judged.checks,
        metric=goal.name,
        metric_estimate=metrics[goal.name].estimate,
        metric_range=metrics[goal.name].range,
        metric_baseline=metrics[goal.name].baseline,
        metrics=metrics,
        oracle_accuracy=None,
        oracle_interval=None,
        oracle_rows=oracle.rows,
        oracle_ece=None,
        oracle_metric=metrics[goal.name].oracle_value,
        families=[record for each in ensembles for record in _families(each)],
        models=models,
    )
    advice = (
        "Rely on the measured interval" if sample else "To check, label 50 rows with raydal sample"
    )
    found = [*oracle.notices(outputs), *(labelled.notices() if labelled else ())]
    # Numbers have no floor to lose, and the answer gives that finding itself.
    found += [each for each in check_notices(judged, advice) if each.code != "no-overlap"]
    return EvaluationResult(evaluation, found, {})


def _unmeasured(worst: WorstCaseSet) -> Verdict:
    """The verdict where neither held-out domains nor the public record apply."""
    finding = "raydal has no track record for these families, or for columns that do not correspond"
    checks = [Check(name="track record", passed=None, finding=finding)]
    if worst.no_floor and not worst.estimable:
        checks.append(Check(name="uniqueness", passed=False, finding=worst.no_floor.finding))
    return Verdict(checks)


def _models(ensemble: Ensemble) -> list[ModelRecord]:
    worst, task = ensemble.worst_case, ensemble.worst_case.context.task
    members = [
        ModelRecord(
            name=each.name,
            family=each.family.name,
            kind="member",
            kept=each in worst.kept,
            divergence=each.divergence,
            source_error=each.source_error,
            womp=worst.womp(each.decisions),
        )
        for each in worst.members
    ]
    return members + [
        ModelRecord(
            name=c.name,
            family=c.family,
            kind=c.kind,
            kept=True,
            womp=worst.womp(task.decide(c.outputs)),
        )
        for c in ensemble.candidates
    ]


def _families(ensemble: Ensemble) -> list[FamilyRecord]:
    worst = ensemble.worst_case
    return [
        FamilyRecord(
            name=each.family,
            protocol=each.protocol,
            accuracy_floor=None,
            accuracy_estimate=None,
            oracle_accuracy=None,
            worst_case_set=[member.name for member in worst.kept],
            witnesses=[member.name for member in worst.witnesses],
            no_floor=worst.no_floor.cause if worst.no_floor else None,
        )
        for each in ensemble.candidates
    ]
