"""Choose the principal components that a certificate is about, from the first split alone."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from raydal.certification.moments import MOST_DIM
from raydal.errors import InputError
from raydal.nn.projection import Components, Spread, chunks

_MOST_BY_RULE = 32
MOST_GROWN_DIM = 1024
"""The most dimensions to which `growing` extends a map."""
_GROWN_VARIANCE = 0.95
_ROWS_A_GROWN_DIM = 8
_TIED_WITHIN = 16
"""Components are tied if their log-variances differ by less than this, divided by √rows."""
_MOST_EXTRA = 0.25
"""Tied components may add at most this fraction to the kept ones."""
_SCALES_APART = 1e4
"""Columns whose ranges differ by more than this factor are taken to be in different units."""
_CONSTANT_WITHIN = 1e-6
"""A column is nearly constant if its range is below this fraction of the median column's. That is
about the rounding error of float32."""
_DEAD_WITHIN, _EMBEDDING_FROM = 1e-3, 128
"""The looser limit for tables of at least 128 columns. These are usually embeddings, whose unused
dimensions are not exactly constant."""
_OFF_THE_SPAN = 1e-3
_MOST_NAMED = 5


def choose_dim(rank: int, rows: int) -> int:
    """The number of components that a split's rows can determine, and a search can afford.

    A d × d map has d² entries, so a split should have 2d² rows. A restart costs d⁴, and its
    probability of finding the best optimum falls with d, so the rule stops at 32.
    """
    return min(rank, math.isqrt(rows // 2), _MOST_BY_RULE)


def choose_grown_dim(components: Components, rows: int) -> int:
    """The number of components that hold 95% of the variance, if the rows suffice to grow a map."""
    cumulative = components.spreads.square().cumsum(0)
    most = int((cumulative < _GROWN_VARIANCE * cumulative[-1]).sum()) + 1
    return min(most, rows // _ROWS_A_GROWN_DIM, MOST_GROWN_DIM)


def with_near_ties(components: Components, dim: int, rows: int) -> Components:
    """The first `dim` components, and any that another sample might rank among them."""
    variances = components.spreads.square()
    near = variances > variances[dim - 1] * math.exp(-_TIED_WITHIN / math.sqrt(rows))
    return components.first(min(int(near.sum()), math.ceil((1 + _MOST_EXTRA) * dim)))


class Features(NamedTuple):
    """The PCA of the first split, and how much of it is used."""

    components: Components
    """All principal components of the first split."""
    dim: int
    """The number of components that are kept."""
    lossless: bool
    """Whether the kept components reconstruct every row of every split. This changes no coordinate
    and no trial. Where it is false, the verdict claims less and needs the projection check too."""
    label_dim: int
    """The number of components that the label bound's classifier reads: `dim` or more."""
    notes: tuple[str, ...] = ()
    """Messages for the user about dimensions that were dropped."""

    @property
    def kept(self) -> Components:
        return self.components.first(self.dim)

    @property
    def variance_kept(self) -> float:
        variances = self.components.spreads.square()
        return float(variances[: self.dim].sum() / variances.sum())


def choose_features(
    splits: Sequence[Tensor], dim: int | None, standardise: bool | None, name: Callable[[int], str]
) -> Features:
    """Keep `dim` principal components of the first split, or as many as `choose_dim` gives.

    With `standardise` unset, columns stay in their own units, and are refused if the units alone
    would decide which dimensions are dropped. A `dim` above `MOST_DIM` serves only the label bound.
    `name` gives a column's name for messages.
    """
    first = splits[0]
    spread = Spread.of(first)
    # Rank and whitening do not depend on units, and are computed best without them.
    standardised = spread.components(spread.deviations())
    if not standardised.rank:
        raise InputError("all rows of the first split are the same")
    if dim and dim > len(spread.mean):
        raise InputError(f"dim is {dim}, but a row has only {len(spread.mean)} values")
    by_rule = choose_dim(standardised.rank, len(first))
    wanted = dim if dim and min(dim, standardised.rank) <= MOST_DIM else by_rule
    keeps_all = wanted >= standardised.rank
    notes = _check_units(first, name) if standardise is None and not keeps_all else []
    components = standardised if standardise or keeps_all else spread.components()
    lossless = keeps_all and all(_spans(standardised, x) for x in splits[1:])
    kept = min(wanted, components.rank)
    label_dim = min(dim or max(kept, choose_grown_dim(components, len(first))), components.rank)
    if (dim or 0) > components.rank:
        notes.append(
            f"{components.rank} dimensions are kept, not {dim}: in the first split the others "
            "are constant or depend on those"
        )
    elif standardised.rank < min(len(spread.mean), len(first) - 1) and first.ndim == 2:
        notes.append(_redundant(spread, standardised.rank, name))
    if dim and label_dim > kept:
        notes.append(
            f"a verdict can cover at most {MOST_DIM} dimensions, so it is about the leading "
            f"{kept}. The label bound, which needs labels, uses all {label_dim}"
        )
    return Features(
        components=components, dim=kept, lossless=lossless, label_dim=label_dim, notes=tuple(notes)
    )


def _redundant(spread: Spread, rank: int, name: Callable[[int], str]) -> str:
    """A note on the columns that add no dimension."""
    constant = (spread.covariance.diagonal() == 0).nonzero()[:, 0].tolist()
    dependent = len(spread.mean) - len(constant) - rank
    kinds = []
    if constant:
        kinds.append(f"constant in the first split ({_named(constant, name)})")
    if dependent:
        kinds.append("duplicates or linear combinations of others")
    count = len(spread.mean) - rank
    return f"{count:,} of {len(spread.mean):,} dimensions are dropped as {', or as '.join(kinds)}"


def _named(columns: list[int], name: Callable[[int], str]) -> str:
    more = len(columns) - _MOST_NAMED
    names = ", ".join(map(name, columns[:_MOST_NAMED]))
    return f"{names} and {more:,} more" if more > 0 else names


def _spans(components: Components, x: Tensor) -> bool:
    """Whether every row of `x` lies in the span of the `components`."""
    constant = (components.axes == 0).all(1)
    for chunk in chunks(x):
        centred = (chunk - components.mean) / components.scales
        residual = centred - centred @ components.axes @ components.axes.T
        if residual.abs().max() > _OFF_THE_SPAN or residual[:, constant].any():
            return False
    return True


def _check_units(x: Tensor, name: Callable[[int], str]) -> list[str]:
    """Refuse columns in very different units. Returns a note on any that are nearly constant."""
    if x.ndim > 2:
        return []
    ranges = x.amax(0).double() - x.amin(0).double()
    within = _DEAD_WITHIN if len(ranges) >= _EMBEDDING_FROM else _CONSTANT_WITHIN
    varying = ranges > within * ranges[ranges > 0].median()
    widest, narrowest = int(ranges.argmax()), int(ranges.where(varying, torch.inf).argmin())
    ratio = float(ranges[widest] / ranges[narrowest])
    if ratio > _SCALES_APART:
        raise InputError(
            f"{name(widest)} ranges {ratio:.0e} times as widely as {name(narrowest)}, so units "
            "would decide which dimensions are dropped: --set standardise=true evens them out, "
            "and --set standardise=false keeps them"
        )
    dead = (~varying & (ranges > 0)).nonzero()[:, 0].tolist()
    note = "nearly constant, and dropped unless you --set standardise=true"
    return [f"{note}: {_named(dead, name)}"] if dead else []
