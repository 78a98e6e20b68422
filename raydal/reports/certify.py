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
    "The question: if a target held such rows in other coordinates, could the map back be found "
    "without labels? Only if the data have no symmetry, which is a linear change that leaves them "
    "looking the same."
)
_LEARNT_FROM = 0.05
"""A classifier's gain over the commonest class, below which a bound on its labels says little."""


def answer(result: CertifySummary, names: Names) -> Answer:
    data, why, step = names.input(0, result.data), result.finding, result.next_step
    sure = percent(result.confidence, math.floor)
    harm, adapt = "", command("adapt", data, "TARGET.csv", *label_flag(result))
    if result.label_bound is not None and result.label_bound < 0.5 and _learnt(result):
        most = percent(result.label_bound, math.ceil)
        harm = f" A wrong rotation changes at most {most} of one classifier's predictions."
    if result.verdict == "identifiable":
        found = f"Identifiable: other data can be aligned with {result.data} in at most one way."
        trust = f"Certified at {sure} confidence, for linear maps in {result.dim} dimensions."
        why = (
            f"Hidden rotations of the data were undone in all {result.splits - 1} trials, which a "
            "symmetry would prevent."
        )
        return Answer(
            found, trust, why, "Adapt to a target. A right map need not exist.", adapt, "good"
        )
    if result.verdict == "ambiguous":
        found = f"Ambiguous: other data can be aligned with {result.data} in several ways."
        trust = f"Strong evidence, but no proof. An alignment without labels may be wrong.{harm}"
        return Answer(found, trust, why, step, f"{adapt} --target-labels LABELS.csv", "bad")
    found = f"Undecided: other data may align with {result.data} in one way, or in several."
    trust = f"An alignment without labels may or may not be right.{harm}"
    return Answer(found, trust, why, f"{step} Or go on, since adapt needs no certificate:", adapt)


def _learnt(result: CertifySummary) -> bool:
    trials = result.label_trials
    return bool(trials and trials.accuracy > trials.commonest_share + _LEARNT_FROM)


def main_figures(result: CertifySummary) -> Iterable[Sequence[str]]:
    each = result.whiten == "each"
    meaning = "how far a symmetry could move a row, relative to its size"
    if result.bound is None or result.bound >= 2:
        meaning += "; a certificate needs less than 1.73"
    elif each:
        meaning += "; below 1.73 none can exist"
    yield "bound", "unknown" if result.bound is None else at_most(result.bound), meaning
    if trials := result.label_trials:
        weak = "" if _learnt(result) else ", which is hardly above guessing, so this says little"
        if (result.label_bound or 0) >= 1:
            weak = ". At 1 it rules nothing out"
        yield (
            "label bound",
            at_most(result.label_bound),
            "at most this share of predictions could be changed by a symmetry that is a rotation, "
            f"for a classifier of {trials.dim} dimensions with accuracy "
            f"{trials.accuracy:.2f}{weak}",
        )


def extent(result: CertifySummary) -> str:
    kept = f", {result.variance_kept:.0%} of the variance" if result.dimensions_dropped else ""
    rows = (
        f"{result.rows:,} {'deformed ' if result.augmented else ''}rows in {result.splits} splits"
    )
    return f"It used {rows}, and {result.dim} dimensions{kept}."


def not_covered(result: CertifySummary) -> str:
    return f"Not covered: {'; '.join(result.not_covered)}."


def evidence(result: CertifySummary) -> str:
    assert result.evidence
    near, far = result.evidence.near_accuracy, result.evidence.far_accuracy
    moments = ""
    if result.evidence.far_mismatch is not None:
        both = result.evidence.near_mismatch, result.evidence.far_mismatch
        moments = " Their moments differ by {:.2f} and {:.2f} times the noise.".format(*both)
    return (
        f"Held-out rows are told from mapped ones with accuracy {near:.3f} under a map near the "
        f"identity, and {far:.3f} under the best far map (0.5 is a perfect alignment).{moments} "
        "This is evidence, not a certificate."
    )


def swaps(result: CertifySummary) -> str:
    """The classes that the rival map swaps. Empty without labels, or without such a map."""
    if not result.evidence or result.evidence.swaps is None:
        return ""
    moves = ", ".join(f"{s.label} → {s.becomes} ({s.share:.0%})" for s in result.evidence.swaps)
    return f"It takes {moves}." if moves else "It swaps no classes."


