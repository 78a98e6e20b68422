"""Turn whatever a user names or passes into a `Domain`."""

import contextlib
import csv
import dataclasses
import itertools
import lzma
import os
import tarfile
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raydal.data import arrays, columnar, image_folders
from raydal.data.column_matching import either_label
from raydal.data.delimited import delimited_sheet
from raydal.data.domain import Domain, make_domain
from raydal.data.named import NAMED, NAMED_IMAGE_FOLDERS
from raydal.data.roles import Request, key, places
from raydal.data.svmlight import is_svmlight, read_svmlight
from raydal.data.tables import Sheet, domains
from raydal.data.text import TextFile
from raydal.errors import InputError, no_such

_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    NotImplementedError,
    csv.Error,
    lzma.LZMAError,
    tarfile.TarError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
)
_ARRAYS: dict[str, Callable[[Path, Request], Iterator[Domain]]] = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".mat": arrays.read_mat,
}
_SHEETS: dict[str, Callable[[Path, Request], Sheet]] = {
    **dict.fromkeys([".parquet", ".pq"], columnar.parquet_sheet),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], columnar.arrow_sheet),
}
_UNREAD = {
    **dict.fromkeys(
        [".pkl", ".pickle", ".pt", ".pth", ".joblib"], "a pickle, which could run code"
    ),
    **dict.fromkeys([".xls", ".xlsx", ".ods"], "a spreadsheet"),
    **dict.fromkeys([".json", ".jsonl"], "JSON"),
    **dict.fromkeys([".h5", ".hdf5"], "HDF5"),
}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not (path.exists() or image_folders.archive_of(path)):
        raise no_such("there is no file or data set", str(path), [*NAMED, *NAMED_IMAGE_FOLDERS])
    if kind := _UNREAD.get(path.suffix.lower()):
        raise InputError(f"{path.name} is {kind}: save it as .csv, .parquet or .npz")
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"cannot read {path.name}: {error}") from None


def _read_path(path: Path, request: Request, classes: Sequence[str] = ()) -> Iterator[Domain]:
    suffix = path.suffix.lower()
    with _reading(path):
        if path.is_dir() or image_folders.archive_of(path):
            yield from image_folders.read_image_folder(path, request, classes)
        elif suffix in _ARRAYS:
            yield from _ARRAYS[suffix](path, request)
        elif suffix in _SHEETS:
            yield from domains(_SHEETS[suffix](path, request), request)
        elif is_svmlight(file := TextFile.of(path)):
            yield from read_svmlight(file, request)
        else:
            yield from domains(delimited_sheet(file, request), request)


def batches(data: object, name: str, request: Request, folder: Path) -> Iterator[Domain]:
    """Read a data set's name, a path, a table, an array or a pair (rows, labels).

    Data in memory is called `name` in messages. Named data sets are kept in `folder`. There is one
    batch, unless the request asks for more and the format allows it.
    """
    if isinstance(data, str) and data in NAMED:
        yield make_domain(data, *NAMED[data](folder))
    elif isinstance(data, str) and data in NAMED_IMAGE_FOLDERS:
        path, classes = NAMED_IMAGE_FOLDERS[data](folder)
        parts = _read_path(path, request, classes)
        yield from (dataclasses.replace(part, name=data) for part in parts)
    elif isinstance(data, str | os.PathLike):
        yield from _read_path(request.path(data), request)
    elif isinstance(data, tuple):
        if len(data) != 2:
            raise InputError(f"{name}: a tuple must be (rows, labels), not {len(data)} items")
        rows = read(data[0], name, dataclasses.replace(request, needs_labels=False), folder)
        if rows.layout and rows.layout.label:
            note = f'{rows.name}: column "{rows.layout.label}" gives way to the labels beside it'
            rows = dataclasses.replace(rows, notes=(*rows.notes, note))
        yield rows.labelled(data[1])
    elif hasattr(data, "__arrow_c_stream__") and getattr(data, "ndim", 2) == 2:
        yield from domains(columnar.frame_sheet(name, data), request)
    else:
        yield make_domain(name, data)


def read(data: object, name: str, request: Request, folder: Path) -> Domain:
    (domain,) = batches(data, name, dataclasses.replace(request, batch=None), folder)
    if request.group is not None and domain.groups is None:
        raise InputError(f'{domain.name} has no column "{request.group}" to group its rows by')
    if (
        domain.labels is None
        and request.width is None
        and str(request.label).lower().endswith(".npy")
    ):
        with _reading(path := request.path(str(request.label))):
            return domain.labelled(np.array(arrays.load_npy(path)))
    return domain


