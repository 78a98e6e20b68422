"""`Sheet`, a table's raw cells in any format, and telling data from headers, titles and totals."""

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
    """A table's header and raw cells, as the reader of each format returns them."""

    name: str
    header: Sequence[str]
    """The columns' names, which are empty if the table has no header."""
    parts: Callable[[], Iterable[pa.Table]]
    """Reads the rows from the start, in parts of any size."""
    named: bool = True
    """Whether the table has a header."""
    place: Callable[[int], str] = "row {}".format
    """Describes a row for a message, such as "line 14"."""
    mark: Mark | None = None
    code_page: str | None = None
    has_nulls: bool = True
    """Whether the format has a null of its own, as Parquet has and CSV has not."""
    notes: list[str] = field(default_factory=list)

    def whole(self) -> pa.Table:
        """Read all rows into one table, checking the limits on size as it grows."""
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
        """Yield the rows in batches of at most `rows`. A sheet without rows is refused."""
        part = None
        for part in filter(len, self.parts()):
            size = rows or len(part)
            yield from (part.slice(start, size) for start in range(0, len(part), size))
        if part is None:
            raise InputError(f"{self.name} has no rows")

    def columns(self, table: pa.Table, first_row: int = 0) -> list[Column]:
        """Wrap the columns of a `table` that holds this sheet's rows from `first_row` on."""
        given = [name.strip() for name in self.header]
        if repeated := [name for name, count in Counter(given).items() if name and count > 1]:
            raise InputError(f'{self.name} has two columns called "{repeated[0]}"')

        def place(row: int) -> str:
            return self.place(first_row + row)

        return [
            as_column(
                given[at] or (f"unnamed {at + 1}" if self.named else str(at + 1)),
                cells,
                self.name,
                place,
                mark=self.mark,
                has_nulls=self.has_nulls,
            )
            for at, cells in enumerate(table.columns)
        ]


def data_rows(sheet: Sheet, parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the `parts` without empty rows and a last row of totals, noting both in `sheet`."""
    held, done, first_empty = None, 0, None
    for part in parts:
        empty = pa.repeat(True, len(part))
        for cells in itertools.takewhile(lambda _: pc.any(empty).as_py(), part.columns):  # noqa: B023
            filler = pc.match_substring_regex(cells.cast(pa.string()), _FILLER)
            empty = pc.and_(empty, filler.fill_null(True))
        if pc.any(empty).as_py():
            first_empty = first_empty or done + pc.index(empty, True).as_py()
            part = part.filter(pc.invert(empty))
        if len(part):
            if held:
                yield held
            held, done = part, done + len(part)
    if first_empty and first_empty < done:
        sheet.notes.append(
            f"{sheet.name}: empty rows, the first after {sheet.place(first_empty - 1)}, are left "
            "out, and do not count in the rows' numbers"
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


_FILLER = r'^[-=_*+|~,;\s"\x1a]*$|^```\w*$'
"""Matches a line or cell that holds no data: a blank, a horizontal rule or a code fence."""


class Row(NamedTuple):
    """One row of a file, as text."""

    line: int
    """The number of the line on which the row ends, counted from 1."""
    cells: list[str]


class Heading(NamedTuple):
    """What a table's first rows show: its width, header, start of data and decimal mark."""

    width: int
    header: list[str] | None
    start: int
    """The number of lines before the data."""
    mark: Mark | None
    notes: list[str]


def is_filler(text: str) -> bool:
    return bool(re.search(_FILLER, text))


def usual_width(rows: Sequence[Row]) -> int:
    """Return the commonest number of cells in a row, and the largest in a tie."""
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda each: (widths[each], each))


