"""The result of `certify` in words and figures: on the terminal, and on its page."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from raydal.certification.certificate import PASSES_AT_ERROR
from raydal.certification.summary import CertifySummary
from raydal.reports.figures import GUIDE, below, crossed_out, logarithmic, panel
from raydal.reports.page import Outline, Plot, Section
from raydal.reports.wording import (
    Answer,
    Names,
    Table,
    at_most,
    command,
    figure,
    label_flag,
    percent,
    share,
)
from raydal.runs.folder import Run

QUESTION = (
    "Suppose that a target held the same kind of rows after an unknown linear transformation. "
    "certify asks whether that transformation could be undone without labels. It can only if the "
    "data have no symmetry: a rotation, reflection or other linear change that leaves their "
    "distribution the same."
)
_LEARNT_FROM = 0.05
"""A classifier's gain over the commonest class, below which a bound on its labels says little."""


def answer(result: CertifySummary, names: Names) -> Answer:
    data, why, step = names.input(0, result.data), result.finding, result.next_step
    sure = percent(result.confidence, math.floor)
    harm, adapt = "", command("adapt", data, "TARGET.csv", *label_flag(result))
    if result.label_bound is not None and result.label_bound < 0.5 and _learnt(result):
        most = percent(result.label_bound, math.ceil)
        harm = (
            f" Choosing the wrong rotation would change at most {most} of the predictions of a "
            "classifier that raydal trained on these data."
        )
    if result.verdict == "identifiable":
        found = f"Identifiable: other data can be aligned with {result.data} in at most one way."
        trust = (
            f"Certified at {sure} confidence, for linear transformations in {result.dim} "
            "dimensions."
        )
        why = (
            f"In all {result.splits - 1} trials, raydal rotated a part of the data at random and "
            "recovered the rotation without labels. That would be unlikely if several alignments "
            "fitted."
        )
        return Answer(
            found,
            trust,
            why,
            "This shows that there is at most one alignment, not that there is one. To adapt to a "
            "target:",
            adapt,
            "good",
        )
    if result.verdict == "ambiguous":
        found = f"Ambiguous: other data can be aligned with {result.data} in several ways."
        trust = f"Strong evidence, but no proof. An alignment without labels may be wrong.{harm}"
        return Answer(found, trust, why, step, f"{adapt} --target-labels LABELS.csv", "bad")
    found = (
        f"Undecided: raydal could not tell whether other data can be aligned with {result.data} in "
        "only one way."
    )
    trust = f"An alignment without labels may or may not be right.{harm}"
    return Answer(found, trust, why, f"{step} You can also adapt without a certificate:", adapt)


def _learnt(result: CertifySummary) -> bool:
    trials = result.label_trials
    return bool(trials and trials.accuracy > trials.commonest_share + _LEARNT_FROM)


def main_figures(result: CertifySummary) -> Iterable[Sequence[str]]:
    each = result.whiten == "each"
    meaning = "how far a symmetry could move a row, relative to its size"
    if result.bound is None or result.bound >= 2:
        meaning += "; a certificate needs less than 1.73"
    elif each:
        meaning += "; a bound below 1.73 rules out a symmetry within the tested dimensions"
    yield "bound", "unknown" if result.bound is None else at_most(result.bound), meaning
    if trials := result.label_trials:
        weak = "" if _learnt(result) else ", which is hardly above guessing, so this says little"
        if (result.label_bound or 0) >= 1:
            weak = ". A bound of 1 says nothing"
        yield (
            "label bound",
            at_most(result.label_bound),
            "the largest share of predictions that a wrong rotation could change, for a classifier "
            f"on {trials.dim} principal components with accuracy {trials.accuracy:.2f}{weak}",
        )


def extent(result: CertifySummary) -> str:
    kept = (
        f", which hold {result.variance_kept:.0%} of the variance"
        if result.dimensions_dropped
        else ""
    )
    rows = (
        f"{result.rows:,} {'deformed ' if result.augmented else ''}rows in {result.splits} splits"
    )
    return f"The test used {rows}, and {result.dim} dimensions{kept}."


def not_covered(result: CertifySummary) -> str:
    return f"Not covered: {'; '.join(result.not_covered)}."


def evidence(result: CertifySummary) -> str:
    assert result.evidence
    near, far = result.evidence.near_accuracy, result.evidence.far_accuracy
    moments = ""
    if result.evidence.far_mismatch is not None:
        moments = (
            f" The moments of the rows differ by {result.evidence.far_mismatch:.2f} and "
            f"{result.evidence.near_mismatch:.2f} times the sampling noise."
        )
    return (
        "raydal looked for a rival map: one that changes the rows a lot, and still leaves their "
        "distribution the same. A classifier tells mapped rows from held-out ones with accuracy "
        f"{far:.3f} under the best such map, and {near:.3f} under a map that changes almost "
        f"nothing (0.5 means that it cannot tell them apart).{moments} This is evidence, not a "
        "certificate."
    )


