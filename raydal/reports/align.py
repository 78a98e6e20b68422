"""The page of `align`."""

from raydal.align.summary import AlignSummary
from raydal.reports.outline import Outline, Section, Table
from raydal.reports.words import align as words
from raydal.runs.folder import Run


def outline(summary: AlignSummary, run: Run) -> Outline:
    parts: list[str | Table] = [words.extent(summary), Table(words.checks(summary))]
    parts += [Table(*words.methods(summary))] * bool(summary.methods)
    return Outline(f"{summary.source} → {summary.target}", [Section("The map", parts)])