def joined_names(levels: Sequence[Sequence[str]]) -> list[str]:
    """Flatten a header of several rows, with group headings above, to one name a column.

    A column keeps its own name, which is the lowest. If that name repeats, the column's group
    headings go before it.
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
    """Find the header among a table's first `rows`, which may include titles and units.

    `rows` must not include filler. `table` is the name for messages.
    """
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
    heading = _rows_above_data(found, grid, filled, numbers & (not request.all_text), names)
    above = [row for row in found[:heading] if _could_be_header(row, width)]
    best = max(above, key=lambda row: _fitness(row, names), default=None)
    # R leaves out the heading of its row names. Other programs end only data rows in a separator.
    header, used = best and [*best.cells, ""][:width], [best]
    if best and len(best.cells) < width and filled[heading:, -1].any():
        header = ["", *best.cells]
    if (
        best
        and request.as_shown
        and len(levels := _header_rows(grid[:heading], found.index(best))) > 1
    ):
        header, used = joined_names([grid[n] for n in levels]), [found[n] for n in levels]
    skipped = ", ".join(str(row.line) for row in found[:heading] if row not in used)
    mark = decimal_mark(cells[heading * width :])
    notes = {
        f"{table}: left out above the data, as titles or units: line {skipped}": skipped,
        f"{table} has no header, so its columns go by their places": best is None,
        f"{table}: a comma in a number is read as the decimal mark": mark == ",",
    }
    return Heading(
        width=width,
        header=header,
        start=found[heading - 1].line if heading else found[0].line - 1,
        mark=mark,
        notes=[note for note, holds in notes.items() if holds],
    )


def _header_rows(grid: Sequence[list[str]], best: int) -> range:
    """Return the rows of the header: the `best` one, and group headings or names next to it."""
    first = last = best
    while first and _is_group_heading(grid[first - 1], grid[first]):
        first -= 1
    while last + 1 < len(grid) and _is_group_heading(grid[last], grid[last + 1]):
        last += 1
    return range(first, last + 1)


def _is_group_heading(upper: list[str], lower: list[str]) -> bool:
    """Whether a cell of the `upper` row spans two of the `lower`. A lone first cell is a title."""
    spans = (
        lower[at] and lower[at - 1] and upper[at - 1] and upper[at] in ("", upper[at - 1])
        for at in range(1, len(upper))
    )
    return any(upper[1:]) and any(spans)


def _uncommented(row: Row, width: int) -> Row:
    """Strip a leading "#" from a row, since NumPy writes its header as a comment."""
    first, *rest = row.cells
    if not first.startswith("#") or (first == "#" and len(rest) < width):
        return row
    return row._replace(cells=rest if first == "#" else [first.lstrip("# "), *rest])


def _could_be_header(row: Row, width: int) -> bool:
    """Whether a row is wide and full enough to be the header, unlike a title."""
    filled = sum(map(bool, row.cells))
    return len(row.cells) >= width - 1 and max(width / 2, min(width, 2)) <= filled <= width


def _fitness(row: Row, names: Collection[str]) -> tuple[int, int]:
    """Score a row so that the header ranks above a row of units or of group headings."""
    keys = {key(cell) for cell in row.cells if cell}
    return len(keys & set(names)), len(keys)


def _rows_above_data(
    found: Sequence[Row],
    grid: Sequence[list[str]],
    filled: NDArray[np.bool_],
    numbers: NDArray[np.bool_],
    names: Collection[str],
) -> int:
    """Count the rows before the data.

    `grid` holds the rows padded to one width. `filled` and `numbers` are masks of its cells, and
    `names` are the keys of the names that a header is likely to hold.
    """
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
        return _could_be_header(row, width) and (
            words[index] > 0
            or any(key(cell) in names and not cell.isdigit() for cell in lone)
            or (not numeric.any() and len(lone) >= used)
            or (index == 0 and width > 1 and numbered(cells))
        )

    def numbered(cells: list[str]) -> bool:
        """Whether cells number the columns as pandas does, or as the reference's header does."""
        return (
            cells in (counting[0], ["", *counting[0][:-1]])
            or (cells == counting[1] and width > 3)
            or (len(set(cells)) == width and all(key(cell) in names for cell in cells))
        )

    def is_data(index: int) -> bool:
        enough = len(found[index].cells) >= width and _could_be_header(found[index], width)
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
            _is_group_heading(grid[end - 1], grid[end])
            and not filled[end].all()
            and (times[end][filled[end]] == 1).all()
        )
        if not (words[end] or own_names):
            break
        end += 1
    return end
