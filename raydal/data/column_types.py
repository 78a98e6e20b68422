"""Infer a column's type from its cells in all domains together.

A column's name is used as a hint, but never decides alone: the cells must agree with it.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.calendar import common_zone
from raydal.data.columns import UNSPACED, Column, all_match
from raydal.data.dates import DAY, Tense, date_codes, in_century, latest_short_year, years
from raydal.data.identifiers import FEWEST_ROWS_TO_JUDGE, IDS, INDEX, holds_ids, is_index
from raydal.data.limits import FEWEST_ROWS_A_VALUE, MOST_CATEGORIES, check_count
from raydal.data.numbers import SHORTENED, OneColon, number_codes, one_colon_of
from raydal.data.roles import DROPPED, Kind, StoredType
from raydal.errors import InputError

Inferred = tuple[Kind, str]
"""A column's kind, and the reason if that is "unused"."""

_OPTIONS: dict[str, Inferred] = {"drop": ("unused", DROPPED), "categorical": ("category", "")}
_MOST_NUMBERED_LEVELS = 20
"""The most distinct values of a category whose values look like numbers or durations."""
_RAREST_WORDS = 0.05
"""The fraction of words among a few distinct numbers from which the column is a category."""
_READ_FROM = 0.9
"""The fraction of cells that must parse as durations, lists or day numbers to give that type."""
_SHORTEST_VECTOR = 8
_RECENT_YEARS = (1990, 2050)
_CODE = r"^[\w.-]*(\pL[\w.-]*\d|\d[\w.-]*\pL)[\w.-]*$"
_TYPING_ERROR = r"^\d|^[oOlI]"
_HOUR_AND_MINUTE = r"^([01]\d|2[0-4])[0-5]\d$"
_WORD = rf"[{UNSPACED}]|[^\s{UNSPACED}]+"
"""The regular expression for counting words. In scripts without spaces, each character is one."""

_EVENT = (
    "start|end|event|visit|born|created|updated|modified|logged|recorded|admitted|discharged"
    "|opened|closed|started|ended|posted|issued|joined|registered"
)
_DATE_NAME = r"\b(\w*(?<!up)(?<!i)date|date\w*|dob|\w*datum|fecha)\b"
_POSSIBLE_DATE_NAME = rf"^(({_EVENT}) )?(day|time|when)$|^({_EVENT})$|\b(at|on|dt|ts|time ?stamp)$"
"""Names such as `created_at`, but also `time`, which may count seconds."""
_AMOUNT_NAME = r"\b(at|on|to|per|since|until|before|after|from|by) "
"""Names that hold a date's word but mean an amount, such as "salary at start date"."""
_DURATION_NAME = r"\b(duration|elapsed|length|runtime|wait\w*|delay|spent|taken)\b"


def column_type(
    columns: Sequence[Column], option: str | None, *, final: bool = False
) -> StoredType:
    """Infer one column's type, with everything that is needed to read its cells.

    `columns` holds the column in each domain, and `option` is the one of `OVERRIDES` that names it,
    if any. Unless `final`, ambiguous dates stay dates, since another domain may show their order.
    """
    name, filled = columns[0].name, [column for column in columns if not _is_empty(column)]
    kind, why = _OPTIONS.get(option or "") or infer_type(columns, keep=bool(option))
    type = StoredType(name=name, kind=kind, detail=why, forced=bool(option) and kind != "unused")
    if kind == "number":
        type = _number_type(type, filled)
    elif kind == "date":
        type = date_type(type, filled, final=final)
    if option == "keep" and type.kind == "unused":
        raise InputError(f'--keep cannot keep "{name}", which is left out as {type.detail}')
    if kind == "category":
        for each in columns:
            check_count(f'column "{each.name}"', len(each.counts), MOST_CATEGORIES, "categories")
    return type


def _number_type(type: StoredType, columns: Sequence[Column]) -> StoredType:
    """Complete a number's `type` with its list length, duration format or missing-value codes."""
    if length := _list_length(columns[0]):
        return type.model_copy(update={"length": length})
    if one_colon := _durations(columns):
        return type.model_copy(update={"one_colon": one_colon})
    codes = () if type.forced else number_codes([column.numbers() for column in columns])
    return type.model_copy(update={"missing_codes": codes})


