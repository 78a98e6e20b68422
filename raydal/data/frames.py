"""Tables in memory, and JSON records: pandas, polars, Arrow, and dicts."""

import contextlib
import json
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from raydal.data.headers import is_filler
from raydal.data.sheets import Sheet
from raydal.data.text import TextFile
from raydal.errors import InputError


def frame_sheet(name: str, data: Any) -> Sheet | None:
    """None if the `data` is no table, but an array or the like."""
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):
        data = data.collect()
    if isinstance(data, Mapping):
        by_column = all(hasattr(v, "__len__") and not isinstance(v, str) for v in data.values())
        if not by_column or len(set(map(len, data.values()))) != 1:
            return _records_sheet(name, [data])
        return _sheet(name, list(data), [as_cells(list(values)) for values in data.values()])
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return _records_sheet(name, data)
    if not hasattr(data, "__arrow_c_stream__") or getattr(data, "ndim", 2) != 2:
        return None
    if hasattr(data, "iloc"):
        index = [
            (n, data.index.get_level_values(n)) for n in data.index.names if n not in (None, *data)
        ]
        pairs = [*data.items(), *index]
        return _sheet(name, [n for n, _ in pairs], [_series_cells(series) for _, series in pairs])
    try:
        table = pa.table(data)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"cannot read {name} as a table: {error.args[0]}") from None
    return _sheet(name, table.column_names, table.columns)


def has_own_index(data: Any) -> bool:
    """Whether it is a pandas frame whose index is not 0, 1, 2 …"""
    return hasattr(data, "iloc") and list(data.index) != list(range(len(data)))


def json_sheet(file: TextFile) -> Sheet:
    """JSON lines, which have one object a line, or else one array of objects."""
    name, records, lines = file.path.name, [], []
    if next(file.blocks(1 << 16), "").lstrip().startswith("["):
        return _records_sheet(name, json.loads("".join(file.blocks())), notes=[*file.notes])
    for number, line in enumerate(file.lines(), 1):
        if not is_filler(line):
            try:
                records.append(json.loads(line))
            except (json.JSONDecodeError, RecursionError):
                raise InputError(f"{name}, line {number} is not one JSON object") from None
            lines.append(number)
    return _records_sheet(
        name, records, place=lambda row: f"line {lines[row]}", notes=[*file.notes]
    )


def as_cells(values: Sequence[object]) -> pa.Array:
    """Python's values as one column. Those of mixed types, such as 3 and "?", become text."""
    kinds = {type(value) for value in values if value is not None and value == value}
    if len(kinds) == 1 or all(issubclass(kind, numbers.Real) for kind in kinds):
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array(values, from_pandas=True)
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _series_cells(series: Any) -> pa.Array:
    series = series.sparse.to_dense() if hasattr(series, "sparse") else series
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(series, from_pandas=True)
        # Intervals and periods are types of pandas' own, whose text says what they are.
        if not isinstance(getattr(cells.type, "value_type", cells.type), pa.BaseExtensionType):
            return cells
    return pa.array(series.astype("string"), from_pandas=True)


def _records_sheet(name: str, records: Sequence[Any], **more: Any) -> Sheet:
    for row in (row for row, record in enumerate(records) if not isinstance(record, Mapping)):
        place = more.get("place", "row {}".format)(row)
        raise InputError(f"{name}, {place} is not one object with a value for each column")
    names = list(dict.fromkeys(key for record in records for key in record))
    return _sheet(name, names, [as_cells([each.get(n) for each in records]) for n in names], **more)


def _sheet(name: str, labels: Sequence[object], columns: Sequence[pa.Array], **more: Any) -> Sheet:
    """Nested objects become columns such as "address.city". pandas' 0, 1, 2 are no header."""
    table = pa.table(list(columns), [str(label) for label in labels]).flatten()
    named = list(labels) != list(range(len(labels)))
    return Sheet(name, table.column_names, lambda: [table], named, **more)
