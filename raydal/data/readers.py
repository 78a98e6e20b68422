"""Read whatever a user names or passes into `Rows`.

`read`, `read_unrelated`, `read_pair` and `read_domains` read a job's inputs whole, and infer the
columns' types. `batches` reads new rows with a stored run's types. `read_sheet` gives a table's
raw cells, and `DomainSheets` those of each of its domains.
"""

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
from raydal.data.columns import category_keys
from raydal.data.delimited import TextFile, delimited_sheet, is_svmlight
from raydal.data.domains import check_not_dates, source_and_target, suggested_flags
from raydal.data.folders import Listing, listing, table_files
from raydal.data.frames import features_frame, frame_sheet, json_sheet
from raydal.data.identifiers import domain_names
from raydal.data.image_lists import is_image_list, read_image_list
from raydal.data.labels import in_one_spelling
from raydal.data.limits import FILES_FOR_PRIVACY, MOST_CLASSES, MOST_INVARIANT_DOMAINS, check_count
from raydal.data.matching import either_label, places
from raydal.data.named import NAMED, NAMED_IMAGE_FOLDERS
from raydal.data.pixels import merged
from raydal.data.quantities import MOST_AS_CLASSES, are_quantities, with_numbers
from raydal.data.roles import OVERRIDES, Kind, Request, archive_of, find, key
from raydal.data.rows import Rows, make_rows
from raydal.data.sheets import Sheet
from raydal.data.spreadsheets import workbook_sheet
from raydal.data.tables import settled, sheet_rows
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
"""The errors that the formats' libraries raise for a damaged file."""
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
_INFERRED = "its labels are taken for numbers to predict. For classes, pass --task classification"
_AS_CLASSES = "its labels are taken for classes. For numbers to predict, pass --task regression"
_JSON = {".jsonl", ".ndjson", ".json"}
_UNREAD = {
    **dict.fromkeys(
        [".pkl", ".pickle", ".pt", ".pth", ".joblib"], "a pickle, which could run code"
    ),
    **dict.fromkeys([".xls", ".ods"], "a spreadsheet in another format"),
    **dict.fromkeys([".h5", ".hdf5"], "HDF5"),
}
"""Formats that are refused, each with its description for the message."""


@contextlib.contextmanager
def _reading(path: Path, request: Request) -> Iterator[None]:
    """Record that `path` is read, and turn any failure to read it into an `InputError`."""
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
                yield from sheet_rows(found, request)
            case TextFile() if is_image_list(found):
                yield from read_image_list(found, request)
            case TextFile():
                yield from read_svmlight(found, request)
            case Path():
                yield from _ARRAYS[found.suffix.lower()](found, request)
            case _:
                yield from image_folders.read_image_folder(path, found, request, classes)


def _opened(path: Path, request: Request) -> Sheet | TextFile | Path | Listing:
    """Detect the format of `path` and open it.

    The result is a table's cells, an svmlight file or a list of images, the path of a file of
    arrays, or the listing of a folder of images.
    """
    if path.is_dir() or archive_of(path):
        files = listing(path)
        if path.is_dir():
            request.inputs.paths += [path / file for file in [*files][:FILES_FOR_PRIVACY]]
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
    return file if is_image_list(file) or is_svmlight(file) else delimited_sheet(file, request)


