"""Stream tables to one file of the user's choice."""

import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from raydal.errors import InputError
from raydal.runs.files import whole_file
from raydal.runs.folder import is_part_of_a_run

_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[-+]?[\d.]+([eE][-+]?\d+)?$"


def check_export(path: Path, data: object) -> Path:
    """Refuse a file of another kind, or one whose loss would hurt."""
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise InputError(f'the predictions go to a .csv or .parquet file, not to "{path}"')
    if is_part_of_a_run(path.resolve()):
        raise InputError(f"{path} belongs to a run, which would be spoilt: choose another file")
    if isinstance(data, str | os.PathLike) and path.resolve() == Path(data).expanduser().resolve():
        raise InputError(f"{path} is an input, and would be lost: choose another file")
    return path


def export(tables: Iterator[pa.Table], path: Path) -> None:
    """Write the tables to a file, which appears only once it is whole."""
    first, as_csv = next(tables), path.suffix.lower() == ".csv"
    kind = pyarrow.csv.CSVWriter if as_csv else pyarrow.parquet.ParquetWriter
    with whole_file(path) as file, kind(file, first.schema) as writer:
        for part in ([first], tables):
            for table in part:
                writer.write_table(without_formulas(table) if as_csv else table)


def without_formulas(table: pa.Table) -> pa.Table:
    """The table, with an apostrophe before any text that a spreadsheet would run."""

    def guarded(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if not pa.types.is_string(column.type):
            return column
        risky = pc.and_not(*(pc.match_substring_regex(column, p) for p in (_FORMULA, _NUMBER)))
        return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)

    return pa.table(list(map(guarded, table.columns)), schema=table.schema)
