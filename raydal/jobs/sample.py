"""Draw the next rows to label from a finished run of `adapt`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raydal.data.readers import batches, check_options, read_sheet
from raydal.data.roles import Request, find
from raydal.data.target_labels import row_ids
from raydal.errors import InputError
from raydal.runs.folder import Run

_ROWS_A_BATCH = 1 << 14


class Round(NamedTuple):
    rows: pa.Table
    """What a person fills in."""
    order: pa.Table
    """`sample.parquet`, with this round."""


def draw(run: Run, target: object, count: int, request: Request, folder: Path) -> Round:
    if (order := run.tables.get("sample")) is None:
        raise InputError("the run is from an earlier release: run its adapt command again")
    rounds = order["round"].fill_null(0).to_numpy().copy()
    free = np.flatnonzero((rounds == 0) & ~order["labelled"].to_numpy())
    if not 1 <= count <= len(free):
        raise InputError(f"rows cannot be {count:,}: from 1 to {len(free):,} are left to draw")
    rounds[free[:count]] = rounds.max() + 1
    rows, ids = order["row"].to_numpy()[free[:count]], run.tables["predictions"]["id"]
    columns = {"id": row_ids(ids, len(ids)).take(rows), "label": pa.nulls(count, pa.string())}
    for name, cells in _cells(run, target, rows, request, folder).items():
        columns[name if find(name, ["id", "label"]) is None else f"{name} (the target's)"] = cells
    return Round(
        pa.table(columns), order.set_column(1, "round", pa.array(rounds, mask=rounds == 0))
    )


def _cells(
    run: Run, target: object, rows: np.ndarray, request: Request, folder: Path
) -> dict[str, pa.Array]:
    """The rows as the target has them, without the labels that are kept for evaluation."""
    assert run.predictor
    reading, known = run.predictor.reading, run.tables["predictions"]["id"]
    width = reading.coding.width if reading.coding else None
    like = Request(encoding=request.encoding, like=reading.layout, width=width, batch=_ROWS_A_BATCH)
    done, numbers = 0, dict[int, np.ndarray]()
    for part in batches(target, "the target", like, folder):
        check_options(like, [part], [target])
        if (
            part.ids is not None
            and part.ids.to_pylist() != known[done : done + len(part)].to_pylist()
        ):
            raise InputError(f"{part.name} has other ids than the run's target, or another order")
        numbers |= {row: part.x[row - done] for row in rows if 0 <= row - done < len(part)}
        done += len(part)
    if done != len(known):
        raise InputError(f"{part.name} has {done:,} rows, and the run's target had {len(known):,}")
    if part.images:
        return {}
    if not part.layout or part.layout.sparse:
        columns = np.stack([numbers[row] for row in rows]).T
        return {
            name: pa.array(x, from_pandas=True) for name, x in zip(part.names, columns, strict=True)
        }
    sheet, table = read_sheet(
        target[0] if isinstance(target, tuple) else target, "the target", request
    )
    hidden = {part.layout.role("label")}
    hidden |= (
        {part.layout.role("id")} if row_ids(known, done).equals(known.combine_chunks()) else set()
    )
    return {
        column.name: _flat(column.cells)
        for column in sheet.columns(table.take(rows))
        if column.name not in hidden
    }


def _flat(cells: pa.ChunkedArray) -> pa.Array:
    """A list, such as an embedding, as text."""
    return pa.array(map(str, cells.to_pylist())) if pa.types.is_nested(cells.type) else cells
