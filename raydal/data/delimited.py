"""Read text files, compressed or not, and the CSV or other delimited tables in them.

chardet detects the encoding, CleverCSV detects the separator, and Arrow parses the rows.
"""

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import chardet
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec.compression import compr
from fsspec.utils import infer_compression

from raydal.data.limits import (
    LARGEST_TEXT_BYTES,
    LONGEST_LINE,
    check_count,
    check_size,
    check_unpacking,
)
from raydal.data.roles import Request, key
from raydal.data.sheets import Heading, Row, Sheet, data_rows, find_heading, is_filler, usual_width
from raydal.errors import InputError

_CHARACTERS_A_BLOCK = 4 << 20
_BYTES_TO_DETECT_BY = 16 << 20
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WESTERN = "cp1252"
"""The encoding that is assumed if a file is not Unicode. A table has too little prose for a
detector to tell code pages apart, so the user must name any other."""
_ACCENT = r"[^\x00-\x7f\xa0«»‘’“”–—…•€£°]"
_NOT_WESTERN = re.compile(
    rf"{_ACCENT}{{3}}|(?<![A-Za-z]){_ACCENT}{{2}}(?![A-Za-z])|[a-z][³¹¿¼¾][a-z]"
)
"""Matches what other scripts look like when decoded as cp1252, and no Western word."""


@dataclass(frozen=True)
class TextFile:
    """A text file with a known encoding, which is read in blocks of whole lines."""

    path: Path
    encoding: str
    size: int
    """The file's size in bytes after decompression, estimated from its start."""
    code_page: str | None = None
    """The `encoding`, unless it is one of Unicode's."""
    assumed: bool = False
    """Whether the `encoding` is a guess, given by no file, option or reference table."""

    @classmethod
    def of(cls, path: Path, request: Request) -> Self:
        """Detect the encoding and the size of the file at `path`."""
        with path.open("rb") as packed:
            head = _unpacked(path, packed).read(_BYTES_TO_DETECT_BY)
            size = path.stat().st_size * len(head) // max(1, packed.tell())
        check_unpacking(path.name, path.stat().st_size, size)
        if not request.batch:
            check_count(path.name, size, LARGEST_TEXT_BYTES, "bytes")
        found = chardet.detect(
            head,
            max_bytes=len(head) + 1,
            include_encodings=[*_UNICODE, _WESTERN],
            compat_names=False,
        )["encoding"]
        if found is None and not request.encoding:
            raise InputError(
                f"{path.name} is not text, nor a file of a known kind: if it is text, "
                "name its encoding with --encoding"
            )
        # One --encoding serves all files of a command, and some of those may be UTF-8.
        if found and found in (("utf-8", "utf-8-sig") if request.encoding else _UNICODE):
            return cls(path=path, encoding=found.replace("ascii", "utf-8"), size=size)
        trained = request.batch and request.like and request.like.code_page
        encoding = request.encoding or trained or _WESTERN
        code_page = None if codecs.lookup(encoding).name.startswith("utf") else encoding
        assumed = not (request.encoding or trained)
        return cls(path=path, encoding=encoding, size=size, code_page=code_page, assumed=assumed)

    @property
    def notes(self) -> list[str]:
        note = f"{self.path.name} is not UTF-8, and was read as cp1252: --encoding names another"
        return [note] if self.assumed else []

    def blocks(self, characters: int | None = None, skip: int = 0) -> Iterator[str]:
        """Yield the text in blocks that end between lines and outside quotes.

        A block has about this many `characters`, and its lines end in line feeds. The first `skip`
        lines of the file are left out.
        """
        name, done = self.path.name, 0
        with self.path.open("rb") as packed:
            file = io.TextIOWrapper(_unpacked(self.path, packed), self.encoding)
            try:
                for _ in range(skip):
                    file.readline()
                while block := file.read(characters or _CHARACTERS_A_BLOCK):
                    # Finding no quote is much faster than counting none.
                    block += _rest_of_row(name, file, block.count('"') if '"' in block else 0)
                    check_unpacking(name, packed.tell(), done := done + len(block))
                    if self.assumed and (odd := _NOT_WESTERN.search(block)):
                        raise InputError(
                            f'{name} is not UTF-8, and in cp1252 it would read "{odd[0]}": name '
                            "its encoding with --encoding, such as cp1251, cp932 or gbk, or "
                            "cp1252 if that is right"
                        )
                    yield block.removeprefix("\ufeff")
            except UnicodeError:
                raise InputError(
                    f"{name} is not {self.encoding} throughout: name its encoding with --encoding"
                ) from None

    def lines(self, skip: int = 0) -> Iterator[str]:
        for block in self.blocks(1 << 16, skip):
            yield from io.StringIO(block)


