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
    preparation,
)
from raydal.runs.folder import Run

_WIDEST = 15
_HELD_OUT = {"labels": "your labelled target rows", "own-domains": "your held-out domains"}


def answer(result: AdaptSummary, names: Names) -> Answer:
    done = f"Predicted a number for each row of {words.targets(result)}."
    if result.metric_estimate is None:
        done += " The error is unknown."
    else:
        done += f" Estimated {metric_name(result)}: {words.estimate_and_range(result)}."
    if result.basis == "labels" and result.target_labels:
        trust = "Measured: that interval comes from your labels, at about 95% confidence."
        why, step = words.how_measured(result.target_labels), words.predict_step(result, names)
        return Answer(done, trust, why, *step, "open", words.SETTLED_BY_LABELS)
    bases = words.BASES | {None: "No range can be given without target labels."}
    why, covers = words.reason(result)
    tones: dict[str, Tone] = {"doubtful": "bad", "supported": "good", "unknown": "open"}
    step = (
        "Label 50 random target rows. That measures the error, and often lowers it. To draw them:",
        words.sample_command(result, names, 50),
    )
    if result.trust == "supported":
        step = words.supported_step(result, names, "error")
    return Answer(
        done,
        f"{words.TRUSTS[result.trust]} {bases[result.basis]}",
        why,
        *step,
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
        found.append([name, cell(each.estimate), span, *true, cell(each.baseline)])
    kind = "95% interval" if result.basis == "labels" else "90% range"
    return Table(
        found, ["", "estimate", kind, *(["true"] if checked else []), "best constant (estimated)"]
    )


def _bound(result: AdaptSummary) -> str:
    """WOMP, with how often it held if that is known: it may well lie below the estimate."""
    if result.womp is None:
        return ""
    return (
        f"The mean absolute error is at most {amount(result.womp)} (the WOMP bound), if at least "
        "one of raydal's models is as accurate on the target as on the source. "
        + (domains.womp(result) or "Without target labels, that assumption cannot be checked.")
    )


def _against_baseline(result: AdaptSummary) -> str:
    if result.oracle_source_only_metric is None:
        return ""
    before, after = (
        metric_figure(result.metric, each)
        for each in (result.oracle_source_only_metric, result.oracle_metric)
    )
    found = (
        f"The true {metric_name(result)} is {after}. The baseline, a plain model that is trained "
        f"on the source, gets {before}."
    )
    if (constant := result.metrics[result.metric].oracle_baseline) is not None:
        found += f" The best constant prediction gets {metric_figure(result.metric, constant)}."
    return found


def _models(result: AdaptSummary) -> Table:
    def cell(error: float | None) -> str:
        return "unknown" if error is None else amount(error)

    found = [[each.name, cell(each.source_error), cell(each.womp)] for each in result.models]
    return Table(found, ["model", "error on the source", "bound on its error on the target (WOMP)"])


def details(result: AdaptSummary, run: Run, verbose: bool) -> Iterator[str | Table]:
    yield from domains.table(result, whole=verbose)
    yield domains.choice(result)
    yield from (metrics(result), rows.coverage(result), _against_baseline(result))
    yield " ".join(filter(None, [shift.seen(result), shift.most_moved(run.tables.get("shift"))]))
    if verbose:
        yield f"{words.predictor(result)} {words.blend(result)}".strip()
        yield from (preparation(result.protocol), domains.candidates(result), _bound(result))
        yield from (words.checks(result), _models(result))


def outline(summary: AdaptSummary, run: Run) -> Outline:
    basis = summary.coverage.basis if summary.coverage else None
    caption = (
        f"The predictions for {_HELD_OUT.get(basis or '', 'held-out rows of the source')}, in "
        "bins. The line is the median true value, and the band contains 90% of the true values. "
        "Perfect predictions would lie on the dashed line."
    )
    fit = Plot("predicted-and-true", caption, partial(_fit, run.tables["fit"]))
    sections = [
        Section("The errors", [metrics(summary), _against_baseline(summary), fit]),
        *domains.sections(summary, run),
    ]
    if measured := [each for each in summary.domains if each.residuals]:
        caption = (
            "True minus predicted values in each held-out domain. A box contains half of the rows, "
            "and its whiskers 90%."
        )
        plot = Plot("residuals", caption, partial(_residuals, measured))
        sections.append(Section("Residuals", [plot]))
    text = (
        "These rows have the widest intervals, so review them first. The numbers are not ids: "
        "they are positions in predictions.parquet, counted from 0, where you can look up each "
        "row's id."
    )
    checks: list[str | Table] = [
        words.checks(summary),
        f"{words.predictor(summary)} {words.blend(summary)}".strip(),
        _bound(summary),
        _models(summary),
    ]
    sections += [
        *rows.sections(summary),
        *shift.sections(summary, run),
        Section("Which rows to check", [text, _widest(run.tables["predictions"])]),
        Section("The checks behind the trust", [*checks, preparation(summary.protocol)]),
    ]
    return Outline(words.title(summary), sections)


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
    figure, axes = wide_panel(ylabel="true minus predicted")
    ends = "whislo", "q1", "med", "q3", "whishi"
    boxes = [dict(zip(ends, each.residuals, strict=True)) for each in measured]
    axes.bxp(boxes, range(len(boxes)), showfliers=False, manage_ticks=False)
    axes.axhline(0, **GUIDE)
    named_ticks(axes, [each.name for each in measured])
    return figure
