"""The arithmetic of a benchmark: from its results to means over data sets.

The pairs of one data set share their rows and their kind of shift, so they are not independent
evidence. Repeats are therefore averaged within a pair, and pairs within a data set. Each set then
counts once, however many pairs it has, and the intervals are over the sets.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from scipy.special import stdtrit

from raydal.sweeps.summary import Result

K = TypeVar("K", bound=Hashable)
Measure = Callable[[Result], float | None]
"""A figure of one run, or None if the run does not have it."""

CONFIDENCE = 0.9
HARM = 0.03
"""A pair is harmed if its accuracy is more than this below the baseline's."""
BEST_SETS = 3
"""The number of data sets that `Totals.gain_without_best` leaves out."""
_ROUNDING = 1e-9


class Mean(NamedTuple):
    """A mean over data sets."""

    value: float
    interval: tuple[float, float] | None
    """Student's t interval at `CONFIDENCE`, or None if there is only one set."""


class Count(NamedTuple):
    """How many runs or pairs have a property, `of` those for which it is known."""

    cases: int
    of: int


class Totals(NamedTuple):
    """The figures of one family at one budget of labels. A mean is None if no run has its figure.

    Accuracies and shares are fractions. Runs that failed count only in `data_sets`, `pairs` and
    `finished`.
    """

    data_sets: int
    pairs: int
    finished: Count
    """Runs that did not fail."""
    accuracy: Mean | None
    baseline: Mean | None
    gain: Mean | None
    """The accuracy less the baseline's."""
    gain_without_best: Mean | None
    """The gain without the `BEST_SETS` data sets that gain most."""
    harmed: Count
    """Pairs that lose more than `HARM` to the baseline, in the mean of their repeats."""
    worst_loss: float | None
    """The most that a pair loses to the baseline, or 0 if none loses."""
    supported: Mean | None
    """The share of runs whose trust is `supported`."""
    supported_runs: Count
    supported_floors_failed: Count
    """Supported runs whose accuracy is below their floor."""
    floors_failed: Count
    """Runs of any trust whose accuracy is below their floor."""
    slack: Mean | None
    """The accuracy less the floor."""
    error: Mean | None
    """The absolute difference between the estimate and the accuracy."""
    held: Mean | None
    """The share of runs whose range holds the accuracy. With labels, that is their interval."""
    held_runs: Count
    width: Mean | None
    """The width of that range."""
    coverage: Mean | None
    """The share of the labels that the rows' sets or intervals hold."""
    seconds: float | None
    """The mean time of a run."""


class ErrorTotals(NamedTuple):
    """The figures of regressions. Errors are in their sets' units, and so count as ratios."""

    ratio: Mean | None
    """The mean absolute error over the baseline's, with the loss that does better on each set."""
    worst_ratio: float | None
    """That of the worst data set."""
    error: Mean | None
    """The estimate's error, as a share of the true value."""
    held: Mean | None
    """The share of runs whose range holds the true value."""
    width: Mean | None
    """The width of that range, as a share of the true value."""


def error_totals(results: Sequence[Result]) -> ErrorTotals:
    done = [each for each in results if each.oracle_error]

    def ratio(loss: int, result: Result) -> float | None:
        errors = result.oracle_baseline_errors
        return (result.oracle_error or 0) / errors[loss] if errors and errors[loss] else None

    def mean(measure: Callable[[float, float, float], float], high: float) -> Mean | None:
        """`measure` gets the estimate and its range's ends, as shares of the true value."""

        def of_run(result: Result) -> float | None:
            if not (result.error_estimate and result.error_range and result.oracle_error):
                return None
            figures = result.error_estimate, *result.error_range
            return measure(*(each / result.oracle_error for each in figures))

        return _mean(_set_means(done, of_run), 0.0, high)

    ratios = list(map(max, *(_set_means(done, partial(ratio, loss)) for loss in (0, 1))))
    return ErrorTotals(
        ratio=_mean(ratios, 0.0, math.inf),
        worst_ratio=max(ratios, default=None),
        error=mean(lambda value, low, high: abs(value - 1), math.inf),
        held=mean(lambda value, low, high: low <= 1 <= high, 1.0),
        width=mean(lambda value, low, high: high - low, math.inf),
    )


