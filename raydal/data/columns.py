"""`Column`: one column's raw cells, and their readings as numbers, categories, dates or lists."""

import contextlib
import functools
import numbers
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.dates import (
    DAY,
    ORDERS,
    Order,
    Stamps,
    from_arrow,
    from_numbers,
    has_future,
    parse_dates,
)
from raydal.data.numbers import (
    MISSING_MARKS,
    Mark,
    OneColon,
    Parsed,
    blanked,
    normalised,
    parse,
    parse_durations,
    parse_lists,
)
from raydal.errors import InputError

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""A regular expression's character class: the scripts that have no spaces between words. It is part
of the definition of the stemmer "graphemes", which stored models refer to by name."""
INTEGER = r"^(0|-?[1-9]\d*)$"

_SAMPLE_CELLS = 5000
_FEWEST_DATES_FOR_YEAR_FIRST = 20


def category_keys(cells: pa.Array) -> pa.Array:
    """Normalise text for comparison as categories: lower case, single spaces, and 3.0 as 3."""
    folded = pc.utf8_lower(normalised(cells, "NFKC"))
    spaced = pc.replace_substring_regex(folded, r"\s+", " ")
    return pc.replace_substring_regex(spaced, r"^(-?\d+)\.0+$", r"\1")


def _categories(cells: pa.Array) -> pa.DictionaryArray:
    return category_keys(blanked(cells, MISSING_MARKS)).dictionary_encode()


@functools.lru_cache(maxsize=4096)
def _category_of(cell: str | None) -> pa.DictionaryArray:
    """Cache the category of one cell, since Arrow compiles its patterns anew at every call."""
    return _categories(pa.array([cell], pa.string()))


def name_words(name: str) -> str:
    """Return the words of a column's name, in lower case and with single spaces."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return " ".join(re.findall(r"[^\W\d_]+|[#№]", spaced))


def all_match(cells: pa.Array, pattern: str) -> bool:
    """Whether all `cells` that are not null match a regular expression. False if all are null."""
    return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


