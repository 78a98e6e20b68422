"""Whether neighbouring rows depend on each other, as in a time series, and over how many rows."""

import numpy as np
import scipy.fft
import scipy.stats

from raydal.constants import Series

_MOST_ROWS, _MOST_COLUMNS = 100_000, 48


def memory(x: np.ndarray, labels: np.ndarray) -> int:
    """The lag at which rows no longer correlate: 1 if they are independent.

    Sorting alone is no dependence, whether by the `labels`, by a column, or into a few long runs.
    """
    signals = _signals(x[:_MOST_ROWS].reshape(min(len(x), _MOST_ROWS), -1), labels[:_MOST_ROWS])
    signals = signals[_persistent(signals)]
    if not len(signals):
        return 1
    rows = signals.shape[1]
    power = np.abs(scipy.fft.rfft(signals, 2 * rows)) ** 2
    covariances = scipy.fft.irfft(power)[:, :rows]
    faded = covariances < Series.FADED_BELOW * covariances[:, :1]
    return max(2, int(faded.argmax(1).max()))


def _signals(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(signals, rows): the centred ranks of some unsorted columns, and the sizes of those."""
    varying = np.flatnonzero(x.min(0) < x.max(0))
    columns = x[:, varying[:: 1 + len(varying) // _MOST_COLUMNS]].T.astype(float)
    steps = np.sign(np.diff(columns))
    columns = columns[np.abs(steps.sum(1)) < Series.SORTED_FROM * np.abs(steps).sum(1)]
    starts = np.flatnonzero(np.diff(labels)) + 1
    by_class = len(starts) < len(np.unique(labels))
    runs = np.split(columns, starts if by_class else [], axis=1)
    return np.hstack([_centred_ranks(run) for run in runs])


def _centred_ranks(columns: np.ndarray) -> np.ndarray:
    ranks = scipy.stats.rankdata(columns, axis=1) / (columns.shape[1] + 1)
    both = np.vstack([ranks, np.abs(ranks - 0.5)])
    return np.asarray(both - both.mean(1, keepdims=True))


def _persistent(signals: np.ndarray) -> np.ndarray:
    """Whose means over successive blocks differ by more than independent rows' would."""
    count, rows = signals.shape
    variances = (np.diff(signals) ** 2).mean(1, keepdims=True).clip(min=1e-12)
    found, size = np.zeros(count, bool), 4
    while (blocks := rows // size) >= Series.FEWEST_BLOCKS:
        means = signals[:, : blocks * size].reshape(count, blocks, size).mean(2)
        # Clipped, the few steps between a sorted file's runs count for little.
        ratios = (size * np.diff(means) ** 2 / variances).clip(max=Series.CLIPPED_AT).mean(1)
        found |= ratios > 1 + max(Series.LEAST_EXCESS, Series.STANDARD_ERRORS / np.sqrt(blocks))
        size *= 4
    return found
