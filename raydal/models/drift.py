"""The target's own coordinates, and the test of whether new rows are still like the target.

A run keeps none of the target's rows, only their principal axes and some quantiles.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from raydal import stats
from raydal.features.scaling import Scaling
from raydal.model import Model

SPACE_ROWS = 4000
"""The most rows that a space and its profile are made from, half each."""
_MOST_AXES = 64
"""Half of those rows are enough for so many axes, and a few labels could not use more."""
_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
_ROUNDING = 1e-4


@dataclass(frozen=True, eq=False)
class TargetSpace(Model):
    """Flattened rows in the target's own units, whatever any member makes of them."""

    tag = "space"

    scaling: Scaling
    axes: np.ndarray
    """(features, components): the principal axes of the scaled rows."""
    variances: np.ndarray
    """The variance along each axis, and last that in all other directions together."""
    most_columns: int = 1000
    """A table up to this wide is represented by its columns, which suit trees."""
    least_variance: float = 0.01
    """The share of the mean variance that is added in each direction, so that rounding is no
    novelty."""

    @classmethod
    def fit(cls, x: np.ndarray, scaling: Scaling) -> Self:
        """From the even ones of shuffled rows, so that the odd ones can calibrate a `Profile`."""
        from sklearn.utils.extmath import randomized_svd  # slow to import

        rows = scaling(x[:SPACE_ROWS:2].reshape(-1, len(scaling.mean)))
        count = max(1, min(_MOST_AXES, rows.shape[1], len(rows) // 2))
        axes = np.ascontiguousarray(randomized_svd(rows, count, n_iter=2, random_state=0)[2].T)
        along = np.square(rows @ axes).mean(0)
        return cls(
            scaling, axes, np.append(along, max(0, np.square(rows).mean(0).sum() - along.sum()))
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """A narrow table's columns, or else the components, with a total variance of about 1."""
        if x.ndim == 2 and x.shape[1] <= self.most_columns:
            return self.scaling(x) / self._spread
        return self.components(x)

    def components(self, x: np.ndarray) -> np.ndarray:
        """(rows, components), in the same units."""
        return np.asarray(self.scaling(x.reshape(len(x), -1)) @ self.axes / self._spread)

    def signals(self, x: np.ndarray) -> np.ndarray:
        """(rows, features + 1): the scaled features, and last each row's novelty.

        The novelty is the squared Mahalanobis distance under probabilistic PCA (Tipping and Bishop
        1999).
        """
        scaled = self.scaling(x.reshape(len(x), -1))
        along, least = scaled @ self.axes, self.least_variance * self._spread**2 / len(self.axes)
        rest = np.square(scaled - along @ self.axes.T).sum(1)
        each_other = self.variances[-1] / max(1, len(self.axes) - along.shape[1])
        within = np.square(along) @ (1 / (self.variances[:-1] + least))
        return np.column_stack([scaled, within + rest / (each_other + least)])

    @property
    def _spread(self) -> float:
        return math.sqrt(self.variances.sum()) or 1.0


@dataclass(frozen=True, eq=False)
class Profile(Model):
    """How the signals of held-out target rows are distributed. It marks unfamiliar rows."""

    tag = "profile"

    edges: np.ndarray
    """(edges, signals): just below and just above some quantiles, since values can be tied."""
    shares: np.ndarray
    """The share of the rows up to each edge."""
    rows: int
    worth: float
    """The effective sample size of one row: less than 1 where rows belong together."""
    unfamiliar_from: float
    """The novelty past which a row is unfamiliar."""
    unfamiliar_share: float = 0.005
    """The share of the target's own rows that would be called unfamiliar."""
    fewest_rows: int = 20
    """With fewer new rows than this, to see no drift means nothing."""
    matters_from: float = 0.1
    """The Kolmogorov–Smirnov distance from which an accuracy can be off by points."""
    false_alarms: float = 0.001
    """The level of the test of all signals together."""

    @classmethod
    def fit(cls, space: TargetSpace, x: np.ndarray, worth: float) -> Self:
        """From the odd ones of the rows that the `space` was fitted to."""
        signals = space.signals(x[1:SPACE_ROWS:2])
        ordered, rows = np.sort(signals, 0), len(signals)
        quantiles = ordered[(_QUANTILES * rows).astype(int)]
        edges = np.vstack([quantiles - _ROUNDING, quantiles + _ROUNDING])
        limit = ordered[_conformal_rank(rows, cls.unfamiliar_share) - 1, -1] + _ROUNDING
        return cls(edges, _counts(edges, signals) / rows, rows, worth, float(limit))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Which rows are unfamiliar, given their signals."""
        return np.asarray(x[:, -1] > self.unfamiliar_from)


class Monitor:
    """Compares batches of new rows with a `Profile`."""

    def __init__(self, profile: Profile) -> None:
        self._profile, self._counts = profile, np.zeros(profile.shares.shape)
        self._rows = self.unfamiliar = 0

    def add(self, signals: np.ndarray) -> np.ndarray:
        """Count the rows with these signals, and say which of them are unfamiliar."""
        marks = self._profile(signals)
        self._counts += _counts(self._profile.edges, signals)
        self._rows += len(signals)
        self.unfamiliar += int(marks.sum())
        return marks

    @property
    def moved(self) -> list[int]:
        """The signals that moved, most first, by a Kolmogorov–Smirnov test at the edges."""
        profile = self._profile
        excess = self._counts / self._rows - profile.shares
        distances = np.abs(excess).max(0)
        # The rows that gave the axes are less novel than the profile's, and that is no drift.
        distances[-1] = -excess[:, -1].min()
        sizes = self._rows * profile.worth, profile.rows * profile.worth
        limit = stats.ks_limit(*sizes, profile.false_alarms / len(distances))
        return list(np.argsort(-distances)[: (distances > max(profile.matters_from, limit)).sum()])

    @property
    def unfamiliar_beyond_chance(self) -> bool:
        """Whether more rows are unfamiliar than a fresh sample of the target would have."""
        if not self.unfamiliar:
            return False
        profile = self._profile
        counts = self.unfamiliar, self._rows, profile.rows
        marked, rows, known = (math.ceil(count * profile.worth) for count in counts)
        above = known - _conformal_rank(known, profile.unfamiliar_share)
        p_value = stats.excess_p_value(marked, rows, above / known, known)
        return p_value < 2 * profile.unfamiliar_share

    @property
    def drifted(self) -> bool | None:
        """Whether the rows so far differ from the target, or None if they are too few to tell."""
        if self._rows < self._profile.fewest_rows:
            return None
        many = self.unfamiliar > self._profile.matters_from * self._rows
        return (many and self.unfamiliar_beyond_chance) or bool(self.moved)


def _conformal_rank(rows: int, share: float) -> int:
    """The rank that a fresh row exceeds with probability `share` at most, or else the last."""
    return min(rows, math.ceil((1 - share) * (rows + 1)))


def _counts(edges: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """How many of the rows have a signal up to each edge."""
    return np.stack([(signals <= edge).sum(0) for edge in edges])
