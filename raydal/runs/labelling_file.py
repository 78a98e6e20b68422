"""The file that a person fills in: an id, an empty label, and the row's own cells."""

import codecs
import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from raydal.errors import InputError
from raydal.runs.export import without_formulas
from raydal.runs.files import whole_file

_MOST_XLSX_COLUMNS, _EXACT_DIGITS = 16_384, 15


def check_path(path: Path) -> Path:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f'the rows to label go to a .csv or .xlsx file, not to "{path}"')
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels: choose another file")
    return path


def write(table: pa.Table, path: Path) -> None:
    (_write_csv if path.suffix.lower() == ".csv" else _write_xlsx)(table, path)


def _write_csv(table: pa.Table, path: Path) -> None:
    names = without_formulas(pa.table({"names": table.column_names}))["names"].to_pylist()
    pyarrow.csv.write_csv(
        without_formulas(table).rename_columns(names), sink := pa.BufferOutputStream()
    )
    content = bytes(sink.getvalue())
    with whole_file(path) as file:
        # Without the mark, Excel reads the bytes in the system's own encoding.
        file.write(content if content.isascii() else codecs.BOM_UTF8 + content)


def _write_xlsx(table: pa.Table, path: Path) -> None:
    import openpyxl  # slow to import
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet("to label")
    page.freeze_panes = "C2"

    def cell(value: object) -> object:
        """A number or a date that a spreadsheet can hold as it is, and all else as text."""
        if isinstance(value, float | datetime.date) and not getattr(value, "tzinfo", None):
            return value
        if isinstance(value, int) and abs(value) < 10**_EXACT_DIGITS:
            return value
        text = WriteOnlyCell(
            page, None if value is None else ILLEGAL_CHARACTERS_RE.sub(" ", str(value))
        )
        text.data_type, text.number_format = "s", "@"
        return text

    shown = [column.to_pylist() for column in table.columns[:_MOST_XLSX_COLUMNS]]
    for row in [table.column_names[:_MOST_XLSX_COLUMNS], *zip(*shown, strict=True)]:
        page.append(list(map(cell, row)))
    with whole_file(path) as file:
        book.save(file)
