"""What one column of a table holds: numbers, categories, or nothing to learn from."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.cells import NO_LABEL, Mark, blanked, parse
from raydal.data.roles import Kind
from raydal.errors import InputError

_FEWEST_ROWS_TO_JUDGE = 10
_MOST_NUMBERED_LEVELS = 20
_RAREST_WORDS = 0.05
_MOST_CLASSES = 1000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|idx|index|row|key)$|^unnamed: ?\d+$)|[a-z]I[Dd]$")
_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4}|\d\d?:\d\d)"  # noqa: E501


class Feature(NamedTuple):
    values: NDArray[Any]
    """Numbers, or places in `levels`. NaN where a cell is missing."""
    levels: tuple[str, ...] | None = None


def is_text(cells: pa.Array) -> bool:
    kind = cells.type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or kind == "string_view")


@dataclass(frozen=True)
class Column:
    name: str
    pieces: pa.Array | pa.ChunkedArray
    mark: Mark | None
    """The table's usual decimal mark."""
    where: Callable[[int], str]
    """A row's table and line, as a message names them."""

    @property
    def cells(self) -> pa.Array:
        """The cells as one array. Not cached, so that a table is never in memory twice."""
        return (
            self.pieces.combine_chunks()
            if isinstance(self.pieces, pa.ChunkedArray)
            else self.pieces
        )

    def refusal(self, row: int, cause: str) -> InputError:
        return InputError(f'{self.where(row)}, column "{self.name}": {cause}')

    def feature(self, kind: Kind | None) -> Feature | str:
        """The column's values, or why it is left out. Without a `kind`, it is inferred."""
        cells = self.cells
        if pa.types.is_temporal(cells.type):
            return "dates"
        if kind == "text" or is_text(cells):
            cells = blanked(cells)
            numbers, doubtful = parse(cells, self.mark)
            words = pc.and_not(cells.is_valid(), numbers.is_valid())
            if kind == "text" or (kind is None and _are_categories(cells, words)):
                return _categories(cells, judge=kind is None)
            if words.true_count:
                row = pc.index(words, True).as_py()
                raise self.refusal(row, f'"{cells[row]}" is not a number')
            if doubtful is not None:
                cause = "may have a decimal comma or a thousands separator: write 1234.5"
                raise self.refusal(doubtful, f'"{cells[doubtful]}" {cause}')
            cells = numbers
        try:
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowNotImplementedError:
            return "neither numbers nor text"
        if np.isinf(values).any():
            raise self.refusal(int(np.isinf(values).argmax()), "the value is infinite")
        return "ids" if kind is None and _are_ids(self.name, values) else Feature(values)

    def names(self, *, as_numbers: bool = True) -> pa.Array:
        """The cells as ids or groups: integers if `as_numbers` and all are, or else text."""
        cells = blanked(self.cells, ("",)) if is_text(self.cells) else self.cells
        return _as_written(cells) if is_text(cells) and as_numbers else cells

    def labels(self) -> pa.Array:
        if not is_text(self.cells):
            return self.cells
        cells = pc.utf8_normalize(blanked(self.cells, NO_LABEL), "NFC")
        if pc.all(
            pc.match_substring_regex(cells, r"^-?(0|[1-9]\d*)?([.,]\d+)?([eE].?\d+)?$")
        ).as_py():
            numbers = parse(cells, self.mark).numbers
            if not _merges(cells, numbers):
                return numbers
        return cells

    def is_continuous(self) -> bool:
        labels = self.labels()
        if pa.types.is_floating(labels.type):
            return bool((labels.drop_null().to_numpy() % 1 > 0).any())
        return bool(pa.types.is_nested(labels.type))

    def counts_rows(self) -> bool:
        labels = self.labels()
        numbers = pa.types.is_floating(labels.type) or pa.types.is_integer(labels.type)
        return numbers and _are_ids(
            "", labels.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        )

    def holds_classes(self) -> bool:
        if self.is_continuous():
            return False
        labels = self.labels().drop_null()
        return 2 <= len(labels.unique()) <= min(len(labels) / 2, _MOST_CLASSES)


def _merges(cells: pa.Array, numbers: pa.Array) -> bool:
    """Whether labels such as 1.1 and 1.10 would become one. Those such as 3 and 3.0 are one."""
    distinct = pc.replace_substring_regex(cells.unique(), r"[.,]0+$", "").unique()
    return len(numbers.unique()) < len(distinct) or numbers.null_count > cells.null_count


def _as_written(cells: pa.Array) -> pa.Array:
    """The cells as integers if that keeps their spelling, or else unchanged."""
    plain = pc.all(pc.match_substring_regex(cells, r"^(0|-?[1-9]\d{0,17})$")).as_py()
    return cells.cast(pa.int64()) if plain else cells


def _are_categories(cells: pa.Array, words: pa.Array) -> bool:
    """Whether the cells are categories, such as 2, 3 and "more", and not mistyped numbers."""
    share = words.true_count / max(1, len(cells) - cells.null_count)
    if share > 0.5 or (share and not pc.match_substring_regex(cells, r"\d").true_count):
        return True
    recurring = share and pc.min(cells.filter(words).value_counts().field(1)).as_py() > 1
    return bool(
        recurring and share >= _RAREST_WORDS and len(cells.unique()) <= _MOST_NUMBERED_LEVELS
    )


def _categories(cells: pa.Array, *, judge: bool) -> Feature | str:
    coded = pc.utf8_lower(pc.utf8_normalize(cells, "NFKC")).dictionary_encode()
    levels, filled = coded.dictionary, len(cells) - cells.null_count
    if judge and pc.match_substring_regex(levels, _DATE).true_count > len(levels) / 2:
        return "dates"
    if judge and filled >= _FEWEST_ROWS_TO_JUDGE and len(levels) > filled / 2:
        return "ids or free text"
    places = coded.indices.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return Feature(places, tuple(levels.to_pylist()))


def _are_ids(name: str, values: NDArray[np.float64]) -> bool:
    """Whether the values are row ids, which would leak the labels of a sorted file."""
    if len(values) < _FEWEST_ROWS_TO_JUDGE or (values[:100] % 1).any():
        return False
    if _ID_NAME.search(name):
        return len(np.unique(values)) > len(values) / 2
    return bool((np.diff(values) == 1).all())
