"""The target's rows in units of their own, whatever any member makes of them."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from raydal.constants import Space
from raydal.nn.networks import seeded
from raydal.nn.scaling import GapScaling


class TargetSpace(NamedTuple):
    """A `GapScaling` of flattened rows, and their principal axes."""

    mean: Tensor
    deviation: Tensor
    gap_flag: Tensor
    axes: Tensor
    """(features, components), from the even rows alone, so that the odd ones are held out."""
    variances: Tensor
    """Along each axis, and then in all other directions together."""

    @classmethod
    def of(cls, x: Tensor, scaling: GapScaling, seed: int) -> Self:
        rows = scaling(x[: 2 * Space.MOST_ROWS : 2].flatten(1))
        count = max(1, min(Space.MOST_AXES, rows.shape[1], len(rows) // 2))
        with seeded(seed, rows.device):
            axes = torch.svd_lowrank(rows, count)[2]
        along = (rows @ axes).square().mean(0)
        rest = (rows.square().mean(0).sum() - along.sum()).clamp(min=0)
        variances = torch.cat([along, rest[None]])
        return cls(scaling.mean, scaling.deviation, scaling.gap_flag, axes, variances)

    def scaled(self, x: Tensor) -> Tensor:
        knots = self.mean.new_empty(len(self.mean), 0)
        return GapScaling(self.mean, self.deviation, knots, self.gap_flag)(x.flatten(1))

    def features(self, x: Tensor) -> Tensor:
        """A narrow table's columns, or else the components, with a total variance of about 1."""
        scaled, by_column = self.scaled(x), self.keeps_columns(x)
        return (scaled if by_column else scaled @ self.axes) / self._spread

    @staticmethod
    def keeps_columns(x: Tensor) -> bool:
        return x.ndim == 2 and x.shape[1] <= Space.MOST_COLUMNS

    def components(self, x: Tensor) -> Tensor:
        """In the units of the `features`."""
        return self.scaled(x) @ self.axes / self._spread

    def novelty(self, scaled: Tensor) -> Tensor:
        """The squared Mahalanobis distance under probabilistic PCA (Tipping and Bishop 1999)."""
        along, least = scaled @ self.axes, Space.LEAST_VARIANCE * self._spread**2 / len(self.mean)
        rest = (scaled - along @ self.axes.T).square().sum(1)
        each_other = self.variances[-1] / max(1, len(self.axes) - along.shape[1])
        return along.square() @ (1 / (self.variances[:-1] + least)) + rest / (each_other + least)

    @property
    def _spread(self) -> float:
        return math.sqrt(self.variances.sum()) or 1.0
