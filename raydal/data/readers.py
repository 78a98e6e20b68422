"""Turn whatever a user names or passes into a `Rows`."""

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
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raydal.data import arrays, columnar, image_folders
from raydal.data.arrays import read_svmlight
from raydal.data.delimited import TextFile, delimited_sheet, is_svmlight
from raydal.data.folders import Listing, listing, table_files
from raydal.data.frames import frame_sheet, json_sheet
from raydal.data.labels import in_one_spelling
from raydal.data.limits import MOST_CLASSES, check_count
from raydal.data.matching import either_label, places
from raydal.data.named import NAMED, NAMED_IMAGE_FOLDERS
from raydal.data.pixels import merged
from raydal.data.roles import OVERRIDES, Request, archive_of, find, key
from raydal.data.rows import Rows, make_rows
from raydal.data.sheets import Sheet
from raydal.data.spreadsheets import workbook_sheet
from raydal.data.tables import domains, settled
from raydal.errors import InputError, no_such

_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    NotImplementedError,
    OverflowError,
    RecursionError,
    SyntaxError,
    csv.Error,
    lzma.LZMAError,
    tarfile.TarError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
)
_ARRAYS: dict[str, Callable[[Path, Request], Iterator[Rows]]] = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".mat": arrays.read_mat,
}
_SHEETS: dict[str, Callable[[Path, Request], Sheet]] = {
    **dict.fromkeys([".parquet", ".pq"], columnar.parquet_sheet),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], columnar.arrow_sheet),
    **dict.fromkeys([".xlsx", ".xlsm"], workbook_sheet),
}
_FILES_FOR_PRIVACY = 100
"""So many of a folder's files stand for the permissions of all."""
_JSON = {".jsonl", ".ndjson", ".json"}
_UNREAD = {
    **dict.fromkeys(
        [".pkl", ".pickle", ".pt", ".pth", ".joblib"], "a pickle, which could run code"
    ),
    **dict.fromkeys([".xls", ".ods"], "a spreadsheet in another format"),
    **dict.fromkeys([".h5", ".hdf5"], "HDF5"),
}


@contextlib.contextmanager
def _reading(path: Path, request: Request) -> Iterator[None]:
    if not (path.exists() or archive_of(path)):
        raise no_such("there is no file or data set", str(path), [*NAMED, *NAMED_IMAGE_FOLDERS])
    if kind := _UNREAD.get(path.suffix.lower()):
        raise InputError(f"{path.name} is {kind}: save it as .csv, .xlsx, .parquet or .npz")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path.name} is empty: check that it was saved whole")
    request.inputs.paths.append(archive_of(path) or path)
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"cannot read {path.name}: {error}") from None


def _read_path(path: Path, request: Request, classes: Sequence[str] = ()) -> Iterator[Rows]:
    with _reading(path, request):
        match found := _opened(path, request):
            case Sheet():
                yield from domains(found, request)
            case TextFile():
                yield from read_svmlight(found, request)
            case Path():
                yield from _ARRAYS[found.suffix.lower()](found, request)
            case _:
                yield from image_folders.read_image_folder(path, found, request, classes)


def _opened(path: Path, request: Request) -> Sheet | TextFile | Path | Listing:
    """A table's cells, the text of svmlight, the path of a file of arrays, or a folder's images."""
    if path.is_dir() or archive_of(path):
        files = listing(path)
        if path.is_dir():
            request.inputs.paths += [path / file for file in [*files][:_FILES_FOR_PRIVACY]]
        if not (table := table_files(path, files, request)):
            return files
        folder, parts = table
        if _SHEETS.get(parts[0].suffix.lower()) is columnar.parquet_sheet:
            return columnar.parts_sheet(path.resolve().name, folder, parts, request)
        (path,) = parts
    if path.suffix.lower() in _ARRAYS:
        return path
    if reader := _SHEETS.get(path.suffix.lower()):
        return reader(path, request)
    file = TextFile.of(path, request)
    if _JSON.intersection(map(str.lower, path.suffixes[-2:])):
        return json_sheet(file, request)
    return file if is_svmlight(file) else delimited_sheet(file, request)


