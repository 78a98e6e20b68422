"""Tell labels that are quantities from classes, and read them as numbers."""

import numpy as np
import pyarrow as pa

from raydal.data.columns import column_beside
from raydal.data.limits import FEWEST_ROWS_A_VALUE, MOST_CLASSES
from raydal.errors import InputError

_MOST_AS_CLASSES = 20
"""Up to this many whole numbers, such as grades or ratings, are classes."""
_READ_FROM, _THIN_TAIL = 0.9, 0.02
_LARGEST = 1e30
"""Its square must be finite."""


def quantities(table: str, labels: pa.Array) -> pa.Array:
    """Return labels as floats, without units or thousands separators, or refuse them."""
    column = column_beside(table, "labels", labels, len(labels))
    values = (
        labels.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not column.is_string
        else column.numbers()
    )
    if column.is_string and len(unread := column.unread(values)):
        cause = f'the label "{labels[unread[0]]}" is not a number'
        raise InputError(
            f"{table}, row {unread[0]}: {cause}. If the labels are classes, pass --task "
            "classification"
        )
    if column.is_string and column.parsed.doubtful:
        cause = "may have a decimal comma or a thousands separator: write 1234.5"
        raise InputError(f'{table}: the label "{column.parsed.doubtful}" {cause}')
    if (huge := np.abs(values) > _LARGEST).any():
        raise InputError(f"{table}, row {huge.argmax()}: the label is infinite or too large")
    return pa.array(values, pa.float64(), from_pandas=True)


def are_quantities(labels: pa.Array) -> bool:
    """Whether labels are plainly numbers to predict, and no codes of classes.

    Fractions are. So are whole numbers that are too many to be classes, or that thin out into a
    tail of rare values, as counts and ages do.
    """
    known = labels.drop_null()
    if pa.types.is_floating(labels.type):
        return True
    if len(known.unique()) <= _MOST_AS_CLASSES:
        return False
    column = column_beside("", "labels", known, len(known))
    values = column.numbers()
    if np.isfinite(values).mean() < _READ_FROM:
        return False
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) > min(len(known) / 2, MOST_CLASSES) or (distinct % 1).any():
        return True
    # Classes that are numbered by their frequency have their commonest first, and no gaps.
    ranked = counts.argmax() == 0 and np.ptp(distinct) < len(distinct)
    tail = counts[-max(2, len(counts) // 10) :]
    rare = np.median(tail) < FEWEST_ROWS_A_VALUE or tail.mean() < _THIN_TAIL * counts.max()
    return bool(rare and tail.mean() < counts.mean() / 2 and not ranked)
