"""Tell labels that are quantities from classes, and read them as numbers."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydal.data.columns import column_beside
from raydal.data.limits import FEWEST_ROWS_A_VALUE, MOST_CLASSES
from raydal.data.numbers import Mark, blanked, number_codes, parse
from raydal.data.rows import Rows
from raydal.errors import InputError, listed

MOST_AS_CLASSES = 20
"""Up to this many whole numbers, such as grades or ratings, are classes."""
_READ_FROM, _THIN_TAIL, _SCATTERED_FROM = 0.9, 0.02, 5
_SMOOTH_BELOW = 0.5
_SLIP_FROM, _ROWS_A_SLIP, _FEWEST_TO_JUDGE = 30, 1000, 10
_LARGEST = 1e30
"""Its square must be finite."""


def quantities(table: str, labels: pa.Array, mark: Mark | None = None) -> pa.Array:
    """Return labels as floats, without units or thousands separators, or refuse them.

    `mark` is the decimal mark that their file leads one to expect.
    """
    if pa.types.is_string(labels.type):
        texts = _bare(blanked(labels))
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


def _bare(texts: pa.Array) -> pa.Array:
    """The texts without a word that stands at the same end of all, such as kg, K or USD."""
    for pattern in (r"\s*(?P<unit>\pL[\pL/²³]*)$", r"^(?P<unit>[A-Z]{3})\s+"):
        units = pc.extract_regex(texts.drop_null(), pattern)
        if len(units) and not units.null_count and len(units.field(0).unique()) == 1:
            return pc.replace_substring_regex(texts, pattern, "")
    return texts


def slips(values: np.ndarray) -> np.ndarray:
    """Return the rows of the few labels that lie so far from all others that they seem mistyped."""
    known = np.sort(values[~np.isnan(values)])
    few = 1 + len(known) // _ROWS_A_SLIP
    if len(np.unique(inner := known[few:-few])) < _FEWEST_TO_JUDGE:
        return np.empty(0, int)
    reach = _SLIP_FROM * np.ptp(inner)
    return np.flatnonzero((values < inner[0] - reach) | (values > inner[-1] + reach))


def with_numbers(rows: Rows) -> Rows:
    """Return the rows with their labels as numbers, and with notes on how those were read."""
    assert rows.labels is not None
    numbers = quantities(rows.name, rows.labels, rows.layout.mark if rows.layout else None)
    if pa.types.is_string(rows.labels.type) and len(numbers.drop_null()):
        median = np.nanmedian(np.asarray(numbers, float))
        rows = rows.noted(f"its labels are read as numbers with a median of {median:,.6g}")
    values, codes = without_codes(np.asarray(numbers, float))
    if codes:
        rows = rows.noted(
            f"the label {' and '.join(f'{c:g}' for c in codes)} is read as a missing label"
        )
    if len(odd := slips(values)):
        rows = rows.noted(
            f"the labels of the rows {listed(odd.tolist())} (counted from 0) lie over {_SLIP_FROM} "
            "times the range of the others away from them. They seem mistyped, and are left out of "
            "the models and of all figures"
        )
        values[odd] = np.nan
    return replace(rows, labels=pa.array(values, from_pandas=True))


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
    known = _bare(known) if pa.types.is_string(known.type) else known
    values = column_beside("", "labels", known, len(known)).numbers()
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
