"""Parquet and Arrow files."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from raydal.data.limits import check_size
from raydal.data.roles import Request
from raydal.data.sheets import Sheet


def parquet_sheet(path: Path, request: Request) -> Sheet:
    file = pyarrow.parquet.ParquetFile(pa.OSFile(str(path)))
    if request.batch:
        return Sheet(path.name, file.schema_arrow.names, lambda: map(pa.table, file.iter_batches()))
    check_size(path.name, (file.metadata.num_rows, file.metadata.num_columns))
    return Sheet(path.name, file.schema_arrow.names, lambda: [file.read()])


def arrow_sheet(path: Path, request: Request) -> Sheet:
    """The cells of a file in Arrow's file format (Feather) or stream format."""

    def opened() -> pyarrow.ipc.RecordBatchStreamReader:
        raw = pa.OSFile(str(path))
        if raw.read(6) != b"ARROW1":
            return pyarrow.ipc.open_stream(pa.OSFile(str(path)))
        file = pyarrow.ipc.open_file(raw)
        batches = map(file.get_batch, range(file.num_record_batches))
        return pa.RecordBatchReader.from_batches(file.schema, batches)

    def parts() -> Iterator[pa.Table]:
        for batch in opened():
            # Arrow trusts a file's offsets, and would read a damaged one past its end.
            batch.validate(full=True)
            yield pa.table(batch)

    return Sheet(path.name, opened().schema.names, parts)
