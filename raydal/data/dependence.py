"""Signs that a domain's rows are not independent draws, which the floor takes them for."""

from dataclasses import replace

import numpy as np
import scipy.stats

from raydal.constants import Dependence
from raydal.data.rows import Rows
from raydal.records import Notice, notices

_MOST_ROWS, _MOST_COLUMNS = 5000, 200


def dependence_notices(source: Rows, labels: np.ndarray) -> list[Notice]:
    """Warnings of duplicates and of ordered rows, unless groups keep related rows together."""
    if source.groups is not None:
        return []
    mend = "name what they share with --group, or the accuracy may be overrated"
    copied = copied_share(source)
    alike = 0.0 if source.images else _serial_correlation(source, labels[:_MOST_ROWS])
    return notices(
        {
            "repeated-rows": copied
            and f"{copied:.0%} of the rows of {source.name} repeat another. If they "
            f"are copies, remove them or {mend}",
            "ordered-rows": alike >= Dependence.SERIAL_FROM
            and f"neighbouring rows of {source.name} are alike (correlation {alike:.2f}), as in a "
            f"series or repeated measurements: {mend}",
        }
    )


def copied_share(domain: Rows) -> float:
    """The share of rows that repeat another, or 0 if they are few or chance explains them."""
    rng = np.random.default_rng(0)
    sample = domain.take(rng.permutation(len(domain))[: 4 * _MOST_ROWS])
    if (repeats := sample.repeats()) < Dependence.REPEATS_FROM * len(sample):
        return 0.0
    by_chance = replace(sample, x=rng.permuted(sample.x, axis=0)).repeats()
    return repeats / len(sample) if repeats > Dependence.OVER_CHANCE * by_chance else 0.0


def _serial_correlation(domain: Rows, labels: np.ndarray) -> float:
    """The rank correlation of each row with the next, within classes, in the median number column.

    A file that is only sorted, by its labels or by one column, thus has little.
    """
    numbers = [index for index, kind in enumerate(domain.kinds) if kind == "number"]
    ranks = scipy.stats.rankdata(
        np.nan_to_num(domain.x[: len(labels), numbers[:_MOST_COLUMNS]]), axis=0
    )
    for label in np.unique(labels):
        ranks[labels == label] -= ranks[labels == label].mean(0)
    ranks = ranks[:, ranks.any(0)]
    if ranks.shape[1] < Dependence.FEWEST_COLUMNS:
        return 0.0
    return float(np.median((ranks[1:] * ranks[:-1]).sum(0) / (ranks**2).sum(0)))
