"""Read Parquet and Arrow files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from raydal.data.frames import flattened
from raydal.data.limits import check_size
from raydal.data.roles import Request
from raydal.data.sheets import Sheet


def parquet_sheet(path: Path, request: Request) -> Sheet:
    """Open one Parquet file."""
    file = pyarrow.parquet.ParquetFile(pa.OSFile(str(path)))
    if request.batch:
        return _sheet(path.name, file.schema_arrow, lambda: map(pa.table, file.iter_batches()))
    check_size(path.name, (file.metadata.num_rows, file.metadata.num_columns))
    return _sheet(path.name, file.schema_arrow, lambda: [file.read()])


def parts_sheet(name: str, folder: Path, parts: Sequence[Path], request: Request) -> Sheet:
    """Open Parquet `parts` as one table. A folder called `year=2024` adds a column "year"."""
    from pyarrow import dataset as datasets  # slow to import

    def opened(schema: pa.Schema | None = None) -> datasets.Dataset:
        files, how = list(map(str, parts)), {"partition_base_dir": str(folder)}
        return datasets.dataset(files, schema, format="parquet", partitioning="hive", **how)

    # A column that is empty in the first part has its type from the others.
    schemas = [opened().schema, *map(pyarrow.parquet.read_schema, parts)]
    dataset = opened(pa.unify_schemas(schemas, promote_options="permissive"))
    if not request.batch:
        check_size(name, (dataset.count_rows(), len(dataset.schema)))
    return _sheet(name, dataset.schema, lambda: map(pa.table, dataset.to_batches()))


def _sheet(name: str, schema: pa.Schema, parts: Callable[[], Iterable[pa.Table]]) -> Sheet:
    names = flattened(pa.Table.from_batches([], schema)).column_names
    return Sheet(name=name, header=names, parts=lambda: map(flattened, parts()))


def arrow_sheet(path: Path, request: Request) -> Sheet:
    """Open a file in Arrow's file format (Feather) or its stream format."""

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

    return _sheet(path.name, opened().schema, parts)
