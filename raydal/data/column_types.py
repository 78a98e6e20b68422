"""Infer a column's type from its cells in all domains together."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydal.data.columns import Column, all_match
from raydal.data.limits import MOST_CATEGORIES, check_count
from raydal.data.numbers import blanked
from raydal.data.roles import Kind, StoredType
from raydal.data.words import WORD
from raydal.errors import InputError

Verdict = tuple[Kind, str]
"""A kind, and why the column is unused if it is."""

_OPTIONS: dict[str, Verdict] = {"drop": ("unused", "--drop"), "categorical": ("category", "")}
_FEWEST_ROWS_TO_JUDGE = 10
_MOST_NUMBERED_LEVELS = 20
_RAREST_WORDS = 0.05
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|idx)$)|[a-z]I[Dd]$")
_INDEX_NAME = re.compile(r"(?i)^(index|row|key|unnamed(: ?\d+| 1))$|^__index_level_")
_CODE = r"^[\w.-]*(\pL[\w.-]*\d|\d[\w.-]*\pL)[\w.-]*$"
_TYPING_ERROR = r"^\d|^[oOlI]"
_HOUR_AND_MINUTE = r"^([01]\d|2[0-4])[0-5]\d$"


def column_type(
    columns: Sequence[Column], option: str | None, *, final: bool = False
) -> StoredType:
    """The type of one column, from its cells in each domain and the `option` that names it.

    Until the type is `final`, more domains may come that settle it.
    """
    kind, why = _OPTIONS.get(option or "") or infer_type(columns, keep=bool(option))
    shown = {next(iter(c.dates)) for c in columns if kind == "date" and len(c.dates) == 1}
    order = shown.pop() if len(shown) == 1 else None
    if final and kind == "date" and not all(column.date_order(order) for column in columns):
        kind, why = "unused", "dates whose day and month cannot be told apart"
    if option == "keep" and kind == "unused":
        raise InputError(f'--keep cannot keep "{columns[0].name}", which is left out as {why}')
    for column in columns if kind == "category" else ():
        check_count(f'column "{column.name}"', len(column.counts), MOST_CATEGORIES, "categories")
    forced = option is not None and kind != "unused"
    return StoredType(name=columns[0].name, kind=kind, detail=why, forced=forced, date_order=order)


def infer_type(columns: Sequence[Column], *, keep: bool = False) -> Verdict:
    """`columns` are one column in each domain, the source's first. With `keep`, none is ids."""
    first, kind = columns[0], columns[0].cells.type
    if pa.types.is_nested(kind) or pa.types.is_binary(kind):
        item = getattr(kind, "value_type", kind)
        numeric = pa.types.is_floating(item) or pa.types.is_integer(item)
        return ("number", "") if numeric else ("unused", "neither numbers nor text")
    if _is_empty(first):
        return "unused", "empty"
    columns = [column for column in columns if not _is_empty(column)]
    if not keep and _is_index(first):
        return "unused", "an index"
    if first.plain_numbers is None and _holds_only_words(first.sample()):
        return _kind_of_words(columns, keep)
    if any(dated := list(map(_holds_dates, columns))):
        return ("date", "") if all(dated) else ("unused", "dates in one domain but not in another")
    if not _are_numbers(columns):
        return _kind_of_words(columns, keep)
    if not keep and _are_ids(first):
        return "unused", "ids"
    return _kind_of_words(columns, keep) if _are_codes(columns) else ("number", "")


def counts_rows(column: Column) -> bool:
    """Whether the values rise by 1 a row. They would leak the labels of a sorted file."""
    values = column.plain_numbers if column.mark != "," else column.numbers()
    if values is None or len(values) < _FEWEST_ROWS_TO_JUDGE or values[1] - values[0] != 1:
        return False
    return bool(values[0] % 1 == 0 and (np.diff(values) == 1).all())


def _is_empty(column: Column) -> bool:
    if (values := column.plain_numbers) is not None:
        return bool(np.isnan(values[0]) and np.isnan(values).all())
    return not len(column.counts)


