"""The file that a person fills in: an id, an empty label, and the row's own cells."""

import codecs
import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv

from raydal.errors import InputError
from raydal.runs.export import without_formulas
from raydal.runs.overwriting import check_replaceable, output_file
from raydal.runs.privacy import Privacy

_MOST_XLSX_COLUMNS, _EXACT_DIGITS = 16_384, 15


def check_path(path: Path) -> Path:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f'the rows to label go to a .csv or .xlsx file, not to "{path}"')
    check_replaceable(path, written=())
    return path


def write(table: pa.Table, classes: Sequence[object], path: Path, privacy: Privacy) -> None:
    """It gets no receipt: someone may have it open, so no command may replace it even unfilled."""
    with output_file(path, privacy, receipt=False) as file:
        if path.suffix.lower() == ".csv":
            file.write(_csv(table))
        else:
            _write_workbook(table, classes, file)


def _csv(table: pa.Table) -> bytes:
    names = without_formulas(pa.table({"names": table.column_names}))["names"].to_pylist()
    pyarrow.csv.write_csv(
        without_formulas(table).rename_columns(names), sink := pa.BufferOutputStream()
    )
    content = bytes(sink.getvalue())
    # Without the mark, Excel reads the bytes in the system's own encoding.
    return content if content.isascii() else codecs.BOM_UTF8 + content


def _write_workbook(table: pa.Table, classes: Sequence[object], file: BinaryIO) -> None:
    """Each cell of the column `label` offers the `classes`, which a hidden sheet lists."""
    import openpyxl  # slow to import
    from openpyxl.worksheet.datavalidation import DataValidation

    book = openpyxl.Workbook()
    page, listing = book.active, book.create_sheet("classes")
    page.title, page.freeze_panes, listing.sheet_state = "to label", "C2", "hidden"
    shown = [column.to_pylist() for column in table.columns[:_MOST_XLSX_COLUMNS]]
    for row, values in enumerate([table.column_names[: len(shown)], *zip(*shown, strict=True)], 1):
        for column, value in enumerate(values, 1):
            _fill(page.cell(row, column), value)
    for row, label in enumerate(classes, 1):
        _fill(listing.cell(row, 1), label)
    # A cell that is formatted as text keeps 007, 1.10 and 3-4 as they are typed.
    if any(cell.data_type == "s" for cell in listing["A"]):
        for cell in page["B"]:
            cell.number_format = "@"
    choice = DataValidation(
        type="list", formula1=f"classes!$A$1:$A${len(classes)}", allow_blank=True
    )
    choice.showErrorMessage, choice.errorStyle = True, "warning"
    choice.errorTitle, choice.error = "Not a known class", "Keep it only if it is a new class."
    choice.add(f"B2:B{len(table) + 1}")
    page.add_data_validation(choice)
    book.save(file)


def _fill(cell: Any, value: object) -> None:
    """Write a number or a date that a spreadsheet can hold as it is, and all else as text."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    timed = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    exact = isinstance(value, int) and abs(value) < 10**_EXACT_DIGITS
    if exact or (timed and not getattr(value, "tzinfo", None)) or isinstance(value, float | None):
        cell.value = value
    else:
        cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", str(value))
        cell.data_type, cell.number_format = "s", "@"
