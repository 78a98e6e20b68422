"""The target's own coordinates, and the test of whether new rows are still like the target.

Real data always moves a little, so a difference counts as drift only if it is likely to move the
accuracy: the predictor's outputs imply a loss, or columns that it leans on have moved far. A run
keeps none of the target's rows, only their principal axes and some quantiles and means.
"""

import math
import statistics
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from raydal import stats
from raydal.arrays import RowFunction, one_hot
from raydal.features.scaling import Scaling
from raydal.model import Model

SPACE_ROWS = 4000
"""The most rows that a space and its profile are made from, half each."""
_MOST_AXES = 64
"""Half of those rows are enough for so many axes, and a few labels could not use more."""
_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
_ROUNDING = 1e-4
_MOST_PERMUTED, _PERMUTED_CELLS, _PERMUTED_ROWS = 100, 2500, 250
"""Permutation importance takes at most this many blocks of columns, rows of all blocks together,
and rows of each."""
_RIDGE = 1e-4
"""Probabilities that vary less than this say nothing about the class shares."""
_IMPORTANT_FROM = 0.1
"""A column is important if it has this share of the importance of the most important one."""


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


class Batch(NamedTuple):
    """Some rows as the test of drift sees them."""

    signals: np.ndarray
    """(rows, signals), from `TargetSpace.signals`."""
    unrefined: np.ndarray
    """(rows, classes): the probabilities before any target labels."""
    probabilities: np.ndarray
    """The calibrated probabilities after them."""
    outputs: np.ndarray
    """The predictions, which are those under any metric's class weights."""


@dataclass(frozen=True, eq=False)
class ImpliedAccuracy(Model):
    """Scores of a row whose means show a loss of accuracy without labels, under two kinds of shift.

    Under covariate shift, the accuracy is the mean probability of the predicted class. Under label
    shift, it is the mean of that linear function of the probabilities whose mean in each class is
    the class's recall (black-box shift estimation; Lipton et al. 2018). This second score sees what
    the first cannot: a weak model hardly grows less sure when a class that it misses grows common.

    It also magnifies any other shift, so it counts only if other class shares explain how the
    important features moved. The remaining scores are what they leave unexplained of each.
    """

    tag = "implied-accuracy"

    features: np.ndarray
    """The numbers of the important signals."""
    accuracy_slopes: np.ndarray
    """(classes,): from the probabilities to the accuracy under label shift."""
    feature_slopes: np.ndarray
    """(classes, features): from the unrefined probabilities to the features under label shift. A
    refinement by few labels is too noisy to say what each class looks like."""
    means: np.ndarray
    """(2 + 2 · features,): the target's means of the two accuracies, of the features, and of their
    residuals."""
    variances: np.ndarray
    rows: int
    matters_from: float = 0.05
    """The fall of an accuracy that counts as drift."""
    most_unexplained: float = 0.25
    """The share of the features' squared moves that label shift may leave unexplained."""
    false_alarms: float = 0.005
    """The level of each one-sided test."""

    @classmethod
    def fit(cls, batch: Batch, importances: np.ndarray) -> Self:
        """From target rows, whose probabilities stand for their labels.

        `importances` has a value for each signal.
        """
        features = np.flatnonzero(importances > _IMPORTANT_FROM * importances.max())
        p, unrefined = batch.probabilities.astype(float), batch.unrefined.astype(float)
        hits = p * one_hot(batch.outputs.argmax(1), p.shape[1])
        unmeasured = cls(
            features=features,
            accuracy_slopes=_class_slopes(p, hits.mean(0)),
            feature_slopes=_class_slopes(
                unrefined, unrefined.T @ batch.signals[:, features] / len(p)
            ),
            means=np.empty(0),
            variances=np.empty(0),
            rows=len(p),
        )
        scores = unmeasured(batch)
        return replace(unmeasured, means=scores.mean(0), variances=scores.var(0) + _ROUNDING**2)

    def __call__(self, x: Batch) -> np.ndarray:
        """(rows, 2 + 2 · features), in the order of the `means`."""
        confidence = x.probabilities[np.arange(len(x.outputs)), x.outputs.argmax(1)]
        accuracy, features = x.probabilities @ self.accuracy_slopes, x.signals[:, self.features]
        residuals = features - x.unrefined @ self.feature_slopes
        return np.column_stack([confidence, accuracy, features, residuals])

    def has_fallen(self, means: np.ndarray, rows: int, worth: float) -> bool:
        """Whether the scores' `means` on new `rows` show a loss that matters, beyond chance."""
        falls = self.means - means
        noise = self.variances * (1 / rows + 1 / self.rows) / worth
        errors = -statistics.NormalDist().inv_cdf(self.false_alarms)
        by_mix, by_shares = falls[:2] > (errors * np.sqrt(noise[:2])).clip(min=self.matters_from)
        moves, residuals = np.split(np.square(falls[2:]) - noise[2:], 2)
        by_chance = errors * math.sqrt(2) * np.linalg.norm(np.split(noise[2:], 2)[1])
        explained = residuals.sum() <= self.most_unexplained * max(0, moves.sum()) + by_chance
        return bool(by_mix or (by_shares and explained))


