"""The page of `certify`."""

from collections.abc import Iterator
from functools import partial

from raydal.certify.certificate import PASSES_AT_ERROR
from raydal.certify.summary import CertifySummary
from raydal.reports.outline import Outline, Plot, Section, Table
from raydal.reports.plots import certify as plots
from raydal.reports.words import certify as words
from raydal.runs.folder import Run


def outline(summary: CertifySummary, run: Run) -> Outline:
    return Outline(f"{summary.data}: {summary.verdict}", list(_sections(summary, run)))


def _sections(summary: CertifySummary, run: Run) -> Iterator[Section]:
    table = Table([*words.main_figures(summary), *words.bounds(summary)])
    parts: list[str | Table] = [words.QUESTION, words.extent(summary), table]
    yield Section("The certificate", [*parts, words.not_covered(summary)])

    each, trials = summary.whiten == "each", run.tables["trials"]
    limits = {"operator_error": ("‖T − I‖₂", PASSES_AT_ERROR if each else None)}
    if each and summary.dimensions_dropped:
        limits |= {"projection_error": ("projection", 0.25), "direction_error": ("direction", 0.5)}
    caption = "The worst trial sets each bound." + " A dashed line is its limit." * each
    plotted = [Plot("trials", caption, partial(plots.trials, trials, limits))]
    if margins := run.tables.get("margins"):
        caption = "Rows are at unit norm. Where there is a bound, no symmetry moves them further."
        plotted.append(Plot("margins", caption, partial(plots.margins, margins, summary.bound)))
    text = (
        "Each trial hides a random rotation of one split, and the mapper must find it. With a "
        "symmetry it would miss at least every other time."
    )
    yield Section("The trials" + " and the margin" * bool(margins), [text, *plotted])

    if summary.evidence:
        yield Section("The rival map", list(_rival(summary, run)))
    if summary.diagnostics:
        axes = run.tables["axes"]
        text = (
            "These are diagnostics, and not certificates. Proposition 3.2 would rule out "
            "orthogonal symmetries, and Proposition 3.3 linear ones."
        )
        gaps = "Distinct eigenvalues rule out rotations.", partial(plots.eigenvalue_gaps, axes)
        skews = "Skewed axes rule out reflections.", partial(plots.odd_moments, axes)
        drawn = [*[Plot("eigenvalue-gaps", *gaps)] * (len(axes) > 1), Plot("odd-moments", *skews)]
        yield Section("Moment conditions", [text, Table(words.conditions(summary)), *drawn])


def _rival(summary: CertifySummary, run: Run) -> Iterator[str | Table | Plot]:
    yield words.evidence(summary)
    if swaps := words.swaps(summary):
        yield swaps
    if picture := run.pictures.get("rival"):
        caption = (
            "From the top: means of similar images, what the features keep, and the rival map's."
        )
        yield Plot("rival", caption, picture)
    if examples := run.tables.get("examples"):
        yield "Means of similar rows, as the features keep them → as the map leaves them:"
        cells: dict[int, dict[str, str]] = {}
        for cell in examples.to_pylist():
            change = f"{cell['before']:.3g} → {cell['after']:.3g}"
            cells.setdefault(cell["row"], {})[cell["column"]] = change
        rows = [[str(row), *columns.values()] for row, columns in cells.items()]
        yield Table(rows, ["example", *examples["column"].unique().to_pylist()])