def date_type(type: StoredType, columns: Sequence[Column], *, final: bool) -> StoredType:
    """Complete a date's `type` with its order, century, time zone and missing-value codes."""
    shown = {column.shown_order for column in columns} - {None}
    usual = shown.pop() if len(shown) == 1 else None
    orders = [column.date_order(usual) for column in columns]
    if final and not all(orders):
        why = "dates whose day and month cannot be told apart"
        return StoredType(name=type.name, kind="unused", detail=why)
    stamps = [
        c.dates[order or next(iter(c.dates))] for c, order in zip(columns, orders, strict=True)
    ]
    latest_year = latest_short_year(stamps, _tense(columns[0]))
    stamps = [in_century(each, latest_year) for each in stamps]
    named = [zone for column in columns if (zone := getattr(column.cells.type, "tz", None))]
    found = {"date_order": usual, "latest_year": latest_year, "zone": common_zone(stamps, named)}
    codes = () if type.forced else date_codes([each.seconds for each in stamps])
    return type.model_copy(update=found | {"missing_codes": codes})


def _tense(column: Column) -> Tense:
    if column.name_has(r"birth|\b(born|dob)\b"):
        return "past"
    return "future" if column.name_has(r"expir|matur|\b(due|until)\b") else "any"


def infer_type(columns: Sequence[Column], *, keep: bool = False) -> Inferred:
    """Infer a column's kind. `columns` holds the column in each domain, the source's first.

    With `keep`, the column is never taken for ids or an index, nor its numbers for dates.
    """
    first = columns[0]
    if _is_empty(first):
        return "unused", "empty"
    columns = [column for column in columns if not _is_empty(column)]
    if _list_length(first):
        return "number", ""
    if not all(column.is_flat for column in columns):
        return "unused", "neither numbers nor text"
    if not keep and is_index(first):
        return "unused", INDEX
    if _durations(columns):
        return "number", ""
    if first.plain_numbers is None and _holds_only_words(first.sample):
        return _kind_of_words(columns, keep)
    if any(_spells_dates(column) for column in columns):
        dated = all(_date_share(column) > 0.5 for column in columns)
        return ("date", "") if dated else ("unused", "dates in one domain but not in another")
    if not keep and all(map(_counts_days, columns)):
        return "date", ""
    if not _are_numbers(columns):
        return _kind_of_words(columns, keep)
    if not keep and holds_ids(columns):
        return "unused", IDS
    return _kind_of_words(columns, keep) if _are_codes(columns) else ("number", "")


def _is_empty(column: Column) -> bool:
    if not column.is_flat:
        return bool(column.cells.null_count == len(column.cells))
    if (values := column.plain_numbers) is not None:
        return bool(np.isnan(values[0]) and np.isnan(values).all())
    return not len(column.counts)


def _read_share(column: Column, values: NDArray[np.float64]) -> float:
    """Return the fraction of the filled cells that were parsed, so that `values` is not NaN."""
    read = int(np.count_nonzero(~np.isnan(values)))
    return read / max(1, read + len(column.unread(values)))


def _list_length(column: Column) -> int:
    """Return the number of values in each cell, or 0 unless the cells are lists of numbers."""
    item = getattr(column.cells.type, "value_type", None)
    if item is not None and (pa.types.is_floating(item) or pa.types.is_integer(item)):
        return int(pc.max(pc.list_value_length(column.cells)).as_py() or 0)
    if not column.is_string or column.plain_numbers is not None:
        return 0
    if not pc.match_substring_regex((few := column.sample).texts, r"[\])}]$").true_count:
        return 0
    if all_match(few.texts, SHORTENED):
        raise column.refusal(
            pc.index(column.cells.is_valid(), True).as_py(),
            'the array was saved with "..." for most of its numbers: save lists, or use Parquet',
        )
    lengths = pc.list_value_length(few.lists).cast(pa.float64()).to_numpy()
    sizes, counts = np.unique(lengths[~np.isnan(lengths)], return_counts=True)
    if not len(sizes):
        return 0
    # Short lists of several lengths are sets of codes. Among long ones, an odd cell is a fault.
    length, share = int(sizes[counts.argmax()]), counts.max() / few.counts.sum()
    return length if share >= (_READ_FROM if length >= _SHORTEST_VECTOR else 1) else 0


