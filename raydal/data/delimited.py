"""CSV and other delimited text. CleverCSV finds the separator, and Arrow parses the rows."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.csv

from raydal.data.headers import Heading, Row, find_heading, is_filler
from raydal.data.limits import check_size
from raydal.data.roles import Request, key
from raydal.data.sheets import Sheet, data_rows
from raydal.data.text import TextFile
from raydal.errors import InputError

_HEAD_LINES, _HEAD_CHARACTERS, _SAMPLE_CHARACTERS = 200, 1 << 20, 1 << 14
_BYTES_A_THREAD = 4 << 20
_SEPARATORS = "\t;|,"


def delimited_sheet(file: TextFile, request: Request) -> Sheet:
    name, head = file.path.name, next(file.blocks(_HEAD_CHARACTERS), "")
    lines = head.split("\n")[:_HEAD_LINES]
    separator = _separator(lines, request)
    check_size(name, (1, 1 + lines[0].count(separator) * (separator != " ")))
    rows = [row for row in _rows(lines, separator) if not row.cells[0].startswith("sep=")]
    heading = find_heading(name, rows, request)
    if not request.batch:
        expected = file.size * head.count("\n") // len(head.encode(file.encoding)) - heading.start
        check_size(f"{name}, to judge by its start,", (expected, heading.width))
    mark = heading.mark
    # A few new rows may not show the mark that the run's target did.
    if mark is None and request.batch and request.like and request.like.mark != separator:
        mark = request.like.mark
    body = _Body(file, separator, heading, max(map(len, lines)))
    sheet = Sheet(
        name,
        heading.header or [""] * heading.width,
        lambda: data_rows(sheet, body.tables()),
        named=heading.header is not None,
        place=body.place,
        mark=mark,
        has_nulls=False,
        notes=[*file.notes, *heading.notes],
    )
    return sheet


def _separator(lines: list[str], request: Request) -> str:
    """A space stands for any run of white space."""
    import clevercsv  # slow to import

    if key(lines[0]) in request.likely_names():
        return ","  # The header is one column's name, and the spaces below it are a text's.
    sample = "\n".join(lines)[:_SAMPLE_CHARACTERS].replace("\0", "")
    candidates = _SEPARATORS + " " * _may_be_spaced(sample)
    dialect = clevercsv.Detector().detect(sample, delimiters=list(candidates))
    return str(dialect.delimiter) if dialect and dialect.delimiter else ","


def _may_be_spaced(sample: str) -> bool:
    """Not if the header has no space, and another separator cuts it as it does the next line."""
    header, row, *_ = *sample.strip().split("\n"), ""
    return " " in header or not any(0 < header.count(s) == row.count(s) for s in _SEPARATORS)


def _single_spaced(text: str) -> str:
    return re.sub(r"(?m)^ | $", "", re.sub(r"[^\S\n]+", " ", text))


def _rows(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that hold anything, with their lines' numbers, which Arrow does not keep."""
    lines = map(_single_spaced, lines) if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if not is_filler("".join(cells)):
            yield Row(first_line - 1 + reader.line_num, [cell.strip() for cell in cells])


@dataclass(frozen=True)
class _Body:
    """The rows below the header, as text, so that an id or a label such as 007 stays as written."""

    file: TextFile
    separator: str
    heading: Heading
    longest_line: int

    def rows(self) -> Iterator[Row]:
        found = _rows(self.file.lines(self.heading.start), self.separator, self.heading.start + 1)
        return (row for row in found if not self._is_comment(row.cells[0], len(row.cells)))

    def place(self, row: int) -> str:
        found = next(itertools.islice(self.rows(), row, None), None)
        return f"line {found.line}" if found else f"row {row}"

    def tables(self) -> Iterator[pa.Table]:
        for block in self.file.blocks(skip=self.heading.start):
            try:
                yield self._parse(block)
            except pa.ArrowInvalid:
                for line, cells in self.rows():
                    if len(cells) != self.heading.width:
                        raise InputError(
                            f"{self.file.path.name}, line {line}: {len(cells)} cells, where the "
                            f"other rows have {self.heading.width}"
                        ) from None
                raise

    def _is_comment(self, text: str, cells: int) -> bool:
        return text.lstrip().startswith("#") and cells != self.heading.width

    def _parse(self, block: str) -> pa.Table:
        separator, names = self.separator, [str(i) for i in range(self.heading.width)]
        if separator == " ":
            block = _single_spaced(block)
        elif '"' in block and f'{separator} "' in block:
            block = re.sub(f'("[^"]*")|(?<={re.escape(separator)}) +(?=")', r"\1", block)

        def handle(row: pyarrow.csv.InvalidRow) -> str:
            ignored = is_filler(row.text) or self._is_comment(row.text, row.actual_columns)
            return "skip" if ignored else "error"

        size = _BYTES_A_THREAD + 4 * self.longest_line
        return pyarrow.csv.read_csv(
            pa.BufferReader((block if block.endswith("\n") else block + "\n").encode()),
            pyarrow.csv.ReadOptions(block_size=size, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=handle
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
