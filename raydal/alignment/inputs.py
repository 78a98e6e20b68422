"""Check the vectors that `align` is given, and read the table of pairs."""

import numpy as np
import pyarrow as pa

from raydal.data.columns import Column
from raydal.data.identifiers import RowIds
from raydal.data.readers import read_sheet
from raydal.data.roles import Request, find
from raydal.data.rows import Rows
from raydal.errors import InputError, listed

FEWEST_PAIRS = 6
_NAME = "the pairs"


def check_vectors(domain: Rows) -> None:
    """Refuse images, columns that are not numbers, and missing values."""
    if domain.images:
        raise InputError(f"{domain.name} holds images, and align takes vectors: embed them first")
    kinds = zip(domain.names, domain.kinds, strict=True)
    if others := [name for name, kind in kinds if kind != "number"]:
        raise InputError(
            f"{domain.name} has columns that are not numbers: {listed(others)}. Name the rows' ids "
            "with --id, and leave out the rest with --drop"
        )
    if domain.gaps.any():
        names = [name for name, missing in zip(domain.names, domain.gaps, strict=True) if missing]
        raise InputError(f"{domain.name} lacks values in {listed(names)}: remove those rows")


def read_row_pairs(given: object, a: Rows, b: Rows, request: Request) -> np.ndarray:
    """Read which rows of `a` and `b` are the same item, as (pairs, 2) distinct row numbers.

    `given` is a table with the columns "a" and "b", or a sequence of pairs. Its cells are ids or
    row numbers, and empty lines are skipped.
    """
    if isinstance(given, list | tuple | np.ndarray):
        cells = np.array(given, object)
        if cells.ndim != 2 or cells.shape[1] != 2:
            raise InputError(f"{_NAME} have the shape {cells.shape}: give two values a pair")
        given = pa.table([pa.array(map(str, each), pa.string()) for each in cells.T], ["a", "b"])
    sheet, table = read_sheet(given, _NAME, request.for_files())
    columns = sheet.columns(table)
    names = [column.name for column in columns]
    places = [find(name, names) for name in "ab"] if sheet.named else list(range(len(names)))
    if len(places) != 2 or None in places:
        raise InputError(f'{sheet.name} needs the columns "a" and "b": it has {listed(names)}')
    both = [columns[place] for place in places if place is not None]
    filled = np.any([[_text(c) != "" for c in column.cells.to_pylist()] for column in both], 0)
    rows = [_rows(*each, np.flatnonzero(filled)) for each in zip(both, (a, b), strict=True)]
    pairs = np.unique(np.array(rows, np.int64).T, axis=0)
    if len(pairs) < FEWEST_PAIRS:
        raise InputError(
            f"{sheet.name} holds {len(pairs)} different pairs, and a map cannot be tested on fewer "
            f"than {FEWEST_PAIRS}: add some, or leave out --pairs"
        )
    return pairs


def _text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def _rows(column: Column, domain: Rows, lines: np.ndarray) -> list[int]:
    """The rows that a column of the pairs names: by id if any cell is an id, and else by number."""
    cells = column.cells.take(lines).to_pylist()
    ids, kind = RowIds(domain.ids, len(domain)), "an id"
    if domain.ids is None or all(ids.find(cell) is None for cell in cells):
        ids, kind = RowIds(None, len(domain)), f"a row number, from 0 to {len(domain) - 1},"
        kind = kind if domain.ids is None else f"an id or {kind}"
    rows = [ids.find(cell) for cell in cells]
    if None in rows:
        where, cell = column.where(int(lines[at := rows.index(None)])), _text(cells[at])
        raise InputError(
            f'{where}, column "{column.name}": "{cell}" is not {kind} of {domain.name}'
        )
    return [row for row in rows if row is not None]
