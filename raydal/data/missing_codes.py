"""Find the numbers and dates that stand for "unknown", such as −999 and 9999-12-31."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from raydal.data.dates import DAY, Seconds

_CODE = re.compile(r"-1|-9|-?9{2,}(\.9+)?|-?9{2,}[678]|-?(7{3,}|8{3,})|-(77|88|9[78])|-32768")
_USUAL_CODES = (-999.0, -9999.0)
"""Codes that new rows may bring, though the rows of training had none."""
_FEWEST_VALUES_OF_A_MEASURE = 10
_DATE_CODES = (
    *("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01"),
    *("2099-12-31", "2999-12-31", "9999-01-01", "9999-09-09", "9999-12-31"),
)
_DATE_DISTANCE = 2 * 366 * DAY


def number_codes(domains: Sequence[NDArray[np.float64]]) -> tuple[float, ...]:
    """The codes for a missing value in one column, from its values in each domain.

    A code is spelled like one, lies outside the other values in every domain, and stands apart
    from them in one: far beyond their range, or as the only negative value of a measure.
    """
    parts = [_peeled(values) for values in domains]
    rests = [rest for rest, _ in parts if len(rest) and np.isfinite(rest).all()]
    candidates = {*_USUAL_CODES, *itertools.chain(*(codes for _, codes in parts))}
    return tuple(
        code
        for code in sorted(candidates)
        if all(not rest[0] <= code <= rest[-1] for rest in rests)
        and any(_stands_apart(code, rest) for rest in rests)
    )


def _is_spelled_as_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.10f}".rstrip("0").rstrip(".")))


def _peeled(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], list[float]]:
    """The sorted values without any codes at either end, and those codes.

    Where neither end is spelled like a code, the two ends stand for all values.
    """
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    if np.isnan(ends[0]) or not any(map(_is_spelled_as_code, ends)):
        return ends[~np.isnan(ends)], []
    distinct = np.unique(values[~np.isnan(values)])
    low = [*itertools.takewhile(_is_spelled_as_code, distinct)]
    high = [*itertools.takewhile(_is_spelled_as_code, distinct[len(low) :][::-1])]
    return distinct[len(low) : len(distinct) - len(high)], [*map(float, low + high)]


def _stands_apart(code: float, rest: NDArray[np.float64]) -> bool:
    many, spread = len(rest) >= _FEWEST_VALUES_OF_A_MEASURE, rest[-1] - rest[0]
    if code == -1:  # It is as often a true value, beside 0 and 1 or on a scale.
        return bool(many and rest[0] >= 1)
    if code < 0 <= rest[0]:
        return bool(spread)
    # Among a few values, such as the prices 9, 19 and 99, a wide step is nothing unusual.
    nearest = rest[0] if code < 0 else rest[-1]
    far = abs(code - nearest) > spread * (1 if many else 10) > 0
    return bool(far and abs(code) > 2 * abs(nearest))


def date_codes(domains: Sequence[Seconds]) -> tuple[float, ...]:
    """The placeholder dates of databases that lie over two years outside a column's other dates."""
    codes = np.array(_DATE_CODES, "datetime64[s]").astype(float)
    seconds = np.concatenate(domains)
    rest = seconds[~np.isnan(seconds) & ~np.isin(seconds // DAY * DAY, codes)]
    if not len(rest):
        return ()
    return tuple(
        codes[np.maximum(rest.min() - codes, codes - rest.max()) > _DATE_DISTANCE].tolist()
    )
