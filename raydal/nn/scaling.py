"""Put a table's columns in standard units, in which two domains can be compared."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from raydal.constants import Outliers
from raydal.fitted import steps
from raydal.nn.projection import chunks
from raydal.nn.training import in_chunks

_KNOTS = 512
_ROWS_FOR_TAILS = 5000
_VALUES_A_CHUNK = 1 << 20


def moments(x: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, in float64. A constant one's is exactly 0."""
    weights = torch.ones(len(x), device=x.device) if weights is None else weights
    weights, origin = weights.double() / weights.double().sum(), x[weights.argmax()].double()
    pieces = list(zip(chunks(x), weights.split(len(chunks(x)[0])), strict=True))
    offset = torch.stack([w @ (chunk - origin) for chunk, w in pieces]).sum(0)
    squares = torch.stack([w @ (chunk - origin - offset) ** 2 for chunk, w in pieces]).sum(0)
    return origin + offset, squares.sqrt()


def winsorised(x: Tensor) -> Tensor:
    """`x` with each column's wild values drawn in, so that a few cells cannot set its scale."""
    few = x[:: max(1, len(x) // _ROWS_FOR_TAILS)]
    tail = min(int(Outliers.TAIL * len(few)) + 2, len(few))
    low, high = (few.topk(tail, 0, largest).values[-1].double() for largest in (False, True))
    # A column that is constant but for its tails has no other scale than theirs.
    reach = (Outliers.REACH * (high - low)).where(high > low, torch.inf)
    kind = x.dtype if x.is_floating_point() else torch.float64
    return x.to(kind).clamp((low - reach).to(kind), (high + reach).to(kind))


class Scaling(NamedTuple):
    """x ↦ (x − mean) / deviation, with outliers compressed by asinh."""

    mean: Tensor
    deviation: Tensor
    """Infinite for a column that is ignored."""
    knots: Tensor
    """(columns, knots), sorted. If there are any, x is first replaced by its rank among them."""

    @classmethod
    def of(cls, x: Tensor, weights: Tensor | None = None, *, ranks: bool = False) -> Self:
        knots = _quantiles(x, weights) if ranks else x.new_empty(x.shape[1], 0)
        values = _on_arrays(steps.ranks, x, knots) if ranks else winsorised(x)
        mean, deviation = moments(values, weights)
        return cls(mean, deviation.where(deviation > 0, torch.inf), knots)

    def __call__(self, x: Tensor) -> Tensor:
        return _on_arrays(steps.scaled, x, *self)


class GapScaling(NamedTuple):
    """A `Scaling` that puts missing numbers at 0, since each domain imputes its own median."""

    mean: Tensor
    deviation: Tensor
    knots: Tensor
    gap_flag: Tensor
    """For each feature, the one that says whether it was missing, or −1."""

    def __call__(self, x: Tensor) -> Tensor:
        return _on_arrays(steps.scaled, x, *self)


def _on_arrays(step: Callable[..., np.ndarray], x: Tensor, *state: Tensor) -> Tensor:
    """A step is computed as a saved predictor does it, so that both see the same digits."""
    return torch.from_numpy(step(*(each.numpy(force=True) for each in (x, *state)))).to(x.device)


def each_by_itself(
    source: Tensor, weights: Tensor, target: Tensor, *, ranks: bool
) -> tuple[Scaling, Scaling]:
    """Each domain's own scaling. The `weights` give the source the target's class priors.

    A column that is constant in either domain has no scale there, and is dropped from both.
    """
    scalings = Scaling.of(source, weights, ranks=ranks), Scaling.of(target, ranks=ranks)
    dead = scalings[0].deviation.isinf() | scalings[1].deviation.isinf()
    first, second = (
        s._replace(deviation=s.deviation.masked_fill(dead, torch.inf)) for s in scalings
    )
    return first, second


def _quantiles(x: Tensor, weights: Tensor | None) -> Tensor:
    weights = torch.ones(len(x), dtype=torch.float64) if weights is None else weights.double()
    count = min(len(x), _KNOTS)
    levels = (torch.arange(count) + 0.5).double() / count * weights.sum()

    def of(columns: Tensor) -> Tensor:
        values, order = columns.contiguous().sort()
        places = torch.searchsorted(weights[order].cumsum(1), levels.repeat(len(columns), 1))
        return values.gather(1, places).double()

    return in_chunks(of, x.T, _VALUES_A_CHUNK)
