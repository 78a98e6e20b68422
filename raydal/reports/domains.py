"""The domains of a run with `--domain` or `--time`: their table, their figures and their words."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from raydal.adaptation.summary import AdaptSummary, CandidateRecord
from raydal.assessment.summary import Comparison
from raydal.evaluate.summary import DomainRecord
from raydal.reports.figures import GUIDE, PANEL, below, named_ticks, panel, short, wide_panel
from raydal.reports.page import Plot, Section
from raydal.reports.wording import Table, figure, metric_figure, metric_name
from raydal.runs.folder import Run

_MOST_SHOWN = 14
_REMARKS = {
    "missed": "the measured value lies outside the range",
    "alert": "the figure is worse than in the typical {kind}, by more than noise would explain",
    "further out": "the {kind} is unusually far from the labelled rows, so its range was widened",
}
_MEANINGS = {
    "pooled": "all labelled rows as one table",
    "linear-only": "only the linear model, trained on the pooled rows",
    "boosted-only": "only boosted trees, trained on the pooled rows",
    "levels": "each domain's own offset is removed for training, and a typical one is added to the "
    "predictions",
    "class-shares": "the pooled rows, corrected for each domain's estimated class shares",
    "similar": "more weight for the domains that are most like the predicted one",
    "recent": "more weight for recent periods",
    "own-scale": "numeric columns standardised within each domain",
    "both-scales": "numeric columns standardised both within each domain and over all domains",
    "self-trained-logistic": (
        "columns standardised within each domain, with self-training on confident predictions"
    ),
    "critic": (
        "a network trained so that its features do not reveal the domain (Wasserstein critic)"
    ),
    "shared": (
        "a network trained adversarially to align the source with the predicted domain (ADDA)"
    ),
}


def in_time_order(summary: Comparison) -> bool:
    return any(each.kind == "time" for each in summary.columns)


def _kind(summary: Comparison) -> str:
    return "period" if in_time_order(summary) else "domain"


def table(summary: Comparison, *, whole: bool) -> Iterator[str | Table]:
    """A row for each domain. Of many, the targets and the last labelled ones."""
    domains = summary.domains
    shown = domains if whole else domains[-_MOST_SHOWN:]
    checked = any(each.oracle_measured is not None for each in shown)

    def cell(value: float | None) -> str:
        return "" if value is None else metric_figure(summary.metric, value)

    def remarks(each: DomainRecord) -> list[str]:
        found = {"target": each.target, "missed": each.holds is False, "alert": each.alert}
        found["further out"] = each.further_out
        return [remark for remark, applies in found.items() if applies]

    def row(each: DomainRecord) -> list[str]:
        span = "" if each.low is None else f"{cell(each.low)} to {cell(each.high)}"
        true = [cell(each.oracle_measured)] if checked else []
        figures = [cell(each.measured), cell(each.estimate), span, *true]
        return [each.name, f"{each.rows:,}", *figures, ", ".join(remarks(each))]

    header = [_kind(summary), "rows", "measured", "estimate", "90% range"]
    yield Table([row(each) for each in shown], [*header, *(["true"] if checked else []), ""])
    if domains:
        earlier, kind = len(domains) - len(shown), _kind(summary)
        used = {remark for each in shown for remark in remarks(each)}
        yield (
            f"The table shows the {metric_name(summary)}. Each estimate was made without that "
            f"{kind}'s labels, so you can compare it with the measured value."
            + "".join(
                f' "{remark}" means that {meaning.format(kind=kind)}.'
                for remark, meaning in _REMARKS.items()
                if remark in used
            )
            + (f" --verbose and report.html list {earlier:,} more." if earlier else "")
        )


def _gain(summary: Comparison, record: CandidateRecord) -> str:
    """An error in the label's units is compared as a share of plain pooling's."""
    if record.gain is None:
        return ""
    if summary.metric in ("mae", "rmse"):
        error = "none" if record.standard_error is None else f"{record.standard_error:.1%}"
        return f"{record.gain:.1%} ± {error}"
    return f"{figure(record.gain)} ± {figure(record.standard_error)}"


def choice(summary: AdaptSummary) -> str:
    """Which candidates predict, and what they gained."""
    chosen = sorted((c for c in summary.candidates if c.weight), key=lambda each: -each.weight)
    if not chosen:
        return ""
    kinds = f"held-out {_kind(summary)}s"
    if [each.name for each in chosen] == ["pooled"]:
        if not chosen[0].domains:
            return (
                f"The model is trained on all labelled rows together, since there are no {kinds} "
                "to test other methods on."
            )
        return (
            "The model is trained on all labelled rows together. No other method did clearly "
            f"better on the {kinds}."
        )
    parts = ", ".join(f'{each.weight:.0%} "{each.name}"' for each in chosen)
    origin = f"are a blend of {parts}" if len(chosen) > 1 else f'come from "{chosen[0].name}"'
    best = next(each for each in chosen if each.name != "pooled")
    compared = f"{'the last ' if in_time_order(summary) else ''}{best.domains} {kinds}"
    meaning = f" ({_MEANINGS[best.name]})" if best.name in _MEANINGS else ""
    return (
        f'The predictions {origin}. The simplest method, "pooled", trains on all labelled rows '
        f'together. On {compared}, "{best.name}"{meaning} beat it by '
        f"{_gain(summary, best)} in {metric_name(summary)} (± one standard error)."
    )


def candidates(summary: AdaptSummary) -> Table:
    rows = [
        [
            each.name,
            _gain(summary, each),
            str(each.domains),
            f"{each.weight:.0%}",
            _MEANINGS.get(each.name, "a family that you chose"),
        ]
        for each in summary.candidates
    ]
    return Table(
        rows, ["method", "gain over pooling", f"{_kind(summary)}s tested", "weight", "what it is"]
    )


def womp(summary: Comparison) -> str:
    """How often the first paper's bound and its premise held."""
    tested = [each for each in summary.domains if each.error is not None]
    if not tested:
        return ""
    bounded = sum((each.error or 0) <= (each.womp or 0) for each in tested)
    premise = sum(bool(each.premise_held) for each in tested)
    return (
        f"The worst-case bound on the error (WOMP) held on {bounded} of the {len(tested)} held-out "
        f"{_kind(summary)}s. Its assumption was met on {premise} of them: that some model is as "
        f"accurate on the new {_kind(summary)} as on its training data. Where that is not met, the "
        "bound often still holds, but is not guaranteed. For decisions, go by the range."
    )