def batches(data: object, name: str, request: Request, folder: Path) -> Iterator[Rows]:
    """Read a data set's name, a path, a table, a `Sheet`, an array or a pair (rows, labels).

    Data in memory is called `name` in messages. Named data sets are kept in `folder`. The result is
    one batch, unless `request.batch` is set and the format can be read in parts.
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
    elif sheet := data if isinstance(data, Sheet) else frame_sheet(name, data, request):
        for rows in sheet_rows(sheet, request):
            kept = request.keeps_frames and hasattr(data, "columns") and len(data) == len(rows)  # type: ignore[arg-type]
            yield dataclasses.replace(rows, frame=features_frame(data, rows)) if kept else rows
    else:
        yield make_rows(name, data)


def read(data: object, name: str, request: Request, folder: Path) -> Rows:
    """Read one input, and infer its columns' types from its own cells.

    The arguments are those of `batches`.
    """
    return read_unrelated({name: data}, request, folder)[0]


def read_unrelated(given: Mapping[str, object], request: Request, folder: Path) -> list[Rows]:
    """Read inputs that each have columns of their own. An option need apply to only one.

    `given` maps the name that messages use for data in memory to that data, or to a path.
    """
    found = [_read(data, name, request, folder) for name, data in given.items()]
    labelled = next((domain for domain in found if domain.labels is not None), found[0])
    _check_request(request, found, given.values(), labelled=labelled)
    return [settled([domain], domain, request)[0] for domain in found]


def read_pair(source: object, target: object, request: Request, folder: Path) -> tuple[Rows, Rows]:
    """Read a labelled source and a target, and infer their columns' types together.

    If no label column is named, and the target lacks exactly one of the source's features, that
    column is taken for the labels. If the `target` is None, it is the source's domains that have no
    labels.
    """
    if target is None:
        return _read_as_pair(source, request, folder)

    def read_both(request: Request) -> list[Rows]:
        first = _read(source, "the source", dataclasses.replace(request, needs_labels=True), folder)
        return [first, _read(target, "the target", _like(first, request), folder)]

    found = read_both(request)
    if not (request.label or isinstance(source, tuple)) and (
        label := _label_that_target_lacks(request, *found)
    ):
        found = read_both(dataclasses.replace(request, label=label))
        found[0] = found[0].noted(
            f'column "{label}", which the target lacks, is taken for the labels'
        )
    _check_request(request, found, [source, target], labelled=found[0], identified=found[1])
    _require_domains(request, found[0])
    first, second = settled(found, found[0], request)
    return first, second


def read_labelled(table: object, request: Request, folder: Path) -> Rows:
    """Read one input of which some rows have labels, with any columns of domains and times."""
    rows = _read(table, "the source", dataclasses.replace(request, needs_labels=True), folder)
    _check_request(request, [rows], [table], labelled=rows)
    _require_domains(request, rows)
    return settled([rows], rows, request)[0]


def _read_as_pair(table: object, request: Request, folder: Path) -> tuple[Rows, Rows]:
    rows = read_labelled(table, request, folder)
    if not rows.has_domains:
        flags = suggested_flags(rows) or "--domain COLUMN or --time COLUMN"
        raise InputError(
            f"there is no TARGET: give a second file, or pass {flags} to predict the domains of "
            f"{rows.name} that have no labels"
        )
    return source_and_target(rows)


def _require_domains(request: Request, source: Rows) -> None:
    """Refuse a column of domains or times that the source lacks, and dates as domains."""
    names = source.layout.names if source.layout else ()
    roles: dict[Kind, str | None] = {"domain": request.domain, "time": request.time}
    for role, column in roles.items():
        if column and not (source.layout and source.layout.role(role)):
            raise no_such(f"{source.name} has no column", column, names)
    check_not_dates(source)


def read_domains(
    given: Sequence[object] | Mapping[Any, object], request: Request, folder: Path
) -> list[Rows]:
    """Read one or more inputs with the same columns, and return one `Rows` a domain.

    Each input is one domain, unless it has the column `request.domain`, by which it is then split.
    Any input may have labels. The first one with two classes is the reference, whose columns' roles
    hold for the others. If `given` is a mapping, its keys name the inputs.
    """
    if isinstance(given, Mapping):
        named = [(str(name), data) for name, data in given.items()]
    else:
        named = [(f"domain {number}", data) for number, data in enumerate(given, 1)]
    if not named:
        raise InputError("no data is given: name at least one file or data set")
    seeking = dataclasses.replace(request, needs_labels=True)
    alone = enumerate(_read(data, name, seeking, folder) for name, data in named)
    first = next(alone)
    labelled = (each for each in itertools.chain([first], alone) if _has_classes(each[1]))

    def read_like(place: int, reference: Rows) -> list[Rows]:
        return [
            reference if number == place else _read(data, name, _like(reference, seeking), folder)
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
    _check_request(request, found, [data for _, data in named], labelled=found[place])
    found = settled(found, found[place], request)
    windows = merged(window for domain in found for window in domain.windows)
    found = [dataclasses.replace(domain, windows=windows) for domain in found]
    if isinstance(given, Mapping):
        found = [dataclasses.replace(d, name=str(k)) for d, k in zip(found, given, strict=True)]
    return _split_by_domain(found) if request.domain else found


def _split_by_domain(inputs: Sequence[Rows]) -> list[Rows]:
    """Split each input into its domains. Rows without ids get their numbers in the input."""
    found, holders = [], dict[str, Rows]()
    for rows in inputs:
        if rows.domains is None:
            found.append(rows)
            continue
        ids = pa.array(np.arange(len(rows))) if rows.ids is None else rows.ids
        for domain in dataclasses.replace(rows, ids=ids).by_domain():
            holder = holders.setdefault(category_keys(pa.array([domain.name]))[0].as_py(), rows)
            if holder is not rows:
                raise InputError(
                    f'the domain "{domain.name}" is in both {holder.name} and {rows.name}: '
                    "put its rows in one table, or rename it in one"
                )
            found.append(domain)
    check_count("the data", len(found), MOST_INVARIANT_DOMAINS, "domains")
    return found


def _like(reference: Rows, request: Request) -> Request:
    """Return the request for another input whose columns are to match the `reference`'s."""
    task = (
        "regression"
        if reference.has_quantities and request.task != "classification"
        else "classification"
    )
    return dataclasses.replace(request, like=reference.layout, width=reference.width, task=task)