def _durations(columns: Sequence[Column]) -> OneColon | None:
    """Return the durations' format, or None if the cells are times of day or anything else."""
    typed = any(pa.types.is_duration(column.cells.type) for column in columns)
    spelled = [column for column in columns if column.plain_numbers is None]
    if not spelled:
        return "h:mm" if typed else None
    if any(_read_share(c.sample, c.sample.durations("h:mm")) < _READ_FROM for c in spelled):
        return None
    texts = pa.concat_arrays([column.texts for column in spelled])
    # Beside bare numbers, nothing says which unit those are in.
    if not typed and (len(spelled) < len(columns) or not _are_plainly_durations(spelled, texts)):
        return None
    longest = max(np.fmax.reduce(column.durations("h:mm")) for column in spelled)
    times_of_day = longest <= DAY and all(_date_share(column) >= _READ_FROM for column in spelled)
    if times_of_day and not (typed or columns[0].name_has(_DURATION_NAME)):
        return None
    return one_colon_of(texts)


def _are_plainly_durations(columns: Sequence[Column], texts: pa.Array) -> bool:
    """Whether text that parses as durations has no likelier meaning.

    "45 min" throughout is a number with a unit, "46m" may be metres, and a few values such as "1w"
    and "2w" are categories.
    """
    if pc.match_substring_regex(texts, r":\d\d:").true_count:
        return True
    with_unit = all(_read_share(column, column.numbers()) > _READ_FROM for column in columns)
    levels = len(columns[0].counts) <= _MOST_NUMBERED_LEVELS and columns[0].distinct_share <= 0.5
    return not (with_unit or levels or all_match(texts, r"^[\d.]+[dms]$"))


def _holds_only_words(column: Column) -> bool:
    values, dates = column.numbers(), (each.seconds for each in column.dates.values())
    return bool(len(column.unread(values)) and np.isnan([values, *dates]).all())


def _date_share(column: Column) -> float:
    return _read_share(column, next(iter(column.dates.values())).seconds)


def _spells_dates(column: Column) -> bool:
    if column.plain_numbers is not None:
        return False
    return next(iter(column.dates.values())).spelled and _date_share(column) > 0.5


def _counts_days(column: Column) -> bool:
    """Whether bare numbers are dates, which needs a date's name and plausible years."""
    plainly = column.name_has(_DATE_NAME)
    if not (plainly or column.name_has(_POSSIBLE_DATE_NAME)):
        return False
    if column.name_has(_AMOUNT_NAME) or _date_share(column) < _READ_FROM:
        return False
    found = years(next(iter(column.dates.values())).seconds)
    return plainly or bool(_RECENT_YEARS[0] <= found.min() and found.max() <= _RECENT_YEARS[1])


def _are_numbers(columns: Sequence[Column]) -> bool:
    """Whether the cells are numbers. A few typing errors are allowed here, and refused later."""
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
    """Whether numbers are categories: declared so, zero-padded, or one value among missing ones."""
    first, values = columns[0], columns[0].numbers()
    head = first.cells[:1000].combine_chunks().cast(pa.string())
    if first.categorical and pc.match_substring_regex(head, r"\d").true_count:
        return True
    if pc.match_substring_regex(head, r"^0\d\d+$").true_count:
        return not all_match(head, _HOUR_AND_MINUTE)
    if not np.isnan(values.sum()):
        return False
    # Imputing the median would give every row the column's only value.
    return len(np.unique(np.concatenate([column.numbers() for column in columns]))) == 2


def _kind_of_words(columns: Sequence[Column], keep: bool) -> Inferred:
    """Tell categories, free text and ids apart, by the numbers of distinct cells and words."""
    first = columns[0]
    if len(first.cells) < FEWEST_ROWS_TO_JUDGE:
        return "category", ""
    texts = first.texts[:1000].drop_null()
    words = pc.mean(pc.count_substring_regex(texts, _WORD)).as_py() or 0
    if first.distinct_share <= 0.5:
        # Sentences that each come two or three times are too rare to be categories.
        rare = first.counts[first.counts < FEWEST_ROWS_A_VALUE].sum() > first.counts.sum() / 2
        return ("text", "") if rare and words >= 3 else ("category", "")
    if words >= 2:
        if all_match(texts, r"^\W?[\d.,]+ \S+$"):
            return "unused", "numbers in several units"
        return "text", ""
    return ("category", "") if keep or first.distinct_share < 0.95 else ("unused", IDS)
