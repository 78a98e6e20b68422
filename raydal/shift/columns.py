"""Compare two tables column by column: which moved and matter, and which leak the label."""

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import scipy.special

from raydal import stats
from raydal.arrays import RowFunction
from raydal.features.coding import Coding, Input
from raydal.features.scaling import FeatureOrigins
from raydal.shift.domains import Moments

_MOST_ROWS = 5000
_MOST_PERMUTED, _PERMUTED_CELLS, _PERMUTED_ROWS = 100, 2500, (25, 250)
"""Permutation importance takes the most columns, the rows of all of them together, and the fewest
and most rows of each from these."""
_MOST_BY_DOMAIN = 12
_DRAWN, _BINS, _LEAST_SHARE = 6, 8, 0.002
_HISTOGRAM = {
    "bins": pa.list_(pa.string()),
    **dict.fromkeys(["source_shares", "target_shares"], pa.list_(pa.float64())),
}
_PURE_FROM = 0.9
"""A column gives away a class if this share of the rows in which it is filled have that class."""
_BLANK_FROM = 0.9
"""A column is nearly constant if this share of the target's rows has one value."""
_COMMON_FROM = 0.7
"""Most rows of any kind have a class that is this common, so their purity shows nothing."""
_FALSE_ALARMS = 0.001
"""A small target can lack filled rows by chance."""
_MATTERS_FROM, _FEWEST_ROWS = 0.02, 20


def moved_columns(
    source: np.ndarray,
    target: np.ndarray,
    coding: Coding,
    rescaled: Collection[int],
    predict: RowFunction,
) -> pa.Table:
    """`shift.parquet`: a row for each column of two coded tables, by distance times importance.

    `rescaled` are the columns that each domain scales by itself.
    """
    source, target, inputs = source[:_MOST_ROWS], target[:_MOST_ROWS], coding.inputs
    origins = FeatureOrigins.of(coding)
    edges = np.bincount(origins.column).cumsum()[:-1]
    blocks = list(zip(np.hsplit(source, edges), np.hsplit(target, edges), strict=True))
    distances = np.array([_distance(c, *block) for c, block in zip(inputs, blocks, strict=True)])
    permuted = np.argsort(-distances, kind="stable")[:_MOST_PERMUTED].tolist()
    importances = np.full(len(inputs), np.nan)
    importances[permuted] = _importances(source, target, origins, permuted, rescaled, predict)
    order = np.lexsort([-distances, -np.nan_to_num(distances * importances)])
    rows = [
        {"column": inputs[n].name, "distance": distances[n]}
        | {"importance": None if np.isnan(importances[n]) else importances[n]}
        | (_histogram(inputs[n], *blocks[n]) if rank < _DRAWN else {})
        for rank, n in enumerate(order)
    ]
    figures = dict.fromkeys(["distance", "importance"], pa.float64())
    return pa.Table.from_pylist(rows, pa.schema({"column": pa.string()} | figures | _HISTOGRAM))