def _distinct_share(column: Column) -> float:
    return float(len(column.counts) / column.counts.sum())


def _holds_only_words(column: Column) -> bool:
    values = column.numbers()
    return bool(len(column.unread(values)) and np.isnan([values, *column.dates.values()]).all())


def _holds_dates(column: Column) -> bool:
    if column.plain_numbers is not None:
        return False
    seconds = next(iter(column.dates.values()))
    return bool((~np.isnan(seconds)).sum() > len(column.unread(seconds)))


def _is_index(column: Column) -> bool:
    """Whether it is named as pandas and R name theirs, and holds distinct names or integers."""
    if not _INDEX_NAME.search(column.name) or _distinct_share(column) < 1:
        return False
    return not (column.numbers() % 1 > 0).any()


def _are_ids(column: Column) -> bool:
    if _ID_NAME.search(column.name) and len(column.cells) >= _FEWEST_ROWS_TO_JUDGE:
        return not (column.numbers() % 1 > 0).any() and _distinct_share(column) > 0.5
    return counts_rows(column)


def _are_numbers(columns: Sequence[Column]) -> bool:
    """Whether the cells are numbers, if perhaps with typing errors, which are then refused."""
    if all(column.plain_numbers is not None for column in columns):
        return True
    values = [column.numbers() for column in columns]
    unread = [column.unread(each) for column, each in zip(columns, values, strict=True)]
    keys = pa.concat_arrays([column.categories.dictionary for column in columns]).unique()
    if not pc.match_substring_regex(keys, r"\d").true_count:
        return all_match(keys, "^(yes|no|true|false)$")
    words = pa.concat_arrays(
        [c.distinct.take(rows).dictionary_decode() for c, rows in zip(columns, unread, strict=True)]
    )
    numbers = np.concatenate(values)
    numbers = numbers[~np.isnan(numbers)]
    share = len(words) / (len(words) + len(numbers))
    if not share or (not len(unread[0]) and any(np.isnan(each).all() for each in values)):
        return True
    if share > 0.5:
        return False
    # Such as 401, 250.1 and V54. Measurements are not codes, and nor is a lone 4O.
    measured = (numbers % 1).any() and len(np.unique(numbers)) > 0.9 * len(numbers)
    mistyped = len(words) == 1 and all_match(words, _TYPING_ERROR)
    if all_match(words, _CODE) and not (measured or mistyped):
        return False
    # Such as 2, 3 and "more".
    recurring = pc.min(words.value_counts().field(1)).as_py() > 1
    return not (recurring and share >= _RAREST_WORDS and len(keys) <= _MOST_NUMBERED_LEVELS)


def _are_codes(columns: Sequence[Column]) -> bool:
    """Whether numbers are categories: declared so, padded with zeros, or a tick among gaps."""
    first, values = columns[0], columns[0].numbers()
    head = first.cells[:1000].combine_chunks().cast(pa.string())
    if first.categorical and pc.match_substring_regex(head, r"\d").true_count:
        return True
    if pc.match_substring_regex(head, r"^0\d\d+$").true_count:
        return not all_match(head, _HOUR_AND_MINUTE)
    if not np.isnan(values.sum()):
        return False
    # Imputing the median would fill every gap with the tick.
    return len(np.unique(np.concatenate([column.numbers() for column in columns]))) == 2


def _kind_of_words(columns: Sequence[Column], keep: bool) -> Verdict:
    first = columns[0]
    if len(first.cells) < _FEWEST_ROWS_TO_JUDGE or (share := _distinct_share(first)) <= 0.5:
        return "category", ""
    texts = blanked(first.distinct.dictionary[:1000]).drop_null()
    if pc.mean(pc.count_substring_regex(texts, WORD)).as_py() >= 2:
        if all_match(texts, r"^\W?[\d.,]+ \S+$"):
            return "unused", "numbers in several units"
        return "text", ""
    return ("category", "") if keep or share < 0.95 else ("unused", "ids")