def read_sheet(data: object, name: str, request: Request) -> tuple[Sheet, pa.Table]:
    """A table's raw cells, for a caller that does not take them for features."""
    if hasattr(data, "__arrow_c_stream__"):
        return (sheet := columnar.frame_sheet(name, data)), sheet.whole()
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"{name} must be a table: a path or a data frame")
    with _reading(path := request.path(data)):
        reader = _SHEETS.get(path.suffix.lower())
        sheet = reader(path, request) if reader else delimited_sheet(TextFile.of(path), request)
        return sheet, sheet.whole()


def read_pair(
    source: object, target: object, request: Request, folder: Path
) -> tuple[Domain, Domain]:
    """The labelled source, and the target read alike."""
    first = read(source, "the source", dataclasses.replace(request, needs_labels=True), folder)
    alike = dataclasses.replace(request, like=first.layout, width=first.x[0].size)
    second = read(target, "the target", alike, folder)
    if not (request.label or isinstance(source, tuple)) and (label := _lacking(first, second)):
        first, second = read_pair(source, target, dataclasses.replace(request, label=label), folder)
        note = f'{first.name}: column "{label}", which the target lacks, is taken for the labels'
        first = dataclasses.replace(first, notes=(*first.notes, note))
    require_roles(request, labelled=first, identified=second)
    return first, second


def read_domains(
    given: Sequence[object] | Mapping[Any, object], request: Request, folder: Path
) -> list[Domain]:
    """Domains that may each have labels. All are read like the first that has two classes."""
    numbered = ((f"domain {number}", data) for number, data in enumerate(given, 1))
    named = [(str(k), v) for k, v in given.items()] if isinstance(given, Mapping) else [*numbered]
    seeking = dataclasses.replace(request, needs_labels=True)
    alone = enumerate(read(data, name, seeking, folder) for name, data in named)
    first = next(alone)
    labelled = (each for each in itertools.chain([first], alone) if _has_classes(each[1]))

    def read_like(place: int, reference: Domain) -> list[Domain]:
        alike = dataclasses.replace(seeking, like=reference.layout, width=reference.x[0].size)
        return [
            reference if number == place else read(data, name, alike, folder)
            for number, (name, data) in enumerate(named)
        ]

    place, reference = next(labelled, first)
    domains = read_like(place, reference)
    # Without a header, only a wider table shows that the "labels" were a table's last feature.
    widths = [len(d.layout.names) if d.layout and not d.named else 0 for d in domains]
    if widths[place] and max(widths) == widths[place] + 1:
        name, data = named[place := widths.index(max(widths))]
        if _has_classes(wider := read(data, name, seeking, folder)):
            reference, domains = wider, read_like(place, wider)
    identified = next((domain for domain in domains if domain.ids is not None), reference)
    require_roles(request, labelled=reference, identified=identified)
    if isinstance(given, Mapping):
        return [dataclasses.replace(d, name=str(k)) for d, k in zip(domains, given, strict=True)]
    return domains


def _has_classes(domain: Domain) -> bool:
    return domain.labels is not None and len(domain.labels.drop_null().unique()) > 1


def _lacking(source: Domain, target: Domain) -> str | None:
    """The only one of the source's features that the target lacks, if it may be the label."""
    if not (source.named and target.named and source.layout and target.layout):
        return None
    names, taken = source.layout.names, source.layout.label
    found = zip(names, places(names, target.layout.names), strict=True)
    lacking = [name for name, at in found if at is None and name in (*source.names, taken)]
    if len(lacking) != 1 or lacking[0] == taken or key(taken or "") == "label":
        return None
    if taken:
        raise either_label(source.name, [taken, lacking[0]])
    return lacking[0]


def require_roles(request: Request, *, labelled: Domain, identified: Domain) -> None:
    """Refuse a column name that matched nothing: a misspelt one would be taken for a feature."""
    for column, found, domain in [
        (request.label, labelled.labels, labelled),
        (request.id, identified.ids, identified),
    ]:
        if column is not None and found is None:
            names = domain.layout.names if domain.layout else ()
            raise no_such(f"{domain.name} has no column", column, names)
