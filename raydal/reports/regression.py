"""The result of `adapt` for numbers, on the terminal and on its page."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from raydal.adaptation.summary import AdaptSummary
from raydal.assessment.summary import Comparison
from raydal.evaluate.summary import DomainRecord
from raydal.reports import domains, rows, shift
from raydal.reports import evaluation as words
from raydal.reports.figures import GUIDE, named_ticks, panel, wide_panel
from raydal.reports.page import Outline, Plot, Section
from raydal.reports.wording import (
    Answer,
    Names,
    Table,
    Tone,
    amount,
    metric_figure,
    metric_name,
    predict_command,
)
from raydal.runs.folder import Run

_WIDEST = 15
_HELD_OUT = {"labels": "your labelled target rows", "own-domains": "your held-out domains"}


def answer(result: AdaptSummary, names: Names) -> Answer:
    done = f"Predicted a number for each row of {words.targets(result)}."
    if result.metric_estimate is None:
        done += " Its error is unknown."
    else:
        done += f" Estimated {metric_name(result)}: {words.estimate_and_range(result)}."
    predict = predict_command(names, names.input(1, result.target))
    if result.basis == "labels" and result.target_labels:
        trust = "Measured: that interval holds at about 95% confidence."
        why, step = words.how_measured(result.target_labels), "To predict rows as CSV:"
        return Answer(done, trust, why, step, predict, "open", words.SETTLED_BY_LABELS)
    bases = words.BASES | {None: "No range can be given without target labels."}
    why, covers = words.reason(result)
    tones: dict[str, Tone] = {"doubtful": "bad", "supported": "good", "unknown": "open"}
    return Answer(
        done,
        f"{result.trust.capitalize()}. {bases[result.basis]}",
        why,
        "Label 50 target rows, which measures the error and often lowers it.",
        words.sample_command(result, names, 50),
        tones[result.trust],
        covers,
    )


def metrics(result: Comparison) -> Table:
    """MAE, RMSE and R², with the true values if the target has labels."""
    checked, found = result.oracle_metric is not None, []
    for name, each in result.metrics.items():
        cell = partial(metric_figure, name)
        span = " to ".join(map(cell, each.range or ()))
        true = [cell(each.oracle_value)] if checked else []
        found.append([name, cell(each.estimate), span, cell(each.baseline), *true])
    kind = "95% interval" if result.basis == "labels" else "90% range"
    return Table(found, ["", "estimate", kind, "a constant gets", *(["true"] if checked else [])])


def _compared(result: AdaptSummary) -> str:
    found = []
    if result.womp is not None:
        found.append(
            f"WOMP is {amount(result.womp)}: the mean absolute error is no larger, if one of the "
            "models errs no more on the target than on the source."
        )
    if result.oracle_source_only_metric is not None:
        before, after = (
            metric_figure(result.metric, each)
            for each in (result.oracle_source_only_metric, result.oracle_metric)
        )
        found.append(f"The true {metric_name(result)} is {after}, and without adapting {before}.")
    return " ".join(found)


def _models(result: AdaptSummary) -> Table:
    found = [[each.name, amount(each.source_error), amount(each.womp)] for each in result.models]
    return Table(found, ["model", "error on the source", "WOMP"])


def details(result: AdaptSummary, run: Run, verbose: bool) -> Iterator[str | Table]:
    yield from domains.table(result, whole=verbose)
    yield " ".join(filter(None, [domains.choice(result), domains.womp(result)]))
    yield from (metrics(result), rows.coverage(result), _compared(result))
    yield " ".join(filter(None, [shift.seen(result), shift.most_moved(run.tables.get("shift"))]))
    if verbose:
        yield f"Protocol: {result.protocol}. {words.blend(result)}".strip()
        yield from (domains.candidates(result), words.checks(result), _models(result))


def outline(summary: AdaptSummary, run: Run) -> Outline:
    basis = summary.coverage.basis if summary.coverage else None
    caption = (
        f"On {_HELD_OUT.get(basis or '', 'held-out rows of the source')}: the median label of like "
        "predictions, and the band that holds nine in ten. On the dashed line they agree."
    )
    fit = Plot("predicted-and-true", caption, partial(_fit, run.tables["fit"]))
    sections = [
        Section("The errors", [metrics(summary), _compared(summary), fit]),
        *domains.sections(summary, run),
    ]
    if measured := [each for each in summary.domains if each.residuals]:
        caption = (
            "Labels less predictions, in each held-out domain. A box holds half of the rows, and "
            "its whiskers nine in ten."
        )
        plot = Plot("residuals", caption, partial(_residuals, measured))
        sections.append(Section("Residuals", [plot]))
    text = "These rows of the target, which are counted from 0, have the widest intervals."
    checks: list[str | Table] = [words.checks(summary), words.blend(summary), _models(summary)]
    sections += [
        *rows.sections(summary),
        *shift.sections(summary, run),
        Section("Which rows to check", [text, _widest(run.tables["predictions"])]),
        Section("The checks behind the trust", [*checks, f"Protocol: {summary.protocol}."]),
    ]
    return Outline(f"{summary.source} → {summary.target}", sections)


def _widest(predictions: pa.Table) -> Table:
    header = ["prediction", "low", "high"]
    columns = np.column_stack([predictions[name] for name in header])
    chosen = np.argsort(columns[:, 1] - columns[:, 2], kind="stable")[:_WIDEST]
    return Table([[str(row), *map(amount, columns[row])] for row in chosen], ["row", *header])


def _fit(table: pa.Table) -> Figure:
    figure, axes = panel(xlabel="predicted", ylabel="true")
    values = table["prediction"].to_numpy()
    axes.fill_between(values, table["low"], table["high"], alpha=0.25, linewidth=0)
    axes.plot(values, table["median"], "o-", markersize=4)
    axes.axline((values[0], values[0]), slope=1, **GUIDE)
    return figure


def _residuals(measured: Sequence[DomainRecord]) -> Figure:
    figure, axes = wide_panel(ylabel="label less prediction")
    ends = "whislo", "q1", "med", "q3", "whishi"
    boxes = [dict(zip(ends, each.residuals, strict=True)) for each in measured]
    axes.bxp(boxes, range(len(boxes)), showfliers=False, manage_ticks=False)
    axes.axhline(0, **GUIDE)
    named_ticks(axes, [each.name for each in measured])
    return figure
