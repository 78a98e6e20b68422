"""The energy distance between two samples (Székely and Rizzo 2013), with its noise."""

from typing import NamedTuple

import torch
from torch import Tensor

from raydal.constants import TwoSamples

MOST_ROWS = 1500
"""Of each sample. The cost is their square."""


class Energy(NamedTuple):
    """Both figures are relative to the mean distance between the samples' rows."""

    distance: float
    """Unbiased, and so about 0 for samples of one distribution."""
    noise: float
    """Its standard deviation for such samples."""

    @property
    def differs(self) -> bool:
        return self.distance > TwoSamples.STANDARD_ERRORS * self.noise


def energy(a: Tensor, weights: Tensor, b: Tensor) -> Energy:
    """Between the rows `a` under their `weights`, and the rows `b`. Both are in random order."""
    a, weights, b = a[:MOST_ROWS], weights[:MOST_ROWS].to(a), b[:MOST_ROWS]
    weights, among = weights / weights.sum(), torch.cdist(a, a)
    between, means = (weights @ torch.cdist(a, b)).mean(), among @ weights
    within_a = weights @ means / (1 - weights @ weights)
    within_b = torch.cdist(b, b).sum() / len(b) / (len(b) - 1)
    centred = (among - means - means[:, None] + weights @ means).fill_diagonal_(0)
    spread = (2 * weights @ centred.square_() @ weights).sqrt() * (weights @ weights + 1 / len(b))
    return Energy(float((2 * between - within_a - within_b) / between), float(spread / between))
