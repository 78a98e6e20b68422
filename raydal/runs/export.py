"""Stream tables to one file of the user's choice."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from raydal.data.labels import FORMULA
from raydal.errors import InputError
from raydal.runs.files import check_output, output_file
from raydal.runs.folder import is_part_of_a_run
from raydal.runs.locations import Location
from raydal.runs.privacy import Privacy

_NUMBER = r"^[-+]?[\d.]+([eE][-+]?\d+)?$"


def check_export(
    path: Location, data: object, suffixes: Sequence[str] = (".csv", ".parquet")
) -> Location:
    """Refuse a file of another kind, or one whose loss would hurt."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f'the predictions go to a {" or ".join(suffixes)} file, not to "{path}"')
    if is_part_of_a_run(path.resolve()):
        raise InputError(f"{path} belongs to a run, which would be spoilt: choose another file")
    if isinstance(data, str | os.PathLike) and path.resolve() == Path(data).expanduser().resolve():
        raise InputError(f"{path} is an input, and would be lost: choose another file")
    check_output(path)
    return path


def export(tables: Iterator[pa.Table], path: Location, privacy: Callable[[], Privacy]) -> None:
    """Write the tables to a file, which appears only once it is whole.

    The `privacy` is asked for after the first table, when the inputs have been opened.
    """
    first, as_csv = next(tables), path.suffix.lower() == ".csv"
    kind = pyarrow.csv.CSVWriter if as_csv else pyarrow.parquet.ParquetWriter
    schema = (without_formulas(first) if as_csv else first).schema
    with output_file(path, privacy()) as file, kind(file, schema) as writer:
        for part in ([first], tables):
            for table in part:
                writer.write_table(without_formulas(table) if as_csv else table)


def export_rows(
    parts: Iterator[np.ndarray], path: Location, privacy: Callable[[], Privacy]
) -> None:
    """Write float32 rows to an .npy file as they come. `privacy` is as in `export`."""
    first, rows = next(parts), 0

    def write_header(rows: int) -> None:
        # NumPy pads a header so that the first axis may grow in place.
        header = np.lib.format.header_data_from_array_1_0(first)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, first.shape[1])})

    with output_file(path, privacy()) as file:
        write_header(0)
        for part in itertools.chain([first], parts):
            file.write(part.tobytes())
            rows += len(part)
        file.seek(0)
        write_header(rows)


def without_formulas(table: pa.Table) -> pa.Table:
    """The table, with an apostrophe before any text that a spreadsheet would run.

    The items of a list are joined by "|".
    """

    def guarded(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_list(column.type):
            column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
        if not pa.types.is_string(column.type):
            return column
        risky = pc.and_not(*(pc.match_substring_regex(column, p) for p in (FORMULA, _NUMBER)))
        return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)

    return pa.table(list(map(guarded, table.columns)), names=table.column_names)
