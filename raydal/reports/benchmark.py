"""The result of `benchmark` in words and figures: on the terminal, and on its page."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from matplotlib.figure import Figure

from raydal.reports.figures import GUIDE, colours, legend, panel
from raydal.reports.page import Outline, Plot, Section
from raydal.reports.wording import Answer, Names, Table, command
from raydal.runs.folder import Run
from raydal.sweeps.regret import accuracies, regrets
from raydal.sweeps.summary import BenchmarkSummary, Result
from raydal.sweeps.totals import (
    BEST_SETS,
    CONFIDENCE,
    HARM,
    Count,
    Mean,
    Totals,
    error_totals,
    grouped,
    totals,
)

_MOST_PAIRS_SHOWN = 12
"""With more pairs, the terminal lists them only with --verbose."""
LEGEND = (
    "Figures are in percent, and are means over the data sets: repeats are averaged within a pair, "
    f"and pairs within a set. In brackets is a {CONFIDENCE:.0%} interval over the sets, if there "
    'are several. A count such as "3 of 40" is of runs, unless it names pairs. Gain is over the '
    "plain baseline, and slack is the accuracy less the floor. With labels, the range is the "
    "interval that they give."
)


_LEGEND_OF_NUMBERS = (
    "For numbers, the error is the mean absolute error in percent of that of unadapted boosted "
    "trees, with squared or absolute loss, whichever does better on the set. Coverage is the share "
    "of the labels that the rows' intervals hold. The estimate's error and the range's width are "
    "in percent of the true error."
)


def variant(result: Result) -> str:
    return result.family + (f" with {result.labels} labels" if result.labels else "")


def _points(value: Mean | float | None, sign: str = "") -> str:
    number = value.value if isinstance(value, Mean) else value
    return "none" if number is None else f"{100 * number:{sign}.1f}"


def _with_interval(mean: Mean | None, sign: str = "") -> str:
    if mean is None or mean.interval is None:
        return _points(mean, sign)
    low, high = mean.interval
    return f"{_points(mean, sign)} ({_points(low, sign)} to {_points(high, sign)})"


def _count(count: Count) -> str:
    return f"{count.cases} of {count.of}"


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _all_figures(found: Totals) -> dict[str, str]:
    return {
        "data sets": str(found.data_sets),
        "pairs": str(found.pairs),
        "runs finished": _count(found.finished),
        "accuracy": _points(found.accuracy),
        "baseline": _points(found.baseline),
        "gain": _with_interval(found.gain, "+"),
        f"gain without the {BEST_SETS} best sets": _points(found.gain_without_best, "+"),
        f"pairs that lose over {100 * HARM:.0f} points": _count(found.harmed),
        "worst loss of a pair": _points(found.worst_loss),
        "share supported": _with_interval(found.supported),
        "runs supported": _count(found.supported_runs),
        "supported floors failed": _count(found.supported_floors_failed),
        "all floors failed": _count(found.floors_failed),
        "mean slack": _points(found.slack),
        "estimate's mean error": _with_interval(found.error),
        "share of ranges that hold": _with_interval(found.held),
        "ranges that hold": _count(found.held_runs),
        "range's mean width": _points(found.width),
        **({"labels in their sets": _with_interval(found.coverage)} if found.coverage else {}),
        "seconds a run": "none" if found.seconds is None else f"{found.seconds:.1f}",
    }


def _by_task(summary: BenchmarkSummary) -> tuple[list[Result], list[Result]]:
    """The results of classes, and those of numbers."""
    found = grouped(summary.results, lambda each: each.task)
    return found.get("classification", []), found.get("regression", [])


def regressions(results: Sequence[Result]) -> list[str | Table]:
    """A row for each data set of numbers and family, and for all sets together."""

    def figures(own: Sequence[Result]) -> dict[str, str]:
        found, errors = totals(own), error_totals(own)
        return {
            "finished": _count(found.finished),
            "error": _with_interval(errors.ratio),
            "coverage": _points(found.coverage),
            "estimate's error": _points(errors.error),
            "ranges hold": _points(errors.held),
            "their width": _points(errors.width),
        }

    if not results:
        return []
    each = _by_family(results, "numbers", lambda each: each.data_set, figures)
    together = _by_family(results, "numbers", lambda _: "all sets", figures)
    return [each._replace(rows=[*each.rows, *together.rows]), _LEGEND_OF_NUMBERS]


def families(results: Sequence[Result]) -> Table:
    """The totals, with a column for each family and budget of labels."""
    columns = {name: _all_figures(totals(own)) for name, own in grouped(results, variant).items()}
    names = next(iter(columns.values()), {})
    rows = [[name, *(column[name] for column in columns.values())] for name in names]
    return Table(rows, ["", *columns])


def choices(results: Sequence[Result]) -> list[str | Table]:
    """The families that competed, and how well each label-free score chooses among them."""
    rows = [
        [name, _with_interval(each.mean), _points(each.worst), _count(each.scored)]
        for name, each in regrets(results).items()
    ]
    if not rows:
        return []
    each = [[name, _points(mean)] for name, mean in accuracies(results).items()]
    return [
        *([Table(each, ["family", "accuracy"])] if each else []),
        Table(rows, ["family chosen by", "mean loss", "worst loss", "runs with the score"]),
        "Each of these scores picks one family for a pair without the target's labels. The loss is "
        "how many points of accuracy that family lacks to the one that the labels would pick.",
    ]


def data_sets(results: Sequence[Result]) -> Table:
    """A row for each data set and family, with the means over its pairs."""

    def figures(own: Sequence[Result]) -> dict[str, str]:
        found = totals(own)
        return {
            "pairs": str(found.pairs),
            "accuracy": _points(found.accuracy),
            "gain": _points(found.gain, "+"),
            "worst loss": _points(found.worst_loss),
            "supported": _count(found.supported_runs),
            "error": _points(found.error),
            "ranges hold": _count(found.held_runs),
        }

    return _by_family(results, "data set", lambda each: each.data_set, figures)


def pairs(results: Sequence[Result]) -> Table:
    """A row for each pair and family, with the means over its repeats."""

    def mean(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return statistics.fmean(known) if known else None

    def figures(own: Sequence[Result]) -> dict[str, str]:
        found = totals(own)
        trusts = dict.fromkeys("failed" if each.error else each.trust for each in own)
        return {
            "accuracy": _points(found.accuracy),
            "gain": _points(found.gain, "+"),
            "floor": _points(mean(each.accuracy_floor for each in own)),
            "estimate": _points(mean(each.accuracy_estimate for each in own)),
            "trust": ", ".join(trusts),
            "seconds": "none" if found.seconds is None else f"{found.seconds:.0f}",
        }

    return _by_family(results, "pair", lambda each: each.name, figures)


def _by_family(
    results: Sequence[Result],
    heading: str,
    name_of: Callable[[Result], str],
    figures: Callable[[Sequence[Result]], dict[str, str]],
) -> Table:
    """A row of `figures` for each name and family. A lone family gets no column."""
    groups = grouped(results, lambda each: (name_of(each), variant(each)))
    several = len({family for _, family in groups}) > 1
    rows = [
        {heading: name} | ({"family": family} if several else {}) | figures(own)
        for (name, family), own in groups.items()
    ]
    return Table([list(row.values()) for row in rows], list(rows[0]) if rows else [])


def answer(summary: BenchmarkSummary, names: Names) -> Answer:
    done = [each for each in summary.results if not each.error]
    repeats, found = len({each.repeat for each in done}), totals(summary.results)
    trust = (
        f"Measured by the targets' own labels, over {repeats} seeds."
        if repeats > 1
        else "Measured by the targets' own labels, with one seed: a gap of a point may be chance."
    )
    why = (
        f"The baseline does not adapt. Runs finished: {_count(found.finished)}. "
        f"Floors too high: {_count(found.floors_failed)}."
    )
    classes, numbers = _by_task(summary)
    best = " ".join([*([_best(classes)] if classes else []), *_lowest_error(numbers)])
    if not classes:
        why = f"The baseline is unadapted boosted trees. Runs finished: {_count(found.finished)}."
    if repeats > 1:
        return Answer(best, trust, why, "Open report.html to see every run.")
    again = command("benchmark", *(names.inputs or ["PAIRS.csv"]), "--repeats", 3)
    return Answer(best, trust, why, "Repeat it with more seeds, and the same flags.", again)


def _lowest_error(results: Sequence[Result]) -> list[str]:
    found = {name: error_totals(own).ratio for name, own in grouped(results, variant).items()}
    if not (ratios := {name: each.value for name, each in found.items() if each}):
        return ["No pair of numbers has a baseline to compare with."] if results else []
    best, pairs = min(ratios, key=ratios.__getitem__), _plural(totals(results).pairs, "pair")
    return [f"On {pairs} of numbers, {best} has {_points(ratios[best])}% of the baseline's error."]


def _best(results: Sequence[Result]) -> str:
    """The most accurate family, on the pairs that every family finished."""
    failed = {each.name for each in results if each.oracle_accuracy is None}
    common = [each for each in results if each.name not in failed]
    if not common:
        return "No pair has an accuracy for every family."
    by_family = {name: totals(own) for name, own in grouped(common, variant).items()}
    means = {name: each.accuracy.value for name, each in by_family.items() if each.accuracy}
    best = max(means, key=means.__getitem__)
    found = by_family[best]
    against = f", {_points(found.gain, '+')} points against the baseline" if found.gain else ""
    verb = "is the most accurate, with" if len(by_family) > 1 else "has"
    where = f"On {_plural(found.pairs, 'pair')}"
    if found.data_sets < found.pairs:
        where += f" of {_plural(found.data_sets, 'data set')}"
    if failed:
        where += " that all families finished"
    return f"{where}, {best} {verb} a mean accuracy of {_points(found.accuracy)}%{against}."


_CAPTIONS = {
    "oracle_baseline_accuracy": "Above the dashed line, adaptation helped.",
    "accuracy_floor": "Below the dashed line, the floor failed.",
    "accuracy_estimate": "On the dashed line, the estimate was right.",
}


def details(summary: BenchmarkSummary, run: Run, verbose: bool) -> list[str | Table]:
    classes, numbers = _by_task(summary)
    shown = [*_of_classes(classes, verbose), *choices(classes)] if classes else []
    return [*shown, *regressions(numbers)]


def _of_classes(results: Sequence[Result], verbose: bool) -> list[str | Table]:
    """The pairs if they are few, the data sets if they add to that, and the totals."""
    count, sets = len({each.name for each in results}), len({each.data_set for each in results})
    if count > _MOST_PAIRS_SHOWN and not verbose:
        rest = f"--verbose and report.html list the {count:,} pairs."
        return [data_sets(results), families(results), f"{LEGEND} {rest}"]
    by_set = [data_sets(results)] if sets < count else []
    return [pairs(results), *by_set, families(results), LEGEND]


def outline(summary: BenchmarkSummary, run: Run) -> Outline:
    scored = [result for result in summary.results if result.oracle_accuracy is not None]
    plots = [
        Plot(NAMES[field].replace(" ", "-"), caption, partial(_plot_against_accuracy, shown, field))
        for field, caption in _CAPTIONS.items()
        if (shown := [result for result in scored if getattr(result, field) is not None])
    ]
    marks = "Each mark is a run. Those whose floor is supported are filled."
    classes, numbers = _by_task(summary)
    sections = [
        Section("The families", [families(classes), LEGEND]),
        *([Section("Choosing without labels", chosen)] if (chosen := choices(classes)) else []),
        Section("The data sets", [data_sets(classes)]),
        *([Section("The runs", [marks, *plots])] if plots else []),
        Section("The pairs", [pairs(classes), "results.parquet has every run."]),
    ]
    sections = sections if classes else []
    sections += [Section("Numbers", regressions(numbers))] if numbers else []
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
