"""The page of `adapt`, and of `assess`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from raydal.reports.outline import Outline, Plot, Section, Table
from raydal.reports.plots import adapt as plots
from raydal.reports.plots import shift as shift_plots
from raydal.reports.words import adapt as words
from raydal.reports.words import labels, shift
from raydal.reports.words.numbers import figure, share
from raydal.runs.folder import Run
from raydal.runs.summaries import AdaptSummary, Evaluation

_LEAST_CERTAIN, _MOST_CLASSES, _MOST_COLUMNS, _HISTOGRAMS = 15, 100, 10, 3
_REASSURING_FROM = 0.7


def outline(summary: Evaluation, run: Run) -> Outline:
    floor, estimate = summary.accuracy_floor, summary.accuracy_estimate
    rows = f"{len(run.tables['predictions']):,} target rows"
    guess = f" The best guess is {share(estimate)}." * (estimate is not None)
    if floor is None:
        answer = f"Nothing vouches for the labels of the {rows}: there is no floor.{guess}"
    else:
        answer = (
            f"At least {share(floor)} of the {rows} are labelled correctly, if a member of the "
            f"worst-case set errs no more on the target than on the source.{guess}"
        )
    answer += f" {words.trust(summary)}"
    sure = summary.trust == "supported" and (floor or 0) >= _REASSURING_FROM
    tone = "bad" if floor is None or summary.trust == "doubtful" else "good" if sure else "open"
    if isinstance(summary, AdaptSummary) and summary.accuracy_interval and summary.target_labels:
        answer, sure = labels.answer(summary), summary.accuracy_interval[0] >= _REASSURING_FROM
        tone = (
            "bad" if summary.target_labels.sampling == "not-random" else "good" if sure else "open"
        )
    title = f"{summary.source} → {summary.target}"
    return Outline(title, answer, tone, list(_sections(summary, run)))


def _sections(summary: Evaluation, run: Run) -> Iterator[Section]:
    predictions, checked = run.tables["predictions"], summary.oracle_accuracy is not None
    if isinstance(summary, AdaptSummary) and summary.shift:
        yield Section("The shift", [shift.seen(summary)])
    if (moved := run.tables.get("shift")) is not None:
        yield Section("What moved", list(_moved(moved)))
    parts: list[str | Table] = [
        f"The predictor is {summary.predictor}.",
        Table(words.accuracies(summary, predictions)),
        words.proviso(summary),
        *[Table(*words.checks(summary))] * bool(summary.checks),
    ]
    if isinstance(summary, AdaptSummary):
        parts += [Table(*words.families(summary)), f"Protocol: {summary.protocol}."]
        parts += filter(None, [labels.learnt(summary), labels.advice(summary)])
    yield Section("Floor and estimate", parts)
    if isinstance(summary, AdaptSummary) and summary.by_class:
        yield Section("By class", [Table(*words.by_class(summary, _MOST_CLASSES))])

    marks = "Filled marks are the worst-case set, and stars are trained against it."
    line = " Above the dashed line, WOMP is at least the true error." * checked
    blind = "A low divergence says that the domains are aligned, and not that the labels are right."
    scores = [
        Plot(score, caption, partial(plots.by_model, summary.models, score))
        for score, caption in [("womp", marks + line), ("divergence", blind)]
    ]
    rows, header = words.models(summary)
    yield Section("The models", [*scores, Table(rows, header, f"All {len(summary.models)} models")])

    text = (
        "Each row and column is a model. Where two that align the domains disagree, the data "
        "cannot say which is right, and the floor counts those rows as wrong."
    )
    draw = partial(plots.disagreement, run.tables["disagreement"], summary.models)
    yield Section("Disagreement", [text, Plot("disagreement", "Darker pairs differ more.", draw)])
    yield Section("Confidence", list(_calibration(summary, run.tables["calibration"])))
    text = "Check these first. To measure the accuracy, label the rows of raydal sample instead."
    yield Section("The least certain rows", [text, _least_certain(summary, predictions)])


def _moved(table: pa.Table) -> Iterator[Plot]:
    columns = table.slice(0, _MOST_COLUMNS).to_pylist()
    caption = "At 1, a column has no overlap, or other values in it reverse every prediction."
    yield Plot("moved", caption, partial(shift_plots.ranking, columns))
    for number, column in enumerate([each for each in columns if each["bins"]][:_HISTOGRAMS], 1):
        caption = f"{column['column']} moved by {figure(column['distance'])}."
        yield Plot(f"moved-{number}", caption, partial(shift_plots.histograms, column))


def _calibration(summary: Evaluation, table: pa.Table) -> Iterator[Plot]:
    family = next(model.family for model in summary.models if model.name == summary.predictor)
    members = [model for model in summary.models if model.kind == "member" and model.kept]
    names = [model.name for model in members if model.family == family]
    names = names or [model.name for model in members]
    curves = [(summary.predictor, plots.of_models(table, [summary.predictor]))]
    curves += [(f"{len(names)} kept members", plots.of_models(table, names))] * bool(names)
    caption = "Whiskers are standard deviations over the members."
    yield Plot("confidence", caption, partial(plots.confidences, curves))
    if summary.oracle_accuracy is not None:
        caption = "Below the dashed line a model is too sure. Bins of under ten rows are left out."
        yield Plot("reliability", caption, partial(plots.reliability, curves))


def _least_certain(summary: Evaluation, predictions: pa.Table) -> Table:
    chosen = np.argsort(predictions["confidence"].to_numpy(), kind="stable")[:_LEAST_CERTAIN]
    rows = []
    for row in predictions.take(chosen).to_pylist():
        others = {label: row[f"p_{label}"] for label in summary.classes if label != row["label"]}
        second = max(others, key=others.__getitem__)
        guesses = row["label"], figure(row["confidence"]), second, figure(others[second])
        rows.append([str(cell) for cell in (row["id"], *guesses)])
    return Table(rows, ["id", "label", "confidence", "runner-up", "its probability"])
