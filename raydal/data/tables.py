"""Tables of numbers, from any source that Arrow can hold."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from numpy.typing import NDArray

from raydal.data.domain import Domain, Roles, make_domain
from raydal.errors import InputError, no_such


def read_parquet(path: Path, roles: Roles) -> Domain:
    with path.open("rb") as file:
        return from_table(path.name, pyarrow.parquet.ParquetFile(file).read(), roles)


def role_columns(names: Sequence[str], roles: Roles) -> list[str | None]:
    """The columns of the labels, the ids and the groups, where there are any, in any letter case.

    A target's labels must not pass for a feature because their column is spelled otherwise.
    """
    folded = {name.casefold(): name for name in names}
    wanted = [roles.label or "label", roles.id or "id", roles.group]
    return [name if name in (*names, None) else folded.get(str(name).casefold()) for name in wanted]


def from_table(
    name: str, table: pa.Table, roles: Roles, place: Callable[[int], str] = "row {}".format
) -> Domain:
    """Every column without a role is a feature. The labels and the ids may be absent."""
    names = table.column_names
    if repeated := [column for column, count in Counter(names).items() if count > 1]:
        raise InputError(f'{name} has two columns called "{repeated[0]}"')
    if not table.num_rows:
        raise InputError(f"{name} has no rows")
    special = role_columns(names, roles)
    labels, ids, groups = (None if c is None else table[c].combine_chunks() for c in special)
    if roles.group is not None and groups is None:
        raise no_such(f"{name} has no column", roles.group, names)
    if groups is not None and groups.null_count:
        row = pc.index(groups.is_null(), True).as_py()
        raise InputError(f'{name}, {place(row)}, column "{special[2]}": the group is missing')

    features = tuple(c for c in names if c not in special and not c.startswith("__index_level_"))
    x = np.empty((table.num_rows, len(features)))
    for position, column in enumerate(features):
        x[:, position] = _numbers(name, column, table[column].combine_chunks(), place)
    return make_domain(name, x, labels, ids, groups, features)


def is_number(text: str) -> bool:
    try:
        pa.scalar(text.strip()).cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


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
        row, text = next((i, t) for i, t in enumerate(cells.to_pylist()) if t and not is_number(t))
        hint = (
            "; write numbers like -1234.5"
            if any(is_number((cell or "").replace(",", "")) for cell in cells[:100].to_pylist())
            else "; remove a column that is no feature, or name it with --label, --id or --group"
        )
        raise refusal(row, f'"{text}" is not a number{hint}') from None
    if not np.isfinite(numbers).all():
        row = int(np.argmin(np.isfinite(numbers)))
        raise refusal(row, f"the value is {'missing' if np.isnan(numbers[row]) else 'infinite'}")
    return np.asarray(numbers)
