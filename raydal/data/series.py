"""Measure how far apart the rows of a series must be to be independent."""

import numpy as np
import scipy.fft

_MOST_ROWS, _MOST_COLUMNS = 100_000, 48
_MOST_INTERLEAVED = 100
"""The most series that are looked for in a file whose series take turns."""
_INTERLEAVED_FROM = 0.2
"""Series take turns if rows some distance apart correlate this much more than neighbours do."""
_INDEPENDENT_BELOW = 0.05
"""Rows count as independent at the lag where their autocorrelation falls below this."""
_STRONG_FROM, _LASTING_LAGS = 0.25, 50
"""Dependence matters if neighbours correlate this much, or if a weaker correlation lasts this many
rows. Handwritten digits in the order of their writers show less."""
_CORRELATION_ERRORS = 4
"""The standard errors by which such a correlation must exceed 0."""
_SORTED_FROM = 0.8
"""A column is sorted if the signs of its steps have this mean: nine in ten go the same way."""
_FEWEST_ROWS, _FEWEST_ROWS_A_CLASS, _FEWEST_TURNS = 100, 3, 25
_SHORTEST_BLOCK = 4
_FEWEST_BLOCKS = 50
"""The fewest blocks from which the variance of block means is estimated, unless they are the
shortest. With fewer, the steps between a sorted file's runs would count for too much."""
_CLIPPED_AT = 4.0
"""The squared step between block means is clipped at this value: two standard deviations."""
_LARGEST_STEPS = 20
"""The most steps that are left out. A file that is sorted into ten classes has about as many."""
_STANDARD_ERRORS = 5.0
"""The threshold of the test for dependence. It is high because up to a hundred signals are tested,
each at several block lengths."""
_LEAST_EXCESS = 0.2
"""The least excess variance of block means that counts."""


def correlation_length(x: np.ndarray, labels: np.ndarray) -> int:
    """The lag at which the rows of `x` are no longer autocorrelated: 1 if they are independent.

    `x` is (rows, columns) without missing values, and `labels` holds each row's class or −1. The
    rows may be those of several series that take turns. Sorting alone does not count as dependence,
    whether by the `labels`, by a column, or into a few long runs.
    """
    signals = _signals(x[:_MOST_ROWS], labels[:_MOST_ROWS])
    if not len(signals) or signals.shape[1] < _FEWEST_ROWS:
        return 1
    correlations = _autocorrelations(signals, _MOST_INTERLEAVED)
    if (count := _interleaved_series(correlations, signals.shape[1])) > 1:
        # Put each series in one piece, without its own mean, which is no sign of order.
        turns = signals[:, : signals.shape[1] // count * count].reshape(len(signals), -1, count)
        apart = (turns - turns.mean(1, keepdims=True)).transpose(0, 2, 1).reshape(len(signals), -1)
        if (lag := _length(apart, _autocorrelations(apart, _LASTING_LAGS))) > 1:
            return lag * count
    return _length(signals, correlations)


def _length(signals: np.ndarray, correlations: np.ndarray) -> int:
    """The longest correlation length of the persistent signals that matter, or else 1."""
    noise = _CORRELATION_ERRORS / np.sqrt(signals.shape[1])
    strong = np.abs(correlations[:, 1]) > max(_STRONG_FROM, noise)
    lasting = correlations[:, 1 : _LASTING_LAGS + 1].mean(1)
    matter = strong | (lasting > max(_INDEPENDENT_BELOW, noise / np.sqrt(_LASTING_LAGS)))
    if not len(persistent := signals[matter][_persistent(signals[matter])]):
        return 1
    uncorrelated = _autocorrelations(persistent, signals.shape[1]) < _INDEPENDENT_BELOW
    return max(2, int(uncorrelated.argmax(1).max()))


def _autocorrelations(signals: np.ndarray, longest: int) -> np.ndarray:
    """The (signals, lags) autocorrelations of centred signals, from lag 0 to the `longest`."""
    rows = signals.shape[1]
    size = scipy.fft.next_fast_len(rows + longest, real=True)
    spectra = scipy.fft.rfft(signals.astype(np.float32), size)
    covariances = scipy.fft.irfft(spectra * spectra.conj(), size)[:, : min(rows, longest + 1)]
    return np.asarray(covariances / covariances[:, :1].clip(min=1e-12))


def _interleaved_series(correlations: np.ndarray, rows: int) -> int:
    """The number of series that take turns: the lag at which rows are most alike, or else 1."""
    most = min(_MOST_INTERLEAVED, rows // _FEWEST_TURNS)
    gains = (correlations[:, 1 : most + 1] - correlations[:, 1:2]).max(0)
    clear = gains.max() > max(_INTERLEAVED_FROM, _STANDARD_ERRORS * np.sqrt(2 / rows))
    return int(gains.argmax()) + 1 if clear else 1


def _signals(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The (signals, rows) series to test: unsorted columns' ranks and extremeness, by class."""
    varying = np.flatnonzero(x.min(0) < x.max(0))
    columns = x[:, varying[:: 1 + len(varying) // _MOST_COLUMNS]].T.astype(float)
    steps = np.sign(np.diff(columns))
    columns = columns[np.abs(steps.sum(1)) < _SORTED_FROM * np.abs(steps).sum(1)]
    # A row without a label goes with the row before it, which is right in a sorted file.
    labels = labels[np.maximum.accumulate(np.where(labels < 0, 0, np.arange(len(labels))))]
    if len(classes := np.unique(labels)) > len(labels) / _FEWEST_ROWS_A_CLASS:
        return _centred_ranks(columns)
    signals = np.empty((2 * len(columns), len(x)))
    for label in classes:
        signals[:, labels == label] = _centred_ranks(columns[:, labels == label])
    return signals


def _centred_ranks(columns: np.ndarray) -> np.ndarray:
    """Each column's ranks and their distances from the middle rank, all with a mean of 0."""
    ranks = np.empty(columns.shape)
    for own, column in zip(ranks, columns, strict=True):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        own[:] = ((counts.cumsum() - (counts - 1) / 2) / (len(column) + 1))[places]
    both = np.vstack([ranks, np.abs(ranks - 0.5)])
    return np.asarray(both - both.mean(1, keepdims=True))


def _persistent(signals: np.ndarray) -> np.ndarray:
    """A mask of the signals whose successive block means differ more than independence allows."""
    count, rows = signals.shape
    variances = (np.diff(signals) ** 2).mean(1, keepdims=True).clip(min=1e-12)
    found, size = np.zeros(count, bool), _SHORTEST_BLOCK
    while (blocks := rows // size) >= _FEWEST_BLOCKS or size == _SHORTEST_BLOCK:
        means = signals[:, : blocks * size].reshape(count, blocks, size).mean(2)
        # Clipped and trimmed, the few steps between a sorted file's runs count for little.
        steps = np.sort((size * np.diff(means) ** 2 / variances).clip(max=_CLIPPED_AT))
        ratios = steps[:, : -min(_LARGEST_STEPS, blocks // 4)].mean(1)
        found |= ratios > 1 + max(_LEAST_EXCESS, _STANDARD_ERRORS / np.sqrt(blocks))
        size *= 4
    return found