def _check_request(
    request: Request,
    found: Sequence[Rows],
    given: Iterable[object],
    *,
    labelled: Rows,
    identified: Rows | None = None,
) -> None:
    """Refuse options and column names that matched nothing in the inputs that were `found`.

    `labelled` must have the label and group columns, and `identified` the id column. The domain
    column may be in any input, as may the id column if there is no `identified`.
    """
    check_options(request, found, given)
    if identified is None:
        identified = next((rows for rows in found if rows.ids is not None), labelled)
    require_roles(request, labelled=labelled, identified=identified)
    if request.domain is not None and all(rows.domains is None for rows in found):
        names = labelled.layout.names if labelled.layout else ()
        raise no_such(f"{labelled.name} has no column", request.domain, names)


def check_options(request: Request, found: Sequence[Rows], given: Iterable[object]) -> None:
    """Refuse an option that applies to none of the inputs `found`, which were read from `given`."""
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
    for option in ("label", "id", "domain", "time"):
        if getattr(request, option) and not (tables or arrays):
            raise InputError(f"--{option} names a column, and no table is given")


def require_roles(request: Request, *, labelled: Rows, identified: Rows) -> None:
    """Refuse a label, group or id column that was named but not found.

    A misspelt name would otherwise leave the true column among the features.
    """
    for column, found, domain in [
        (request.label, labelled.labels, labelled),
        (request.group, labelled.groups, labelled),
        (request.id, identified.ids, identified),
    ]:
        if column is not None and found is None:
            names = domain.layout.names if domain.layout else ()
            raise no_such(f"{domain.name} has no column", column, names)


def _read(data: object, name: str, request: Request, folder: Path) -> Rows:
    """Read one input whole, and check its labels. A table's columns remain untyped."""
    (domain,) = batches(data, name, dataclasses.replace(request, batch=None), folder)
    if (
        request.width is None
        and domain.labels is None
        and str(request.label).lower().endswith(".npy")
    ):
        with _reading(path := request.path(str(request.label)), request):
            domain = domain.labelled(np.array(arrays.load_npy(path)))
    if domain.labels is not None and request.task != "classification":
        inferred = not (request.task or domain.images) and are_quantities(domain.labels)
        if inferred or request.task:
            return with_numbers(domain).noted(_INFERRED if inferred else None)
        distinct = domain.known_labels().unique()
        many = pa.types.is_integer(distinct.type) and len(distinct) > MOST_AS_CLASSES
        domain = domain.noted(_AS_CLASSES if many and not domain.images else None)
    if request.needs_labels and domain.labels is not None and not domain.files:
        labels = in_one_spelling(domain.labels)
        if not labels.equals(domain.labels):
            note = "labels that differ only in letter case or a full stop are one class"
            domain = dataclasses.replace(domain, labels=labels).noted(note)
    if request.needs_labels and request.width is None and domain.labels is not None:
        check_count(domain.name, len(domain.classes()), MOST_CLASSES, "different labels")
    return domain


def read_sheet(data: object, name: str, request: Request) -> tuple[Sheet, pa.Table]:
    """Read a table's raw cells, for a caller that does not use them as features."""
    if sheet := data if isinstance(data, Sheet) else frame_sheet(name, data, request):
        return sheet, sheet.whole()
    if isinstance(data, str | os.PathLike):
        with _reading(path := request.path(data), request):
            if isinstance(found := _opened(path, request), Sheet):
                return found, found.whole()
    raise InputError(f"{name} must be a table: a path or a data frame")


class DomainSheets:
    """The raw cells of a table, which its column `request.domain` divides.

    Unlike in `read_domains`, no other domain's cells bear on the types of a part's columns.
    """

    def __init__(self, path: Path, request: Request) -> None:
        self._sheet, self._table = sheet, table = read_sheet(path, path.name, request)
        columns = sheet.columns(table)
        names = [column.name for column in columns]
        if (at := find(str(request.domain), names)) is None:
            missing = no_such(f"{sheet.name} has no column", str(request.domain), names)
            raise InputError(f"{missing}: name the column of domains with --domain")
        domains = domain_names(columns[at]).cast(pa.string()).dictionary_encode()
        self._column, self._numbers = at, domains.indices.to_numpy()
        self.names: list[str] = domains.dictionary.to_pylist()

    def part(self, names: Sequence[str], title: str, *, with_column: bool = False) -> Sheet:
        """These domains, which read as would a file with their rows in order."""
        sheet, at = self._sheet, self._column
        rows = np.flatnonzero(np.isin(self._numbers, [*map(self.names.index, names)]))
        cells = (self._table if with_column else self._table.remove_column(at)).take(rows)
        return dataclasses.replace(
            sheet,
            name=f"{sheet.name} ({title})",
            header=sheet.header if with_column else [*sheet.header[:at], *sheet.header[at + 1 :]],
            parts=lambda: [cells],
            place=lambda row: sheet.place(int(rows[row])),
        )


def _has_classes(domain: Rows) -> bool:
    return domain.labels is not None and len(domain.labels.drop_null().unique()) > 1


def _label_that_target_lacks(request: Request, source: Rows, target: Rows) -> str | None:
    """Return the only feature of the source that the target lacks, if it may be the label."""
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
