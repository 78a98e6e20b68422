"""Tables of numbers: CSV, TSV, Parquet and data frames."""

import csv
import difflib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from raydal.data.domain import Domain, Roles, make_domain
from raydal.errors import InputError

_DEFAULT_LABEL = "label"
_SEPARATORS = ",\t;"
_MISSING_LABELS = ["", "NA", "NaN", "nan", "?"]


def read_parquet(path: Path, roles: Roles) -> Domain:
    with path.open("rb") as file:
        return from_table(path.name, pyarrow.parquet.ParquetFile(file).read(), roles)


def read_text(path: Path, roles: Roles) -> Domain:
    """A UTF-8 file with a header line, separated by commas, tabs or semicolons."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        first_line = file.readline()
        separator = max(_SEPARATORS, key=first_line.count)
        file.seek(0)
        header = next(csv.reader(file, delimiter=separator), [])
    if not header:
        raise InputError(f"{path.name} has no header on its first line")
    if all(map(_is_number, header)) and header != [str(i) for i in range(len(header))]:
        raise InputError(f"{path.name}, line 1: these are numbers; add a line of column names")

    def line(row: int) -> str:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=separator)
            return f"line {[reader.line_num for cells in reader if cells][row + 1]}"

    # Every cell is read as text, so that an id or a label such as 007 stays as it was written.
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header, pa.string())),
    )
    label = roles.label or _DEFAULT_LABEL
    for index, name in enumerate(table.column_names):
        if name in (label, roles.id, roles.group):
            cells = _typed(table.column(index), _MISSING_LABELS if name == label else [""])
            table = table.set_column(index, name, cells)
    return from_table(path.name, table, roles, line)


def from_table(
    name: str, table: pa.Table, roles: Roles, place: Callable[[int], str] = "row {}".format
) -> Domain:
    """Every column without a role is a feature. The label column may be absent."""
    names = table.column_names
    if repeated := [column for column, count in Counter(names).items() if count > 1]:
        raise InputError(f'{name} has two columns called "{repeated[0]}"')
    if not table.num_rows:
        raise InputError(f"{name} has no rows")
    if roles.group is not None and roles.group not in names:
        nearest = difflib.get_close_matches(roles.group, names, n=1, cutoff=0)[0]
        raise InputError(f'{name} has no column "{roles.group}"; the nearest is "{nearest}"')

    special = [roles.label or _DEFAULT_LABEL, roles.id, roles.group]
    # pandas writes its index as a column with no name, or with one of its own making.
    index = [column for column in names if not column or column.startswith("__index_level_")]
    features = tuple(column for column in names if column not in special + index)
    x = np.empty((table.num_rows, len(features)))
    for position, column in enumerate(features):
        x[:, position] = _numbers(name, column, table[column].combine_chunks(), place)
    labels, ids, groups = (
        table[column].combine_chunks() if column in names else None for column in special
    )
    return make_domain(name, x, labels, ids, groups, features)


def _is_number(text: str) -> bool:
    try:
        pa.scalar(text.strip()).cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def _typed(cells: pa.ChunkedArray, missing: list[str]) -> pa.ChunkedArray:
    """Text cells as numbers, if they all read as such with no loss of spelling but a ".0"."""
    cells = pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells)
    for pattern, kind in [
        (r"^-?(0|[1-9]\d{0,17})$", "int64"),
        (r"^-?(0|[1-9]\d*)\.\d+$", "double"),
    ]:
        if pc.all(pc.match_substring_regex(cells, pattern)).as_py():
            numbers = cells.cast(kind)
            if len(numbers.unique()) == len(cells.unique()):
                return numbers
    return cells


def _numbers(
    name: str, column: str, cells: pa.Array, place: Callable[[int], str]
) -> NDArray[np.float64]:
    def refusal(row: int, cause: str) -> InputError:
        return InputError(f'{name}, {place(row)}, column "{column}": {cause}')

    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        cells = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
    try:
        numbers = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowNotImplementedError:
        raise InputError(f'{name}, column "{column}" holds {cells.type}, not numbers') from None
    except pa.ArrowInvalid:
        row, text = next((i, t) for i, t in enumerate(cells.to_pylist()) if t and not _is_number(t))
        hint = "" if row else "; if the column is no feature, name it with --label, --id or --group"
        raise refusal(row, f'"{text}" is not a number{hint}') from None
    if not np.isfinite(numbers).all():
        row = int(np.argmin(np.isfinite(numbers)))
        raise refusal(row, f"the value is {'missing' if np.isnan(numbers[row]) else 'infinite'}")
    return np.asarray(numbers)
