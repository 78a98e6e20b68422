"""Put a table's features in standard units, in which two domains can be compared."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from raydal.arrays import in_chunks, normalised
from raydal.features.coding import Coding
from raydal.model import Model

COMPRESS_FROM = 4.0
"""The number of standard deviations past which a scaled value grows like a logarithm."""
_TAIL = 0.01
"""The share of outliers at each end, such as 9999 for "unknown", that a scale withstands."""
_REACH = 1.0
"""A value is an outlier if it lies more than this many inter-percentile ranges (1st to 99th)
outside that range. A normally distributed value never gets there."""
_RAREST_VALUE, _ENOUGH_ROWS, _ROWS_FOR_MEDIAN = 0.005, 20, 200
"""A feature is nearly constant if it differs from its median in a smaller share of the rows and
in fewer rows than these: it could not fill the leaf of a tree."""
_ANGLES_FROM = 20
"""With this many features, angles tell neighbours better than distances."""
_KNOTS, _ROWS_FOR_TAILS = 512, 5000
_VALUES_IN_CACHE = 1 << 15


@dataclass(frozen=True, eq=False)
class Scaling(Model):
    """x ↦ (x − mean) / deviation for each feature, in float32, with outliers compressed."""

    tag = "scaling"

    mean: np.ndarray
    deviation: np.ndarray
    """Infinite for a feature that is ignored."""
    knots: np.ndarray = field(default_factory=lambda: np.empty(0))
    """(features, knots), sorted. If there are any, x is first replaced by its rank among them."""
    missing_flag: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """For each feature, the one that says whether it was missing, or −1. A missing value becomes
    0, since each domain imputes its own median. Empty if there are no such flags."""
    compress_from: float = COMPRESS_FROM

    @classmethod
    def fit(cls, x: np.ndarray, weights: np.ndarray | None = None, *, ranks: bool = False) -> Self:
        """Standardise the weighted (rows, features) `x`, or with `ranks` its ranks."""
        knots = _weighted_quantiles(x, weights) if ranks else np.empty(0)
        mean, deviation = moments(_ranks(x, knots) if ranks else winsorised(x), weights)
        return cls(mean, np.where(deviation > 0, deviation, np.inf), knots)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values = _ranks(x, self.knots) if self.knots.size else x
        scaled = in_chunks(self._compressed, values, _VALUES_IN_CACHE)
        flagged = np.flatnonzero(self.missing_flag >= 0)
        scaled[:, flagged] *= x[:, self.missing_flag[flagged]] == 0
        return scaled

    def _compressed(self, x: np.ndarray) -> np.ndarray:
        standard = (x - self.mean) / (self.deviation * self.compress_from)
        standard = standard.clip(-1e18, 1e18).astype(np.float32)  # Its square stays finite.
        # This is asinh, which NumPy vectorises for few processors.
        size = np.abs(standard)
        square = size * size
        asinh = np.log1p(size + square / (1 + np.sqrt(1 + square)))
        return np.asarray(np.copysign(asinh, standard) * self.compress_from)

    def ignoring(self, features: np.ndarray) -> Self:
        """This scaling with the features of a mask set to 0."""
        return replace(self, deviation=np.where(features, np.inf, self.deviation))


@dataclass(frozen=True, eq=False)
class DomainScaling(Model):
    """One domain's rows with each column of numbers standardised by that domain's own moments."""

    tag = "domain-scaling"

    pooled: Scaling
    """The scaling of all labelled domains together."""
    own: Scaling
    has_units: np.ndarray
    """The mask of the features that a domain scales by itself."""
    keeps_pooled: bool
    """Whether the `pooled` features come first, beside the domain's own."""
    least_deviation: float = 0.05
    """Relative to the pooled one. A column that hardly varies in a domain is not blown up."""

    def fitted_to(self, x: np.ndarray) -> Self:
        """This scaling for the domain whose coded rows are `x`. Imputed values play no part."""
        pooled, own = self.pooled, Scaling.fit(x)
        for feature in np.flatnonzero(pooled.missing_flag >= 0):
            known = x[x[:, pooled.missing_flag[feature]] == 0, feature, None]
            if len(known):
                its = Scaling.fit(known)
                own.mean[feature], own.deviation[feature] = its.mean[0], its.deviation[0]
        deviation = np.maximum(own.deviation, self.least_deviation * pooled.deviation)
        varies = self.has_units & np.isfinite(own.deviation)
        mean = np.where(self.has_units, own.mean, pooled.mean)
        deviation = np.where(varies, deviation, pooled.deviation)
        return replace(self, own=replace(pooled, mean=mean, deviation=deviation))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        own = self.own(x)
        return np.hstack([self.pooled(x), own[:, self.has_units]]) if self.keeps_pooled else own


