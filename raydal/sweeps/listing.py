"""The small tables in which a user lists a benchmark's pairs or data sets."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from raydal.data.readers import read_sheet
from raydal.data.roles import Request, key
from raydal.errors import InputError, listed

_KNOWN_COLUMNS = ("name", "source", "target", "data_set", "task", "ordered", "table")


class Listing(NamedTuple):
    """A table of text, read whatever the letter case of its header, and without its blank rows."""

    name: str
    """The table's name in messages."""
    folder: Path
    """The folder at which its relative paths start."""
    columns: list[str]
    rows: list[dict[str, str]]

    @classmethod
    def read(cls, given: object, request: Request) -> Self:
        """Read a path or a data frame."""
        sheet, table = read_sheet(given, "the pairs", replace(request.for_files(), all_text=True))
        cells = [
            ["" if cell is None else str(cell).strip() for cell in row]
            for row in zip(*(column.to_pylist() for column in table.columns), strict=True)
        ]
        # A table of nothing but text does not show whether its first row is a header.
        header = sheet.header if sheet.named else cells.pop(0)
        known = {key(name): name for name in _KNOWN_COLUMNS}
        columns = [known.get(key(name), name) for name in header]
        return cls(
            name=sheet.name,
            folder=request.path(given).parent if isinstance(given, str | os.PathLike) else Path(),
            columns=columns,
            rows=[dict(zip(columns, row, strict=True)) for row in cells if any(row)],
        )

    def require(self, columns: Sequence[str], entry: str) -> None:
        """Refuse the table if it lacks one of these `columns`, or has an empty cell in one.

        `entry` is what the message calls a row, such as "pair".
        """
        if lacking := [name for name in columns if name not in self.columns]:
            raise InputError(
                f"{self.name} needs the columns {listed(columns)}: it lacks {listed(lacking)}"
            )
        for number, row in enumerate(self.rows, 1):
            if empty := [name for name in columns if not row[name]]:
                raise InputError(f"{self.name}: {entry} {number} has no {empty[0]}")
