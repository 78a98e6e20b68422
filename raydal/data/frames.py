"""Tables and single columns in memory: pandas, polars, Arrow, NumPy, lists and dicts."""

import contextlib
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raydal.data.columns import Column
from raydal.data.headers import joined_names
from raydal.data.roles import Request, key
from raydal.data.sheets import Sheet, as_column
from raydal.errors import InputError


def frame_sheet(name: str, data: Any, request: Request) -> Sheet | None:
    """None if the `data` is no table, but an array or the like."""
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):
        data = data.collect()
    if isinstance(data, Mapping):
        return mapping_sheet(name, data, request)
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return records_sheet(name, data)
    if not hasattr(data, "__arrow_c_stream__") or len(getattr(data, "shape", (0, 0))) != 2:
        return None
    if hasattr(data, "iloc"):
        names = list(data.columns)
        if data.columns.nlevels > 1 and request.as_shown:
            levels = (["" if "Unnamed: " in str(n) else str(n) for n in c] for c in names)
            names = joined_names(list(zip(*levels, strict=True)))
        index = [n for n in data.index.names if n not in (None, *names)]
        series = [*(each for _, each in data.items()), *map(data.index.get_level_values, index)]
        return columns_sheet(name, names + index, list(map(_series_cells, series)))
    try:
        table = pa.table(data)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"cannot read {name} as a table: {error.args[0]}") from None
    return columns_sheet(name, table.column_names, table.columns)


def has_own_index(data: Any) -> bool:
    """Whether it is a pandas frame whose index is not 0, 1, 2 …"""
    return hasattr(data, "iloc") and list(data.index) != list(range(len(data)))


def mapping_sheet(name: str, data: Mapping[Any, Any], request: Request, **more: Any) -> Sheet:
    """One row, or a table in any of the shapes that pandas' `to_dict` and `to_json` give it."""
    values = list(data.values())
    if {"columns", "data"} <= set(data) and all(_is_list(data[k]) for k in ("columns", "data")):
        return rows_sheet(name, data["data"], data["columns"], **more)
    if len(values) > 1 and all(
        isinstance(v, Mapping) and v.keys() == values[0].keys() for v in values
    ):
        if _has_a_key_for_each_row(data, values[0], request):
            return records_sheet(name, values, **more)
        data = {column: [cells[row] for row in values[0]] for column, cells in data.items()}
    elif len(values) == 1 and isinstance(values[0], Mapping) and _are_row_numbers(values[0]):
        data = {column: list(cells.values()) for column, cells in data.items()}
    records = [v for v in values if isinstance(v, list) and v and isinstance(v[0], Mapping)]
    if len(records) == 1 and not request.likely_names() & {key(str(each)) for each in data}:
        return records_sheet(name, records[0], **more)  # Such as {"count": 2, "data": [...]}.
    if not all(map(_is_list, data.values())) or len({*map(len, data.values())}) != 1:
        return records_sheet(name, [data], **more)
    return columns_sheet(name, list(data), [as_cells(list(v)) for v in data.values()], **more)


def _is_list(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | Mapping)


def _are_row_numbers(keys: Mapping[Any, Any]) -> bool:
    return all(str(each).isdigit() for each in keys)


def _has_a_key_for_each_row(
    outer: Mapping[Any, Any], inner: Mapping[Any, Any], request: Request
) -> bool:
    """In a dict of dicts, the columns are the keys that are known names, no numbers, or fewer."""
    names = request.likely_names()

    def as_columns(keys: Mapping[Any, Any]) -> tuple[bool, bool, int]:
        known = any(key(str(each)) in names for each in keys)
        return known, not _are_row_numbers(keys), -len(keys)

    return as_columns(inner) > as_columns(outer)