def _unpacked(path: Path, packed: IO[bytes]) -> IO[bytes]:
    file: IO[bytes] = compr[infer_compression(path.name)](packed, mode="rb")
    return file


def _rest_of_row(name: str, file: IO[str], quotes: int) -> str:
    """Read the rest of the line, and further lines while the number of `quotes` is odd."""
    lines, size = [], 0
    while size < LONGEST_LINE and (line := file.readline(LONGEST_LINE)):
        if len(line) == LONGEST_LINE:
            raise InputError(f"{name} has a line of over {LONGEST_LINE:,} bytes")
        lines.append(line)
        size, quotes = size + len(line), quotes + line.count('"')
        if quotes % 2 == 0:
            break
    return "".join(lines)


_SVMLIGHT_START = re.compile(
    r"(?m)\A(#.*\n|[-+\d.e ]*\n)*[-+\d.e; \t]*?(qid:\d+\s+)?\b\d+:[-+\d.eE]+(\s|$)"
)
"""Matches any comments and rows of zeros, followed by a row with an index and a value."""


def is_svmlight(file: TextFile) -> bool:
    """Whether a text file is in svmlight's format, `label index:value ...`, and not delimited."""
    return bool(_SVMLIGHT_START.match(next(file.blocks(1 << 16), "")))


_HEAD_LINES, _HEAD_CHARACTERS, _SAMPLE_CHARACTERS = 200, 1 << 20, 1 << 14
_SEPARATORS = "\t;|,"
_LIST = re.compile(r"\[[^\[\]\t;|]*\]|[({][-+\d.eE, ]*[)}]")
"""Matches a list in brackets, which is one cell whatever commas it holds."""
_REGULAR_FROM = 0.8
_LARGE_BYTES = 16 << 20
_FRACTION = re.compile(r"-?(0|[1-9]\d*)\.\d*[1-9]\d*([eE][-+]?\d+)?")
_MISSING = ["", "NA", "N/A", "n/a", "NULL", "null", "None", "?"]

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


def delimited_sheet(file: TextFile, request: Request) -> Sheet:
    """Open a delimited table, whose separator, header and decimal mark its first lines show."""
    name, head = file.path.name, next(file.blocks(_HEAD_CHARACTERS), "")
    lines = head.split("\n")[:_HEAD_LINES]
    separator = request.separator or _separator(lines)
    if separator != " ":
        check_size(name, (1, 1 + lines[0].count(separator)))
    rows = [row for row in _rows(lines, separator) if not row.cells[0].startswith("sep=")]
    if not request.separator and (aligned := _aligned_fields(lines, rows, request)):
        separator, rows = " ", aligned
    heading = find_heading(name, rows, request)
    _check_header_is_split(name, rows, heading, request)
    if not request.batch:
        expected = file.size * head.count("\n") // len(head.encode(file.encoding)) - heading.start
        check_size(f"{name}, to judge by its start,", (expected, heading.width))
    mark = heading.mark
    # A few new rows may not show the mark that the run's target did.
    if mark is None and request.batch and request.like and request.like.mark != separator:
        mark = request.like.mark
    large = file.size >= _LARGE_BYTES and not request.batch and mark != ","
    measurements = _measurements(rows, heading, request) if large else []
    body = _Body(file=file, separator=separator, heading=heading, measurements=measurements)
    sheet = Sheet(
        name=name,
        header=heading.header or [""] * heading.width,
        parts=lambda: data_rows(sheet, body.tables()),
        named=heading.header is not None,
        place=body.place,
        mark=mark,
        code_page=file.code_page,
        has_nulls=False,
        notes=[*file.notes, *heading.notes],
    )
    return sheet


def _separator(lines: list[str]) -> str:
    """Detect the separator. A space is not tried, since any free text would make it win."""
    import clevercsv  # slow to import

    sample = _LIST.sub("0", "\n".join(lines))[:_SAMPLE_CHARACTERS].replace("\0", "")
    dialect = clevercsv.Detector().detect(sample, delimiters=list(_SEPARATORS))
    return str(dialect.delimiter) if dialect and dialect.delimiter else ","