def columns_by_domain(domains: Mapping[str, np.ndarray], coding: Coding) -> pa.Table:
    """`domain_shift.parquet`: each domain's distance from all rows, in the columns that vary most.

    `domains` has each one's coded rows, in random order.
    """
    share = max(_FEWEST_ROWS, _MOST_ROWS // len(domains))
    everything = np.vstack([x[:share] for x in domains.values()])
    origins = FeatureOrigins.of(coding)
    scaling = origins.scaling(everything)
    whole = Moments.of(scaling(everything))
    gaps = sum(Moments.of(scaling(x)).gaps(whole) for x in domains.values())
    rows = [
        {"column": column.name, "domain": name}
        | {"distance": _distance(column, everything[:, own], x[:, own])}
        for number in np.argsort(-np.bincount(origins.column, gaps))[:_MOST_BY_DOMAIN].tolist()
        for column, own in [(coding.inputs[number], origins.features([number]))]
        for name, x in domains.items()
    ]
    return pa.Table.from_pylist(rows)


def _shares(block: np.ndarray, column: Input) -> np.ndarray:
    """The shares of a text's words; or of a category's values, and then of any other value."""
    means = block.mean(0, dtype=float)
    return means / (means.sum() or 1) if column.words else np.append(means, 1 - means.sum())


def _values(block: np.ndarray, column: Input) -> list[np.ndarray]:
    """A number's or a date's features, sorted. A missing number is infinite."""
    x = block.astype(float)
    return [*np.sort(np.where(x[:, 1:], np.inf, x[:, :1]) if column.flags_gaps else x, 0).T]


def _distance(column: Input, source: np.ndarray, target: np.ndarray) -> float:
    """The total variation of categories and words, or else the Kolmogorov–Smirnov statistic."""
    if column.levels or column.words:
        return float(np.abs(_shares(source, column) - _shares(target, column)).sum() / 2)
    return max(map(stats.ks_distance, _values(source, column), _values(target, column)))


def _importances(
    source: np.ndarray,
    target: np.ndarray,
    origins: FeatureOrigins,
    columns: Sequence[int],
    rescaled: Collection[int],
    predict: RowFunction,
) -> np.ndarray:
    """By how much the probabilities change when each of the `columns` is taken from other rows.

    Half of those are the source's, unless it is rescaled: trees are flat where a column moved to.
    """
    wanted = int(np.clip(_PERMUTED_CELLS // len(columns), *_PERMUTED_ROWS))
    count = min(len(source), len(target), wanted)
    rows, others = target[:count], np.roll(target[:count], 1, 0)
    mixed = np.where(np.arange(count)[:, None] % 2 == 0, others, source[:count])
    changed = (
        np.where(origins.features([n]), others if n in rescaled else mixed, rows) for n in columns
    )
    found = predict(np.vstack([rows, *changed])).reshape(len(columns) + 1, count, -1)
    return np.asarray(np.abs(found[1:] - found[0]).sum(2).mean(1) / 2)


def _edges(values: np.ndarray) -> np.ndarray:
    """Inner quantiles, rounded so that they give away no row's own value, nor the extremes."""
    edges = np.quantile(values, np.linspace(0, 1, _BINS + 1)[1:-1], method="nearest")
    spread = np.ptp(edges) or np.ptp(values) or 1.0
    return np.unique(np.round(edges, 1 - int(np.floor(np.log10(spread)))))


def _histogram(
    column: Input, source: np.ndarray, target: np.ndarray
) -> dict[str, Sequence[object]]:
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
        ends = [*edges, max(edges[-1], known.max()), np.inf]
        ours, theirs = (np.diff(x.searchsorted(ends, "right"), prepend=0) / len(x) for x in (a, b))
        spans = [f"{low:.6g} to {high:.6g}" for low, high in itertools.pairwise(edges)]
        bins = [f"up to {edges[0]:.6g}", *spans, f"over {edges[-1]:.6g}", "(missing)"]
    filled = np.maximum(ours, theirs) > _LEAST_SHARE
    return {
        "bins": [*itertools.compress(bins, filled)],
        "source_shares": ours[filled].tolist(),
        "target_shares": theirs[filled].tolist(),
    }


def leaking_columns(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, origins: FeatureOrigins
) -> dict[int, float]:
    """The columns that seem to be filled in after the outcome, like a refund after a cancellation.

    Such a column gives away the label in the source, and is still blank in the target. The models
    then agree, confidently, that the outcome never happens, and no other evidence objects.
    Returns, for each such column, by how much the share of filled rows is lower in the target.

    The domains are coded (rows, features). A row is *filled* if it lacks the target's usual value.
    """
    usual = np.quantile(target, 0.5, axis=0, method="lower")
    priors = np.bincount(labels) / len(labels)
    # Each domain imputes its own median, so only the flag of a missing value says anything.
    imputed = np.zeros(len(usual), bool)
    flagged = np.flatnonzero(origins.missing_flag >= 0)
    imputed[flagged] = usual[origins.missing_flag[flagged]] != 0
    starts, found = np.flatnonzero(np.diff(origins.column, prepend=-1)), {}
    ours, theirs = (
        np.logical_or.reduceat((x != usual) & ~imputed, starts, 1) for x in (source, target)
    )
    before, after = ours.mean(0), theirs.mean(0)
    fell = (after <= 1 - _BLANK_FROM) & (before - after >= np.maximum(_MATTERS_FROM, after))
    fell &= scipy.special.bdtr(theirs.sum(0), len(target), before) < _FALSE_ALARMS
    for place in np.flatnonzero(fell & (ours.sum(0) >= _FEWEST_ROWS)):
        shares = np.bincount(labels[ours[:, place]]) / ours[:, place].sum()
        if shares.max() >= _PURE_FROM and priors[shares.argmax()] < _COMMON_FROM:
            found[int(origins.column[starts[place]])] = float(before[place] - after[place])
    return found
