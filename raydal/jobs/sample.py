"""Draw the next rows to label from a finished run of `adapt`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydal.data.columns import Column
from raydal.data.readers import batches, check_options, read_sheet
from raydal.data.roles import Request, find
from raydal.data.row_ids import row_ids
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.jobs.predict import like_the_run, predictor_of
from raydal.runs.folder import Run

_ROWS_A_BATCH = 1 << 14
_ROUNDING, _ALIKE_FROM = 1e-3, 0.8
_EXACT_BELOW = 1e15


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
    known = run.tables["predictions"]["id"]
    like = like_the_run(run.predictor.reading, request, _ROWS_A_BATCH)
    check, done, numbers = _check_of(run), 0, dict[int, np.ndarray]()
    for part in batches(target, "the target", like, folder):
        check_options(like, [part], [target])
        ours = known[done : done + len(part)]
        inside = rows[(rows >= done) & (rows < done + len(ours))]
        same_ids = part.ids is None or part.ids.to_pylist() == ours.to_pylist()
        if not (same_ids and check(part, inside, done)):
            raise InputError(
                f"{part.name} is not the run's target, or has its rows in another order"
            )
        numbers |= {row: part.x[row - done] for row in inside}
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
        target[0] if isinstance(target, tuple) else target, "the target", like
    )
    hidden = [
        each.name for each in (*run.summary.columns, *part.layout.columns) if each.kind == "label"
    ]
    if row_ids(known, done).equals(known.combine_chunks()):
        hidden += filter(None, [part.layout.role("id")])
    shown = (
        c
        for c in sheet.columns(table.take(rows))
        if c.name in part.names or find(c.name, [*{*hidden}]) is None
    )
    numeric = {each.name for each in part.layout.columns if each.kind == "number"}
    return {column.name: _shown(column, column.name in numeric) for column in shown}


def _check_of(run: Run) -> Callable[[Rows, np.ndarray, int], bool]:
    """Whether some rows, in a batch that starts at a row, get the run's own predictions.

    That is not asked of a run that needs a pretrained model or a user's encoder.
    """
    record, known = run.predictor, run.tables["predictions"]["confidence"]
    assert record
    if record.reading.embedder or any(part.network == "own" for part in record.parts):
        return lambda part, rows, start: True
    predictor = predictor_of(run)

    def check(part: Rows, rows: np.ndarray, start: int) -> bool:
        if part.files or not len(rows):
            return True
        found = predictor.probabilities(predictor.read(part.take(rows - start)).x).max(1)
        return bool(np.isclose(found, known.take(rows), atol=_ROUNDING).mean() > _ALIKE_FROM)

    return check


def _shown(column: Column, numeric: bool) -> pa.Array:
    """The cells for a person: a list as text, and the text of plain numbers as numbers."""
    if not column.is_flat:
        return pa.array(map(str, column.cells.to_pylist()))
    if not (numeric and column.is_string):
        return column.cells
    worded = pc.match_substring_regex(column.texts, r"[^-+−\d.,\seE]").true_count
    values = column.numbers()
    exact = not (worded or len(column.unread(values)) or (np.abs(values) >= _EXACT_BELOW).any())
    return pa.array(values, from_pandas=True) if exact else column.cells
