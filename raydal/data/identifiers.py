"""Detect columns of ids, read the column of domains, and find a row by its id.

Row counters and record numbers must not become features, since a file that is sorted by its labels
would leak the labels through them.
"""

import collections
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.columns import Column, category_keys, name_words
from raydal.data.labels import label_key
from raydal.data.limits import MOST_DOMAINS
from raydal.data.numbers import MISSING_MARKS, blanked
from raydal.errors import InputError

FEWEST_ROWS_TO_JUDGE = 10
FEWEST_SUBJECTS = 20
"""With fewer distinct values, a column such as `ward_id` or `subject` may be a plain category."""
IDS, INDEX = "ids", "an index"
"""The reasons for leaving out a column that identifies rows."""

_IN_ORDER_FROM, _DISTINCT_FROM = 0.9, 0.9
_FEWEST_EXPECTED_REPEATS = 4
_FEWEST_NUMBERS, _UNEVEN_FROM = 20, 0.15
_FIRST_ROWS = 1000
_INDEX_NAME = re.compile(r"(?i)^(index|row|key|unnamed(: ?\d+| 1))$|^__index_level_")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|idx)$)|[a-z]I[Dd]$")
_POSSIBLE_ID_NAME = (
    r"\b(no|nr|num|number|serial|seq|sequence|record|ref|key|mrn|sn)$|[#№]"
    r"|^(patient|subject|case|customer|order|invoice|ticket)$"
)
"""Names such as `record_no`, but also `platelet_number`, which is a measurement."""
_SUBJECT_NAME = (
    r"(^| )(patient|pat|pt|subject|subj|participant|person|individual|respondent|customer|cust"
    r"|client|user|member|student|employee|donor|speaker|author|animal|household|account)"
    r" ?(id|uuid|no|nr|nbr|num|number|code|key|ref|name|#)$"
    r"|^(patient|subject|participant|person|individual|respondent|customer|client|user|student"
    r"|employee|donor|speaker|animal|mrn|pid|uid|usubjid)$"
)
_TIME_NAME = r"^(t|ts|time|time ?stamp|time ?step|step|tick|frame|epoch|seconds?|minute|day)$"


def names_ids(name: str) -> bool:
    """Whether a column's name says that it holds ids, as `store_id` does."""
    return bool(_ID_NAME.search(name))


def names_subjects(name: str) -> bool:
    """Whether a column's name says whom each row is about, as `patient_no` and `user` do."""
    return bool(re.search(_SUBJECT_NAME, name_words(name)))


def names_times(name: str) -> bool:
    """Whether a column of numbers is named like the clock of a series."""
    return bool(re.search(_TIME_NAME, name_words(name)))


def is_index(column: Column) -> bool:
    """Whether a column is named like a pandas or R index, and has distinct names or integers."""
    if not _INDEX_NAME.search(column.name) or column.distinct_share < 1:
        return False
    return not (column.numbers() % 1 > 0).any()


def counts_rows(column: Column) -> bool:
    """Whether a column's numbers are whole, in order, and more distinct than chance allows."""
    values = _whole_numbers(column)
    return values is not None and _in_order(values) and _avoids_repeats(values)


def holds_ids(columns: Sequence[Column]) -> bool:
    """Whether a column of numbers, given for each domain, only identifies the rows.

    A name such as `patient_id` settles it. Otherwise two signs are needed, since a measurement may
    show any one of them: a table may be sorted by its prices, and ranks never repeat.
    """
    first, *others = columns
    called_id, named = names_ids(first.name), first.name_has(_POSSIBLE_ID_NAME)
    of_subjects = names_subjects(first.name)
    start = first.numbers()[:_FIRST_ROWS]
    repeats = 2 * len(np.unique(start)) < np.isfinite(start).sum()
    if repeats and not (named or called_id or of_subjects):
        return False  # This spares a long column of counts or codes all further passes.
    if (values := _whole_numbers(first)) is None:
        return False
    if called_id and first.distinct_share > 0.5:
        return True
    if of_subjects and len(np.unique(values)) >= FEWEST_SUBJECTS:
        return True
    ordered = _in_order(values)
    apart = [other for other in map(_whole_numbers, others) if _is_outside(other, values)]
    if called_id and apart and len(np.unique(values)) >= FEWEST_SUBJECTS:
        return True
    if (named or ordered or apart) and _avoids_repeats(values):
        return True
    # Numbers that were drawn from a larger file, or that repeat with each of a patient's visits.
    continued = any(_continues(other, values) for other in apart if other is not None)
    continued = continued and first.distinct_share > _DISTINCT_FROM
    return ordered and (named or continued) and _is_evenly_spread(values)


def _whole_numbers(column: Column) -> NDArray[np.float64] | None:
    """Return the values that are not missing, or None if they are too few or not all whole."""
    values = column.numbers()
    if (values[:_FIRST_ROWS] > np.floor(values[:_FIRST_ROWS])).any():
        return None
    values = values[np.isfinite(values)]
    return (
        values if len(values) >= FEWEST_ROWS_TO_JUDGE and (values == values.round()).all() else None
    )


