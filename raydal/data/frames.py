"""Tables in memory, and JSON files: data frames, Arrow tables, dicts, and lists of records."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from raydal.data.columns import as_cells, series_cells
from raydal.data.delimited import TextFile
from raydal.data.numbers import blanked
from raydal.data.roles import DROPPED, ROLES, Request, find, key
from raydal.data.rows import Rows
from raydal.data.sheets import Sheet, joined_names
from raydal.errors import InputError, no_such


def frame_sheet(name: str, data: Any, request: Request) -> Sheet | None:
    """Open a table in memory. Return None if `data` is not a table, but an array or the like."""
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):
        data = data.collect()
    if isinstance(data, Mapping):
        return _mapping_sheet(name, data, request)
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return _records_sheet(name, data)
    if not hasattr(data, "__arrow_c_stream__") or len(getattr(data, "shape", (0, 0))) != 2:
        return None
    if hasattr(data, "iloc"):
        names = list(data.columns)
        if data.columns.nlevels > 1 and request.as_shown:
            levels = (["" if "Unnamed: " in str(n) else str(n) for n in c] for c in names)
            names = joined_names(list(zip(*levels, strict=True)))
        index = [n for n in data.index.names if n not in (None, *names)]
        series = [*(each for _, each in data.items()), *map(data.index.get_level_values, index)]
        return _columns_sheet(name, names + index, list(map(series_cells, series)))
    try:
        table = pa.table(data)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"cannot read {name} as a table: {error.args[0]}") from None
    return _columns_sheet(name, table.column_names, table.columns)


def without_columns(data: object, names: Sequence[str]) -> object:
    """Return a table in memory without the columns of these `names`. All else stays as it is."""
    if not (sheet := frame_sheet("the target", data, Request())):
        return data
    unwanted = {find(name, sheet.header) for name in names}
    kept = [at for at in range(len(sheet.header)) if at not in unwanted]
    cells = sheet.whole().select(kept)
    return replace(sheet, header=[sheet.header[at] for at in kept], parts=lambda: [cells])


def features_frame(data: Any, rows: Rows, wanted: Sequence[str] | None = None) -> Any:
    """Return a table as a user's pipeline expects it: as a data frame, with its names and types.

    `data` is the frame that `rows` were read from, or a file's `Sheet` with its cells. The result
    has the `wanted` columns, or else all that have no role and were not dropped.
    """
    assert rows.layout
    kinds = {
        c.name: c.kind for c in rows.layout.columns if c.kind not in ROLES and c.detail != DROPPED
    }
    if isinstance(data, tuple):
        sheet, table = data
        cells = {
            c.name: c.numbers()
            if kinds.get(c.name) == "number"
            else blanked(c.cells.cast(pa.string()), ("",))
            for c in sheet.columns(table)
        }
        data = pa.table(cells).to_pandas()
    names = data.column_names if isinstance(data, pa.Table) else list(data.columns)
    chosen = (
        [name for name in names if str(name).strip() in kinds] if wanted is None else list(wanted)
    )
    for name in (name for name in chosen if name not in names):
        raise no_such(f"{rows.name} lacks the model's column", name, map(str, names))
    return data[chosen] if hasattr(data, "iloc") else data.select(chosen)


def has_own_index(data: Any) -> bool:
    """Whether `data` is a pandas frame whose index is not 0, 1, 2 …"""
    return hasattr(data, "iloc") and list(data.index) != list(range(len(data)))


def _mapping_sheet(name: str, data: Mapping[Any, Any], request: Request, **more: Any) -> Sheet:
    """Open a dict: one row, or a table in any shape of pandas' `to_dict` and `to_json`."""
    values = list(data.values())
    if {"columns", "data"} <= set(data) and all(_is_list(data[k]) for k in ("columns", "data")):
        return _rows_sheet(name, data["data"], data["columns"], **more)
    if len(values) > 1 and all(
        isinstance(v, Mapping) and v.keys() == values[0].keys() for v in values
    ):
        if _has_a_key_for_each_row(data, values[0], request):
            return _records_sheet(name, values, **more)
        data = {column: [cells[row] for row in values[0]] for column, cells in data.items()}
    elif len(values) == 1 and isinstance(values[0], Mapping) and _are_row_numbers(values[0]):
        data = {column: list(cells.values()) for column, cells in data.items()}
    records = [v for v in values if isinstance(v, list) and v and isinstance(v[0], Mapping)]
    if len(records) == 1 and not request.likely_names() & {key(str(each)) for each in data}:
        return _records_sheet(name, records[0], **more)  # Such as {"count": 2, "data": [...]}.
    if not all(map(_is_list, data.values())) or len({*map(len, data.values())}) != 1:
        return _records_sheet(name, [data], **more)
    return _columns_sheet(name, list(data), [as_cells(list(v)) for v in data.values()], **more)


