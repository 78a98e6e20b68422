"""Members that are orthogonal maps from the whitened target onto the whitened source.

The restarts' optima make a poor ensemble: the top few are one map, and the rest are wrong. So the
members are the best maps of bootstrap resamples, and the data's optima that nearly tie.
"""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Generator, Tensor

from raydal.identifiability.mappers import MomentMapper
from raydal.identifiability.moments import MOST_DIM, SAME_OPTIMUM_WITHIN, Candidates, Landscape
from raydal.identifiability.rival import (
    AS_GOOD_WITHIN,
    COMPARISONS,
    NEAR_ALIGNS_AT,
    two_sample_accuracy,
)

POOR_SCORE = 0.8
"""Below this even the best map does not align the domains, however well the members agree."""

_NEAR_TIE = 0.05
_MOST_TIES = 16
_MOST_ROWS = 30_000


class MapSettings(MomentMapper):
    """The moment mapper between the whitened domains, under a source classifier."""

    dim: Annotated[int, Field(gt=0, le=MOST_DIM)] | None = None
    """Principal components to keep. Unset, the rule of `certify` chooses."""
    restarts: PositiveInt = 128
    """Restarts of each search."""


def optima(
    source: Tensor, target: Tensor, settings: MapSettings, generator: Generator
) -> Candidates:
    landscape = Landscape(target, source)
    found = landscape.climb(landscape.starts([generator] * settings.restarts), settings.steps)
    return landscape.search(found, settings.steps, generator)


def near_ties(found: Candidates) -> Candidates:
    """The best map first, then distinct ones within 5% of it: of many, the most unlike."""
    found = found.ranked()
    found = found.take(found.scores >= found.scores[0] - _NEAR_TIE * found.scores[0].abs())
    chosen, gaps = [0], torch.full_like(found.scores, torch.inf)
    while len(chosen) < _MOST_TIES:
        differences = found.maps - found.maps[chosen[-1]]
        same = torch.linalg.matrix_norm(differences, ord=2) <= SAME_OPTIMUM_WITHIN
        gaps = gaps.minimum(torch.linalg.matrix_norm(differences).masked_fill(same, 0))
        if not gaps.any():
            break
        chosen.append(int(gaps.argmax()))
    return found.take(chosen)


def resampled_map(
    source: Tensor, target: Tensor, known: Tensor, settings: MapSettings, generator: Generator
) -> Tensor:
    """The best map of a bootstrap resample. The `known` optima compete with fresh restarts."""
    source, target = (
        x[torch.randint(len(x), (min(len(x), _MOST_ROWS),), generator=generator)]
        for x in (source, target)
    )
    landscape = Landscape(target, source)
    starts = torch.cat([landscape.starts([generator] * settings.restarts), known])
    found = landscape.climb(starts, settings.steps)
    return settings.finish(target, source, found, orthogonal=True, generator=generator).float()


def admissible(source: Tensor, target: Tensor, resampled: Tensor, ties: Tensor) -> Tensor:
    """Which ties may be the true map, going by these held-out rows.

    Third moments can tie where the distributions plainly differ. A tie is ruled out only if the
    resamples' maps align the rows, and it does clearly worse.
    """
    rows = min(len(source), len(target), COMPARISONS // 2)
    usual, tied = (
        torch.tensor([two_sample_accuracy(source[:rows], target[:rows] @ t.T) for t in matrices])
        for matrices in (resampled, ties)
    )
    # Mutual neighbours about double the binomial variance of each of the two accuracies.
    standard_error = math.sqrt(2 * 2 * 0.25 / (2 * rows))
    worse = tied - usual.median() > AS_GOOD_WITHIN + 2 * standard_error
    return ~(worse & (usual.median() <= NEAR_ALIGNS_AT))
