"""A benchmark's pairs of domains, from a table that lists them or from a mapping."""

import collections
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from raydal.data.named import located
from raydal.data.readers import read_pair, read_sheet
from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.errors import InputError, listed

_COLUMNS = ("name", "source", "target")


class Pair(NamedTuple):
    name: str
    source: Rows
    target: Rows
    given: tuple[str, str]
    """The domains as the user wrote them, but for the folders of an absolute path."""


def read_pairs(pairs: object, request: Request, folder: Path) -> list[Pair]:
    """All are read before any is trained on, so that a bad file costs no time."""
    home = Path(pairs).expanduser().parent if isinstance(pairs, str | os.PathLike) else Path()
    listing = pairs if isinstance(pairs, Mapping) else _listing(pairs, request)
    if not listing:
        raise InputError("there are no pairs: add a row with a name, a source and a target")
    return [_read(str(name), given, home, request, folder) for name, given in listing.items()]


def _read(name: str, given: object, home: Path, request: Request, folder: Path) -> Pair:
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise InputError(f'the pair "{name}" must be (source, target)')
    found = [located(each, home) if isinstance(each, str) else each for each in given]
    try:
        source, target = read_pair(found[0], found[1], request, folder)
    except InputError as error:
        raise InputError(f'the pair "{name}": {error}') from None
    a, b = (
        g if isinstance(g, str) and not Path(g).is_absolute() else d.name
        for g, d in zip(given, (source, target), strict=True)
    )
    return Pair(name, source, target, (a, b))


def _listing(pairs: object, request: Request) -> dict[str, tuple[str, str]]:
    sheet, table = read_sheet(pairs, "the pairs", request.for_files())
    rows = [
        ["" if c is None else str(c).strip() for c in row]
        for row in zip(*table.to_pydict().values(), strict=True)
    ]
    # A table of nothing but text does not show whether its first row is a header.
    header = [name.strip().lower() for name in (sheet.header if sheet.named else rows.pop(0))]
    if lacking := [name for name in _COLUMNS if name not in header]:
        raise InputError(
            f"{sheet.name} needs the columns {listed(_COLUMNS)}: it lacks {listed(lacking)}"
        )
    entries = [[row[header.index(name)] for name in _COLUMNS] for row in rows if any(row)]
    for number, entry in enumerate(entries, 1):
        if not all(entry):
            raise InputError(f"{sheet.name}: pair {number} has no {_COLUMNS[entry.index('')]}")
    counts = collections.Counter(name for name, _, _ in entries)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{sheet.name} has two pairs called {listed(repeated[:1])}")
    return {name: (source, target) for name, source, target in entries}
