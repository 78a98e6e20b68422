"""Tell two domains' rows apart: by a classifier, by their neighbours, and by their correlations."""

import math
from typing import NamedTuple, Self

import numpy as np

from raydal import machine, stats
from raydal.features.scaling import Scaling, varying_features
from raydal.models.trees import train_booster

LARGEST_RATIO = 10
"""A target row is *outside* the source if the target is this many times as dense there, since one
source row would have to stand for too many."""
_MOST_ROWS, _MOST_COLUMNS = 5000, 400
_TREES = {"rounds": 25, "learning_rate": 0.25, "num_leaves": 8, "max_bin": 31}
"""Small trees give smooth density ratios, and these rounds can still reach the largest. Coarse
bins do not tell the domains apart by their rounding."""
_LEAF_ROWS = 20
_PROBE_TREES, _PROBE_ROWS = {"rounds": 15, "learning_rate": 0.3, "num_leaves": 4}, 2000
_NEIGHBOURS = 5
"""Enough to steady a distance, and few enough to keep it local."""
_FEWEST_COLUMNS = 6
"""Six columns have 15 correlations, and the cosine of fewer is mostly chance."""
_FEWEST_ROWS = 400
"""A smaller domain may lack clear correlations only because it is small."""


Halves = tuple[np.ndarray, np.ndarray]
"""The masks of the source's and of the target's rows that are in the first half."""


def alternating(rows: int) -> np.ndarray:
    """The mask of every second row, from the first on."""
    return np.arange(rows) % 2 == 0


