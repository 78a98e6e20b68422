"""Tell labels that are quantities from classes, and read them as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydal.data.columns import column_beside
from raydal.data.limits import FEWEST_ROWS_A_VALUE, MOST_CLASSES
from raydal.data.numbers import Mark, blanked, number_codes, parse
from raydal.errors import InputError

MOST_AS_CLASSES = 20
"""Up to this many whole numbers, such as grades or ratings, are classes."""
_READ_FROM, _THIN_TAIL, _SCATTERED_FROM = 0.9, 0.02, 5
_SMOOTH_BELOW = 0.5
_LARGEST = 1e30
"""Its square must be finite."""


def quantities(table: str, labels: pa.Array, mark: Mark | None = None) -> pa.Array:
    """Return labels as floats, without units or thousands separators, or refuse them.

    `mark` is the decimal mark that their file leads one to expect.
    """
    if pa.types.is_string(labels.type):
        texts = blanked(labels)
        parsed = parse(texts, mark)
        if (
            row := pc.index(pc.and_(texts.is_valid(), parsed.numbers.is_null()), True).as_py()
        ) >= 0:
            raise InputError(
                f'{table}, row {row}: the label "{labels[row]}" is not a number. If the labels are '
                "classes, pass --task classification"
            )
        if parsed.doubtful:
            cause = "may have a decimal comma or a thousands separator: write 1234.5"
            raise InputError(f'{table}: the label "{parsed.doubtful}" {cause}')
        labels = parsed.numbers
    values = np.asarray(labels.cast(pa.float64(), safe=False), float)
    if (huge := np.abs(values) > _LARGEST).any():
        raise InputError(f"{table}, row {huge.argmax()}: the label is infinite or too large")
    return pa.array(values, from_pandas=True)


def without_codes(values: np.ndarray) -> tuple[np.ndarray, tuple[float, ...]]:
    """Return the numbers with NaN for any code for "unknown", such as −999, and those codes."""
    codes = tuple(code for code in number_codes([values]) if code in values)
    return np.where(np.isin(values, codes), np.nan, values), codes


def are_quantities(labels: pa.Array) -> bool:
    """Whether labels are plainly numbers to predict, and no codes of classes.

    Fractions are. So are whole numbers that are too many to be classes; that are scattered over
    several powers of ten, as prices are; or whose histogram is smooth or has a thin tail.
    """
    known = labels.drop_null()
    if pa.types.is_floating(labels.type):
        return True
    if len(known.unique()) <= MOST_AS_CLASSES:
        return False
    column = column_beside("", "labels", known, len(known))
    values = column.numbers()
    if np.isfinite(values).mean() < _READ_FROM:
        return False
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) > min(len(known) / 2, MOST_CLASSES) or (distinct % 1).any():
        return True
    if np.ptp(distinct) > _SCATTERED_FROM * len(distinct) and distinct[-1] > 10 * distinct[0]:
        return True
    # Classes that are numbered by their frequency have their commonest first, and no gaps.
    ranked = counts.argmax() == 0 and np.ptp(distinct) < len(distinct)
    tail = counts[-max(2, len(counts) // 10) :]
    rare = np.median(tail) < FEWEST_ROWS_A_VALUE or tail.mean() < _THIN_TAIL * counts.max()
    # Neighbouring amounts are about as common as each other, and neighbouring codes need not be.
    smooth = np.diff(counts).var() < _SMOOTH_BELOW * 2 * counts.var()
    return bool((smooth or (rare and tail.mean() < counts.mean() / 2)) and not ranked)