def _is_list(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | Mapping)


def _are_row_numbers(keys: Mapping[Any, Any]) -> bool:
    return all(str(each).isdigit() for each in keys)


def _has_a_key_for_each_row(
    outer: Mapping[Any, Any], inner: Mapping[Any, Any], request: Request
) -> bool:
    """Whether the `outer` keys of a dict of dicts are rows, and the `inner` keys are columns.

    The columns are the side with known names, or else with keys that are not numbers, or else with
    fewer keys.
    """
    names = request.likely_names()

    def as_columns(keys: Mapping[Any, Any]) -> tuple[bool, bool, int]:
        known = any(key(str(each)) in names for each in keys)
        return known, not _are_row_numbers(keys), -len(keys)

    return as_columns(inner) > as_columns(outer)


def _records_sheet(name: str, records: Sequence[Any], **more: Any) -> Sheet:
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            place = more.get("place", "row {}".format)(row)
            raise InputError(f"{name}, {place} is not one object with a value for each column")
    names = list(dict.fromkeys(key for record in records for key in record))
    columns = [as_cells([each.get(n) for each in records]) for n in names]
    return _columns_sheet(name, names, columns, **more)


def _rows_sheet(name: str, rows: Sequence[Any], header: Sequence[object], **more: Any) -> Sheet:
    for row, cells in enumerate(rows):
        if not _is_list(cells) or len(cells) != len(header):
            raise InputError(f"{name}, row {row} is not a list of {len(header)} values")
    columns = [as_cells([cells[at] for cells in rows]) for at in range(len(header))]
    return _columns_sheet(name, header, columns, **more)


def _columns_sheet(
    name: str, labels: Sequence[object], columns: Sequence[pa.Array], **more: Any
) -> Sheet:
    """Make a sheet from columns. The `labels` 0, 1, 2 … are pandas' default, and not a header."""
    table = flattened(pa.table(list(columns), [str(label) for label in labels]))
    named = list(labels) != list(range(len(labels)))
    return Sheet(name=name, header=table.column_names, parts=lambda: [table], named=named, **more)


def flattened(table: pa.Table) -> pa.Table:
    """Expand a table's nested objects into columns such as "address.city"."""
    for at, field in enumerate(table.schema):
        # pandas' intervals are such objects, with a left and a right end.
        if pa.types.is_struct(storage := getattr(field.type, "storage_type", None) or pa.null()):
            table = table.set_column(at, field.name, table[at].cast(storage))
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


_COMMENT = re.compile(r"(?m)^[ \t]*(//|#|```).*$")
_BETWEEN_VALUES = re.compile(r"[\s,\x1a]*")


def json_sheet(file: TextFile, request: Request) -> Sheet:
    """Open a JSON file: one object a line, an array of objects or rows, or a pandas shape."""
    name = file.path.name
    more: dict[str, Any] = {"notes": file.notes, "code_page": file.code_page}
    found = list(_json_values(name, _COMMENT.sub("", "".join(file.blocks()))))
    if not found:
        raise InputError(f"{name} is empty: check that it was saved whole")
    lines, values = zip(*found, strict=True)
    if len(values) > 1:
        more["place"] = lambda row: f"line {lines[row]}"
    elif isinstance(values[0], list):
        values = values[0]
    elif isinstance(values[0], dict) and ".json" in map(str.lower, file.path.suffixes):
        return _mapping_sheet(name, values[0], request, **more)
    if values and isinstance(values[0], list):
        return _rows_sheet(name, values, range(len(values[0])), **more)
    return _records_sheet(name, values, **more)


def _json_values(name: str, text: str) -> Iterator[tuple[int, Any]]:
    """Yield the JSON values that follow one another in `text`, each after its line number."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (between := _BETWEEN_VALUES.match(text, end)) and between.end() < len(text):
        line, start = line + text.count("\n", start, between.end()), between.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{name}, line {error.lineno} is not valid JSON: {error.msg}"
            ) from None
        yield line, value