def swaps(result: CertifySummary) -> str:
    """The classes that the rival map swaps. Empty without labels, or without such a map."""
    if not result.evidence or result.evidence.swaps is None:
        return ""
    moves = ", ".join(f"{s.label} → {s.becomes} ({s.share:.0%})" for s in result.evidence.swaps)
    return f"It turns one class into another: {moves}." if moves else "It swaps no classes."


def bounds(result: CertifySummary) -> Iterable[Sequence[str]]:
    each = result.whiten == "each"
    yield (
        "column bound",
        at_most(result.column_bound),
        "the bound as Gulrajani and Hashimoto (2022) compute it in their Algorithm 1"
        + (", for comparison" if each else ""),
    )
    if each and result.dimensions_dropped:
        yield (
            "projection bound",
            at_most(result.projection_bound),
            "how far a rotation or reflection that is a symmetry of all the columns could move the "
            "kept dimensions; a certificate needs 0.5 or less",
        )
        yield (
            "direction bound",
            at_most(result.direction_bound),
            "the same for the worst single direction; a certificate needs 1 or less",
        )
    if result.margin is not None:
        yield (
            "margin",
            figure(result.margin),
            "median distance from a row to the nearest row of another class, with all rows scaled "
            "to length 1",
        )
        yield (
            "beyond the bound",
            share(result.share_beyond_bound),
            "of the rows are too far from other classes for a symmetry to move them onto a row of "
            "one",
        )
        yield (
            "beyond twice the bound",
            share(result.share_beyond_twice_bound),
            "of the rows are so far from other classes that no symmetry changes their nearest "
            "neighbour's class",
        )


def conditions(result: CertifySummary) -> Iterable[Sequence[str]]:
    assert result.diagnostics
    second, third = result.diagnostics.second_moments, result.diagnostics.third_moments
    states = {True: "holds", False: "not shown"}
    yield (
        "distinct variances and skewed axes",
        states[second.holds],
        (
            f"{second.distinct_gaps} of {second.gaps} eigenvalue gaps and the skew of "
            f"{second.skewed_axes} of {second.axes} axes stand out from the noise"
        ),
    )
    if not third.rank:
        finding = "the third moment does not stand out from the noise"
    elif not third.unique:
        finding = "no unique CP (tensor) decomposition was found"
    else:
        weights = (
            "distinct weights" if third.distinct_weights else "tied weights, which is not enough,"
        )
        finding = (
            f"a unique CP (tensor) decomposition with {weights} determines {third.pinned_dim} of "
            "the dimensions"
        )
    yield (
        "a unique third moment",
        states[third.holds],
        f"rank {third.rank} of {result.dim}; {finding}",
    )


def details(result: CertifySummary, run: Run, verbose: bool) -> Iterator[str | Table]:
    yield from (QUESTION, extent(result))
    yield Table([*main_figures(result), *(bounds(result) if verbose else ())])
    if result.evidence and verbose:
        yield evidence(result)
    if "rival" in run.weights:
        yield f"The other alignment is saved as rival.safetensors. {swaps(result)}"
    if result.diagnostics and verbose:
        yield (
            "Two conditions on the data's moments, either of which would be evidence against "
            "symmetries. They do not affect the verdict:"
        )
        yield Table(conditions(result))
    yield not_covered(result)


def outline(summary: CertifySummary, run: Run) -> Outline:
    return Outline(f"{summary.data}: {summary.verdict}", list(_sections(summary, run)))


