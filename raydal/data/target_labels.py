"""Labels that a user gives for some of the target's rows, to learn from."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raydal.data.columns import Column
from raydal.data.domain import Domain, as_labels, codes, label_key
from raydal.data.frames import as_cells, frame_sheet
from raydal.data.limits import FEWEST_TARGET_LABELS, MOST_TARGET_LABELS, check_count
from raydal.data.readers import read_sheet
from raydal.data.roles import Request, find, places
from raydal.data.row_ids import RowIds
from raydal.errors import InputError, listed

_NAME = "the target labels"
_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".jsonl", ".xlsx", ".parquet")
_MOST_MISFITS, _ROUNDING = 0.1, 0.01
"""Of those by chance, and of a column's deviation: a spreadsheet saves the digits it shows."""


class TargetLabels(NamedTuple):
    rows: np.ndarray
    labels: list[object]

    def coded(self, classes: pa.Array) -> tuple[np.ndarray, pa.Array]:
        """Each label's number, and the source's `classes` with any new ones after them."""
        labels = pa.array(map(str, self.labels), pa.string())
        lacking = labels.filter(codes(labels, classes) == len(classes)).to_pylist()
        new = list({label_key(label): label for label in reversed(lacking)}.values())[::-1]
        if len(lacking) == len(labels):
            raise InputError(
                f"no target label is a class of the source: they are {listed(new)}, and its "
                f"classes are {listed(classes.to_pylist())}"
            )
        try:
            every = pa.concat_arrays([classes, pa.array(new, pa.string()).cast(classes.type)])
        except pa.ArrowInvalid:
            raise InputError(
                f"the target labels {listed(new)} are not among the source's classes, and cannot "
                f"join them, since those are no text: {listed(classes.to_pylist())}"
            ) from None
        return codes(labels, every), every


def read_target_labels(given: object, target: Domain, request: Request) -> TargetLabels:
    """From tables with ids and labels, a mapping from ids to labels, or a label for each row."""
    found: dict[int, object] = {}
    ids = RowIds(target.ids, len(target))
    tables = isinstance(given, list | tuple) and given and all(map(_is_table, given))
    for part in given if tables and isinstance(given, Sequence) else [given]:
        for row, label in _labelled_rows(part, target, ids, request):
            if label_key(found.setdefault(row, label)) != label_key(label):
                both = listed([found[row], label])
                raise InputError(f'{_NAME} give the id "{ids.texts[row]}" two labels: {both}')
    if len(found) < FEWEST_TARGET_LABELS:
        raise InputError(
            f"{_NAME} cover {len(found)} rows, where {FEWEST_TARGET_LABELS} are the fewest: fill "
            'in the column "label"'
        )
    check_count(_NAME, len(found), MOST_TARGET_LABELS, "rows")
    rows = sorted(found)
    return TargetLabels(np.array(rows), [found[row] for row in rows])


def _is_table(given: object) -> bool:
    """Whether an item of a list is a table or a file's name, and not a label."""
    named = isinstance(given, str) and given.lower().endswith(_SUFFIXES)
    return named or isinstance(given, os.PathLike) or hasattr(given, "columns")


def _row(ids: RowIds, given: object, where: str) -> int:
    if (row := ids.find(given)) is not None:
        return row
    text = "" if given is None else str(given).strip()
    cause = (
        f'the id "{text}" does not name one of the target\'s rows' if text else "a label has no id"
    )
    raise InputError(f"{where}: {cause}. If a spreadsheet changed it, label an .xlsx sample")


def _labelled_rows(
    given: Any, target: Domain, ids: RowIds, request: Request
) -> Iterator[tuple[int, object]]:
    if isinstance(given, Mapping) and not all(np.ndim(value) == 1 for value in given.values()):
        given = pa.table({"id": as_cells([*given]), "label": as_cells([*given.values()])})
    if not (isinstance(given, str | os.PathLike) or frame_sheet(_NAME, given)):
        if np.ndim(given) == 1 and len(given) != len(target):
            raise InputError(
                f"{target.name} has {len(target):,} rows but {len(given):,} labels: give None for "
                "each row without one, or a mapping from ids to labels"
            )
        labels = as_labels(target.name, given, len(target)).to_pylist()
        yield from ((row, label) for row, label in enumerate(labels) if label not in (None, ""))
        return
    sheet, table = read_sheet(given, _NAME, Request(encoding=request.encoding, home=request.home))
    columns = sheet.columns(table)
    own = {each.kind: each.name for each in target.layout.columns} if target.layout else {}
    id_column = _column(sheet.name, columns, ["id", own.get("id")])
    label_column = _column(sheet.name, columns, ["label", own.get("label"), request.label])
    labels = as_labels(sheet.name, label_column.labels(), len(table)).to_pylist()
    filled = np.flatnonzero([label is not None for label in labels])
    names = id_column.cells.to_pylist()
    rows = np.array(
        [_row(ids, names[line], id_column.where(line)) for line in filled.tolist()], np.int64
    )
    others = [each for each in columns if each is not id_column and each is not label_column]
    _check_cells(sheet.name, others, filled, rows, target)
    yield from zip(rows.tolist(), (labels[line] for line in filled), strict=True)


def _column(table: str, columns: list[Column], wanted: Sequence[str | None]) -> Column:
    names = [column.name for column in columns]
    for name in filter(None, wanted):
        if (place := find(name, names)) is not None:
            return columns[place]
    raise InputError(f'{table} has no column "{wanted[0]}": it has {listed(names)}')


def _check_cells(
    table: str, columns: list[Column], lines: np.ndarray, rows: np.ndarray, target: Domain
) -> None:
    """Refuse a table in which no column that tells rows apart fits the target's `rows`."""
    counts = []
    for column, at in zip(columns, places([c.name for c in columns], target.names), strict=True):
        if at is None or target.kinds[at] not in ("number", "category") or not len(rows):
            continue
        theirs, within = target.x[rows, at].astype(float), 0.0
        if target.kinds[at] == "number":
            ours, within = column.numbers()[lines], _ROUNDING * np.nan_to_num(theirs).std()
        else:
            levels = {level: number for number, level in enumerate(target.levels_at(at))}
            ours = np.array(
                [levels.get(v) for v in column.categories.take(lines).to_pylist()], float
            )
        known = ~np.isnan(ours)
        counts.append(
            [(np.abs(ours - x)[known] > within).sum() for x in (theirs, np.roll(theirs, 1))]
        )
    counts += [np.sum(counts, 0).tolist()] if counts else []
    fewest = max(FEWEST_TARGET_LABELS, len(rows) / 2)
    misfits = [differences / by_chance for differences, by_chance in counts if by_chance >= fewest]
    if min(misfits, default=0) > _MOST_MISFITS:
        raise InputError(
            f"the rows of {table} are not those that have their ids in {target.name}: give the "
            "target that they were drawn from, in the same order"
        )