@dataclass(frozen=True, eq=False)
class Projection(Model):
    """x ↦ (x − mean) · matrix on flattened rows, in float32."""

    tag = "projection"

    mean: np.ndarray
    matrix: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        def project(rows: np.ndarray) -> np.ndarray:
            return np.asarray((rows.reshape(len(rows), -1) - self.mean) @ self.matrix, np.float32)

        return in_chunks(project, x, 32 * _VALUES_IN_CACHE)


def each_by_itself(
    source: np.ndarray, weights: np.ndarray, target: np.ndarray, *, ranks: bool = False
) -> tuple[Scaling, Scaling]:
    """Each domain's own scaling. The `weights` give the source the target's class priors.

    A feature that is constant in either domain has no scale there, and is ignored in both.
    """
    ours, theirs = Scaling.fit(source, weights, ranks=ranks), Scaling.fit(target, ranks=ranks)
    constant = np.isinf(ours.deviation) | np.isinf(theirs.deviation)
    return ours.ignoring(constant), theirs.ignoring(constant)


def moments(x: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's weighted mean and standard deviation. A constant one's is exactly 0."""
    weights = normalised(np.ones(len(x)) if weights is None else weights.astype(float))
    origin, size = x[weights.argmax()].astype(float), max(1, 8 * _VALUES_IN_CACHE // x.shape[1])
    chunks = [slice(start, start + size) for start in range(0, len(x), size)]
    offset = sum(weights[rows] @ (x[rows] - origin) for rows in chunks)
    variance = sum(weights[rows] @ (x[rows] - origin - offset) ** 2 for rows in chunks)
    return origin + offset, np.sqrt(variance)


def winsorised(x: np.ndarray) -> np.ndarray:
    """`x` with each feature's outliers drawn in, so that a few cells cannot set its scale."""
    ordered = np.sort(x[:: max(1, len(x) // _ROWS_FOR_TAILS)], axis=0)
    tail = min(int(_TAIL * len(ordered)) + 2, len(ordered))
    low, high = ordered[tail - 1].astype(float), ordered[-tail].astype(float)
    # A feature that is constant but for its tails has no other scale than theirs.
    reach = np.where(high > low, _REACH * (high - low), np.inf)
    kind = x.dtype if x.dtype.kind == "f" else np.float64
    return x.clip((low - reach).astype(kind), (high + reach).astype(kind))


def varying_features(x: np.ndarray) -> np.ndarray:
    """The numbers of the features that are not nearly constant, or else of the first feature."""
    medians = np.quantile(x[:_ROWS_FOR_MEDIAN], 0.5, axis=0, method="lower")
    enough = (x != medians).sum(0) >= min(max(1, _RAREST_VALUE * len(x)), _ENOUGH_ROWS)
    return np.flatnonzero(enough) if enough.any() else np.arange(1)


def neighbour_coordinates(x: np.ndarray) -> np.ndarray:
    """(rows, features) as neighbours are sought among them: normalised, if there are many."""
    many = x.shape[1] >= _ANGLES_FROM
    return x / np.linalg.norm(x, axis=1, keepdims=True).clip(min=1e-12) if many else x


def _weighted_quantiles(x: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    weights = np.ones(len(x)) if weights is None else weights.astype(float)
    knots = np.empty((x.shape[1], min(len(x), _KNOTS)))
    levels = (np.arange(knots.shape[1]) + 0.5) / knots.shape[1] * weights.sum()
    for own, values in zip(knots, x.T, strict=True):
        order = values.argsort()
        own[:] = values[order[weights[order].cumsum().searchsorted(levels)]]
    return knots


def _ranks(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Twice each value's rank among its feature's sorted `knots`. Ties get their mean rank."""
    ranks = np.empty(x.shape[::-1], np.int32)
    for own, values, edges in zip(ranks, x.T, knots, strict=True):
        own[:] = edges.searchsorted(values) + edges.searchsorted(values, "right")
    return ranks.T


class FeatureOrigins(NamedTuple):
    """Which column each coded feature comes from, and what it stands for."""

    column: np.ndarray
    """The number of the feature's column."""
    has_units: np.ndarray
    """Whether the feature is the value of a column of numbers."""
    is_category: np.ndarray
    """Whether it stands for one value of a column of categories."""
    is_indicator: np.ndarray
    """Whether it stands for a category, a word or a missing value, and is 0 in all other rows."""
    missing_flag: np.ndarray
    """The feature that says whether this one was missing, or −1."""

    @classmethod
    def of_numbers(cls, width: int) -> Self:
        """The origins of features that are all plain numbers, such as pixels."""
        return cls._of_kinds(np.arange(width), np.full(width, "number"))

    @classmethod
    def of(cls, coding: Coding) -> Self:
        kinds = [
            ["number", "missing"] if each.flags_gaps else [each.kind] * len(each.features)
            for each in coding.inputs
        ]
        return cls._of_kinds(np.arange(len(kinds)).repeat([*map(len, kinds)]), np.hstack(kinds))

    @classmethod
    def _of_kinds(cls, column: np.ndarray, kinds: np.ndarray) -> Self:
        flagged = np.append(kinds[1:] == "missing", False)
        return cls(
            column=column,
            has_units=kinds == "number",
            is_category=kinds == "category",
            is_indicator=np.isin(kinds, ["category", "text", "missing"]),
            missing_flag=np.where(flagged, np.arange(len(kinds)) + 1, -1),
        )

    def features(self, columns: list[int]) -> np.ndarray:
        """The mask of the features that come from these columns."""
        return np.isin(self.column, columns)

    def scaling(self, source: np.ndarray) -> Scaling:
        """The source's standard units, for both domains.

        An indicator that is set counts as two deviations (Gelman 2008), or a rare category would
        outweigh all else.
        """
        plain, set_rows = Scaling.fit(source), np.count_nonzero(source, axis=0)
        half_when_set = source.sum(0) / set_rows.clip(min=1) / 2
        deviation = np.where(self.is_indicator & (set_rows > 0), half_when_set, plain.deviation)
        return replace(plain, deviation=deviation, missing_flag=self.missing_flag)

    def each_by_itself(
        self, source: np.ndarray, weights: np.ndarray, target: np.ndarray
    ) -> tuple[Scaling, Scaling]:
        """Each domain's own scaling, in which imputed values play no part."""
        scalings = each_by_itself(source, weights, target)
        for feature in np.flatnonzero(self.missing_flag >= 0):
            ours, theirs = (x[:, self.missing_flag[feature]] == 0 for x in (source, target))
            if ours.any() and theirs.any():
                a, b = source[ours, feature, None], target[theirs, feature, None]
                for whole, own in zip(scalings, each_by_itself(a, weights[ours], b), strict=True):
                    whole.mean[feature], whole.deviation[feature] = own.mean[0], own.deviation[0]
        return scalings

    def without_rare(self, source: np.ndarray) -> tuple[np.ndarray, Self]:
        """The mask of the features that are no rare category or word, and their origins."""
        kept = ~self.is_indicator | np.isin(np.arange(len(self.column)), self.missing_flag)
        kept[varying_features(source)] = True
        rest, new_numbers = type(self)(*(each[kept] for each in self)), kept.cumsum() - 1
        flags = np.where(rest.missing_flag >= 0, new_numbers[rest.missing_flag], -1)
        return kept, rest._replace(missing_flag=flags)
