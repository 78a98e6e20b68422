"""The page of `benchmark`."""

from functools import partial

from raydal.reports.outline import Outline, Plot, Section, Table
from raydal.reports.plots.benchmark import NAMES, against_accuracy
from raydal.reports.words import benchmark as words
from raydal.runs.benchmark import BenchmarkSummary
from raydal.runs.folder import Run

_CAPTIONS = {
    "oracle_baseline_accuracy": "Above the dashed line, adaptation helped.",
    "accuracy_floor": "Below the dashed line, the floor failed.",
    "accuracy_estimate": "On the dashed line, the estimate was right.",
}


def outline(summary: BenchmarkSummary, run: Run) -> Outline:
    scored = [result for result in summary.results if result.oracle_accuracy is not None]
    plots = [
        Plot(NAMES[field].replace(" ", "-"), caption, partial(against_accuracy, shown, field))
        for field, caption in _CAPTIONS.items()
        if (shown := [result for result in scored if getattr(result, field) is not None])
    ]
    marks = "Each mark is a run. Those whose floor is supported are filled."
    sections = [
        Section("The families", [Table(*words.families(summary)), words.LEGEND]),
        *[Section("The runs", [marks, *plots])] * bool(plots),
        Section("The pairs", [Table(*words.pairs(summary)), "results.parquet has every run."]),
    ]
    return Outline(f"{len(summary.results)} runs of adapt", sections)
