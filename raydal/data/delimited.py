"""CSV and TSV files, as people and spreadsheets save them."""

import codecs
import csv
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raydal.data.domain import Domain, Roles
from raydal.data.tables import from_table, is_number, role_columns
from raydal.errors import InputError

_SEPARATORS = ",\t;"
_NO_LABEL = ["", "NA", "NaN", "nan", "?"]
_PLAIN_NUMBERS = {"int64": r"^-?(0|[1-9]\d{0,17})$", "double": r"^-?(0|[1-9]\d*)\.\d+$"}


@dataclass(frozen=True)
class _File:
    path: Path
    encoding: str
    separator: str
    skipped: int
    """Lines above the header."""

    @classmethod
    def of(cls, path: Path) -> "_File":
        with path.open("rb") as raw:
            wide = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        encoding = "utf-16" if wide else "utf-8-sig"
        with path.open(encoding=encoding) as file:
            for skipped, line in enumerate(file):
                if line.strip() and not line.startswith("sep="):
                    return cls(path, encoding, max(_SEPARATORS, key=line.count), skipped)
        raise InputError(f"{path.name} is empty")

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, header first, with its line. It is slow."""
        with self.path.open(encoding=self.encoding, newline="") as file:
            reader = csv.reader(
                itertools.islice(file, self.skipped, None), delimiter=self.separator
            )
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield self.skipped + reader.line_num, cells

    def place(self, row: int) -> str:
        return f"line {next(itertools.islice(self.rows(), row + 1, None))[0]}"

    def cells(self, width: int) -> list[pa.ChunkedArray]:
        """The trimmed columns as text, so that an id or a label such as 007 stays as written."""
        names = [str(index) for index in range(width)]
        encoding = self.encoding.removesuffix("-sig")
        try:
            table = pyarrow.csv.read_csv(
                self.path,
                pyarrow.csv.ReadOptions(
                    use_threads=False, skip_rows=self.skipped, column_names=names, encoding=encoding
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip(" \t,;") else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            for line, cells in self.rows():
                if len(cells) != width:
                    raise InputError(
                        f"{self.path.name}, line {line}: {len(cells)} cells, where the first line, "
                        f"which must name the columns, has {width}"
                    ) from None
            raise
        columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
        filled = functools.reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
        return [column.filter(filled)[1:] for column in columns]


def read_delimited(path: Path, roles: Roles) -> Domain:
    file = _File.of(path)
    line, header = next(file.rows(), (1, [""]))
    header = [name.strip() for name in header]
    if all(map(is_number, header)) and header != [str(i) for i in range(len(header))]:
        raise InputError(f"{path.name}, line {line}: these are numbers; add a line of column names")

    label, *others = role_columns(header, roles)
    names, columns = [], []
    for index, (name, cells) in enumerate(zip(header, file.cells(len(header)), strict=True)):
        if name:
            has_role = name in (label, *others)
            names.append(name)
            columns.append(
                _typed(cells, _NO_LABEL if name == label else [""]) if has_role else cells
            )
        # pandas writes its index first, with no name.
        elif index and pc.any(pc.not_equal(cells, "")).as_py():
            raise InputError(
                f"{path.name}, line {line}: column {index + 1} has no name; "
                "the first line must name the columns"
            )
    return from_table(path.name, pa.table(columns, names), roles, file.place)


def _typed(cells: pa.ChunkedArray, missing: list[str]) -> pa.ChunkedArray:
    """Text cells as numbers, if they all read as such with no loss of spelling but a ".0"."""
    cells = pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells)
    for kind, pattern in _PLAIN_NUMBERS.items():
        if pc.all(pc.match_substring_regex(cells, pattern)).as_py():
            numbers = cells.cast(kind)
            if len(numbers.unique()) == len(cells.unique()):
                return numbers
    return cells
