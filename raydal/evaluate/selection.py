"""Choose among candidates by how they did on held-out domains, and blend near ties."""

import numpy as np

from raydal.arrays import normalised

_STANDARD_ERRORS = 1.0
"""A candidate must lead the baseline by this many standard errors between domains."""
_LEAST_NOISE, _NOISE_OF_FEW, _FEW = 0.003, 0.02, 3
"""Gains that agree by chance must not look certain. So each standard error counts one further
deviation of this size, and with under three domains one of two points."""
_HALF_WEIGHT_ROWS = 100
"""A domain of this many rows counts half as much as a large one, whose noise is all its own."""
_LEAST_WEIGHT = 0.05
"""A candidate with less of the blend is not worth its training."""


def mean_and_error(differences: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted means of (domains, candidates) differences, and their standard errors."""
    weights = normalised(rows / (rows + _HALF_WEIGHT_ROWS))
    mean, count = weights @ differences, 1 / (weights @ weights)
    squares = count * weights @ (differences - mean) ** 2 + _LEAST_NOISE**2
    if len(rows) < _FEW:
        squares += _NOISE_OF_FEW**2
    return mean, np.sqrt(squares / max(1, count - 0.5) / count)


def blend(metric: np.ndarray, steady: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The candidates' weights. The first candidate is the baseline, which needs no evidence.

    Candidates are compared by the mean of their metric and a loss such as Brier's, which is less
    noisy. The best of those that beat the baseline gets the most weight. The others, and the
    baseline, get the likelihood of being as good as it.

    Args:
        metric: (domains, candidates), where higher is better.
        steady: (domains, candidates): that loss. Both are in units in which 0.01 is a point.
        rows: The (domains,) sizes.
    """
    baseline = np.arange(metric.shape[1]) == 0
    if not len(rows):
        return baseline.astype(float)
    scores = (metric - steady) / 2
    gain, error = mean_and_error(scores - scores[:, :1], rows)
    better = (gain > _STANDARD_ERRORS * error) & (
        mean_and_error(metric - metric[:, :1], rows)[0] >= 0
    )
    if not better.any():
        return baseline.astype(float)
    best = np.where(better, gain, -np.inf).argmax()
    lag, error = mean_and_error(scores - scores[:, [best]], rows)
    weights = normalised(np.exp(-0.5 * (lag.clip(max=0) / error) ** 2) * (better | baseline))
    return normalised(weights * (weights >= _LEAST_WEIGHT))