def _in_order(values: NDArray[np.float64]) -> bool:
    """Whether nearly all steps from one value to the next go in the same direction."""
    steps = np.diff(values)
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(max(rises, falls) > _IN_ORDER_FROM * (rises + falls))


def _avoids_repeats(values: NDArray[np.float64]) -> bool:
    """Whether values repeat less than random draws this dense would (the birthday problem)."""
    distinct = np.unique(values)
    if len(distinct) < _DISTINCT_FROM * len(values):
        return False
    steps = np.diff(distinct)
    # A counter may go up in tens, and may jump where a new batch starts.
    usual_step = np.median(steps) / np.gcd.reduce(steps.clip(max=2**62).astype(np.int64))
    expected = len(values) / (2 * usual_step)
    return bool(expected >= _FEWEST_EXPECTED_REPEATS + 3 * (len(values) - len(distinct)))


def _is_evenly_spread(values: NDArray[np.float64]) -> bool:
    """Whether many distinct values are about uniformly spread, as measurements seldom are."""
    if len(np.unique(values)) < max(_FEWEST_NUMBERS, len(values) / 10):
        return False
    line = np.linspace(values.min(), values.max(), len(values))
    return bool(np.abs(np.sort(values) - line).max() < _UNEVEN_FROM * np.ptp(values))


def _is_outside(other: NDArray[np.float64] | None, values: NDArray[np.float64]) -> bool:
    return other is not None and bool(other.min() > values.max() or other.max() < values.min())


def _continues(other: NDArray[np.float64], values: NDArray[np.float64]) -> bool:
    """Whether `other` is about as dense as `values`. A change of units would change that."""
    pace = np.ptp(other) / len(other) / (np.ptp(values) / len(values))
    return bool(2 / 3 < pace < 3 / 2)


def domain_names(column: Column) -> pa.Array:
    """Read a column as each row's domain name.

    Spellings that would be one category, such as "Oslo" and "OSLO ", are one domain, which is
    named as its first row spells it. A row without a domain is refused.
    """
    if not column.is_flat:
        raise column.refusal(0, "a domain must be named by one number or one text")
    # In a format with a null of its own, "NA" is a name, such as North America's.
    missing = ("", "nan") if column.has_nulls else MISSING_MARKS
    spellings = blanked(column.distinct.dictionary, missing)
    if spellings.null_count:
        row = pc.index(spellings.is_null().take(column.distinct.indices), True).as_py()
        cell = str(column.cells[row].as_py() or "").strip()
        cause = f' ("{cell}" marks a missing value)' if cell else ""
        raise column.refusal(row, f"the domain is missing{cause}: name it, or remove the row")
    keys = category_keys(spellings)
    if (count := len(keys.unique())) > MOST_DOMAINS:
        raise InputError(
            f'{column.table}, column "{column.name}" has {count:,} domains: raydal reads up to '
            f"{MOST_DOMAINS}. For dates pass --time, and for people or other small units --group"
        )
    return spellings.take(pc.index_in(keys, keys)).take(column.distinct.indices)


def other_spellings(column: Column, names: pa.Array) -> list[str]:
    """Return the first two spellings in a column that `domain_names` gave one of these `names`."""
    known = names.unique()
    for spelling in pc.utf8_trim_whitespace(column.distinct.dictionary).to_pylist():
        if (row := pc.index(known, spelling).as_py()) < 0:
            row = pc.index_in(category_keys(pa.array([spelling])), category_keys(known))[0].as_py()
            return [] if row is None else [known[row].as_py(), spelling]
    return []


def row_ids(ids: pa.Array | pa.ChunkedArray | None, rows: int) -> pa.Array:
    """Return a unique id for each row: its own, or 0, 1, 2 … if the table has none.

    A row whose id is missing or repeated is called "row 7", which cannot be mistaken for an id.
    """
    if ids is None:
        return pa.array(np.arange(rows))
    if not ids.null_count and len(ids.unique()) == rows:
        return pa.chunked_array(ids).combine_chunks()
    counts = collections.Counter(own := ids.cast(pa.string()).to_pylist())
    return pa.array(id if id and counts[id] == 1 else f"row {n}" for n, id in enumerate(own))


class RowIds:
    """An index of rows by id, which tolerates a spreadsheet's changes, such as 007 to 7."""

    def __init__(self, ids: pa.Array | None, rows: int) -> None:
        self.texts = [str(each).strip() for each in row_ids(ids, rows).to_pylist()]
        self._exact = {text: row for row, text in enumerate(self.texts)}
        self._near: dict[object, list[int]] = collections.defaultdict(list)

    def find(self, given: object) -> int | None:
        """Return the index of the row with the `given` id, or None unless exactly one has it."""
        text = "" if given is None else str(given).strip()
        for spelling in (text, text.removeprefix("'")):
            if spelling in self._exact:
                return self._exact[spelling]
        if not self._near:
            for row, each in enumerate(self.texts):
                self._near[label_key(each)].append(row)
        rows = self._near.get(label_key(text), [])
        return rows[0] if len(rows) == 1 else None