def _class_slopes(p: np.ndarray, by_class: np.ndarray) -> np.ndarray:
    """The slopes for which `p @ slopes` has the same mean in each class as some quantities do.

    `p` is (rows, classes) calibrated probabilities. The first axis of `by_class` runs over the
    classes, and holds each one's share times its means of the quantities.
    """
    products, overall = p.T @ p / len(p) + _RIDGE * np.eye(p.shape[1]), by_class.sum(0)
    centred = by_class - np.multiply.outer(p.mean(0), overall)
    return np.asarray(overall + np.linalg.solve(products, centred))


def permutation_importances(predict: RowFunction, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """How much probability moves between classes when each column is taken from another row.

    `x` is (rows, features) in random order, and `columns` is the number of each feature's column.
    A wide table's columns are permuted in blocks, and share their block's importance.
    """
    count = int(columns.max()) + 1
    blocks = np.arange(count) * min(count, _MOST_PERMUTED) // count
    sizes = np.bincount(blocks)
    rows = x[: min(_PERMUTED_ROWS, _PERMUTED_CELLS // len(sizes))]
    changed = [np.where(blocks[columns] == n, np.roll(rows, 1, 0), rows) for n in range(len(sizes))]
    found = predict(np.vstack([rows, *changed])).reshape(len(sizes) + 1, len(rows), -1)
    return np.asarray((np.abs(found[1:] - found[0]).sum(2).mean(1) / 2 / sizes)[blocks])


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
    columns: np.ndarray
    """(signals,): the number of each signal's column. A pixel counts as one, as does novelty."""
    importances: np.ndarray
    """(columns,): how much the predictor leans on each."""
    drifts_from: float = 0.1
    """The sum of distance times importance, over the columns that moved, that counts as drift."""
    named_from: float = 0.1
    """A column is named if its term of that sum is this share of the largest."""
    unfamiliar_share: float = 0.005
    """The share of the target's own rows that would be called unfamiliar."""
    fewest_rows: int = 20
    """With fewer new rows than this, to see no drift means nothing."""
    matters_from: float = 0.1
    """The Kolmogorov–Smirnov distance from which a column counts as moved."""
    false_alarms: float = 0.001
    """The level of the test of all signals together."""

    @classmethod
    def fit(
        cls,
        space: TargetSpace,
        x: np.ndarray,
        worth: float,
        predict: RowFunction,
        columns: np.ndarray | None,
    ) -> Self:
        """From the odd ones of the rows that the `space` was fitted to.

        `columns` is the number of each feature's column in a table, for which `predict` shows what
        matters. In images, any pixel that moves is drift, and so is their novelty.
        """
        if columns is None:
            columns, importances = np.arange(x[0].size), np.ones(x[0].size + 1)
        else:
            importances = np.append(permutation_importances(predict, x, columns), 0)
        signals = space.signals(x[1:SPACE_ROWS:2])
        ordered, rows = np.sort(signals, 0), len(signals)
        quantiles = ordered[(_QUANTILES * rows).astype(int)]
        edges = np.vstack([quantiles - _ROUNDING, quantiles + _ROUNDING])
        limit = ordered[_conformal_rank(rows, cls.unfamiliar_share) - 1, -1] + _ROUNDING
        return cls(
            edges=edges,
            shares=_counts(edges, signals) / rows,
            rows=rows,
            worth=worth,
            unfamiliar_from=float(limit),
            columns=np.append(columns, len(importances) - 1),
            importances=importances,
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Which rows are unfamiliar, given their signals."""
        return np.asarray(x[:, -1] > self.unfamiliar_from)


class Monitor:
    """Compares batches of new rows with a `Profile`, and their predictions with the target's."""

    def __init__(self, profile: Profile, implied: ImpliedAccuracy | None) -> None:
        self._profile, self._counts = profile, np.zeros(profile.shares.shape)
        self._implied, self._score_sums = implied, np.zeros(len(implied.means) if implied else 0)
        self._rows = self.unfamiliar = 0

    def add(self, batch: Batch) -> np.ndarray:
        """Count some rows, and say which of them are unfamiliar."""
        signals = batch.signals
        marks = self._profile(signals)
        self._counts += _counts(self._profile.edges, signals)
        if self._implied:
            self._score_sums += self._implied(batch).sum(0)
        self._rows += len(signals)
        self.unfamiliar += int(marks.sum())
        return marks

    def _distances(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's Kolmogorov–Smirnov distance at the edges, and whether it has moved."""
        profile = self._profile
        excess = self._counts / self._rows - profile.shares
        by_signal = np.abs(excess).max(0)
        # The rows that gave the axes are less novel than the profile's, and that is no drift.
        by_signal[-1] = -excess[:, -1].min()
        sizes = self._rows * profile.worth, profile.rows * profile.worth
        limit = stats.ks_limit(*sizes, profile.false_alarms / len(by_signal))
        distances = np.zeros(len(profile.importances))
        np.maximum.at(distances, profile.columns, by_signal)
        moved = distances > max(profile.matters_from, limit)
        if self.unfamiliar > profile.matters_from * self._rows and self.unfamiliar_beyond_chance:
            distances[-1], moved[-1] = max(distances[-1], self.unfamiliar / self._rows), True
        return distances, moved

    @property
    def culprits(self) -> list[int]:
        """The columns that best explain a drift, by distance times importance. Never empty."""
        distances, moved = (each[:-1] for each in self._distances())
        effects = distances * self._profile.importances[:-1]
        order = np.lexsort([-distances, -effects])
        # A column that is constant in the target has no importance, and yet may move the outputs.
        minor = (effects > 0) & (effects < self._profile.named_from * effects.max())
        return [int(n) for n in order if moved[n] and not minor[n]] or [int(order[0])]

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
        """Whether the rows so far differ in a way that matters, or None if they are too few."""
        profile, rows = self._profile, self._rows
        if rows < profile.fewest_rows:
            return None
        if self._implied and self._implied.has_fallen(self._score_sums / rows, rows, profile.worth):
            return True
        distances, moved = self._distances()
        return bool((distances * moved) @ profile.importances > profile.drifts_from)


def _conformal_rank(rows: int, share: float) -> int:
    """The rank that a fresh row exceeds with probability `share` at most, or else the last."""
    return min(rows, math.ceil((1 - share) * (rows + 1)))


def _counts(edges: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """How many of the rows have a signal up to each edge."""
    return np.stack([(signals <= edge).sum(0) for edge in edges])