@dataclass(frozen=True)
class Column:
    """One column's raw cells. Each reading of them is computed when needed, and cached."""

    name: str
    cells: pa.ChunkedArray
    table: str
    """The name of the column's table, for messages."""
    place: Callable[[int], str]
    """Describes a row for a message, such as "line 14"."""
    mark: Mark | None = None
    """The table's usual decimal mark."""
    has_nulls: bool = False
    """Whether the file format has a null of its own, so that the text "NA" may be a label."""
    categorical: bool = False
    """Whether the data frame declares the column to be categorical."""

    @property
    def is_string(self) -> bool:
        return bool(self.cells.type == pa.string())

    @property
    def is_date(self) -> bool:
        return pa.types.is_temporal(self.cells.type) and not pa.types.is_duration(self.cells.type)

    @property
    def is_flat(self) -> bool:
        """Whether each cell is one number, date or text, rather than a list or bytes."""
        return not (pa.types.is_nested(self.cells.type) or pa.types.is_binary(self.cells.type))

    def name_has(self, pattern: str) -> bool:
        """Search the name's words for a `pattern`. The words of `visitDate2` are "visit date"."""
        return bool(re.search(pattern, name_words(self.name)))

    def where(self, row: int) -> str:
        return f"{self.table}, {self.place(row)}"

    def refusal(self, row: int, cause: str) -> InputError:
        """Make an error that names the table, the row and this column."""
        return InputError(f'{self.where(row)}, column "{self.name}": {cause}')

    def row_of(self, text: str) -> int:
        """Return the first row whose trimmed cell is `text`."""
        return int(pc.index(blanked(self.cells), text).as_py())

    @functools.cached_property
    def distinct(self) -> pa.DictionaryArray:
        """The cells as dictionary-encoded text, so that each distinct cell is parsed once."""
        text = self.cells.cast(pa.string())
        return text.dictionary_encode(null_encoding="encode").combine_chunks()

    @functools.cached_property
    def counts(self) -> NDArray[np.int64]:
        """How often each distinct cell occurs, leaving out missing values."""
        filled = (
            blanked(self.distinct.dictionary, MISSING_MARKS)
            .is_valid()
            .to_numpy(zero_copy_only=False)
        )
        return np.asarray(np.bincount(self.distinct.indices.to_numpy())[filled])

    @property
    def distinct_share(self) -> float:
        """The number of distinct cells over the number of cells, leaving out missing values."""
        return float(len(self.counts) / self.counts.sum())

    @functools.cached_property
    def texts(self) -> pa.Array:
        """The distinct cells, trimmed, with null for any text that marks a missing number."""
        return blanked(self.distinct.dictionary)

    @functools.cached_property
    def sample(self) -> "Column":
        """Evenly spaced cells of a long column, for checks that would be slow on all of them."""
        step = len(self.cells) // _SAMPLE_CELLS
        if step < 2:
            return self
        return replace(self, cells=self.cells.take(np.arange(0, len(self.cells), step)))

    @functools.cached_property
    def categories(self) -> pa.DictionaryArray:
        """The cells' `category_keys`, encoded in order of first appearance. Null if missing."""
        if len(self.cells) == 1 and self.is_string:
            return _category_of(self.cells[0].as_py())
        return _categories(self.distinct.dictionary).take(self.distinct.indices)

    @functools.cached_property
    def plain_numbers(self) -> NDArray[np.float64] | None:
        """The cells as floats if Arrow can cast them all, which is fast, and otherwise None."""
        cells = self.cells
        if pa.types.is_duration(cells.type):
            return np.asarray(cells.to_numpy() / np.timedelta64(1, "s"))
        if not (self.is_string and self.mark == ","):
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                cells[:100].cast(pa.float64(), safe=False)  # A long cast is slow to fail.
                return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy())
        return None

    @functools.cached_property
    def parsed(self) -> Parsed:
        """The distinct cells, parsed as numbers with any separators and unit."""
        return parse(self.texts, self.mark if self.is_string else ".")

    def numbers(self, parsed: Parsed | None = None) -> NDArray[np.float64]:
        """Return the cells as floats, with NaN for a cell that is missing or is not a number."""
        if self.plain_numbers is not None:
            return self.plain_numbers
        numbers = (parsed or self.parsed).numbers.take(self.distinct.indices)
        return np.asarray(numbers.to_numpy(zero_copy_only=False))

    def unread(self, values: NDArray[np.float64]) -> NDArray[np.int64]:
        """Return the rows that failed to parse: their cells are filled, but `values` is NaN."""
        if values is self.plain_numbers or self.is_date:
            return np.empty(0, np.int64)
        filled = self.texts.is_valid().take(self.distinct.indices)
        return np.flatnonzero(filled.to_numpy(zero_copy_only=False) & np.isnan(values))

    def durations(self, one_colon: OneColon) -> NDArray[np.float64]:
        """Return the cells as seconds, with NaN for a cell that is missing or is not a duration."""
        if self.plain_numbers is not None:
            return self.plain_numbers
        zero = pc.replace_substring_regex(self.texts, "^0$", "0s")
        return parse_durations(zero, one_colon)[self.distinct.indices.to_numpy()]

    @functools.cached_property
    def dates(self) -> dict[Order, Stamps]:
        """The cells as dates, under each order of day, month and year that parses the most."""
        if self.is_date:
            return dict.fromkeys(ORDERS, from_arrow(self.cells))
        if self.plain_numbers is not None:
            return dict.fromkeys(ORDERS, from_numbers(self.plain_numbers))
        rows = self.distinct.indices.to_numpy()
        found = {order: each.take(rows) for order, each in parse_dates(self.texts).items()}
        unread = {order: np.isnan(each.seconds).sum() for order, each in found.items()}
        return {order: found[order] for order in found if unread[order] == min(unread.values())}

    @functools.cached_property
    def shown_order(self) -> Order | None:
        """The order of day, month and year, if the cells show it.

        Most dates such as 24/01/31 also parse with the year first. That rare order is chosen only
        if no other order parses as many cells, or if it alone keeps the dates out of the future.
        """
        usual = [order for order in self.dates if order != "year first"]
        rare = self.dates.get("year first")
        if rare and not usual:
            return "year first"
        many = rare and rare.short_years.any() and len(self.texts) >= _FEWEST_DATES_FOR_YEAR_FIRST
        if rare and many and not has_future(rare) and has_future(self.dates[usual[0]]):
            return "year first"
        return usual[0] if len(usual) == 1 else None

    def date_order(self, usual: Order | None) -> Order | None:
        """Choose an order of day, month and year, or return None if the dates are ambiguous.

        The `usual` order is preferred if it fits, then the `shown_order`. Any order will do if all
        give the same dates.
        """
        if usual in self.dates:
            return usual
        (order, first), *others = self.dates.items()
        alike = all(np.array_equal(first.seconds, o.seconds, equal_nan=True) for _, o in others)
        return self.shown_order or (order if alike else None)

    def names(self, *, as_text: bool = False) -> pa.Array:
        """Return the cells as ids or groups: integers if all of them are, unless `as_text`."""
        if not (self.is_string or as_text):
            return self.cells.combine_chunks()
        cells = blanked(self.cells.combine_chunks(), ("",))
        return cells if as_text else as_integers(cells)

    @functools.cached_property
    def lists(self) -> pa.ChunkedArray:
        """The cells as lists of numbers, with null for any other cell."""
        if pa.types.is_nested(self.cells.type):
            return self.cells
        return pa.chunked_array([parse_lists(self.texts).take(self.distinct.indices)])

    def unnested(self, length: int) -> Iterator["Column"]:
        """Split a column of equally long lists, such as embeddings, into one column a position.

        `length` is the number of columns to yield if all cells are missing.
        """
        lengths = pc.list_value_length(self.lists).cast(pa.float64()).to_numpy()
        if not pa.types.is_nested(self.cells.type) and len(unread := self.unread(lengths)):
            raise self.refusal(unread[0], "the cell is not a list of numbers, as the others are")
        known = np.flatnonzero(~np.isnan(lengths))
        length = int(lengths[known[0]]) if len(known) else length
        if len(odd := known[lengths[known] != length]):
            cause = f"{lengths[odd[0]]:.0f} values, where the first row has {length}"
            raise self.refusal(odd[0], f"{cause}: give all one length")
        for at in range(length):
            cells = pc.list_element(self.lists, at)
            yield replace(self, name=f"{self.name}[{at}]", cells=cells)


