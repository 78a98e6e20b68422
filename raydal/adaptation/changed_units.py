"""The columns that the target records in other units: a·x + b, for the source's x.

Another population also has other means and deviations, and rescaling it does harm. So a column
must keep its shape, and must have moved further than a selection from the source's rows could.
"""

import math

import torch
from torch import Tensor

from raydal.adaptation.energy import energy
from raydal.constants import TwoSamples, Units
from raydal.nn.scaling import Scaling, each_by_itself, winsorised
from raydal.nn.training import stream

_MOST_ROWS = 5000
_LEVELS = 200


def in_other_units(
    source: Tensor, target: Tensor, has_units: Tensor, *, gross: bool = False
) -> Tensor:
    """Which features they are, among those of the mask. Both domains are in random order.

    With `gross`, some feature must have moved far more than a population's does.
    """
    found, source, target = torch.zeros_like(has_units), source[:_MOST_ROWS], target[:_MOST_ROWS]
    if not has_units.any():
        return found
    given = source[:, has_units], target[:, has_units]
    source, target = map(winsorised, given)
    ones = torch.ones(len(source), device=source.device)
    ours, theirs = each_by_itself(source, ones, target, ranks=False)
    a, b, noise = ours(source), theirs(target), math.sqrt(1 / len(source) + 1 / len(target))
    wanted = _quantiles(a)
    shape, gap = ((wanted - _quantiles(x)).abs().mean(0) for x in (b, ours(target)))
    alike = ours.deviation.isfinite() & (shape < Units.SHAPE_WITHIN + Units.SHAPE_ERRORS * noise)
    explained = alike & (gap > (2 * shape).clamp(min=TwoSamples.STANDARD_ERRORS * noise))
    explained &= _ranks_differ(*given, noise)
    beyond = (
        explained
        & (gap > TwoSamples.STANDARD_ERRORS * shape)
        & _beyond_selection(source, target, ours, theirs, noise)
    )
    if gross:
        factors = (theirs.deviation / ours.deviation).log().abs().exp()
        offsets = ((theirs.mean - ours.mean) / ours.deviation).abs()
        beyond &= factors.maximum(offsets) > Units.GROSS_FROM
    # Whole numbers, rescaled by a sample's moments, miss each other by a little.
    jitter = stream(0)
    a, b = (x + Units.JITTER * torch.randn(x.shape, generator=jitter).to(x) for x in (a, b))
    # Once some columns have other units, a smaller change of others needs no other cause.
    for changed in (explained, beyond) if beyond.any() else ():
        left = energy(a[:, changed], ones, b[:, changed])
        if not left.differs or left.distance < Units.JOINT_WITHIN:
            return found.masked_scatter(has_units, changed)
    return found


def other_spreads(source: Tensor, target: Tensor) -> Tensor:
    """Which features are so much wider or narrower that even a few rows show it."""
    ratios = (Scaling.of(target).deviation / Scaling.of(source).deviation).log().abs()
    return ratios.isfinite() & (ratios > math.log(Units.GROSS_FROM / 2))


def _quantiles(x: Tensor) -> Tensor:
    places = (torch.arange(_LEVELS, device=x.device) + 0.5) / _LEVELS * len(x)
    return x.sort(0).values[places.long()]


def _ranks_differ(source: Tensor, target: Tensor, noise: float) -> Tensor:
    """The weighted Kolmogorov–Smirnov test. Unlike moments, a few wild values cannot sway it."""
    levels = _quantiles(torch.cat([source, target])).T.contiguous()
    ours, theirs = (
        torch.searchsorted(x.T.contiguous().sort().values, levels, right=True)
        for x in (source, target)
    )
    pooled = (ours + theirs) / (len(source) + len(target))
    errors = TwoSamples.STANDARD_ERRORS * noise * (pooled * (1 - pooled)).sqrt()
    return ((ours / len(source) - theirs / len(target)).abs() > errors).any(1)


def _beyond_selection(
    source: Tensor, target: Tensor, ours: Scaling, theirs: Scaling, noise: float
) -> Tensor:
    outside = ((target < source.amin(0)) | (target > source.amax(0))).double().mean(0)
    ratio = (theirs.deviation / ours.deviation).log()
    margin = TwoSamples.STANDARD_ERRORS * noise
    wider, narrower = ratio > math.log(Units.WIDER) + margin, ratio < math.log(Units.NARROWER)
    return (outside > Units.OUT_OF_RANGE) | wider | narrower