def batches(data: object, name: str, request: Request, folder: Path) -> Iterator[Rows]:
    """Read a data set's name, a path, a table, an array or a pair (rows, labels).

    Data in memory is called `name` in messages. Named data sets are kept in `folder`. There is one
    batch, unless the request asks for more and the format allows it.
    """
    if isinstance(data, str) and data in NAMED:
        yield make_rows(data, *NAMED[data](folder))
    elif isinstance(data, str) and data in NAMED_IMAGE_FOLDERS:
        path, classes = NAMED_IMAGE_FOLDERS[data](folder)
        parts = _read_path(path, request, classes)
        yield from (dataclasses.replace(part, name=data) for part in parts)
    elif isinstance(data, str | os.PathLike):
        yield from _read_path(request.path(data), request)
    elif isinstance(data, tuple) and request.batch and len(data) == 2:
        yield from batches(data[0], name, request, folder)
    elif isinstance(data, tuple):
        if len(data) != 2:
            raise InputError(f"{name}: a tuple must be (rows, labels), not {len(data)} items")
        (rows,) = batches(data[0], name, dataclasses.replace(request, needs_labels=False), folder)
        if label := rows.layout and rows.layout.role("label"):
            rows = rows.noted(f'column "{label}" gives way to the labels beside it')
        yield rows.labelled(data[1])
    elif sheet := frame_sheet(name, data, request):
        yield from domains(sheet, request)
    else:
        yield make_rows(name, data)


def read(data: object, name: str, request: Request, folder: Path) -> Rows:
    """One domain, whose types its own cells settle."""
    domain = _read(data, name, request, folder)
    return _settled([domain], domain, domain, request, [data])[0]


def read_unrelated(given: Mapping[str, object], request: Request, folder: Path) -> list[Rows]:
    """Domains with columns of their own, by their names. An option need apply to only one."""
    found = [_read(data, name, request, folder) for name, data in given.items()]
    check_options(request, found, given.values())
    labelled = next((domain for domain in found if domain.labels is not None), found[0])
    identified = next((domain for domain in found if domain.ids is not None), found[0])
    require_roles(request, labelled=labelled, identified=identified)
    return [settled([domain], domain, request)[0] for domain in found]


def _settled(
    found: list[Rows],
    reference: Rows,
    identified: Rows,
    request: Request,
    given: Iterable[object],
) -> list[Rows]:
    check_options(request, found, given)
    require_roles(request, labelled=reference, identified=identified)
    return settled(found, reference, request)


def check_options(request: Request, found: Sequence[Rows], given: Iterable[object]) -> None:
    """Refuse an option that applies to none of the domains, which were read from the `given`."""
    tables = [domain.layout for domain in found if domain.layout and not domain.layout.sparse]
    names = list(dict.fromkeys(name for table in tables for name in table.names))
    for option in OVERRIDES:
        for name in getattr(request, option):
            if find(name, names) is None:
                raise no_such(f"--{option}: no table has a column", name, names)
    firsts = (data[0] if isinstance(data, tuple) else data for data in given)
    paths = (request.path(data) for data in firsts if isinstance(data, str | os.PathLike))
    files = [path.name.lower() for path in paths if path.exists() or archive_of(path)]
    no_text = all(domain.images for domain in found) or all(
        file.endswith((*_ARRAYS, *_SHEETS)) for file in files
    )
    for option in ("encoding", "separator"):
        if getattr(request, option) and no_text:
            raise InputError(f"--{option} is for text files, and none is given")
    arrays = any(file.endswith(tuple(_ARRAYS)) for file in [*files, str(request.label).lower()])
    for option in ("label", "id"):
        if getattr(request, option) and not (tables or arrays):
            raise InputError(f"--{option} names a column, and no table is given")


def require_roles(request: Request, *, labelled: Rows, identified: Rows) -> None:
    """Refuse a column name that matched nothing: a misspelt one would be taken for a feature."""
    for column, found, domain in [
        (request.label, labelled.labels, labelled),
        (request.group, labelled.groups, labelled),
        (request.id, identified.ids, identified),
    ]:
        if column is not None and found is None:
            names = domain.layout.names if domain.layout else ()
            raise no_such(f"{domain.name} has no column", column, names)