def _sections(summary: CertifySummary, run: Run) -> Iterator[Section]:
    table = Table([*main_figures(summary), *bounds(summary)])
    parts: list[str | Table] = [QUESTION, extent(summary), table]
    yield Section("The certificate", [*parts, not_covered(summary)])

    each, trials = summary.whiten == "each", run.tables["trials"]
    limits = {"operator_error": ("error of the map", PASSES_AT_ERROR if each else None)}
    if each and summary.dimensions_dropped:
        limits |= {"projection_error": ("projection", 0.25), "direction_error": ("direction", 0.5)}
    caption = "Each bound comes from the trial with the largest error." + (
        " For a certificate, every mark must lie below the dashed line of its colour."
        if each
        else ""
    )
    plotted = [Plot("trials", caption, partial(_plot_trials, trials, limits))]
    if margins := run.tables.get("margins"):
        caption = (
            "The share of the rows that are at least this far from every row of another class, "
            "with all rows scaled to length 1. No symmetry can move a row further than the bound, "
            "if there is one."
        )
        plotted.append(Plot("margins", caption, partial(_plot_margins, margins, summary.bound)))
    text = (
        "Each trial rotates one split of the rows at random, and a search (the mapper) must "
        "recover the rotation without labels. If the data had a symmetry, it would fail in half of "
        "the trials or more, on average."
    )
    yield Section("The trials" + (" and the margin" if margins else ""), [text, *plotted])

    if summary.evidence:
        yield Section("The rival map", list(_rival(summary, run)))
    if summary.diagnostics:
        axes = run.tables["axes"]
        text = (
            "These two conditions do not affect the verdict. The first would rule out rotations "
            "and reflections, and the second all linear symmetries (Propositions 3.2 and 3.3 of "
            "Gulrajani and Hashimoto, 2022). Data can be identifiable without meeting either."
        )
        gaps = "Distinct eigenvalues rule out rotations.", partial(_plot_eigenvalue_gaps, axes)
        skews = "Skewed axes rule out reflections.", partial(_plot_odd_moments, axes)
        drawn = [*[Plot("eigenvalue-gaps", *gaps)] * (len(axes) > 1), Plot("odd-moments", *skews)]
        yield Section("Moment conditions", [text, Table(conditions(summary)), *drawn])


def _rival(summary: CertifySummary, run: Run) -> Iterator[str | Table | Plot]:
    yield evidence(summary)
    yield swaps(summary)
    if picture := run.pictures.get("rival"):
        caption = (
            "From the top: averages of similar images, the same in the kept dimensions, and the "
            "same after the rival map."
        )
        yield Plot("rival", caption, picture)
    if examples := run.tables.get("examples"):
        yield "Averages of similar rows, before → after the rival map:"
        cells: dict[int, dict[str, str]] = {}
        for cell in examples.to_pylist():
            change = f"{cell['before']:.3g} → {cell['after']:.3g}"
            cells.setdefault(cell["row"], {})[cell["column"]] = change
        rows = [[str(row), *columns.values()] for row, columns in cells.items()]
        yield Table(rows, ["example", *examples["column"].unique().to_pylist()])


def _plot_trials(table: pa.Table, limits: Mapping[str, tuple[str, float | None]]) -> Figure:
    """`limits` has, for each column to draw, its name and the value up to which it passes."""
    figure, axes = panel(xlabel="trial", ylabel="distance from the true map")
    numbers = table["trial"].to_numpy()
    for (column, (name, limit)), mark in zip(limits.items(), "osD", strict=False):
        values = table[column].to_numpy()
        (dots,) = axes.plot(numbers, values, mark, label=name, clip_on=False)
        if limit:
            axes.axhline(limit, **GUIDE).set_color(dots.get_color())
    failed = numbers[np.isnan(table["operator_error"].to_numpy())]
    if len(failed):
        crossed_out(axes, failed).set_label("failed")
    axes.set(xticks=numbers[:: 1 + len(numbers) // 16], ylim=(0, None))
    below(axes, *axes.get_legend_handles_labels())
    return figure


def _plot_margins(table: pa.Table, bound: float | None) -> Figure:
    figure, axes = panel(xlabel="distance to a row with another label", ylabel="share of the rows")
    axes.plot(table["margin"], 1 - table["quantile"].to_numpy(), label="rows that are further")
    if bound is not None and bound < 2:
        axes.axvline(bound, color="C3", label="the bound")
        axes.axvline(2 * bound, color="C3", linestyle=":", label="twice the bound")
    axes.set(xlim=(0, None), ylim=(0, 1.02))
    below(axes, *axes.get_legend_handles_labels())
    return figure


def _plot_eigenvalue_gaps(table: pa.Table) -> Figure:
    gaps = -np.diff(table["eigenvalue"].to_numpy()) / table["gap_noise"].to_numpy()[:-1]
    return _against_noise(
        gaps, table["distinct_from_next"][:-1], "eigenvalue gap, relative to its noise"
    )


def _plot_odd_moments(table: pa.Table) -> Figure:
    sizes = np.abs(table["odd_moment"].to_numpy()) / table["standard_error"].to_numpy()
    return _against_noise(sizes, table["skewed"], "odd moment, in standard errors")


def _against_noise(sizes: np.ndarray, passed: pa.ChunkedArray, name: str) -> Figure:
    figure, axes = panel(xlabel="principal axis", ylabel=name)
    numbers, clear = np.arange(1, len(sizes) + 1), np.array(passed.to_pylist(), bool)
    for which, colour, label in [(clear, "C0", "stands out"), (~clear, "C3", "may be noise")]:
        axes.plot(numbers[which], sizes[which].clip(min=0.01), "o", color=colour, label=label)
    axes.set_xticks(numbers[:: 1 + len(numbers) // 12])
    logarithmic(axes, "y")
    below(axes, *axes.get_legend_handles_labels())
    return figure
