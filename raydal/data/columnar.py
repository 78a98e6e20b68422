"""Parquet and Arrow files, and tables in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from raydal.data.limits import check_size
from raydal.data.roles import Request
from raydal.data.tables import Sheet
from raydal.errors import InputError

_ROWS_A_PART = 1 << 16


def parquet_sheet(path: Path, request: Request) -> Sheet:
    file = pyarrow.parquet.ParquetFile(pa.OSFile(str(path)))
    if not request.batch:
        check_size(path.name, (file.metadata.num_rows, file.metadata.num_columns))
    batches = file.iter_batches(request.batch or _ROWS_A_PART)
    return Sheet.of(path.name, file.schema_arrow, map(pa.table, batches))


def arrow_sheet(path: Path, request: Request) -> Sheet:
    """The cells of a file in Arrow's file format (Feather) or stream format."""
    raw = pa.OSFile(str(path))
    if raw.read_at(6, 0) != b"ARROW1":
        raw.seek(0)
        stream = pyarrow.ipc.open_stream(raw)
        return Sheet.of(path.name, stream.schema, _checked(stream))
    file = pyarrow.ipc.open_file(raw)
    batches = map(file.get_batch, range(file.num_record_batches))
    return Sheet.of(path.name, file.schema, _checked(batches))


def _checked(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """The batches, validated: Arrow would read a damaged file past its end."""
    for batch in batches:
        batch.validate(full=True)
        yield pa.table(batch)


def frame_sheet(name: str, frame: Any) -> Sheet:
    """The cells of a data frame that has Arrow's stream interface."""
    unnamed = False
    if hasattr(frame, "reset_index"):
        unnamed = list(frame.columns) == list(range(frame.shape[1]))
        # A column that mixes numbers with words such as "?" has no Arrow type.
        mixed = [n for n, kind in frame.dtypes.items() if kind == "object" and _is_mixed(frame[n])]
        frame = frame.reset_index(drop=True).astype(dict.fromkeys(mixed, "string"))
        frame = frame.rename(columns=str)
    try:
        table = pa.table(frame)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"cannot read {name} as a table: {error.args[0]}") from None
    return Sheet(name, None if unnamed else table.column_names, table.num_columns, [table])


def _is_mixed(values: Any) -> bool:
    try:
        pa.array(values)
    except (pa.ArrowException, ValueError):
        return True
    return False
