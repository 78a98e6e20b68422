"""The summary and the tables of a finished `adapt`."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raydal.adaptation.moved_columns import moved_columns
from raydal.adaptation.premise import shift_record
from raydal.constants import GO_BY_INTERVAL, LABEL_SOME
from raydal.ensemble.comparison import comparison_tables
from raydal.ensemble.ensemble import floor_notices
from raydal.errors import listed
from raydal.few_labels import outcome
from raydal.fitted.refinement import CANDIDATES
from raydal.jobs.adapt.finishing import Finishing
from raydal.prediction.predictor import predictions_table
from raydal.preparation.pair import group_numbers
from raydal.records import Notice, notices
from raydal.runs.folder import Run
from raydal.runs.summaries import AdaptSummary, ClassFigures, JobRecord, LabelsRecord, Model


def run_of(done: Finishing, source: str, record: JobRecord) -> Run:
    predictor, target, problem = done.predictor(), done.target, done.prepared.problem
    probabilities = predictor.predict(target)
    ids = np.arange(len(target)) if target.ids is None else target.ids
    tables: dict[str, pa.Table] = {
        "predictions": predictions_table(probabilities, predictor.record.classes, ids),
        "sample": done.order,
        **comparison_tables(
            [j.ensemble for j in done.judged], done.oracle.take(done.prepared.rows)
        ),
    }
    if problem.comparable and problem.typed:
        tables["shift"] = moved_columns(problem, predictor.probabilities)
    summary = _summary(done, source, torch.from_numpy(probabilities))
    return Run(summary, record, tables, {"models": done.arrays}, predictor=predictor.record)


def _summary(done: Finishing, source: str, probabilities: Tensor) -> AdaptSummary:
    prepared, verdict, name = done.prepared, done.winner.verdict, done.model.name
    problem, classes = prepared.problem, done.classes.to_pylist()
    models = {name: model for each in done.judged for name, model in each.models.items()}
    rows = min(len(problem.labels), len(done.target))
    span, fitted = verdict.estimate_range(done.winner.measured[name], rows), None
    if done.fitted and done.labelled:
        fitted = done.fitted.held_out, done.labelled
        estimate, span = outcome.measured(done.decided, *fitted)
        floor = models[name].accuracy_floor
        figures = {"accuracy_estimate": estimate, "accuracy_floor": floor and min(floor, estimate)}
        models[name] = models[name].model_copy(update=figures)
    final, truth = (
        models[name],
        outcome.estimated(done.decided, models[name].accuracy_estimate, fitted),
    )
    by_class = outcome.class_figures(classes, truth, done.oracle, probabilities)
    rarest = min(by_class, key=lambda each: each.share or 0)
    checked, doubts = _oracle_fields(done, probabilities)
    return AdaptSummary(
        source=source,
        target=done.target.name,
        protocol=prepared.protocol,
        classes=sorted(classes),
        predictor=name,
        metric=problem.settings.metric,
        accuracy_floor=final.accuracy_floor,
        accuracy_estimate=final.accuracy_estimate,
        estimate_range=span,
        accuracy_interval=span if fitted else None,
        target_labels=_labels_record(done),
        trust=verdict.trust,
        trust_reason=verdict.reason,
        checks=verdict.checks,
        shift=shift_record(problem, done.winner.ensemble, prepared.classes.to_pylist()),
        by_class=by_class,
        balanced_accuracy_estimate=outcome.estimated_balanced_accuracy(by_class, done.labelled),
        oracle_balanced_accuracy=outcome.balanced_accuracy([c.oracle_recall for c in by_class]),
        **checked,
        families=[
            j.ensemble.family(m, models[m.name]) for j in done.judged for m in j.ensemble.trained
        ],
        models=list(models.values()),
        columns=prepared.columns,
        warnings=[*prepared.notices, *done.oracle.notices, *doubts, *_notices(done, final, rarest)],
    )


def _notices(done: Finishing, final: Model, rarest: ClassFigures) -> list[Notice]:
    problem = done.prepared.problem
    failures = (
        f"the family {name} failed, and is left out: {error}. Run it alone to see more"
        for name, error in done.training.failures.items()
    )
    found = [
        *_label_notices(done),
        *(Notice(code="family-failed", message=message) for message in failures),
        *(notice for each in done.judged for notice in each.ensemble.notices()),
        *done.winner.verdict.notices(),
        *floor_notices(
            final.accuracy_floor if done.model.kind != "refined" else None,
            problem.priors * problem.class_weights,
            rarest.auc,
        ),
    ]
    step = GO_BY_INTERVAL if done.labelled and not done.labelled.doubt else LABEL_SOME
    return [Notice(code=n.code, message=n.message.replace(LABEL_SOME, step)) for n in found]


def _oracle_fields(done: Finishing, probabilities: Tensor) -> tuple[dict[str, Any], list[Notice]]:
    """On the rows that were not learnt from, with any doubt that those stand for the rest."""
    others = torch.ones(len(probabilities), dtype=torch.bool).index_fill(0, done.learnt_rows, False)
    oracle, groups, baseline = (
        done.oracle.take(others),
        group_numbers(done.target),
        done.training.baseline(),
    )
    fields = oracle.summary(probabilities[others], None if groups is None else groups[others])
    unadapted = {} if baseline is None else done.oracle.take(done.prepared.rows).scores(baseline)
    fields["oracle_source_only_accuracy"] = unadapted.get("oracle_accuracy")
    if baseline is not None:
        changed = baseline.argmax(1) != probabilities[done.prepared.rows].argmax(1)
        fields["changed_by_adapting"] = float(changed.double().mean())
    return fields, oracle.sampling_notices(probabilities[others])


def _labels_record(done: Finishing) -> LabelsRecord | None:
    if not (done.labelled and done.fitted):
        return None
    ensembles = (each.ensemble for each in done.judged)
    unrefined = next(m for m in done.winner.ensemble.trained[::-1] if m.kind != "refined")
    before = unrefined.probabilities[done.labelled.places]
    return LabelsRecord(
        right_before=outcome.right(done.decided, before, done.labelled),
        right_after=outcome.right(done.decided, done.fitted.held_out, done.labelled),
        commonest=int(done.labelled.labels[: done.labelled.counted].bincount().max()),
        rows=len(done.labelled.labels),
        counted=done.labelled.counted,
        sampling=done.labelled.sampling,
        new_classes=done.classes[len(done.prepared.classes) :].to_pylist(),
        struck_out=[name for each in ensembles for name in each.refuted_names()],
        weights=dict(
            zip(CANDIDATES, done.fitted.refinement.state["weights"].tolist(), strict=True)
        ),
    )


def _label_notices(done: Finishing) -> list[Notice]:
    if not done.labelled:
        return []
    known = len(done.prepared.classes)
    new, count = done.classes[known:].to_pylist(), int((done.labelled.labels >= known).sum())
    message = new and (
        f"the source lacks {listed(new)}, which {count:,} target labels have. It is learnt from "
        "those alone. If it is a misspelling, correct it"
    )
    return done.labelled.notices() + notices({"new-classes": message})
