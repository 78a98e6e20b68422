"""CSV and other delimited text, as people and spreadsheets save it."""

import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raydal.data import sniffing
from raydal.data.limits import check_size
from raydal.data.roles import Request
from raydal.data.sniffing import Row, Shape
from raydal.data.tables import Sheet
from raydal.data.text import TextFile, blocks
from raydal.errors import InputError

_LINES_TO_SNIFF = 200
_CHARACTERS_TO_SNIFF = 1 << 20
_TOTALS = ("total", "totals", "total:", "sum", "grand total")


@dataclass
class _Body:
    """The rows below the header, as text, so that an id or a label such as 007 stays as written."""

    file: TextFile
    shape: Shape
    notes: list[str]

    def _lines(self) -> Iterator[str]:
        return itertools.islice(self.file.lines(), self.shape.start, None)

    def _rows(self) -> Iterator[Row]:
        found = sniffing.rows(self._lines(), self.shape.separator, self.shape.start + 1)
        return (row for row in found if not self._is_comment(row.cells[0], len(row.cells)))

    def _is_comment(self, text: str, cells: int) -> bool:
        return text.lstrip().startswith("#") and cells != self.shape.width

    def place(self, row: int) -> str:
        found = next(itertools.islice(self._rows(), row, None), None)
        return f"line {found.line}" if found else f"row {row}"

    def tables(self) -> Iterator[pa.Table]:
        held = None
        for block in blocks(self._lines()):
            table = self._parse(block)
            if table.num_rows:
                if held is not None:
                    yield held
                held = table
        if held is not None:
            yield self._without_total(held)

    def _parse(self, block: str) -> pa.Table:
        separator, names = self.shape.separator, [str(i) for i in range(self.shape.width)]
        if separator == " ":
            block = sniffing.single_spaced(block)
        elif f'{separator} "' in block:
            block = re.sub(f'("[^"]*")|(?<={re.escape(separator)}) +(?=")', r"\1", block)

        def handle(row: pyarrow.csv.InvalidRow) -> str:
            ignored = sniffing.is_filler(row.text) or self._is_comment(row.text, row.actual_columns)
            return "skip" if ignored else "error"

        try:
            table = pyarrow.csv.read_csv(
                io.BytesIO(content := (block + "\n").encode()),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(content) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, newlines_in_values=True, invalid_row_handler=handle
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            for line, cells in self._rows():
                if len(cells) != len(names):
                    raise InputError(
                        f"{self.file.path.name}, line {line}: {len(cells)} cells, where the other "
                        f"rows have {len(names)}"
                    ) from None
            raise
        filler = pa.repeat(True, table.num_rows)
        for column in table.columns:
            filler = pc.and_(filler, pc.match_substring_regex(column, r'^[-=_*+|~,;\s"\x1a]*$'))
            if not pc.any(filler).as_py():
                return table
        return table.filter(pc.invert(filler))

    def _without_total(self, table: pa.Table) -> pa.Table:
        for column in table.columns:
            if text := column[-1].as_py().strip():
                if text.casefold() in _TOTALS and pc.sum(pc.equal(column, column[-1])).as_py() == 1:
                    self.notes.append(f'{self.file.path.name}: the last row, "{text}", is left out')
                    return table.slice(0, table.num_rows - 1)
                break
        return table


def _head(file: TextFile) -> list[str]:
    lines, size = [], 0
    for line in itertools.islice(file.lines(), _LINES_TO_SNIFF):
        lines.append(line)
        size += len(line)
        if size > _CHARACTERS_TO_SNIFF and len(lines) > 10:
            break
    return lines


def delimited_sheet(file: TextFile, request: Request) -> Sheet:
    name, notes = file.path.name, file.notes()
    shape = sniffing.sniff(_head(file), request.likely_names())
    if shape is None:
        raise InputError(f"{name} is empty")
    check_size(name, (1, shape.width))
    if shape.skipped:
        lines = ", ".join(map(str, shape.skipped))
        notes.append(f"{name}: left out above the data, as titles or units: line {lines}")
    if shape.header is None:
        notes.append(f"{name} has no header, so its columns go by their places")
    mark = shape.mark
    # A few new rows may not show the mark that the run's target did.
    if mark is None and request.batch and request.like:
        mark = None if request.like.mark == shape.separator else request.like.mark
    if mark == ",":
        notes.append(f"{name}: a comma in a number is read as the decimal mark")
    body = _Body(file, shape, notes)
    return Sheet(name, shape.header, shape.width, body.tables(), body.place, mark, notes)
