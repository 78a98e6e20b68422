"""The page of `align`."""

from raydal.reports.outline import Outline, Section, Table
from raydal.reports.words import align as words
from raydal.runs.align import AlignSummary
from raydal.runs.folder import Run


def outline(summary: AlignSummary, run: Run) -> Outline:
    parts: list[str | Table] = [words.extent(summary), Table(words.checks(summary))]
    parts += [Table(*words.methods(summary))] * bool(summary.methods)
    return Outline(f"{summary.source} → {summary.target}", [Section("The map", parts)])
