"""Excel workbooks, read by openpyxl."""

import itertools
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from raydal.data.frames import as_cells
from raydal.data.headers import Row, find_heading, is_filler
from raydal.data.limits import check_size, check_unpacking
from raydal.data.roles import Request
from raydal.data.sheets import Sheet, data_rows

_HEAD_ROWS = 200

Values = tuple[object, ...]


def workbook_sheet(path: Path, request: Request) -> Sheet:
    """The visible worksheet whose first rows have the most filled cells."""
    import openpyxl  # slow to import

    with zipfile.ZipFile(path) as archive:
        check_unpacking(path.name, path.stat().st_size, sum(e.file_size for e in archive.filelist))
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        pages = [page for page in book.worksheets if page.sheet_state == "visible"]
        for page in pages:
            page.reset_dimensions()  # Some programs state them wrongly.
        page = max(pages, key=lambda p: sum(map(_filled, itertools.islice(p.values, _HEAD_ROWS))))
        rows = list(_trimmed(path.name, page.values))
    left = min((next(i for i, v in enumerate(r) if v is not None) for r in rows if r), default=0)
    width = max(map(len, rows), default=0)
    rows = [(row + (None,) * (width - len(row)))[left:] for row in rows]
    lines = [n for n, row in enumerate(rows, 1) if not is_filler("".join(_as_text(row)))]
    heading = find_heading(
        path.name, [Row(n, _as_text(rows[n - 1])) for n in lines[:_HEAD_ROWS]], request
    )
    lines = [line for line in lines if line > heading.start]
    columns = [as_cells([row[at] for row in rows[heading.start :]]) for at in range(heading.width)]
    table = pa.table(columns, list(map(str, range(heading.width))))
    chosen = [f'{path.name}: of its {len(pages)} sheets, "{page.title}" is read'] * (len(pages) > 1)
    sheet = Sheet(
        path.name,
        heading.header or [""] * heading.width,
        lambda: data_rows(sheet, [table]),
        named=heading.header is not None,
        place=lambda row: f"row {lines[row]}",
        mark=heading.mark,
        has_nulls=False,
        notes=chosen + heading.notes,
    )
    return sheet


def _filled(row: Values) -> int:
    return sum(value is not None for value in row)


def _as_text(row: Values) -> list[str]:
    return ["" if value is None else str(value).strip() for value in row]


def _trimmed(name: str, rows: Iterable[Values]) -> Iterator[Values]:
    """The rows without their trailing empty cells, within the limits of size."""
    width = 0
    for number, row in enumerate(rows):
        end = max((place + 1 for place, value in enumerate(row) if value is not None), default=0)
        check_size(name, (number, width := max(width, end)), 64)
        yield tuple(row[:end])
