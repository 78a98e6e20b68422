"""A table's raw cells, as every reader hands them over."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.columns import Column, as_column
from raydal.data.limits import check_size
from raydal.data.numbers import Mark, blanked, decimal_mark, look_like_numbers
from raydal.data.roles import Request, key
from raydal.errors import InputError

_TOTALS = ("total", "totals", "total:", "sum", "grand total")


@dataclass(frozen=True)
class Sheet:
    name: str
    header: Sequence[str]
    """Empty names where it has none."""
    parts: Callable[[], Iterable[pa.Table]]
    """Its rows, a part at a time and from the start."""
    named: bool = True
    place: Callable[[int], str] = "row {}".format
    mark: Mark | None = None
    code_page: str | None = None
    has_nulls: bool = True
    notes: list[str] = field(default_factory=list)

    def whole(self) -> pa.Table:
        parts, rows = [], 0
        for part in self.batches(None):
            parts.append(part)
            check_size(self.name, (rows := rows + part.num_rows, len(self.header)))
        if any(part.schema != parts[0].schema for part in parts):
            # A column of numbers has a word somewhere, which is judged with the others as text.
            fields = zip(*(part.schema for part in parts), strict=True)
            common = [f[0] if len(set(f)) == 1 else f[0].with_type(pa.string()) for f in fields]
            parts = [part.cast(pa.schema(common)) for part in parts]
        if len(parts) == 1:
            return parts[0]
        table = pa.concat_tables(parts)
        # NumPy can share the memory of numbers in one piece, and the parts' is then free.
        columns = [c.combine_chunks() if c.type == pa.float64() else c for c in table.columns]
        return pa.Table.from_arrays(columns, schema=table.schema)

    def batches(self, rows: int | None) -> Iterator[pa.Table]:
        part = None
        for part in filter(len, self.parts()):
            size = rows or len(part)
            yield from (part.slice(start, size) for start in range(0, len(part), size))
        if part is None:
            raise InputError(f"{self.name} has no rows")

    def columns(self, table: pa.Table, first_row: int = 0) -> list[Column]:
        """The columns of a `table` of its rows."""
        given = [name.strip() for name in self.header]
        if repeated := [name for name, count in Counter(given).items() if name and count > 1]:
            raise InputError(f'{self.name} has two columns called "{repeated[0]}"')

        def place(row: int) -> str:
            return self.place(first_row + row)

        return [
            as_column(
                given[at] or "unnamed " * self.named + str(at + 1),
                cells,
                self.name,
                place,
                mark=self.mark,
                has_nulls=self.has_nulls,
            )
            for at, cells in enumerate(table.columns)
        ]


def data_rows(sheet: Sheet, parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The `parts` without empty rows and a last row of totals. The `sheet` gets a note of both."""
    held, done, gap = None, 0, None
    for part in parts:
        empty = pa.repeat(True, len(part))
        for cells in itertools.takewhile(lambda _: pc.any(empty).as_py(), part.columns):  # noqa: B023
            filler = pc.match_substring_regex(cells.cast(pa.string()), FILLER)
            empty = pc.and_(empty, filler.fill_null(True))
        if pc.any(empty).as_py():
            gap = gap or done + pc.index(empty, True).as_py()
            part = part.filter(pc.invert(empty))
        if len(part):
            yield from [held] if held else []
            held, done = part, done + len(part)
    if gap and gap < done:
        sheet.notes.append(
            f"{sheet.name}: empty rows, the first after {sheet.place(gap - 1)}, are left out, "
            "and do not count in the rows' numbers"
        )
    if held:
        yield _without_total(sheet, held)


def _without_total(sheet: Sheet, table: pa.Table) -> pa.Table:
    for cells in table.columns:
        if text := str(cells[-1].as_py() or "").strip():
            if text.casefold() in _TOTALS and pc.sum(pc.equal(cells, cells[-1])).as_py() == 1:
                sheet.notes.append(f'{sheet.name}: the last row, "{text}", is left out')
                return table.slice(0, len(table) - 1)
            break
    return table


FILLER = r'^[-=_*+|~,;\s"\x1a]*$|^```\w*$'
"""A line or cell that holds no data: it is blank, a rule or a code fence."""


class Row(NamedTuple):
    line: int
    """The number of its last line."""
    cells: list[str]


class Heading(NamedTuple):
    width: int
    header: list[str] | None
    start: int
    """How many lines come before the data."""
    mark: Mark | None
    notes: list[str]


def is_filler(text: str) -> bool:
    return bool(re.search(FILLER, text))


def usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda each: (widths[each], each))


def joined_names(levels: Sequence[Sequence[str]]) -> list[str]:
    """One name a column, from a header of several rows with group headings in the upper ones.

    A column keeps its own name, the lowest. Where that repeats, its headings go before it.
    """
    columns = list(zip(*levels, strict=True))
    own = [next(filter(None, reversed(column)), "") for column in columns]
    spread = [list(itertools.accumulate(row, _or_left)) for row in levels[:-1]]
    counts = Counter(map(key, own))
    return [
        " ".join(dict.fromkeys(filter(None, [*(row[at] for row in spread), name])))
        if name and counts[key(name)] > 1
        else name
        for at, name in enumerate(own)
    ]


def _or_left(left: str, cell: str) -> str:
    return cell or left


