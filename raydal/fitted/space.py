"""The target's rows in units of their own, whatever any member makes of them."""

import math
from typing import NamedTuple

import numpy as np

from raydal.constants import Space
from raydal.fitted.steps import scaled


class TargetSpace(NamedTuple):
    """A `GapScaling` of flattened rows, and their principal axes."""

    mean: np.ndarray
    deviation: np.ndarray
    gap_flag: np.ndarray
    axes: np.ndarray
    """(features, components), from the even rows alone, so that the odd ones are held out."""
    variances: np.ndarray
    """Along each axis, and then in all other directions together."""

    def scaled(self, x: np.ndarray) -> np.ndarray:
        return scaled(x.reshape(len(x), -1), self.mean, self.deviation, gap_flag=self.gap_flag)

    def features(self, x: np.ndarray) -> np.ndarray:
        """A narrow table's columns, or else the components, with a total variance of about 1."""
        if x.ndim == 2 and x.shape[1] <= Space.MOST_COLUMNS:
            return self.scaled(x) / self._spread
        return self.components(x)

    def components(self, x: np.ndarray) -> np.ndarray:
        """In the units of the `features`."""
        return np.asarray(self.scaled(x) @ self.axes / self._spread)

    def novelty(self, scaled: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance under probabilistic PCA (Tipping and Bishop 1999)."""
        along, least = scaled @ self.axes, Space.LEAST_VARIANCE * self._spread**2 / len(self.mean)
        rest = np.square(scaled - along @ self.axes.T).sum(1)
        each_other = self.variances[-1] / max(1, len(self.axes) - along.shape[1])
        within = np.square(along) @ (1 / (self.variances[:-1] + least))
        return np.asarray(within + rest / (each_other + least))

    @property
    def _spread(self) -> float:
        return math.sqrt(self.variances.sum()) or 1.0