def as_integers(cells: pa.Array) -> pa.Array:
    """Cast text to integers if that keeps every spelling. A cell such as 007 keeps all as text."""
    with contextlib.suppress(pa.ArrowInvalid):
        return cells.cast(pa.int64()) if all_match(cells, INTEGER) else cells
    return cells


def as_column(
    name: str,
    cells: pa.ChunkedArray,
    table: str,
    place: Callable[[int], str] = "row {}".format,
    *,
    mark: Mark | None = None,
    has_nulls: bool = True,
) -> Column:
    """Make a `Column` from Arrow `cells` of any type."""
    if categorical := pa.types.is_dictionary(cells.type):
        cells = pa.chunked_array([_plain(c.dictionary).take(c.indices) for c in cells.chunks])
    return Column(
        name=name,
        cells=_plain(cells),
        table=table,
        place=place,
        mark=mark,
        has_nulls=has_nulls,
        categorical=categorical,
    )


def _plain(cells: pa.Array) -> pa.Array:
    """Convert Arrow's rarer types to the few that a `Column` handles."""
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        storage = cells.cast(kind.storage_type)
        if kind.extension_name == "arrow.uuid":
            return _mapped(storage, lambda value: str(uuid.UUID(bytes=value)), pa.string())
        return _plain(storage)
    if pa.types.is_interval(kind):
        return _mapped(cells, _microseconds, pa.duration("us"))
    if pa.types.is_fixed_size_binary(kind):
        return _mapped(cells, bytes.hex, pa.string())
    if pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind):
        return cells.cast(pa.binary())
    if getattr(kind, "value_type", None) in ("string", "large_string", "string_view"):
        return _mapped(cells, lambda words: ", ".join(filter(None, words)), pa.string())
    return cells.cast(pa.string()) if kind in ("large_string", "string_view") else cells


