"""Tests of whether labelled rows can stand for the others, when nobody drew them at random.

Labels mislead in three ways: the rows were chosen by their columns, they were chosen by their
outcome (cancelled bookings are settled first), or the labels were copied from the predictions.
"""

import math
import statistics

import numpy as np

from raydal import stats
from raydal.arrays import normalised, one_hot

_FALSE_ALARMS = 0.01
"""The level of each test. A false alarm costs the labels' benefit, and a miss a false statement."""
_MOST_CLASSES, _MOST_OTHERS = 4, 5000
"""The commonest classes whose probabilities are compared, and the unlabelled rows that are used."""
_SHARES_MATTER_FROM = 0.03
"""A class share that is off by less cannot move the accuracy by more."""
_HARMLESS_LOSS = 0.01
_TOO_FEW_ERRORS, _TOO_FEW_DRAWN_ERRORS = 0.75, 0.25
"""Labels repeat the model if they differ from it in less than this share of the expected rows."""
_NEARLY_NO_ERRORS = 0.05


def _standard_errors(tests: int) -> float:
    """The two-sided limit on each of several normal statistics."""
    return -statistics.NormalDist().inv_cdf(_FALSE_ALARMS / 2 / tests)


def selection_bias(
    chosen: np.ndarray,
    probabilities: np.ndarray,
    features: np.ndarray | None = None,
    worth: float = 1.0,
) -> str | None:
    """How the `chosen` rows differ from the others, if they do.

    Each signal gets a Kolmogorov–Smirnov test, and a Mann–Whitney test, which is better at seeing
    a small move of the whole distribution.

    Args:
        chosen: The numbers of some rows.
        probabilities: (rows, classes), for all rows.
        features: (rows, features) of the same rows.
        worth: The effective sample size of one row: less than 1 where rows belong together.
    """
    others = np.delete(np.arange(len(probabilities)), chosen)
    if not len(others):
        return None
    others = others[np.linspace(0, len(others) - 1, min(len(others), _MOST_OTHERS)).astype(int)]
    common = np.argsort(-probabilities.mean(0), kind="stable")[:_MOST_CLASSES]
    signals = {
        "the model's confidence on them differs from that on the other rows": [
            probabilities.max(1)
        ],
        "their predicted classes have other shares": [*probabilities.T[common]],
        "their columns are distributed differently": [] if features is None else [*features.T],
    }
    both, sizes = np.r_[chosen, others], (worth * len(chosen), worth * len(others))
    is_chosen = np.r_[np.ones(len(chosen)), np.zeros(len(others))]
    auc_noise = math.sqrt((1 / sizes[0] + 1 / sizes[1]) / 12)

    def differs(x: np.ndarray, tests: int) -> bool:
        if stats.ks_distance(x[chosen], x[others]) > stats.ks_limit(*sizes, _FALSE_ALARMS / tests):
            return True
        auc = stats.auc(x[both], is_chosen, 1 - is_chosen)
        return abs(auc - 0.5) > _standard_errors(tests) * auc_noise

    for finding, each in signals.items():
        if any(differs(x, len(signals) * len(each)) for x in each):
            return finding
    return None


def repeats_the_model(
    truth: np.ndarray, decisions: np.ndarray, probabilities: np.ndarray, *, drawn: bool, most: bool
) -> str | None:
    """What shows that many labels were copied from the model's `decisions`, if anything does.

    True labels differ from the decisions about as often as the calibrated `probabilities` say. For
    `drawn` rows the model may well be better than it believes, so its odds are squared and the test
    is more lenient. A model that is sure and wrong expects no errors, so labels for `most` of the
    target's rows are also suspect if they hardly ever differ.
    """
    import scipy.special  # slow to import

    belief = normalised(probabilities.astype(float) ** (2 if drawn else 1))
    rows, errors = len(truth), int((truth != decisions).sum())
    expected = float(1 - belief[np.arange(rows), decisions].mean())
    too_few = errors < (_TOO_FEW_DRAWN_ERRORS if drawn else _TOO_FEW_ERRORS) * expected * rows
    # Rows of unequal probabilities vary less than this binomial, so the test is conservative.
    unlikely = too_few and scipy.special.bdtr(errors, rows, expected) < _FALSE_ALARMS
    if unlikely or (most and not drawn and errors <= _NEARLY_NO_ERRORS * rows):
        return (
            f"only {errors:,} of {rows:,} differ from the model's own predictions, so they may "
            "have been copied from those"
        )
    return None


def rival_shares(
    chosen: np.ndarray, truth: np.ndarray, probabilities: np.ndarray, worth: float = 1.0
) -> np.ndarray | None:
    """The other rows' class shares if the model is right, where the labels' shares contradict it.

    Either the model is wrong about the target's shares, or the rows were chosen by their outcome.
    The data cannot say which. A class that the source lacks keeps its share of the labels.

    Returns:
        (classes,) shares, or None if the labels have the shares that the model expects of them.
    """
    known = probabilities.shape[1]
    counts, is_known = np.bincount(truth, minlength=known), truth < known
    if not is_known.any() or len(chosen) == len(probabilities):
        return None
    expected = probabilities[chosen[is_known]].astype(float)
    residuals = one_hot(truth[is_known], known) - expected
    variances = np.maximum(residuals.var(0), (expected * (1 - expected)).mean(0))
    limits = _standard_errors(known - 1) * np.sqrt(variances / (worth * len(expected)))
    if (np.abs(residuals.mean(0)) <= limits.clip(min=_SHARES_MATTER_FROM)).all():
        return None
    left = normalised((probabilities.sum(0, dtype=float) - counts[:known]).clip(min=0))
    return np.asarray(np.r_[left * is_known.mean(), counts[known:] / len(truth)])


def share_weights(truth: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Row weights that give each class its share. Their sum lacks any class without a row."""
    return np.asarray(shares[truth] / np.bincount(truth)[truth])


def is_harmless(gains: np.ndarray, weights: np.ndarray, worth: float = 1.0) -> bool:
    """Whether learning costs no accuracy under these `share_weights`, by a standard error.

    `gains` are 1 for a held-out row that learning made right, −1 for one that it made wrong, and
    else 0. A class that no label has is taken to be lost.
    """
    gain = weights @ gains - (1 - weights.sum())
    noise = math.sqrt(np.square(weights) @ np.square(gains - weights @ gains) / worth)
    return bool(gain - noise >= -_HARMLESS_LOSS)


def in_proportion(counts: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether groups of these `sizes` could have got such `counts` of labels at random."""
    import scipy.special  # slow to import

    share = counts.sum() / sizes.sum()
    if share in (0, 1) or len(sizes) < 2:
        return True
    statistic = ((counts - share * sizes) ** 2 / (share * (1 - share) * sizes)).sum()
    return bool(scipy.special.chdtrc(len(sizes) - 1, statistic) >= _FALSE_ALARMS)