def totals(results: Sequence[Result]) -> Totals:
    """Sum up the `results`, which should be those of one family at one budget of labels.

    Examples
    --------
    >>> def result(data_set, name, accuracy):
    ...     where = {"data_set": data_set, "name": name, "source": "a", "target": "b"}
    ...     return Result(**where, family="default", repeat=0, oracle_accuracy=accuracy)
    >>> runs = [result("ab", "a->b", 0.9), result("ab", "b->a", 0.7), result("cd", "c->d", 0.6)]
    >>> round(totals(runs).accuracy.value, 2)
    0.7
    """
    done = [each for each in results if not each.error]
    supported = [each for each in done if _is_supported(each)]
    pair_gains, set_gains = _pair_means(done, _gain), _set_means(done, _gain)
    seconds = _known(each.seconds for each in done)

    def mean(measure: Measure, low: float = 0.0, high: float = 1.0) -> Mean | None:
        return _mean(_set_means(done, measure), low, high)

    return Totals(
        data_sets=len({each.data_set for each in results}),
        pairs=len({(each.data_set, each.name) for each in results}),
        finished=Count(cases=len(done), of=len(results)),
        accuracy=mean(lambda each: each.oracle_accuracy),
        baseline=mean(lambda each: each.oracle_baseline_accuracy),
        gain=_mean(set_gains, -1.0, 1.0),
        gain_without_best=_mean(sorted(set_gains)[:-BEST_SETS], -1.0, 1.0),
        harmed=_count(gain < -HARM - _ROUNDING for gain in pair_gains),
        worst_loss=max(0.0, -min(pair_gains)) if pair_gains else None,
        supported=mean(_is_supported),
        supported_runs=_count(map(_is_supported, done)),
        supported_floors_failed=_count(slack < 0 for slack in _known(map(_slack, supported))),
        floors_failed=_count(slack < 0 for slack in _known(map(_slack, done))),
        slack=mean(_slack, low=-1.0),
        error=mean(_error),
        held=mean(_holds),
        held_runs=_count(map(bool, _known(map(_holds, done)))),
        width=mean(_width),
        coverage=mean(lambda each: each.oracle_coverage),
        seconds=statistics.fmean(seconds) if seconds else None,
    )


def grouped(results: Iterable[Result], key: Callable[[Result], K]) -> dict[K, list[Result]]:
    """Group the results by their `key`, in order of first appearance."""
    groups: dict[K, list[Result]] = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def mean_over_sets(results: Iterable[Result], measure: Measure) -> Mean | None:
    """The mean of a figure between 0 and 1, in which each data set counts once."""
    return _mean(_set_means(results, measure), 0.0, 1.0)


def _pair_means(results: Iterable[Result], measure: Measure) -> list[float]:
    """The mean over the repeats, for each pair that has the figure."""
    pairs = grouped(results, lambda each: (each.data_set, each.name)).values()
    return [statistics.fmean(known) for runs in pairs if (known := _known(map(measure, runs)))]


def _set_means(results: Iterable[Result], measure: Measure) -> list[float]:
    """The mean over the pairs, for each data set that has the figure."""
    sets = grouped(results, lambda each: each.data_set).values()
    return [statistics.fmean(means) for runs in sets if (means := _pair_means(runs, measure))]


def _mean(values: Sequence[float], low: float, high: float) -> Mean | None:
    """The mean, with its interval cut to the possible values from `low` to `high`."""
    if not values:
        return None
    mean = statistics.fmean(values)
    if len(values) == 1:
        return Mean(value=mean, interval=None)
    t = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2))
    margin = t * statistics.stdev(values) / math.sqrt(len(values))
    return Mean(value=mean, interval=(max(low, mean - margin), min(high, mean + margin)))


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _count(flags: Iterable[bool]) -> Count:
    found = list(flags)
    return Count(cases=sum(found), of=len(found))


def _difference(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else a - b


def _gain(result: Result) -> float | None:
    return _difference(result.oracle_accuracy, result.oracle_baseline_accuracy)


def _slack(result: Result) -> float | None:
    return _difference(result.oracle_accuracy, result.accuracy_floor)


def _error(result: Result) -> float | None:
    difference = _difference(result.accuracy_estimate, result.oracle_accuracy)
    return None if difference is None else abs(difference)


def _is_supported(result: Result) -> bool:
    return result.trust == "supported"


def _range(result: Result) -> tuple[float, float] | None:
    return result.accuracy_interval or result.estimate_range


def _holds(result: Result) -> bool | None:
    if (limits := _range(result)) is None or result.oracle_accuracy is None:
        return None
    return limits[0] <= result.oracle_accuracy <= limits[1]


def _width(result: Result) -> float | None:
    return None if (limits := _range(result)) is None else limits[1] - limits[0]