def _mapped(cells: pa.Array, function: Callable[[Any], object], kind: pa.DataType) -> pa.Array:
    values = pa.array([None if v is None else function(v) for v in cells.to_pylist()], kind)
    return pa.chunked_array([values]) if isinstance(cells, pa.ChunkedArray) else values


def _microseconds(interval: pa.MonthDayNano) -> int:
    """Return an interval's length, with months of 30 days as in SQL."""
    return int((30 * interval.months + interval.days) * DAY * 10**6 + interval.nanoseconds // 1000)


def column_beside(table: str, role: str, values: Any, rows: int) -> Column:
    """Make a `Column` from labels, ids or groups that are given apart from their `table`."""
    if hasattr(values, "columns") and len(values.columns) == 1:
        values = values.iloc[:, 0] if hasattr(values, "iloc") else pa.table(values).column(0)
    if hasattr(values, "isna") and len(values.shape) == 1:
        cells = series_cells(values)
    elif isinstance(values, pa.Array | pa.ChunkedArray) or hasattr(values, "to_arrow"):
        cells = pa.chunked_array(values)
    else:
        array = np.array(values, object) if isinstance(values, list | tuple) else as_array(values)
        array = array[:, 0] if array.shape[1:] == (1,) else array
        if array.ndim != 1:
            raise InputError(f"{table}: the {role} have shape {array.shape}, not one a row")
        if array.dtype.kind in "biufM":
            cells = pa.array(array.astype(array.dtype.newbyteorder("=")), from_pandas=True)
        else:
            cells = as_cells([v.decode() if isinstance(v, bytes) else v for v in array.tolist()])
    if len(cells) != rows:
        raise InputError(f"{table} has {rows:,} rows but {len(cells):,} {role}")
    return as_column(role, pa.chunked_array(cells), table)


def as_array(values: Any) -> NDArray[Any]:
    """Convert a tensor, a sparse matrix or anything that NumPy accepts to an array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no bfloat16.
        values = values.float() if "bfloat" in str(values.dtype) else values
    elif hasattr(values, "toarray"):
        values = values.toarray()
    return np.asarray(values)


def as_cells(values: Sequence[object]) -> pa.Array:
    """Convert Python values to an Arrow array. Mixed types, such as 3 and "?", become text."""
    values = [None if _is_missing(value) else value for value in values]
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) == 1 or all(issubclass(kind, numbers.Real) for kind in kinds):
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _is_missing(value: object) -> bool:
    """Whether a value is NaN, or pandas' NA or NaT."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return type(value).__name__ in ("NAType", "NaTType")


def series_cells(series: Any) -> pa.Array:
    """Convert a pandas series to an Arrow array, as text if Arrow has no type for it."""
    series = series.sparse.to_dense() if hasattr(series, "sparse") else series
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(series, from_pandas=True)
        # Intervals and periods are types of pandas' own, whose text says what they are.
        kind = getattr(cells.type, "value_type", cells.type)
        if not getattr(kind, "extension_name", "").startswith("pandas."):
            return cells
    return pa.array(series.astype("string"), from_pandas=True)
