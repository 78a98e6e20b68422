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
from raydal.reports.words.numbers import figure
from raydal.runs.folder import Run
from raydal.runs.summaries import AdaptSummary, Evaluation

_LEAST_CERTAIN, _MOST_CLASSES, _MOST_COLUMNS, _HISTOGRAMS = 15, 100, 10, 3


def outline(summary: Evaluation, run: Run) -> Outline:
    return Outline(f"{summary.source} → {summary.target}", list(_sections(summary, run)))


def _sections(summary: Evaluation, run: Run) -> Iterator[Section]:
    predictions, checked = run.tables["predictions"], summary.oracle_accuracy is not None
    accuracies = Table(words.accuracies(summary, predictions))
    if isinstance(summary, AdaptSummary):
        compared = [words.against_unadapted(summary), labels.learnt(summary)]
        yield Section("Adapted against unadapted", [*compared, accuracies])
        moved = run.tables.get("shift")
        if summary.shift or moved is not None:
            drawn = () if moved is None else _moved(moved)
            yield Section("What moved", [shift.seen(summary), *drawn])
    else:
        yield Section("Accuracy", [accuracies])
    text = (
        "The model is least sure of these rows of the target, which are counted from 0. To measure "
        "the accuracy, label random rows instead."
    )
    yield Section("Which rows to check", [text, _least_certain(summary, predictions)])
    if isinstance(summary, AdaptSummary) and summary.by_class:
        yield Section("By class", [Table(*words.by_class(summary, _MOST_CLASSES))])

    parts: list[str | Table] = [
        f"The predictor is {summary.predictor}.",
        labels.blend(summary) if isinstance(summary, AdaptSummary) else "",
        words.proviso(summary),
        *[Table(*words.checks(summary))] * bool(summary.checks),
    ]
    if isinstance(summary, AdaptSummary):
        parts += [Table(*words.families(summary)), f"Protocol: {summary.protocol}."]
    yield Section("The checks behind the trust", parts)

    marks = "Filled marks are the worst-case set, and stars are trained against it."
    line = " Above the dashed line, WOMP is at least the true error." * checked
    blind = "A low divergence says that the domains are aligned, and not that the labels are right."
    scores = [
        Plot(score, caption, partial(plots.by_model, summary.models, score))
        for score, caption in [("womp", marks + line), ("divergence", blind)]
    ]
    rows, header = words.models(summary)
    table = Table(rows, header, f"All {len(summary.models)} models")
    yield Section("The models", [words.SCORES, *scores, table])

    text = (
        "Each row and column is a model. Where two that align the domains disagree, the data "
        "cannot say which is right, and the floor counts those rows as wrong."
    )
    draw = partial(plots.disagreement, run.tables["disagreement"], summary.models)
    yield Section("Disagreement", [text, Plot("disagreement", "Darker pairs differ more.", draw)])
    yield Section("Confidence", list(_calibration(summary, run.tables["calibration"])))


def _moved(table: pa.Table) -> Iterator[Plot]:
    columns = table.slice(0, _MOST_COLUMNS).to_pylist()
    caption = "A column matters if both bars are long. Each runs from 0 to 1."
    yield Plot("moved", caption, partial(shift_plots.ranking, columns))
    for number, column in enumerate([each for each in columns if each["bins"]][:_HISTOGRAMS], 1):
        caption = (
            f"{column['column']} moved by {figure(column['distance'])}, where 1 is no overlap."
        )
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
    for place, row in zip(chosen, predictions.take(chosen).to_pylist(), strict=True):
        others = {label: row[f"p_{label}"] for label in summary.classes if label != row["label"]}
        second = max(others, key=others.__getitem__)
        guesses = row["label"], figure(row["confidence"]), second, figure(others[second])
        rows.append([str(cell) for cell in (place, *guesses)])
    return Table(rows, ["row", "label", "confidence", "runner-up", "its probability"])