def _held_out_log_ratios(
    source: np.ndarray, target: np.ndarray, halves: Halves, rounds: float, **parameters: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Train boosted trees to tell the domains apart on the rows of the masks `halves`.

    Returns the log density ratios, target over source, of the other rows of the source and of the
    target, and each feature's gain.
    """
    sides = list(zip((source, target), halves, strict=True))
    training = [x[:_MOST_ROWS][half[:_MOST_ROWS]] for x, half in sides]
    counts = np.array([len(x) for x in training])
    domains = np.arange(2).repeat(counts)
    trees = train_booster(
        np.vstack(training), domains, 1 / counts[domains], 2, int(rounds), lambda_l2=1, **parameters
    )
    ours, theirs = (
        np.asarray(trees.predict(x[~half], raw_score=True, num_threads=machine.threads()))
        for x, half in sides
    )
    return ours, theirs, trees.feature_importance("gain")


def tree_divergence(source: np.ndarray, target: np.ndarray) -> float:
    """The held-out divergence of Gulrajani and Hashimoto (2022, B.3), with trees as its probe.

    It is log 2 minus the probe's test loss, for (rows, features) in random order.
    """
    source, target = source[:_PROBE_ROWS], target[:_PROBE_ROWS]
    halves = alternating(len(source)), alternating(len(target))
    a, b, _ = _held_out_log_ratios(source, target, halves, **_PROBE_TREES)
    return math.log(2) - float(np.logaddexp(0, a).mean() + np.logaddexp(0, -b).mean()) / 2


class Moments(NamedTuple):
    """The means and deviations of a domain's features, in units that all domains share."""

    mean: np.ndarray
    deviation: np.ndarray
    rows: int

    @classmethod
    def of(cls, x: np.ndarray) -> Self:
        return cls(x.mean(0, dtype=float), x.std(0, dtype=float), len(x))

    def gaps(self, other: "Moments") -> np.ndarray:
        """Each feature's squared 2-Wasserstein distance as a Gaussian, less what sampling adds."""
        # A deviation's sampling variance is half that of a mean.
        noise = 1.5 * (self.deviation**2 / self.rows + other.deviation**2 / other.rows)
        squares = (self.mean - other.mean) ** 2 + (self.deviation - other.deviation) ** 2
        return np.asarray(squares - noise)

    def distance(self, other: "Moments") -> float:
        """The root of the mean of the `gaps`. It is quick enough for every pair of many domains."""
        return math.sqrt(max(0.0, self.gaps(other).mean()))


class DomainClassifier(NamedTuple):
    """Each row's log density ratio, target over source, from trees that did not train on it."""

    source: np.ndarray
    target: np.ndarray
    gains: np.ndarray
    """How much each feature helps to tell the domains apart."""

    @classmethod
    def fit(
        cls,
        source: np.ndarray,
        target: np.ndarray,
        features: np.ndarray,
        seed: int,
        halves: Halves | None = None,
    ) -> Self:
        """Cross-fit on the `features` of a mask. Both domains are in random order.

        Related rows need `halves` that keep them together, or the trees would recognise them.
        """
        found = cls(np.zeros(len(source)), np.zeros(len(target)), np.zeros(len(features)))
        if not len(used := np.flatnonzero(features)):
            return found
        used = used[varying_features(np.vstack([x[:_MOST_ROWS, used] for x in (source, target)]))]
        source, target = source[:, used], target[:, used]
        leaf_rows = min(_LEAF_ROWS, min(len(source), len(target)) // 6)
        first = halves or (alternating(len(source)), alternating(len(target)))
        for ours, theirs in (first, (~first[0], ~first[1])):
            found.source[~ours], found.target[~theirs], gains = _held_out_log_ratios(
                source,
                target,
                (ours, theirs),
                min_data_in_leaf=leaf_rows,
                seed=seed % 2**31,
                **_TREES,
            )
            found.gains[used] += gains
        return found

    @property
    def outside(self) -> float:
        """The share of the target's rows that have next to no source rows like them."""
        return float((self.target > math.log(LARGEST_RATIO)).mean())

    @property
    def partly_outside(self) -> float:
        """As `outside`, but a row on the way there counts in part."""
        return float((self.target / math.log(LARGEST_RATIO)).clip(0, 1).mean())

    @property
    def importance_weights(self) -> np.ndarray:
        """The weights, with mean 1, under which the source is distributed like the target."""
        weights = np.exp(self.source).clip(max=LARGEST_RATIO)
        return np.asarray(weights / weights.mean())

    def separation(self, weights: np.ndarray | None = None) -> stats.Distance:
        """The area under the ROC curve less ½, with these `weights` on the source's rows."""
        weights = np.ones(len(self.source)) if weights is None else weights
        positive = np.append(np.zeros_like(weights), np.ones(len(self.target)))
        negative = np.append(weights, np.zeros(len(self.target)))
        area = stats.auc(np.append(self.source, self.target), positive, negative)
        # The variance under the null hypothesis is that of Mann and Whitney (1947).
        inverse_rows = weights @ weights / weights.sum() ** 2 + 1 / len(self.target)
        return stats.Distance(area - 0.5, math.sqrt(inverse_rows / 12))


class Remoteness(NamedTuple):
    """How far the target's rows lie from the source's, beside held-out source rows.

    A row's remoteness is its distance to its neighbours in the source, over their own distance to
    theirs. Each figure is the absolute difference of two medians of its logarithm.
    """

    as_given: float
    standardised: float
    """After the target is standardised by itself."""

    @classmethod
    def of(cls, source: np.ndarray, target: np.ndarray, features: np.ndarray | bool = True) -> Self:
        """For unscaled (rows, features) in random order. A mask says which are standardised."""
        source, target = source[: _MOST_ROWS // 2], target[: _MOST_ROWS // 4]
        scaling = Scaling.fit(source)
        held_out, known = np.split(scaling(source), [len(source) // 4])
        among = stats.pairwise_distances(known, known)
        least = among.mean() / 100 or 1.0  # Rows of categories have neighbours at no distance.
        spacing = np.sort(among)[:, 1 : _NEIGHBOURS + 1].mean(1)

        def median(x: np.ndarray) -> float:
            distances = stats.pairwise_distances(x, known)
            neighbours = distances.argpartition(_NEIGHBOURS)[:, :_NEIGHBOURS]
            near = np.take_along_axis(distances, neighbours, 1).mean(1)
            return float(np.median(np.log((near + least) / (spacing[neighbours].mean(1) + least))))

        usual, as_given = median(held_out), scaling(target)
        standardised = np.where(features, Scaling.fit(target)(target), as_given)
        return cls(*(abs(median(x) - usual) for x in (as_given, standardised)))

    @property
    def lowered_by(self) -> float:
        """How much closer to the source's rows standardising brings the target's."""
        return self.as_given - self.standardised

    @property
    def among_source(self) -> bool:
        """Whether the target's rows, as they are, lie among the source's.

        Such a target is a selection from the source's population, and standardising it by itself
        would move its rows to wrong places. A gap of 5% is within the noise. A larger one counts if
        it is clearly less than after standardising, and under 0.4: rows one and a half times as
        remote are elsewhere, however badly standardising does.
        """
        return self.as_given < max(0.05, min(0.7 * self.standardised, 0.4))


def correlation_similarity(
    source: np.ndarray, target: np.ndarray, generator: np.random.Generator
) -> float | None:
    """The cosine between the domains' correlations: 1 if alike, about 0 for unrelated columns.

    The rows are in random order. Each norm is taken between two halves, so that noise does not add
    to it. None says that there are too few columns, or too little correlation, to tell.
    """
    source, target = (x[:_MOST_ROWS].reshape(-1, x[0].size) for x in (source, target))
    varying = [(x != x[0]).any(0) for x in (source, target)]
    if not (varying[0] & varying[1]).any():
        return 0.0
    columns = generator.permutation(np.flatnonzero(varying[0] | varying[1]))[:_MOST_COLUMNS]
    if len(columns) < _FEWEST_COLUMNS:
        return None
    halves = [[_correlations(x[start::2, columns]) for start in (0, 1)] for x in (source, target)]
    norms = [stats.Distance(a @ b, math.sqrt((a @ a) * (b @ b) / len(a))) for a, b in halves]
    shared = float(np.mean(halves[0], 0) @ np.mean(halves[1], 0))
    if all(norm.significant for norm in norms):
        return shared / math.sqrt(norms[0].value * norms[1].value)
    # Strong correlations in one domain would show in the other, unless it has few rows.
    if any(norm.significant for norm in norms) and min(len(source), len(target)) >= _FEWEST_ROWS:
        return shared / max(norm.value for norm in norms)
    return None


def _correlations(x: np.ndarray) -> np.ndarray:
    """The rank correlations between columns, less their mean, which any order of them shares."""
    ranks = Scaling.fit(x, ranks=True)(x)
    ranks -= ranks.mean(0)
    ranks /= np.linalg.norm(ranks, axis=0).clip(min=1e-12)
    above = (ranks.T @ ranks)[np.triu_indices(x.shape[1], 1)].astype(float)
    return np.asarray(above - above.mean())
