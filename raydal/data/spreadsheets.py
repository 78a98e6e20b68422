"""Read Excel workbooks as Excel displays them. openpyxl parses the cells."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from raydal.data.columns import as_cells
from raydal.data.limits import check_size, check_unpacking
from raydal.data.roles import Request, key
from raydal.data.sheets import Row, Sheet, data_rows, find_heading, is_filler

_HEAD_ROWS = 200
_MERGED = re.compile(rb"<(?:\w+:)?mergeCell ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_PADDED = re.compile(r'(?:0|[-/ ()]|\\.|"[^"]*")*')
"""Matches a number format of zeros and fixed text, such as 00000 or 000-00-0000."""
_SMALL_SHEET = 0.1
"""A worksheet is small if it has less than this fraction of the fullest one's cells."""


class _Page(NamedTuple):
    """One worksheet's cells."""

    title: str
    rows: list[list[object]]
    """The rows, padded to one length, from the worksheet's first row and first column."""
    merged: list[tuple[int, int, int, int]]
    """Each merged range as (left, top, right, bottom), counted from 1."""

    @property
    def filled(self) -> int:
        return sum(len(row) - row.count(None) for row in self.rows)


def workbook_sheet(path: Path, request: Request) -> Sheet:
    """Open the visible worksheet that holds a workbook's data."""
    import openpyxl  # slow to import

    with zipfile.ZipFile(path) as archive:
        check_unpacking(path.name, path.stat().st_size, sum(e.file_size for e in archive.filelist))
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        visible = [page for page in book.worksheets if page.sheet_state == "visible"]
        page = _with_the_data([_read(path.name, each, request) for each in visible], request)
    width = len(page.rows[0]) if page.rows else 0
    left = next((at for at in range(width) if any(r[at] is not None for r in page.rows)), 0)

    def filled_rows(start: int) -> Iterator[Row]:
        rows = (Row(n, _as_text(row[left:])) for n, row in enumerate(page.rows[start:], start + 1))
        return (row for row in rows if not is_filler("".join(row.cells)))

    head = [row for row, _ in zip(filled_rows(0), range(_HEAD_ROWS), strict=False)]
    heading = find_heading(path.name, head, request)
    _spread_merged(page, heading.start)
    lines, body = [row.line for row in filled_rows(heading.start)], page.rows[heading.start :]
    columns = [as_cells([row[at] for row in body]) for at in range(left, width)]
    table = pa.table(columns, list(map(str, range(heading.width))))
    chosen = f'{path.name}: of its {len(visible)} sheets, "{page.title}" is read'
    sheet = Sheet(
        name=path.name,
        header=heading.header or [""] * heading.width,
        parts=lambda: data_rows(sheet, [table]),
        named=heading.header is not None,
        place=lambda row: f"row {lines[row]}",
        mark=heading.mark,
        has_nulls=False,
        notes=[chosen, *heading.notes] if len(visible) > 1 else heading.notes,
    )
    return sheet


def _read(name: str, worksheet: Any, request: Request) -> _Page:
    from openpyxl.utils import range_boundaries

    worksheet.reset_dimensions()  # Some programs state them wrongly.
    rows, width = list[list[object]](), 0
    for cells in worksheet.rows:
        row = [_shown(cell) if request.as_shown else cell.value for cell in cells]
        while row and row[-1] is None:
            row.pop()
        check_size(name, (len(rows), width := max(width, len(row))), 64)
        rows.append(row)
    # openpyxl lists merged ranges only if it holds the whole workbook, at 400 bytes a cell.
    with worksheet._get_source() as source:
        ranges = _MERGED.findall(source.read()) if request.as_shown else []
    merged = [range_boundaries(each.decode()) for each in ranges]
    padded = [row + [None] * (width - len(row)) for row in rows]
    return _Page(title=worksheet.title, rows=padded, merged=merged)


def _shown(cell: Any) -> object:
    """Return a cell's value, or its displayed text if its format pads a code with zeros."""
    value = cell.value
    if type(value) is not int or value < 0:
        return value
    format = cell.number_format.partition(";")[0]
    if "00" not in format or not _PADDED.fullmatch(format):
        return value
    pieces = re.findall(r'\\.|"[^"]*"|.', format)
    digits = list(str(value).zfill(places := pieces.count("0")))
    # Digits that have no place of their own go to the first.
    digits[: len(digits) - places + 1] = ["".join(digits[: len(digits) - places + 1])]
    return "".join(digits.pop(0) if p == "0" else p.strip('"\\') for p in pieces)


def _with_the_data(pages: list[_Page], request: Request) -> _Page:
    """Choose the worksheet whose header has the most known names, and otherwise the fullest.

    A single known name does not count on a small worksheet, which may be a legend or a summary.
    """
    names, most = request.likely_names(), max(page.filled for page in pages)

    def fitness(page: _Page) -> tuple[int, int]:
        head = ({key(v) for v in row if isinstance(v, str)} for row in page.rows[:_HEAD_ROWS])
        known = max((len(names & row) for row in head), default=0)
        return (0 if known == 1 and page.filled < _SMALL_SHEET * most else known), page.filled

    return max(pages, key=fitness)


def _spread_merged(page: _Page, start: int) -> None:
    """Below the header, give each merged cell's value to all its rows and columns.

    A wide cell that is alone in its row is a subheading or a footnote, and is emptied.
    """
    for left, top, right, bottom in page.merged:
        if start < top <= len(page.rows) and left <= len(first := page.rows[top - 1]):
            alone = right > left and first.count(None) == len(first) - 1
            value = None if alone else first[left - 1]
            for row in page.rows[top - 1 : bottom]:
                row[left - 1 : right] = [value] * len(row[left - 1 : right])


def _as_text(row: list[object]) -> list[str]:
    return ["" if value is None else str(value).strip() for value in row]
