"""Whether two domains' columns mean the same, and whether they are in the same units."""

import math

import torch
from torch import Generator, Tensor

from raydal.constants import SameColumns, SameUnits
from raydal.nn.scaling import Scaling

_MOST_ROWS = 5000
_MOST_COLUMNS = 400


def _correlations(x: Tensor) -> Tensor:
    """The rank correlations between columns, less their mean, which any order of them shares."""
    ranks = Scaling.of(x, ranks=True)(x)
    ranks = torch.nn.functional.normalize(ranks - ranks.mean(0), dim=0)
    above = (ranks.T @ ranks)[tuple(torch.triu_indices(x.shape[1], x.shape[1], 1))]
    return (above - above.mean()).double()


def correlation_similarity(source: Tensor, target: Tensor, generator: Generator) -> float | None:
    """The cosine between the domains' correlations: 1 if alike, about 0 for unrelated columns.

    The rows are in random order. Each norm is taken between two halves, so that noise does not add
    to it. None says that there are too few columns, or too little correlation, to tell.
    """
    source, target = (x[:_MOST_ROWS].flatten(1) for x in (source, target))
    varying = [(x != x[0]).any(0) for x in (source, target)]
    if not (varying[0] & varying[1]).any():
        return 0.0
    either = (varying[0] | varying[1]).nonzero()[:, 0]
    columns = either[torch.randperm(len(either), generator=generator)[:_MOST_COLUMNS]]
    if len(columns) < SameColumns.FEWEST_COLUMNS:
        return None
    halves = [[_correlations(x[start::2, columns]) for start in (0, 1)] for x in (source, target)]
    signals = [float(a @ b) for a, b in halves]
    clear = [
        signal > SameColumns.STANDARD_ERRORS * float(a.norm() * b.norm()) / math.sqrt(len(a))
        for signal, (a, b) in zip(signals, halves, strict=True)
    ]
    shared = float((halves[0][0] + halves[0][1]) @ (halves[1][0] + halves[1][1])) / 4
    if all(clear):
        return shared / math.sqrt(signals[0] * signals[1])
    # Strong correlations in one domain would show in the other, unless it has few rows.
    if any(clear) and min(len(source), len(target)) >= SameColumns.FEWEST_ROWS:
        return shared / max(signals)
    return None


def same_units(source: Tensor, target: Tensor) -> bool:
    """Whether the target's rows, as they are, lie among the source's. Both are in random order.

    Such a target is a selection from the source's population, and standardising it by itself would
    move its rows to wrong places. A row's remoteness is its distance to its neighbours in the
    source over their own to theirs. The target's must be about that of other source rows, or
    modest, and clearly less than after standardising.
    """
    source, target = source[: _MOST_ROWS // 2], target[: _MOST_ROWS // 4]
    scaling = Scaling.of(source)
    held_out, known = scaling(source).tensor_split([len(source) // 4])
    gaps = torch.cdist(known, known)
    # Rows of categories have neighbours at no distance.
    least = gaps.mean() / 100
    spacing = gaps.topk(SameUnits.NEIGHBOURS + 1, largest=False).values[:, 1:].mean(1)

    def remoteness(x: Tensor) -> float:
        distances, neighbours = torch.cdist(x, known).topk(SameUnits.NEIGHBOURS, largest=False)
        return float(
            ((distances.mean(1) + least) / (spacing[neighbours].mean(1) + least)).log().median()
        )

    as_given, standardised = (
        abs(remoteness(each(target)) - remoteness(held_out))
        for each in (scaling, Scaling.of(target))
    )
    return as_given < max(
        SameUnits.ALIKE_WITHIN, min(SameUnits.NEARER_BY * standardised, SameUnits.FAR_FROM)
    )