def find_heading(table: str, rows: Sequence[Row], request: Request) -> Heading:
    """What the first `rows` of a `table`, none of them filler, show of its form."""
    if not rows:
        raise InputError(f"{table} is empty: check that it was saved whole")
    names, width = request.likely_names(), usual_width(rows)
    found = [_uncommented(row, width) for row in rows]
    grid = [(row.cells + [""] * width)[:width] for row in found]
    cells = blanked(pa.array(itertools.chain(*grid), pa.string()))
    filled, numbers = (
        mask.to_numpy(zero_copy_only=False).reshape(len(grid), width)
        for mask in (cells.is_valid(), look_like_numbers(cells))
    )
    heading = _heading_rows(found, grid, filled, numbers, names)
    above = [row for row in found[:heading] if _could_name(row, width)]
    best = max(above, key=lambda row: _fitness(row, names), default=None)
    # R leaves out the heading of its row names. Other programs end only data rows in a separator.
    unheaded = bool(best and len(best.cells) < width and filled[heading:, -1].any())
    header, used = best and ([""] * unheaded + best.cells + [""])[:width], [best]
    if best and request.as_shown and len(levels := _levels(grid[:heading], found.index(best))) > 1:
        header, used = joined_names([grid[n] for n in levels]), [found[n] for n in levels]
    skipped = ", ".join(str(row.line) for row in found[:heading] if row not in used)
    mark = decimal_mark(cells[heading * width :])
    notes = {
        f"{table}: left out above the data, as titles or units: line {skipped}": skipped,
        f"{table} has no header, so its columns go by their places": best is None,
        f"{table}: a comma in a number is read as the decimal mark": mark == ",",
    }
    return Heading(
        width,
        header,
        found[heading - 1].line if heading else found[0].line - 1,
        mark,
        [note for note, holds in notes.items() if holds],
    )


def _levels(grid: Sequence[list[str]], best: int) -> range:
    """The rows of the header: the `best` one, and those that it heads or that head it."""
    first = last = best
    while first and _heads(grid[first - 1], grid[first]):
        first -= 1
    while last + 1 < len(grid) and _heads(grid[last], grid[last + 1]):
        last += 1
    return range(first, last + 1)


def _heads(upper: list[str], lower: list[str]) -> bool:
    """Whether a cell of the `upper` row spans two of the `lower`. A lone first cell is a title."""
    spans = (
        lower[at] and lower[at - 1] and upper[at - 1] and upper[at] in ("", upper[at - 1])
        for at in range(1, len(upper))
    )
    return any(upper[1:]) and any(spans)


def _uncommented(row: Row, width: int) -> Row:
    """NumPy writes its header as a comment."""
    first, *rest = row.cells
    if not first.startswith("#") or (first == "#" and len(rest) < width):
        return row
    return Row(row.line, [first.lstrip("# ")] * (first != "#") + rest)


def _could_name(row: Row, width: int) -> bool:
    filled = sum(map(bool, row.cells))
    return len(row.cells) >= width - 1 and max(width / 2, min(width, 2)) <= filled <= width


def _fitness(row: Row, names: Collection[str]) -> tuple[int, int]:
    """A score that ranks a header above a row of units or of group headings."""
    keys = {key(cell) for cell in row.cells if cell}
    return len(keys & set(names)), len(keys)


def _heading_rows(
    found: Sequence[Row],
    grid: Sequence[list[str]],
    filled: NDArray[np.bool_],
    numbers: NDArray[np.bool_],
    names: Collection[str],
) -> int:
    """How many of the rows come before the data."""
    width, body = len(grid[0]), slice(len(grid) // 2, None)
    numeric = 2 * numbers[body].sum(0) >= np.maximum(filled[body].sum(0), 1)
    # A word that keeps coming in a column of numbers, such as "more", is a value.
    counts = [Counter(column) for column in zip(*grid, strict=True)]
    times = np.array([[counts[i][cell] for i, cell in enumerate(cells)] for cells in grid])
    words = (filled & ~numbers & (times <= 2))[:, numeric].sum(1)
    used = sum(any(values) for values in counts)
    counting = [[str(n) for n in range(first, first + width)] for first in (0, 1)]

    def names_columns(index: int) -> bool:
        row, cells = found[index], grid[index]
        lone = list(itertools.compress(cells, times[index] == 1))
        return _could_name(row, width) and (
            words[index] > 0
            or any(key(cell) in names and not cell.isdigit() for cell in lone)
            or (not numeric.any() and len(lone) >= used)
            or (index == 0 and width > 1 and numbered(cells))
        )

    def numbered(cells: list[str]) -> bool:
        """As pandas numbers its columns, or with the very numbers of the reference header."""
        return (
            cells in (counting[0], ["", *counting[0][:-1]])
            or (cells == counting[1] and width > 3)
            or (len(set(cells)) == width and all(key(cell) in names for cell in cells))
        )

    def is_data(index: int) -> bool:
        enough = len(found[index].cells) >= width and _could_name(found[index], width)
        return enough and words[index] <= numbers[index, numeric].sum() / 2

    # Titles may look like data, so the header is sought before the data is.
    limit = len(grid) // 2 + 1
    header = next((index for index in range(limit) if names_columns(index)), None)
    first_data = next((index for index in range(len(grid)) if is_data(index)), len(grid))
    if header is None or (first_data < header and is_data(header)):
        return min(first_data, len(grid) - 1)
    end = header + 1
    while end < min(limit, len(grid) - 1) and not numbers[end].any():
        own_names = (
            _heads(grid[end - 1], grid[end])
            and not filled[end].all()
            and (times[end][filled[end]] == 1).all()
        )
        if not (words[end] or own_names):
            break
        end += 1
    return end
