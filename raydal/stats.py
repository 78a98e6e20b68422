"""The statistics that all jobs share: limits on a proportion, and comparisons of two samples."""

import math
from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.95
"""The level of every floor and interval."""
STANDARD_ERRORS = 4
"""Two samples differ if their distance exceeds this many standard errors. The energy distance has
a long tail: with one column, chance gets this far once in 100 times."""
ENERGY_ROWS = 1500
"""The most rows of each sample in an energy distance, whose cost is their square."""


def effective_rows(groups: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Kish's effective sample size, in which each group of related rows is one draw.

    `groups` holds a non-negative integer for each row. Groups of equal weight count as one each.
    """
    totals = np.bincount(groups, weights).astype(float)
    return float(totals.sum() ** 2 / (totals @ totals))


def intraclass_correlation(groups: np.ndarray, values: np.ndarray, weights: np.ndarray) -> float:
    """How alike the `values` within a group are, from 0 for independent rows to 1 for copies.

    It is the correlation that explains the cluster-robust variance of the weighted mean. Few groups
    give a noisy variance, which is therefore widened by Student's t (Korn and Graubard 1998).
    Without evidence, as when all values are equal, the result is 1.
    """
    import scipy.special  # slow to import

    weights = weights / weights.sum()
    residuals, totals = values - weights @ values, np.bincount(groups, weights)
    as_rows, as_groups = weights @ weights, totals @ totals
    variance = weights @ residuals**2
    if variance < 1e-12 or as_groups > 0.5 or as_groups - as_rows < 1e-12:
        return 1.0
    level = (1 + CONFIDENCE) / 2
    widening = (scipy.special.stdtrit(1 / as_groups - 1, level) / scipy.special.ndtri(level)) ** 2
    of_mean = np.square(np.bincount(groups, weights * residuals)).sum() / (1 - as_groups)
    return float(np.clip((widening * of_mean / variance - as_rows) / (as_groups - as_rows), 0, 1))


def partly_related_rows(rows: float, groups: float, correlation: float) -> float:
    """The effective sample size of `rows` in `groups`, given their intraclass `correlation`.

    This divides the rows by Kish's design effect. Both counts may be effective sizes themselves.
    """
    return 1 / ((1 - correlation) / rows + correlation / groups)


def upper_limit(
    proportion: float, rows: float, risk: float = 1 - CONFIDENCE, new_rows: int | None = None
) -> float:
    """The exact one-sided limit on a `proportion` that was observed among independent `rows`.

    Without `new_rows` it bounds the population's proportion (Clopper and Pearson 1934). With them
    it bounds the proportion in a new sample of that size. It fails with probability `risk` at most.
    `rows` may be an effective sample size, and so need not be whole.
    """
    if not proportion < 1:
        return 1.0
    if new_rows is None:
        import scipy.special  # slow to import

        a, b = proportion * rows + 1, (1 - proportion) * rows
        return float(scipy.special.betainccinv(a, b, risk))
    chances = _predictive_distribution(proportion, rows, new_rows)
    return min(1.0, int(chances.cumsum().searchsorted(1 - risk)) / new_rows)


def interval(proportion: float, rows: float) -> tuple[float, float]:
    """The two-sided Clopper–Pearson interval of a `proportion`, at the usual confidence."""
    risk = (1 - CONFIDENCE) / 2
    return 1 - upper_limit(1 - proportion, rows, risk), upper_limit(proportion, rows, risk)


def excess_p_value(count: int, new_rows: int, proportion: float, rows: float) -> float:
    """The p-value of `count` or more among `new_rows`, after a `proportion` among earlier `rows`.

    This is Fisher's exact test, one-sided, in a form that takes an effective sample size.
    """
    if not proportion < 1:
        return 1.0
    return float(_predictive_distribution(proportion, rows, new_rows)[count:].sum())


def _predictive_distribution(proportion: float, rows: float, new_rows: int) -> np.ndarray:
    """The beta-binomial probabilities of the counts 0 … `new_rows`.

    They follow from the ratios P(k + 1) / P(k), because `predict` must do without SciPy.
    """
    a, b, k = proportion * rows + 1, (1 - proportion) * rows, np.arange(new_rows, dtype=float)
    ratios = (new_rows - k) * (k + a) / ((k + 1) * (new_rows - k - 1 + b))
    logs = np.append(0, np.log(ratios).cumsum())
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())


@dataclass(frozen=True)
class Distance:
    """A two-sample statistic that is about 0 for samples of one distribution."""

    value: float
    noise: float
    """The standard deviation of the statistic for such samples."""

    @property
    def significant(self) -> bool:
        return self.value > STANDARD_ERRORS * self.noise


def pairwise_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The (len(a), len(b)) Euclidean distances between rows, by one matrix product."""
    squares = a @ (-2 * b.T)
    squares += np.square(a).sum(1)[:, None]
    squares += np.square(b).sum(1)
    return np.asarray(np.sqrt(squares.clip(min=0, out=squares), out=squares))


def energy_distance(a: np.ndarray, b: np.ndarray, weights: np.ndarray | None = None) -> Distance:
    """The unbiased energy distance (Székely and Rizzo 2013), over the mean distance of a from b.

    `a` and `b` are (rows, features) in random order, since only their first rows are used.
    `weights` are those of the rows of `a`. If they leave fewer than two rows, nothing can show that
    the samples are alike, and the distance is 2, the largest that there is.
    """
    a, b = a[:ENERGY_ROWS], b[:ENERGY_ROWS]
    weights = np.ones(len(a)) if weights is None else weights[:ENERGY_ROWS]
    if weights.max() >= (1 - 1e-5) * weights.sum():
        return Distance(2.0, 0.0)
    weights, among = (weights / weights.sum()).astype(a.dtype), pairwise_distances(a, a)
    between, means = (weights @ pairwise_distances(a, b)).mean(), among @ weights
    if not between:
        return Distance(0.0, 0.0)
    within_a = weights @ means / (1 - weights @ weights)
    within_b = pairwise_distances(b, b).sum() / len(b) / (len(b) - 1)
    centred = among - means - means[:, None] + weights @ means
    np.fill_diagonal(centred, 0)
    spread = np.sqrt(2 * weights @ np.square(centred) @ weights) * (weights @ weights + 1 / len(b))
    return Distance(float((2 * between - within_a - within_b) / between), float(spread / between))


def ks_distance(a: np.ndarray, b: np.ndarray, *, standardised: bool = False) -> float:
    """The Kolmogorov–Smirnov statistic of two samples of numbers.

    If `standardised`, each gap between the distribution functions is divided by its standard
    error, which makes the statistic as sensitive in the tails as in the middle.
    """
    pooled = np.unique(np.concatenate([a, b]))
    up_to_a, up_to_b = (np.sort(x).searchsorted(pooled, "right") for x in (a, b))
    gaps = np.abs(up_to_a / len(a) - up_to_b / len(b))
    if standardised:
        share = (up_to_a + up_to_b)[:-1] / (len(a) + len(b))
        gaps = gaps[:-1] / np.sqrt(share * (1 - share) * (1 / len(a) + 1 / len(b)))
    return float(gaps.max(initial=0))


def ks_limit(rows_a: float, rows_b: float, level: float) -> float:
    """The `ks_distance` that two samples of one distribution exceed with probability `level`."""
    return math.sqrt(math.log(2 / level) * (1 / rows_a + 1 / rows_b) / 2)


def auc(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> float:
    """The area under the ROC curve: how often a positive row outscores a negative one.

    Each row counts as positive and as negative by those two weights, and ties count half. The
    result is NaN if one side has no weight.
    """
    if not (pairs := positive.sum() * negative.sum()):
        return math.nan
    ranks = np.unique(scores, return_inverse=True)[1]
    positives, negatives = np.bincount(ranks, positive), np.bincount(ranks, negative)
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs)