def _aligned_fields(lines: list[str], rows: list[Row], request: Request) -> list[Row]:
    """If `rows` are one column that is really several, split the `lines` at spaces instead.

    The result is empty if the table is truly one column of text: its header is a known name, or its
    cells vary in their numbers of words.
    """
    if not rows or usual_width(rows) > 1:
        return []
    known = request.likely_names()
    if any(key(row.cells[0]) in known for row in rows[: len(rows) // 2 + 1]):
        return []
    fields = list(_rows(lines, " "))
    width, body = usual_width(fields), fields[len(fields) // 2 :]
    regular = sum(len(row.cells) == width for row in body) >= _REGULAR_FROM * len(body)
    return fields if regular and width > 1 else []


def _check_header_is_split(name: str, rows: list[Row], heading: Heading, request: Request) -> None:
    """Refuse a table whose header was mistaken for a title, because its separator differs."""
    if heading.header:
        return
    for row in (row for row in rows if row.line <= heading.start):
        names = re.split(f"[{_SEPARATORS}]", row.cells[0])
        if len(names) == 1 and all(" " in row.cells[1] for row in rows[-3:] if row.cells[1:]):
            names = row.cells[0].split()
        if len(names) > 1 and request.likely_names() & {*map(key, names)}:
            raise InputError(
                f"{name}, line {row.line}: the header and the rows suggest different separators: "
                "name the right one with --separator"
            )


def _measurements(rows: list[Row], heading: Heading, request: Request) -> list[int]:
    """Return the columns whose first cells are mostly distinct fractions, and so not codes.

    Arrow parses these columns straight into numbers, which saves the memory of their text.
    """
    named = (*request.role_names, "id", "label", *request.categorical)
    keys, header = {key(name) for name in named if name}, heading.header or []
    body = [r.cells for r in rows if r.line > heading.start and len(r.cells) == heading.width]
    return [
        at
        for at, cells in enumerate(zip(*body, strict=True))
        if key(header[at] if header else str(at + 1)) not in keys
        and 2 * len({*filter(_FRACTION.fullmatch, cells)}) > len(cells)
    ]


def _single_spaced(text: str) -> str:
    return re.sub(r"(?m)^ | $", "", re.sub(r"[^\S\n]+", " ", text))


def _rows(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """Parse the lines that hold data, keeping their line numbers, which Arrow does not."""
    lines = map(_single_spaced, lines) if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if not is_filler("".join(cells)):
            yield Row(first_line - 1 + reader.line_num, [cell.strip() for cell in cells])


@dataclass(frozen=True)
class _Body:
    """The rows below the header. Cells are text, so that an id such as 007 stays as written."""

    file: TextFile
    separator: str
    heading: Heading
    measurements: list[int]
    """The columns to parse as numbers, in each block where they hold nothing else."""

    def rows(self) -> Iterator[Row]:
        found = _rows(self.file.lines(self.heading.start), self.separator, self.heading.start + 1)
        return (row for row in found if not self._is_comment(row.cells[0], len(row.cells)))

    def place(self, row: int) -> str:
        """Describe a row by its line in the file, for a message."""
        found = next(itertools.islice(self.rows(), row, None), None)
        return f"line {found.line}" if found else f"row {row}"

    def tables(self) -> Iterator[pa.Table]:
        """Parse the file's blocks in parallel, and yield them in order."""
        blocks, threads = self.file.blocks(skip=self.heading.start), pa.cpu_count()
        try:
            with ThreadPoolExecutor(threads) as pool:
                while some := list(itertools.islice(blocks, threads)):
                    yield from pool.map(self._parse, some)
        except pa.ArrowInvalid:
            for line, cells in self.rows():
                if len(cells) != self.heading.width:
                    raise InputError(
                        f"{self.file.path.name}, line {line}: {len(cells)} cells, where the other "
                        f"rows have {self.heading.width}. Correct it, or name another --separator"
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

        content = (block if block.endswith("\n") else block + "\n").encode()

        def read(numbers: list[int]) -> pa.Table:
            return pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    block_size=len(content), column_names=names, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, newlines_in_values=True, invalid_row_handler=handle
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string())
                    | {names[at]: pa.float64() for at in numbers},
                    null_values=_MISSING if numbers else [""],
                    strings_can_be_null=not numbers,
                    check_utf8=False,
                ),
            )

        with contextlib.suppress(pa.ArrowInvalid):
            if self.measurements:
                return pa.table(list(map(_empty_as_null, read(self.measurements).columns)), names)
        return read([])


def _empty_as_null(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.equal(cells, ""), None, cells) if cells.type == pa.string() else cells
