"""Estimate how many rows a certificate would need, from trials at several sample sizes.

A trial passes if the map near the identity is accurate enough, and no far map fits better by
chance. The near map's error falls as 1 / √rows. The part of the third moments that it leaves
unmatched falls as 1 / rows, while a far map's levels off. The estimate guarantees nothing, so its
trials may start from the identity.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from raydal.certification.certificate import PASSES_AT_ERROR, TrialError
from raydal.certification.mappers import MOST_UNTIED_DIM
from raydal.certification.mapping import MapUnits
from raydal.certification.moments import ASCENT_STEPS, MomentObjective, axis_swaps
from raydal.certification.pairing import PASSES_AT_RMS, PASSES_AT_WORST, Pairing
from raydal.certification.rival import Rival
from raydal.certification.splits import Split, independent_rows
from raydal.certification.verdict import Forecast
from raydal.data.rows import Rows
from raydal.units import Unit

_CLEAR_BY = 0.5
"""Five trials all avoid a far map once its excess of unmatched moments is this fraction of the
sampling noise."""
_SEEN_FROM = 0.15
"""An excess below this fraction of the sampling noise cannot be told from 0."""

_STAGE = "other sample sizes"
_MOST_ROWS = 36_000
_DIVISORS = (6, 6, 3, 3, 2, 2, 2)
"""Each trial's sample size is the number of rows divided by one of these."""
_FEW_VALUES = 10
_NAMED_FROM = 0.5
"""A column is named to the user if it moves at least this fraction as far as any other does."""


class SizedTrial(NamedTuple):
    """A trial between two samples of `rows` each, started from the identity."""

    rows: int
    error: float
    """The near map's error, divided by the largest error that passes."""
    near: float
    """One minus the third-moment score of the near map."""
    far: float
    """One minus the third-moment score of the best far map."""


def trial_of_size(x: Tensor, like: Pairing, rows: int, generator: Generator) -> SizedTrial:
    """Run one trial between two random samples of `x`, in the dimensions of the pairing `like`."""
    a, b = (x[each] for each in torch.randperm(len(x), generator=generator)[: 2 * rows].chunk(2))
    pairing = like.between(a, b)
    a, b = pairing.first.whitening()(a).float(), pairing.other.whitening()(b).float()
    objective = MomentObjective(a, b)
    near = objective.ascend(pairing.identity().to(a)[None], ASCENT_STEPS)
    (t,) = near.maps
    starts = [objective.neighbours(t, generator), -t[None]]
    if objective.dim <= MOST_UNTIED_DIM:
        starts.append(t @ axis_swaps(objective.a))
    found = objective.ascend(torch.cat(starts), ASCENT_STEPS).ranked()
    far = next((n for n, each in enumerate(found.maps) if _error(pairing, each) > 2), -1)
    return SizedTrial(
        rows=rows,
        error=_error(pairing, t),
        near=1 - float(near.scores[0]),
        far=1 - float(found.scores[far]),
    )


def _error(pairing: Pairing, t: Tensor) -> float:
    """The distance of `t` from the identity, divided by the largest distance that passes."""
    if pairing.lossless:
        return TrialError.of(pairing.back() @ t.double()).operator / PASSES_AT_ERROR
    rms, worst = pairing.movement(t)
    return max(rms / PASSES_AT_RMS, worst / PASSES_AT_WORST)


def rows_needed(trials: list[SizedTrial]) -> float | None:
    """The rows that one split needs, or None if more rows are not seen to rule out a far map."""
    rows, error, near, far = torch.tensor(trials).T
    most, for_accuracy = float(rows.max()), float((error**2 * rows).median())
    excess, noise = float((far - near)[rows == most].median()), float((near * rows).median())
    if excess > _SEEN_FROM * noise / most:
        return max(for_accuracy, _CLEAR_BY * noise / excess)
    return for_accuracy if most < for_accuracy < math.inf else None


def forecast_sample_size(
    domain: Rows, splits: Sequence[Split], like: Pairing, rival: Rival | None, maps: MapUnits
) -> Forecast | None:
    """Run the trials on the workers. Returns None if the independent rows are too few for them."""
    x = independent_rows(splits, _MOST_ROWS)
    if len(x) // max(_DIVISORS) <= 2 * like.first.rank:
        return None
    calls = [
        partial(trial_of_size, x, like, len(x) // divisor, maps.stream(_STAGE, number))
        for number, divisor in enumerate(_DIVISORS)
    ]
    trials = maps.runner.run([Unit(_STAGE, call, threadable=True) for call in calls])
    columns = []
    if rival and not domain.images:
        moved, order = rival.moved.sort(descending=True)
        columns = [domain.names[n] for n in order[moved >= _NAMED_FROM * moved[0]].tolist()]
    return Forecast(split_rows=rows_needed(trials), columns=columns)


def mostly_discrete(domain: Rows) -> bool:
    """Whether at least half of a table's varying columns have only a few values."""
    if domain.images:
        return False
    rows = np.sort(domain.x[:: 1 + len(domain) // 2000], axis=0)
    values = 1 + (rows[1:] != rows[:-1]).sum(0)
    return bool((values[values > 1] <= _FEW_VALUES).mean() >= 0.5)
