"""How many rows a certificate would take, from a trial's errors at several sample sizes.

A trial passes if the map near the identity is accurate enough, and no far map fits better by
chance. Its error falls as 1 / √rows. What it leaves of the third moments unmatched falls as
1 / rows, while a far map's levels off. This promises nothing, so it may start from the identity.
"""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from raydal.certify.certificate import PASSES_AT_ERROR, TrialError
from raydal.certify.moments import MomentObjective
from raydal.certify.pairing import PASSES_AT_RMS, PASSES_AT_WORST, Pairing
from raydal.certify.rank_moments import MOST_UNTIED_DIM, swaps

_STEPS = 30
_CLEAR_BY = 0.5
"""A far map's excess of unmatched moments, over the noise, at which five trials avoid it."""
_SEEN_FROM = 0.15
"""Below this much of the noise, that excess is not told from 0."""


class SizedTrial(NamedTuple):
    """A trial between two samples of `rows` each, started from the identity."""

    rows: int
    error: float
    """The near map's, over the most that passes."""
    near: float
    far: float
    """What each map leaves unmatched, of 1."""


def trial_of_size(x: Tensor, like: Pairing, rows: int, generator: Generator) -> SizedTrial:
    """On two random samples of `x`, with the dimensions of `like`."""
    a, b = (x[each] for each in torch.randperm(len(x), generator=generator)[: 2 * rows].chunk(2))
    pairing = like.between(a, b)
    a, b = pairing.first.whitening()(a).float(), pairing.other.whitening()(b).float()
    objective = MomentObjective(a, b)
    near = objective.ascend(pairing.identity().to(a)[None], _STEPS)
    (t,) = near.maps
    starts = [objective.neighbours(t, generator), -t[None]]
    starts += [t @ swaps(objective.a)] if objective.dim <= MOST_UNTIED_DIM else []
    found = objective.ascend(torch.cat(starts), _STEPS).ranked()
    far = next((n for n, each in enumerate(found.maps) if _error(pairing, each) > 2), -1)
    unmatched = 1 - float(near.scores[0]), 1 - float(found.scores[far])
    return SizedTrial(rows, _error(pairing, t), *unmatched)


def _error(pairing: Pairing, t: Tensor) -> float:
    if pairing.lossless:
        return TrialError.of(pairing.back() @ t.double()).operator / PASSES_AT_ERROR
    rms, worst = pairing.movement(t)
    return max(rms / PASSES_AT_RMS, worst / PASSES_AT_WORST)


def rows_needed(trials: list[SizedTrial]) -> float | None:
    """For one split. None if samples that are large enough still do not rule out a far map."""
    rows, error, near, far = torch.tensor(trials).T
    most, for_accuracy = float(rows.max()), float((error**2 * rows).median())
    excess, noise = float((far - near)[rows == most].median()), float((near * rows).median())
    if excess > _SEEN_FROM * noise / most:
        return max(for_accuracy, _CLEAR_BY * noise / excess)
    return for_accuracy if most < for_accuracy < math.inf else None
