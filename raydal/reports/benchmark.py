"""The result of `benchmark` in words and figures: on the terminal, and on its page."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from matplotlib.figure import Figure

from raydal.reports.figures import GUIDE, colours, legend, panel
from raydal.reports.page import Outline, Plot, Section
from raydal.reports.wording import Answer, Names, Table, command
from raydal.runs.folder import Run
from raydal.sweeps.summary import BenchmarkSummary, Result

K = TypeVar("K", bound=Hashable)

_HARM = 0.03
LEGEND = (
    "Accuracies are in percent. Gain is over the plain baseline, and harmed counts the pairs "
    f"that lose more than {100 * _HARM:.0f} points to it. Slack is the accuracy less the floor."
)


def grouped(results: Iterable[Result], key: Callable[[Result], K]) -> dict[K, list[Result]]:
    groups: dict[K, list[Result]] = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def variant(result: Result) -> str:
    return result.family + (f" with {result.labels} labels" if result.labels else "")


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _less(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else a - b


def gain(results: Sequence[Result]) -> float | None:
    return mean(_less(each.oracle_accuracy, each.oracle_baseline_accuracy) for each in results)


def _points(value: float | None, sign: str = "") -> str:
    return "none" if value is None else f"{100 * value:{sign}.1f}"


def _count(flags: Iterable[object]) -> str:
    found = list(map(bool, flags))
    return f"{sum(found)} of {len(found)}"


def _totals(results: Sequence[Result]) -> dict[str, str]:
    done = [each for each in results if not each.error]
    gains = [gain(each) for each in grouped(done, lambda each: each.name).values()]
    slacks = [(_less(each.oracle_accuracy, each.accuracy_floor), each.trust) for each in done]
    shown = [(slack, trust) for slack, trust in slacks if slack is not None]
    errors = (_less(each.accuracy_estimate, each.oracle_accuracy) for each in done)
    ranges = [(each.estimate_range, each.oracle_accuracy) for each in done]
    intervals = [(each.accuracy_interval, each.oracle_accuracy) for each in done]
    seconds = mean(each.seconds for each in done)
    return {
        "runs finished": _count(not each.error for each in results),
        "accuracy": _points(mean(each.oracle_accuracy for each in done)),
        "baseline": _points(mean(each.oracle_baseline_accuracy for each in done)),
        "gain": _points(gain(done), "+"),
        "pairs harmed": _count(each < -_HARM for each in gains if each is not None),
        "runs supported": _count(each.trust == "supported" for each in done),
        "supported floors failed": _count(s < 0 for s, trust in shown if trust == "supported"),
        "all floors failed": _count(slack < 0 for slack, _ in shown),
        "mean slack": _points(mean(slack for slack, _ in shown)),
        "estimate's mean error": _points(mean(error and abs(error) for error in errors)),
        "in the range or interval": _count(
            r[0] <= a <= r[1] for r, a in ranges if r and a is not None
        ),
        "interval's mean width": _points(mean(r and r[1] - r[0] for r, _ in intervals)),
        "seconds a run": "none" if seconds is None else f"{seconds:.1f}",
    }


def families(summary: BenchmarkSummary) -> Table:
    """A column for each family and budget of labels."""
    totals = {k: _totals(v) for k, v in grouped(summary.results, variant).items()}
    labelled = any(each.labels for each in summary.results)
    names = [name for name in next(iter(totals.values())) if labelled or "width" not in name]
    return Table(
        [[name, *(each[name] for each in totals.values())] for name in names], ["", *totals]
    )


def pairs(summary: BenchmarkSummary) -> Table:
    """A row for each pair and family, with the means over its repeats."""
    groups = grouped(summary.results, lambda each: (each.name, variant(each)))
    several = len({family for _, family in groups}) > 1
    rows = []
    for (name, family), results in groups.items():
        done = [each for each in results if not each.error]
        seconds = mean(each.seconds for each in done)
        figures = [
            _points(mean(each.oracle_accuracy for each in done)),
            _points(gain(done), "+"),
            _points(mean(each.accuracy_floor for each in done)),
            _points(mean(each.accuracy_estimate for each in done)),
            ", ".join(dict.fromkeys("failed" if each.error else each.trust for each in results)),
            "none" if seconds is None else f"{seconds:.0f}",
        ]
        rows.append([name, *([family] if several else []), *figures])
    header = ["accuracy", "gain", "floor", "estimate", "trust", "seconds"]
    return Table(rows, ["pair", *(["family"] if several else []), *header])


def answer(summary: BenchmarkSummary, names: Names) -> Answer:
    done = [each for each in summary.results if not each.error]
    repeats, totals = len({each.repeat for each in done}), _totals(summary.results)
    trust = (
        f"Measured by the targets' own labels, over {repeats} seeds."
        if repeats > 1
        else "Measured by the targets' own labels, with one seed: a gap of a point may be chance."
    )
    why = (
        f"The baseline is a vote of unadapted models. Runs finished: {totals['runs finished']}. "
        f"Floors too high: {totals['all floors failed']}."
    )
    if repeats > 1:
        return Answer(_best(summary), trust, why, "Open report.html to see every run.")
    again = command("benchmark", names.input(0, "PAIRS.csv"), "--repeats", 3)
    return Answer(
        _best(summary), trust, why, "Repeat it with more seeds, and the same flags.", again
    )


def _best(summary: BenchmarkSummary) -> str:
    """The most accurate family, on the pairs that every family finished."""
    failed = {each.name for each in summary.results if each.oracle_accuracy is None}
    common = [each for each in summary.results if each.name not in failed]
    if not common:
        return "No pair has an accuracy for every family."
    by_family = grouped(common, variant)
    accuracies = {k: mean(each.oracle_accuracy for each in v) or 0 for k, v in by_family.items()}
    best, count = max(accuracies, key=accuracies.__getitem__), len({r.name for r in common})
    found = gain(by_family[best])
    against = f", {_points(found, '+')} points against the baseline" if found is not None else ""
    verb = "is the most accurate, with" if len(by_family) > 1 else "has"
    where = f"On {count} pair{'s' if count > 1 else ''}" + (
        " that all families finished" if failed else ""
    )
    return f"{where}, {best} {verb} a mean accuracy of {_points(accuracies[best])}%{against}."


_CAPTIONS = {
    "oracle_baseline_accuracy": "Above the dashed line, adaptation helped.",
    "accuracy_floor": "Below the dashed line, the floor failed.",
    "accuracy_estimate": "On the dashed line, the estimate was right.",
}


def details(summary: BenchmarkSummary, run: Run, verbose: bool) -> list[str | Table]:
    return [pairs(summary), families(summary), LEGEND]


def outline(summary: BenchmarkSummary, run: Run) -> Outline:
    scored = [result for result in summary.results if result.oracle_accuracy is not None]
    plots = [
        Plot(NAMES[field].replace(" ", "-"), caption, partial(_plot_against_accuracy, shown, field))
        for field, caption in _CAPTIONS.items()
        if (shown := [result for result in scored if getattr(result, field) is not None])
    ]
    marks = "Each mark is a run. Those whose floor is supported are filled."
    sections = [
        Section("The families", [families(summary), LEGEND]),
        *([Section("The runs", [marks, *plots])] if plots else []),
        Section("The pairs", [pairs(summary), "results.parquet has every run."]),
    ]
    return Outline(f"{len(summary.results)} runs of adapt", sections)


NAMES = {
    "oracle_accuracy": "accuracy",
    "oracle_baseline_accuracy": "baseline accuracy",
    "accuracy_floor": "floor",
    "accuracy_estimate": "estimate",
}


def _plot_against_accuracy(results: Sequence[Result], field: str) -> Figure:
    """The accuracy over a `field`, by family. Supported runs have filled marks."""
    figure, axes = panel(xlabel=NAMES[field], ylabel="accuracy")
    families = list(dict.fromkeys(map(variant, results)))
    for family, colour in zip(families, colours(len(families)), strict=True):
        for supported in (False, True):
            own = [
                r for r in results if (variant(r), r.trust == "supported") == (family, supported)
            ]
            x, y = ([getattr(r, name) for r in own] for name in (field, "oracle_accuracy"))
            axes.plot(x, y, "o", color=colour, markersize=4, mfc=colour if supported else "none")
    axes.axline((0.5, 0.5), slope=1, **GUIDE)
    legend(axes, families)
    return figure
