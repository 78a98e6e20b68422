"""Turn whatever a user names or passes into a `Domain`."""

import csv
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raydal.data.delimited import read_delimited
from raydal.data.domain import Domain, Roles, make_domain
from raydal.data.named import NAMED
from raydal.data.tables import from_table, read_parquet
from raydal.errors import InputError, no_such

_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    NotImplementedError,
    csv.Error,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
)


def _read_npz(path: Path, roles: Roles) -> Domain:
    """`X`, and optionally `y`. The roles name other arrays of the file."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path.name} is cut off, or is not an .npz file")
    with np.load(path, allow_pickle=False) as arrays:
        for key in ("X", roles.group):
            if key is not None and key not in arrays:
                found = ", ".join(arrays) or "nothing"
                raise InputError(f'{path.name} has no array "{key}"; it holds {found}')
        keys = (roles.label or "y", roles.id, roles.group)
        return make_domain(path.name, arrays["X"], *(arrays.get(key or "") for key in keys))


_READERS: dict[str, Callable[[Path, Roles], Domain]] = {
    ".npz": _read_npz,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".parquet": read_parquet,
}


def _read_file(path: Path, roles: Roles) -> Domain:
    if not path.exists():
        raise no_such("there is no file or data set", str(path), NAMED)
    if path.is_dir() or path.suffix.lower() not in _READERS:
        raise InputError(f"{path} is not a file of a known kind ({', '.join(_READERS)})")
    try:
        return _READERS[path.suffix.lower()](path, roles)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{path.name} is not UTF-8 text: save it as UTF-8") from None
    except _DAMAGE as error:
        raise InputError(f"cannot read {path.name}: {error}") from None


def read(data: Any, name: str, roles: Roles, folder: Path) -> Domain:
    """Read a data set's name, a path, a table, an array or a pair (rows, labels).

    Data in memory is called `name` in messages. Named data sets are kept in `folder`.
    """
    if isinstance(data, str) and data in NAMED:
        domain = make_domain(data, *NAMED[data](folder))
    elif isinstance(data, str | os.PathLike):
        domain = _read_file(Path(data).expanduser(), roles)
    elif isinstance(data, tuple):
        if len(data) != 2:
            raise InputError(f"{name}: a tuple must be (rows, labels), not {len(data)} items")
        rows = read(data[0], name, roles, folder)
        domain = make_domain(rows.name, rows.x, data[1], rows.ids, rows.groups, rows.columns)
    elif hasattr(data, "__arrow_c_stream__"):
        try:
            table = pa.table(data.reset_index(drop=True) if hasattr(data, "reset_index") else data)
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(f"cannot read {name} as a table: {error.args[0]}") from None
        domain = from_table(name, table, roles)
    else:
        domain = make_domain(name, data)
    if roles.group is not None and domain.groups is None:
        raise InputError(f'{domain.name} has no column "{roles.group}" to group its rows by')
    return domain


def require_roles(roles: Roles, *, labelled: Domain, identified: Domain) -> None:
    """Refuse a column name that matched nothing: a misspelt one would be taken for a feature."""
    for column, found, domain in [
        (roles.label, labelled.labels, labelled),
        (roles.id, identified.ids, identified),
    ]:
        if column is not None and found is None:
            raise no_such(f"{domain.name} has no column", column, domain.columns or ())