def _read(data: object, name: str, request: Request, folder: Path) -> Rows:
    (domain,) = batches(data, name, dataclasses.replace(request, batch=None), folder)
    if (
        request.width is None
        and domain.labels is None
        and str(request.label).lower().endswith(".npy")
    ):
        with _reading(path := request.path(str(request.label)), request):
            domain = domain.labelled(np.array(arrays.load_npy(path)))
    if request.needs_labels and domain.labels is not None and not domain.files:
        labels = in_one_spelling(domain.labels)
        if not labels.equals(domain.labels):
            note = "labels that differ only in letter case or a full stop are one class"
            domain = dataclasses.replace(domain, labels=labels).noted(note)
    if request.needs_labels and request.width is None and domain.labels is not None:
        check_count(domain.name, len(domain.classes()), MOST_CLASSES, "different labels")
    return domain


def read_sheet(data: object, name: str, request: Request) -> tuple[Sheet, pa.Table]:
    """A table's raw cells, for a caller that does not take them for features."""
    if sheet := frame_sheet(name, data, request):
        return sheet, sheet.whole()
    if isinstance(data, str | os.PathLike):
        with _reading(path := request.path(data), request):
            if isinstance(found := _opened(path, request), Sheet):
                return found, found.whole()
    raise InputError(f"{name} must be a table: a path or a data frame")


def read_pair(source: object, target: object, request: Request, folder: Path) -> tuple[Rows, Rows]:
    """The labelled source and the target, whose columns' types are settled together."""

    def read_both(request: Request) -> list[Rows]:
        first = _read(source, "the source", dataclasses.replace(request, needs_labels=True), folder)
        alike = dataclasses.replace(request, like=first.layout, width=first.width)
        return [first, _read(target, "the target", alike, folder)]

    found = read_both(request)
    if not (request.label or isinstance(source, tuple)) and (label := _lacking(request, *found)):
        first, second = read_both(dataclasses.replace(request, label=label))
        found = [
            first.noted(f'column "{label}", which the target lacks, is taken for the labels'),
            second,
        ]
    first, second = _settled(found, found[0], found[1], request, [source, target])
    return first, second


def read_domains(
    given: Sequence[object] | Mapping[Any, object], request: Request, folder: Path
) -> list[Rows]:
    """Domains that may each have labels. All are read like the first that has two classes."""
    numbered = ((f"domain {number}", data) for number, data in enumerate(given, 1))
    named = [(str(k), v) for k, v in given.items()] if isinstance(given, Mapping) else [*numbered]
    seeking = dataclasses.replace(request, needs_labels=True)
    alone = enumerate(_read(data, name, seeking, folder) for name, data in named)
    first = next(alone)
    labelled = (each for each in itertools.chain([first], alone) if _has_classes(each[1]))

    def read_like(place: int, reference: Rows) -> list[Rows]:
        alike = dataclasses.replace(seeking, like=reference.layout, width=reference.width)
        return [
            reference if number == place else _read(data, name, alike, folder)
            for number, (name, data) in enumerate(named)
        ]

    place, reference = next(labelled, first)
    found = read_like(place, reference)
    # Without a header, only a wider table shows that the "labels" were a table's last feature.
    widths = [len(d.layout.names) if d.layout and not d.named else 0 for d in found]
    if widths[place] and max(widths) == widths[place] + 1:
        name, data = named[widest := widths.index(max(widths))]
        if _has_classes(wider := _read(data, name, seeking, folder)):
            place, found = widest, read_like(widest, wider)
    identified = next((domain for domain in found if domain.ids is not None), found[place])
    found = _settled(found, found[place], identified, request, [data for _, data in named])
    windows = merged(window for domain in found for window in domain.windows)
    found = [dataclasses.replace(domain, windows=windows) for domain in found]
    if isinstance(given, Mapping):
        return [dataclasses.replace(d, name=str(k)) for d, k in zip(found, given, strict=True)]
    return found


def _has_classes(domain: Rows) -> bool:
    return domain.labels is not None and len(domain.labels.drop_null().unique()) > 1


def _lacking(request: Request, source: Rows, target: Rows) -> str | None:
    """The only one of the source's features that the target lacks, if it may be the label."""
    if not (source.named and target.named and source.layout and target.layout):
        return None
    names, taken = source.layout.names, source.layout.role("label")
    found = zip(names, places(names, target.layout.names), strict=True)
    free = {*source.layout.features, taken} - {names[at] for at in request.overrides(names)}
    lacking = [name for name, at in found if at is None and name in free]
    if len(lacking) != 1 or lacking[0] == taken or key(taken or "") == "label":
        return None
    if taken:
        raise either_label(source.name, [taken, lacking[0]])
    return lacking[0]