def bounds(result: CertifySummary) -> Iterable[Sequence[str]]:
    each = result.whiten == "each"
    yield (
        "column bound",
        at_most(result.column_bound),
        "Algorithm 1's own figure" + (", for comparison" if each else ""),
    )
    if each and result.dimensions_dropped:
        yield (
            "projection bound",
            at_most(result.projection_bound),
            "how far a raw orthogonal symmetry can move the features; passes up to 0.5",
        )
        yield (
            "direction bound",
            at_most(result.direction_bound),
            "the same for the worst single direction; passes up to 1",
        )
    if result.margin is not None:
        yield (
            "margin",
            figure(result.margin),
            "median distance to the nearest unit-norm row with another label",
        )
        yield (
            "beyond the bound",
            share(result.share_beyond_bound),
            "of rows: no symmetry carries them onto a row with another label",
        )
        yield (
            "beyond twice it",
            share(result.share_beyond_twice_bound),
            "of rows: no symmetry changes their nearest neighbour's label",
        )


def conditions(result: CertifySummary) -> Iterable[Sequence[str]]:
    assert result.diagnostics
    second, third = result.diagnostics.second_moments, result.diagnostics.third_moments
    states = {True: "holds", False: "not shown"}
    yield (
        "Proposition 3.2",
        states[second.holds],
        (
            f"{second.distinct_gaps} of {second.gaps} eigenvalue gaps and the skew of "
            f"{second.skewed_axes} of {second.axes} axes stand out from the noise"
        ),
    )
    if not third.rank:
        finding = "the third moment does not stand out from the noise"
    elif not third.unique:
        finding = "no unique CP decomposition was found (condition 2)"
    else:
        weights = (
            "distinct weights" if third.distinct_weights else "tied weights (condition 3 fails)"
        )
        finding = f"a unique CP decomposition with {weights} pins {third.pinned_dim} dimensions"
    yield "Proposition 3.3", states[third.holds], f"rank {third.rank} of {result.dim}; {finding}"


def details(result: CertifySummary, run: Run, verbose: bool) -> Iterator[str | Table]:
    yield from (QUESTION, extent(result))
    yield Table([*main_figures(result), *(bounds(result) if verbose else ())])
    if result.evidence and verbose:
        yield evidence(result)
    if "rival" in run.weights:
        yield f"The other alignment is saved as rival.safetensors. {swaps(result)}"
    if result.diagnostics and verbose:
        yield "Moment conditions, which are diagnostics and not certificates:"
        yield Table(conditions(result))
    yield not_covered(result)


def outline(summary: CertifySummary, run: Run) -> Outline:
    return Outline(f"{summary.data}: {summary.verdict}", list(_sections(summary, run)))


def _sections(summary: CertifySummary, run: Run) -> Iterator[Section]:
    table = Table([*main_figures(summary), *bounds(summary)])
    parts: list[str | Table] = [QUESTION, extent(summary), table]
    yield Section("The certificate", [*parts, not_covered(summary)])

    each, trials = summary.whiten == "each", run.tables["trials"]
    limits = {"operator_error": ("‖T − I‖₂", PASSES_AT_ERROR if each else None)}
    if each and summary.dimensions_dropped:
        limits |= {"projection_error": ("projection", 0.25), "direction_error": ("direction", 0.5)}
    caption = "The worst trial sets each bound." + (" A dashed line is its limit." if each else "")
    plotted = [Plot("trials", caption, partial(_plot_trials, trials, limits))]
    if margins := run.tables.get("margins"):
        caption = "Rows are at unit norm. Where there is a bound, no symmetry moves them further."
        plotted.append(Plot("margins", caption, partial(_plot_margins, margins, summary.bound)))
    text = (
        "Each trial hides a random rotation of one split, and the mapper must find it. With a "
        "symmetry it would miss at least every other time."
    )
    yield Section("The trials" + (" and the margin" if margins else ""), [text, *plotted])

    if summary.evidence:
        yield Section("The rival map", list(_rival(summary, run)))
    if summary.diagnostics:
        axes = run.tables["axes"]
        text = (
            "These are diagnostics, and not certificates. Proposition 3.2 would rule out "
            "orthogonal symmetries, and Proposition 3.3 linear ones."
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
        axes.axvline(2 * bound, color="C3", linestyle=":", label="twice it")
    axes.set(xlim=(0, None), ylim=(0, 1.02))
    below(axes, *axes.get_legend_handles_labels())
    return figure


def _plot_eigenvalue_gaps(table: pa.Table) -> Figure:
    gaps = -np.diff(table["eigenvalue"].to_numpy()) / table["gap_noise"].to_numpy()[:-1]
    return _against_noise(gaps, table["distinct_from_next"][:-1], "gap to the next, over its noise")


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
