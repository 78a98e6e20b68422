"""What can be said of single rows: their intervals or sets, and which need no person."""

from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.figure import Figure

from raydal.assessment.summary import Comparison
from raydal.evaluate.summary import Basis, DomainRecord
from raydal.reports.figures import GUIDE, named_ticks, wide_panel
from raydal.reports.page import Plot, Section
from raydal.reports.wording import Table, amount, at_most, share

_BASES: dict[Basis | None, str] = {
    "labels": "your target labels",
    "own-domains": "your held-out domains",
    "public-shifts": (
        "the source, then widened as much as public data sets with a similar shift needed"
    ),
    None: "the source alone, so after a shift far fewer may contain the true label",
}


def coverage(summary: Comparison) -> str:
    """What the intervals or sets promise, and on which rows they were calibrated."""
    if not (found := summary.coverage):
        return ""
    what = f'has an interval from "low" to "high", {amount(found.mean_size)} wide on average'
    if summary.classes:
        what = f'has a "set" of possible classes, with {found.mean_size:.2f} classes on average'
    true, regions = found.oracle_reached, "sets" if summary.classes else "intervals"
    past = [d.coverage for d in summary.domains if d.coverage is not None]
    spread = ""
    if found.basis == "own-domains" and len(past) > 1:
        ends = f"{min(past):.0%} to {max(past):.0%}"
        spread = f" In individual domains, {ends} of the {regions} contained it."
    return (
        f"Each row {what}. {100 * found.level:g}% of the {regions} should contain the true label. "
        f"They were calibrated on {_BASES[found.basis]}.{spread}"
        + (
            ""
            if true is None
            else f" On this target, {true:.1%} of the {regions} contain the true label."
        )
    )


def sections(summary: Comparison) -> Iterator[Section]:
    if found := summary.coverage:
        parts: list[str | Plot] = [coverage(summary)]
        if measured := [each for each in summary.domains if each.coverage is not None]:
            caption = (
                "Each held-out domain was calibrated on the others, or on the earlier ones. The "
                "dashed line is the share that was aimed for."
            )
            parts.append(Plot("coverage", caption, partial(_reached, measured, found.level)))
        yield Section("Sets of classes" if summary.classes else "Intervals", parts)
    if summary.decided_alone:
        rows = [
            [f"{each.error:.0%}", at_most(each.confidence), share(each.share)]
            for each in summary.decided_alone
        ]
        text = (
            "You can lower the error rate by accepting only confident predictions, and having a "
            "person review the rest. Each minimum confidence below kept the errors within its rate "
            f"on {_BASES['labels' if summary.basis == 'labels' else 'own-domains']}."
        )
        header = ["error rate", "minimum confidence", "share of the rows accepted"]
        yield Section("Which predictions need no review", [text, Table(rows, header)])


def _reached(domains: Sequence[DomainRecord], level: float) -> Figure:
    figure, axes = wide_panel(ylabel="share of the true labels covered")
    axes.plot([each.coverage or 0 for each in domains], "o", color="k", markersize=4)
    axes.axhline(level, **GUIDE)
    named_ticks(axes, [each.name for each in domains])
    return figure
