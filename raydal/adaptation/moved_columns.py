"""`shift.parquet`: how far each column moved, and how much the predictor leans on it."""

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raydal.adaptation.problem import Problem
from raydal.arrays import RowFunction
from raydal.features.coding import Input

_MOST_ROWS = 5000
_MOST_PERMUTED, _PERMUTED_CELLS, _PERMUTED_ROWS = 100, 2500, (25, 250)
"""The columns, the rows of all of them together, and the fewest and most of each."""
_DRAWN, _BINS, _LEAST_SHARE = 6, 8, 0.002
_HISTOGRAM = {
    "bins": pa.list_(pa.string()),
    **dict.fromkeys(["source_shares", "target_shares"], pa.list_(pa.float64())),
}


def moved_columns(problem: Problem, predict: RowFunction) -> pa.Table:
    """For two tables with the same columns, in the order of distance times importance."""
    assert problem.typed
    inputs, (source, target) = problem.typed.codings[0].inputs, _first_rows(problem)
    sizes = problem.columns.owner.bincount().tolist()
    blocks = list(zip(source.split(sizes, 1), target.split(sizes, 1), strict=True))
    distances = np.array([_distance(c, *block) for c, block in zip(inputs, blocks, strict=True)])
    importances = np.full(len(inputs), np.nan)
    permuted = np.argsort(-distances, kind="stable")[:_MOST_PERMUTED].tolist()
    importances[permuted] = _importances(problem, permuted, predict)
    order = np.lexsort([-distances, -np.nan_to_num(distances * importances)])
    rows = [
        {"column": inputs[n].name, "distance": distances[n]}
        | {"importance": None if np.isnan(importances[n]) else importances[n]}
        | (_histogram(inputs[n], *blocks[n]) if rank < _DRAWN else {})
        for rank, n in enumerate(order)
    ]
    figures = dict.fromkeys(["distance", "importance"], pa.float64())
    return pa.Table.from_pylist(rows, pa.schema({"column": pa.string()} | figures | _HISTOGRAM))


def _first_rows(problem: Problem) -> tuple[Tensor, Tensor]:
    return problem.source.x[:_MOST_ROWS], problem.target.x[:_MOST_ROWS]


def _shares(block: Tensor, column: Input) -> np.ndarray:
    """Those of a text's words; or of a category's values, and then of any other."""
    means = block.double().mean(0).numpy()
    return means / (means.sum() or 1) if column.words else np.append(means, 1 - means.sum())


def _values(block: Tensor, column: Input) -> list[np.ndarray]:
    """A number's or a date's features, sorted. A missing number is infinite."""
    x = block.double().numpy()
    return [*np.sort(np.where(x[:, 1:], np.inf, x[:, :1]) if column.flags_gaps else x, 0).T]


def _distance(column: Input, source: Tensor, target: Tensor) -> float:
    """The total variation of categories and words, or else the Kolmogorov–Smirnov statistic."""
    if column.levels or column.words:
        return float(np.abs(_shares(source, column) - _shares(target, column)).sum() / 2)

    def largest_gap(a: np.ndarray, b: np.ndarray) -> float:
        ours, theirs = (np.searchsorted(x, np.r_[a, b], "right") / len(x) for x in (a, b))
        return float(np.abs(ours - theirs).max())

    return max(map(largest_gap, _values(source, column), _values(target, column)))


def _importances(problem: Problem, columns: Sequence[int], predict: RowFunction) -> list[float]:
    """By how much the probabilities change when a column is taken from other rows.

    Half of those are the source's, unless it is rescaled: trees are flat where a column moved to.
    """
    source, target = _first_rows(problem)
    count = min(
        len(source), len(target), int(np.clip(_PERMUTED_CELLS // len(columns), *_PERMUTED_ROWS))
    )
    rows, others = target[:count], target[:count].roll(1, 0)
    mixed = others.where(torch.arange(count)[:, None] % 2 == 0, source[:count].to(others))
    rescaled = problem.shift.rescaled if problem.shift else columns
    changed = (
        rows.where(~problem.columns.features([n]), others if n in rescaled else mixed)
        for n in columns
    )
    found = torch.from_numpy(predict(torch.cat([rows, *changed]).numpy())).unflatten(0, (-1, count))
    return ((found[1:] - found[0]).abs().sum(2).mean(1) / 2).tolist()


def _edges(values: np.ndarray) -> np.ndarray:
    """Inner quantiles, rounded so that they give away no row's own value, nor the extremes."""
    edges = np.quantile(values, np.linspace(0, 1, _BINS + 1)[1:-1], method="nearest")
    spread = np.ptp(edges) or np.ptp(values) or 1.0
    return np.unique(np.round(edges, 1 - int(np.floor(np.log10(spread)))))


def _histogram(column: Input, source: Tensor, target: Tensor) -> dict[str, Sequence[object]]:
    """The values or words that moved most, or a number's bins of about equal counts."""
    if names := column.levels or column.words:
        ours, theirs = (_shares(x, column) for x in (source, target))
        shown = np.argsort(-np.abs(ours - theirs), kind="stable")[:_BINS]
        bins, ours, theirs = [[*names, "(other)"][n] for n in shown], ours[shown], theirs[shown]
    elif column.parts:
        return {}
    else:
        (a,), (b,) = _values(source, column), _values(target, column)
        known = np.r_[a, b][np.isfinite(np.r_[a, b])]
        edges = _edges(known)
        ours, theirs = (
            np.diff(
                np.searchsorted(x, [*edges, max(edges[-1], known.max()), np.inf], "right"),
                prepend=0,
            )
            / len(x)
            for x in (a, b)
        )
        spans = [f"{low:.6g} to {high:.6g}" for low, high in itertools.pairwise(edges)]
        bins = [f"up to {edges[0]:.6g}", *spans, f"over {edges[-1]:.6g}", "(missing)"]
    filled = np.maximum(ours, theirs) > _LEAST_SHARE
    found = [*itertools.compress(bins, filled)], ours[filled].tolist(), theirs[filled].tolist()
    return dict(zip(_HISTOGRAM, found, strict=True))
