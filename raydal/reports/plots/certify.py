"""The trials, the margin, and the moment conditions."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from raydal.reports.plots.style import GUIDE, below, crossed_out, logarithmic, panel


def trials(table: pa.Table, limits: Mapping[str, tuple[str, float | None]]) -> Figure:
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


def margins(table: pa.Table, bound: float | None) -> Figure:
    figure, axes = panel(xlabel="distance to a row with another label", ylabel="share of the rows")
    axes.plot(table["margin"], 1 - table["quantile"].to_numpy(), label="rows that are further")
    if bound is not None and bound < 2:
        axes.axvline(bound, color="C3", label="the bound")
        axes.axvline(2 * bound, color="C3", linestyle=":", label="twice it")
    axes.set(xlim=(0, None), ylim=(0, 1.02))
    below(axes, *axes.get_legend_handles_labels())
    return figure


def eigenvalue_gaps(table: pa.Table) -> Figure:
    gaps = -np.diff(table["eigenvalue"].to_numpy()) / table["gap_noise"].to_numpy()[:-1]
    return _against_noise(gaps, table["distinct_from_next"][:-1], "gap to the next, over its noise")


def odd_moments(table: pa.Table) -> Figure:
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