def records_sheet(name: str, records: Sequence[Any], **more: Any) -> Sheet:
    for row in (row for row, record in enumerate(records) if not isinstance(record, Mapping)):
        place = more.get("place", "row {}".format)(row)
        raise InputError(f"{name}, {place} is not one object with a value for each column")
    names = list(dict.fromkeys(key for record in records for key in record))
    columns = [as_cells([each.get(n) for each in records]) for n in names]
    return columns_sheet(name, names, columns, **more)


def rows_sheet(name: str, rows: Sequence[Any], header: Sequence[object], **more: Any) -> Sheet:
    for row in (
        n for n, cells in enumerate(rows) if not _is_list(cells) or len(cells) != len(header)
    ):
        raise InputError(f"{name}, row {row} is not a list of {len(header)} values")
    columns = [as_cells([cells[at] for cells in rows]) for at in range(len(header))]
    return columns_sheet(name, header, columns, **more)


def columns_sheet(
    name: str, labels: Sequence[object], columns: Sequence[pa.Array], **more: Any
) -> Sheet:
    """pandas' 0, 1, 2 are no header."""
    table = flattened(pa.table(list(columns), [str(label) for label in labels]))
    named = list(labels) != list(range(len(labels)))
    return Sheet(name, table.column_names, lambda: [table], named, **more)


def flattened(table: pa.Table) -> pa.Table:
    """The table with nested objects as columns such as "address.city"."""
    for at, field in enumerate(table.schema):
        # pandas' intervals are such objects, with a left and a right end.
        if pa.types.is_struct(storage := getattr(field.type, "storage_type", None) or pa.null()):
            table = table.set_column(at, field.name, table[at].cast(storage))
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def column_beside(table: str, role: str, values: Any, rows: int) -> Column:
    """Labels, ids or groups that are given beside a `table`, as if they were a column of it."""
    if hasattr(values, "columns") and len(values.columns) == 1:
        values = values.iloc[:, 0] if hasattr(values, "iloc") else pa.table(values).column(0)
    if hasattr(values, "isna") and len(values.shape) == 1:
        cells = _series_cells(values)
    elif isinstance(values, pa.Array | pa.ChunkedArray) or hasattr(values, "to_arrow"):
        cells = pa.chunked_array(values)
    else:
        array = np.array(values, object) if isinstance(values, list | tuple) else as_array(values)
        array = array[:, 0] if array.shape[1:] == (1,) else array
        if array.ndim != 1:
            raise InputError(f"{table}: the {role} have shape {array.shape}, not one a row")
        if array.dtype.kind in "biufM":
            cells = pa.array(array.astype(array.dtype.newbyteorder("=")), from_pandas=True)
        else:
            cells = as_cells([v.decode() if isinstance(v, bytes) else v for v in array.tolist()])
    if len(cells) != rows:
        raise InputError(f"{table} has {rows:,} rows but {len(cells):,} {role}")
    return as_column(role, pa.chunked_array(cells), table)


def as_array(values: Any) -> NDArray[Any]:
    """A tensor, a sparse matrix or anything that NumPy takes, as an array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no bfloat16.
        values = values.float() if "bfloat" in str(values.dtype) else values
    elif hasattr(values, "toarray"):
        values = values.toarray()
    return np.asarray(values)


def as_cells(values: Sequence[object]) -> pa.Array:
    """Python's values as one column. Those of mixed types, such as 3 and "?", become text."""
    values = [None if _is_missing(value) else value for value in values]
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) == 1 or all(issubclass(kind, numbers.Real) for kind in kinds):
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _is_missing(value: object) -> bool:
    """Whether it is NaN, or pandas' NA or NaT."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return type(value).__name__ in ("NAType", "NaTType")


def _series_cells(series: Any) -> pa.Array:
    series = series.sparse.to_dense() if hasattr(series, "sparse") else series
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(series, from_pandas=True)
        # Intervals and periods are types of pandas' own, whose text says what they are.
        kind = getattr(cells.type, "value_type", cells.type)
        if not getattr(kind, "extension_name", "").startswith("pandas."):
            return cells
    return pa.array(series.astype("string"), from_pandas=True)
