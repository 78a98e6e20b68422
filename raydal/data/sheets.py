"""A table's raw cells, as every reader hands them over."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from raydal.data.columns import Column
from raydal.data.headers import FILLER
from raydal.data.limits import check_size
from raydal.data.numbers import Mark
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
    has_nulls: bool = True
    notes: list[str] = field(default_factory=list)

    def whole(self) -> pa.Table:
        parts, rows = [], 0
        for part in self.batches(None):
            parts.append(part)
            check_size(self.name, (rows := rows + part.num_rows, len(self.header)))
        return pa.concat_tables(parts)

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

        def column(place: int, cells: pa.ChunkedArray) -> Column:
            name = given[place] or "unnamed " * self.named + str(place + 1)
            if categorical := pa.types.is_dictionary(cells.type):
                chunks = [_plain(chunk.dictionary).take(chunk.indices) for chunk in cells.chunks]
                cells = pa.chunked_array(chunks)
            return Column(name, _plain(cells), where, self.mark, self.has_nulls, categorical)

        def where(row: int) -> str:
            return f"{self.name}, {self.place(first_row + row)}"

        return list(itertools.starmap(column, enumerate(table.columns)))


def _plain(cells: pa.Array) -> pa.Array:
    """Arrow's three types of text as one."""
    return cells.cast(pa.string()) if cells.type in ("large_string", "string_view") else cells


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
