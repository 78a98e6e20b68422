"""A table's raw cells, as every reader hands them over."""

import itertools
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raydal.data.columns import Column
from raydal.data.dates import DAY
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


def as_column(
    name: str,
    cells: pa.ChunkedArray,
    table: str,
    place: Callable[[int], str] = "row {}".format,
    *,
    mark: Mark | None = None,
    has_nulls: bool = True,
) -> Column:
    """Arrow's `cells` of any type as a column."""
    if categorical := pa.types.is_dictionary(cells.type):
        cells = pa.chunked_array([_plain(c.dictionary).take(c.indices) for c in cells.chunks])
    return Column(name, _plain(cells), table, place, mark, has_nulls, categorical)


def _plain(cells: pa.Array) -> pa.Array:
    """Arrow's many types as the few that a `Column` knows."""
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
    """An interval's length, with months of 30 days as in SQL."""
    return int((30 * interval.months + interval.days) * DAY * 10**6 + interval.nanoseconds // 1000)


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