def sections(summary: Comparison, run: Run) -> Iterator[Section]:
    """The page's sections on the domains, if the run has any."""
    if not summary.domains:
        return
    kind = _kind(summary)
    caption = f"Each bar is an estimate with its 90% range, made without that {kind}'s labels."
    plot = Plot("domains", caption, partial(_by_domain, summary))
    yield Section(f"By {kind}", [plot, *table(summary, whole=True)])
    if isinstance(summary, AdaptSummary) and any(each.domains for each in summary.candidates):
        caption = (
            f"Whiskers are standard errors over the {kind}s. Methods with a filled mark are used "
            "in the predictions."
        )
        plot = Plot("candidates", caption, partial(_gains, summary.candidates, summary.metric))
        yield Section("Which methods helped", [choice(summary), plot, candidates(summary)])
    if columns := run.tables.get("domain_shift"):
        caption = (
            f"How much a column's distribution in each {kind} differs from that in all rows: 0 if "
            "they are the same, and 1 if they do not overlap."
        )
        yield Section(
            f"Which columns differ between {kind}s",
            [Plot("columns-by-domain", caption, partial(_columns, columns))],
        )
    if text := womp(summary):
        caption = f"Each mark is a held-out {kind}. The bound held for those below the dashed line."
        yield Section(
            "How often the worst-case bound held",
            [text, Plot("womp-by-domain", caption, partial(_bounds, summary.domains))],
        )


def _by_domain(summary: Comparison) -> Figure:
    (figure, axes), domains = wide_panel(ylabel=short(metric_name(summary))), summary.domains
    places, marks = np.arange(len(domains)), {}

    def values(field: str) -> np.ndarray:
        return np.array([getattr(each, field) for each in domains], float)

    for targets, colour, name in ((False, "0.6", "labels hidden"), (True, "C0", "target")):
        own, estimate = values("target") == targets, values("estimate")
        spans = np.abs([estimate - values("low"), values("high") - estimate])[:, own]
        if np.isfinite(estimate[own]).any():
            marks[f"estimate, {name}"] = axes.errorbar(
                places[own], estimate[own], spans, fmt="_", color=colour, markersize=9, elinewidth=2
            )[0]
    joined = (
        "-"
        if in_time_order(summary) and not any(c.kind == "domain" for c in summary.columns)
        else ""
    )
    (marks["measured"],) = axes.plot(
        places, values("measured"), f"o{joined}", color="k", markersize=4, linewidth=0.8
    )
    if np.isfinite(true := values("oracle_measured")).any():
        (marks["true, used only to check"],) = axes.plot(
            places, true, "D", color="C1", markersize=5
        )
    if (alerts := values("alert") > 0).any():
        shown = np.where(np.isnan(values("measured")), values("estimate"), values("measured"))
        (marks["alert"],) = axes.plot(
            places[alerts], shown[alerts], "o", color="C3", markersize=10, fillstyle="none"
        )
    named_ticks(axes, [each.name for each in domains])
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=len(marks))
    return figure


def _gains(records: Sequence[CandidateRecord], metric: str) -> Figure:
    figure, axes = panel(
        xlabel=f"{'relative ' * (metric in ('mae', 'rmse'))}gain in {metric} over plain pooling"
    )
    axes.axvline(0, **GUIDE)
    for place, each in enumerate(records):
        style = "full" if each.weight else "none"
        axes.errorbar(
            each.gain or 0, place, xerr=each.standard_error, fmt="o", color="C0", fillstyle=style
        )
    axes.set_yticks(range(len(records)), [short(each.name) for each in records])
    axes.invert_yaxis()
    return figure


def _columns(table: pa.Table) -> Figure:
    columns = table["column"].unique().to_pylist()
    distances = table["distance"].to_numpy().reshape(len(columns), -1)
    figure = Figure((2 * PANEL[0], 1.6 + 0.22 * len(columns)), layout="constrained")
    axes = figure.add_subplot()
    figure.colorbar(axes.imshow(distances, "magma_r", vmin=0, aspect="auto"), label="distance")
    axes.set_yticks(range(len(columns)), map(short, columns))
    named_ticks(axes, table["domain"][: distances.shape[1]].to_pylist())
    return figure


def _bounds(domains: Sequence[DomainRecord]) -> Figure:
    figure, axes = panel(xlabel="WOMP, the bound on the error", ylabel="true error")
    marks = []
    for held in (True, False):
        own = [each for each in domains if each.premise_held is held]
        x, y = np.array([[each.womp, each.error] for each in own], float).reshape(-1, 2).T
        marks += axes.plot(x, y, "o", color="C0", fillstyle="full" if held else "none")
    axes.axline((0, 0), slope=1, **GUIDE)
    below(axes, marks, ["assumption held", "assumption failed"])
    return figure
