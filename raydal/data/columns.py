"""One column's raw cells, and their values as numbers, categories, dates, labels or ids."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.dates import ORDERS, Order, Seconds, as_seconds, parse_dates
from raydal.data.limits import MOST_CLASSES
from raydal.data.numbers import GAPS, Mark, Parsed, blanked, normalised, parse
from raydal.errors import InputError

_NO_LABEL_IN_FRAMES = ("", "?", "nan", "<NA>")
_NO_LABEL = (*GAPS, *map(str.upper, GAPS), "NaN", "Null")
"""In these letter cases alone: "Na" is sodium."""
_SAMPLE_CELLS = 5000
_INTEGER = r"^(0|-?[1-9]\d*)$"
_DECIMAL = r"^-?(0|[1-9]\d*)?([.,]\d+([eE][-+]\d+)?)?$"


def category_keys(cells: pa.Array) -> pa.Array:
    """Text normalised for comparison: in lower case, with single spaces, and 3.0 as 3."""
    folded = pc.utf8_lower(normalised(cells, "NFKC"))
    spaced = pc.replace_substring_regex(folded, r"\s+", " ")
    return pc.replace_substring_regex(spaced, r"^(-?\d+)\.0+$", r"\1")


def _categories(cells: pa.Array) -> pa.DictionaryArray:
    return category_keys(blanked(cells, GAPS)).dictionary_encode()


@functools.lru_cache(maxsize=4096)
def _category_of(cell: str | None) -> pa.DictionaryArray:
    """For rows that come one by one, since Arrow compiles its patterns at every call."""
    return _categories(pa.array([cell], pa.string()))


def all_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


@dataclass(frozen=True)
class Column:
    name: str
    cells: pa.ChunkedArray
    where: Callable[[int], str]
    """A row's table and line, as a message names them."""
    mark: Mark | None = None
    """The table's usual decimal mark."""
    has_nulls: bool = False
    """Whether its format has a null of its own, so that "NA" may be a label."""
    categorical: bool = False
    """Whether its data frame declares it a category."""

    @property
    def is_string(self) -> bool:
        return bool(self.cells.type == pa.string())

    @property
    def is_date(self) -> bool:
        return pa.types.is_temporal(self.cells.type) and not pa.types.is_duration(self.cells.type)

    def refusal(self, row: int, cause: str) -> InputError:
        return InputError(f'{self.where(row)}, column "{self.name}": {cause}')

    def row_of(self, text: str) -> int:
        return int(pc.index(blanked(self.cells), text).as_py())

    @functools.cached_property
    def distinct(self) -> pa.DictionaryArray:
        """The cells as text, so coded that whatever is slow runs once for each distinct one."""
        text = self.cells.cast(pa.string())
        return text.dictionary_encode(null_encoding="encode").combine_chunks()

    @functools.cached_property
    def counts(self) -> NDArray[np.int64]:
        """How often each of the `distinct` cells comes, unless it is a gap."""
        filled = blanked(self.distinct.dictionary, GAPS).is_valid().to_numpy(zero_copy_only=False)
        return np.asarray(np.bincount(self.distinct.indices.to_numpy())[filled])

    def sample(self) -> "Column":
        """Cells from all over the column, for judgements that would be slow on all."""
        step = len(self.cells) // _SAMPLE_CELLS
        if step < 2:
            return self
        return replace(self, cells=self.cells.take(np.arange(0, len(self.cells), step)))

    @functools.cached_property
    def categories(self) -> pa.DictionaryArray:
        """The `category_keys` in the order in which they first come, and null for a gap."""
        if len(self.cells) == 1 and self.is_string:
            return _category_of(self.cells[0].as_py())
        return _categories(self.distinct.dictionary).take(self.distinct.indices)

    @functools.cached_property
    def plain_numbers(self) -> NDArray[np.float64] | None:
        """The values, if Arrow reads every cell as a number. This is the fast way."""
        cells = self.cells
        if pa.types.is_duration(cells.type):
            return np.asarray(cells.to_numpy() / np.timedelta64(1, "s"))
        if not (self.is_string and self.mark == ","):
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                cells[:100].cast(pa.float64(), safe=False)  # A long cast is slow to fail.
                return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy())
        return None

    def without_text(self) -> "Column":
        """Measurements as numbers alone, since their text takes more memory than they do.

        Whole or repeated numbers keep theirs: another table may show that they are codes.
        """
        if (values := self.plain_numbers) is None:
            return self
        few = values[:: max(1, len(values) // _SAMPLE_CELLS)]
        measured = len(np.unique(few[few != few.round()])) > len(few) / 2
        return replace(self, cells=pa.chunked_array([values])) if measured else self

    @functools.cached_property
    def parsed(self) -> Parsed:
        """The `distinct` cells as numbers."""
        return parse(blanked(self.distinct.dictionary), self.mark if self.is_string else ".")

    def numbers(self, parsed: Parsed | None = None) -> NDArray[np.float64]:
        """NaN for a gap, and for a cell that is no number."""
        if self.plain_numbers is not None:
            return self.plain_numbers
        numbers = (parsed or self.parsed).numbers.take(self.distinct.indices)
        return np.asarray(numbers.to_numpy(zero_copy_only=False))

    def unread(self, values: NDArray[np.float64]) -> NDArray[np.int64]:
        """The rows whose cells are not gaps, and yet have NaN among the `values`."""
        if values is self.plain_numbers or self.is_date:
            return np.empty(0, np.int64)
        filled = blanked(self.distinct.dictionary).is_valid().take(self.distinct.indices)
        return np.flatnonzero(filled.to_numpy(zero_copy_only=False) & np.isnan(values))

    @functools.cached_property
    def dates(self) -> dict[Order, Seconds]:
        """The values under each order of day and month that reads the most cells."""
        if self.is_date:
            return dict.fromkeys(ORDERS, as_seconds(self.cells))
        cells, rows = blanked(self.distinct.dictionary), self.distinct.indices.to_numpy()
        found = {order: parse_dates(cells, order)[rows] for order in ORDERS}
        fewest = min(np.isnan(seconds).sum() for seconds in found.values())
        return {order: each for order, each in found.items() if np.isnan(each).sum() == fewest}

    def date_order(self, usual: Order | None) -> Order | None:
        """The order that its cells show, or else the `usual`. Any, if it makes no difference."""
        (order, seconds), *others = self.dates.items()
        alike = all(np.array_equal(seconds, other, equal_nan=True) for _, other in others)
        return order if alike else usual

    def names(self, *, as_text: bool = False) -> pa.Array:
        """The cells as ids or groups: integers if all are, unless they are wanted `as_text`."""
        if not (self.is_string or as_text):
            return self.cells.combine_chunks()
        cells = blanked(self.cells.combine_chunks(), ("",))
        return cells if as_text else _as_integers(cells)

    def labels(self) -> pa.Array:
        cells = self.cells.combine_chunks()
        if not self.is_string:
            return cells
        cells = blanked(cells, ("",))
        gaps = pc.is_in(cells, pa.array(_NO_LABEL_IN_FRAMES if self.has_nulls else _NO_LABEL))
        cells = pc.if_else(gaps, None, normalised(cells, "NFC"))
        if all_match(cells, _INTEGER) or not all_match(cells, _DECIMAL):
            return _as_integers(cells)
        numbers = parse(cells, self.mark).numbers
        # 3 and 3.0 are one label, but 1.1 and 1.10 are two.
        distinct = pc.replace_substring_regex(cells.unique(), r"[.,]0+$", "").unique()
        lossless = len(numbers.unique()) == len(distinct) and numbers.null_count == cells.null_count
        return numbers if lossless else cells

    def is_continuous(self) -> bool:
        labels = self.labels()
        if pa.types.is_floating(labels.type):
            return bool((labels.drop_null().to_numpy() % 1 > 0).any())
        return bool(pa.types.is_nested(labels.type))

    def holds_classes(self) -> bool:
        if self.is_continuous():
            return False
        labels = self.labels().drop_null()
        return 2 <= len(labels.unique()) <= min(len(labels) / 2, MOST_CLASSES)

    def unnested(self) -> Iterator["Column"]:
        """A column of equally long lists, such as embeddings, as one column for each place."""
        if not pa.types.is_nested(self.cells.type):
            yield self
            return
        lengths = pc.list_value_length(self.cells).fill_null(0).to_numpy()
        for row in np.flatnonzero(lengths != lengths[0])[:1]:
            raise self.refusal(
                row,
                f"{lengths[row]} values, where the first row has {lengths[0]}: give all one length",
            )
        for at in range(lengths[0]):
            yield replace(self, name=f"{self.name}[{at}]", cells=pc.list_element(self.cells, at))


def _as_integers(cells: pa.Array) -> pa.Array:
    """The cells as integers if that keeps their spelling, or else unchanged."""
    with contextlib.suppress(pa.ArrowInvalid):
        return cells.cast(pa.int64()) if all_match(cells, _INTEGER) else cells
    return cells
