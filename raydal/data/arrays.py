"""Read NumPy, MATLAB and svmlight (LIBSVM) files. Nothing is ever unpickled."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raydal.data.columns import column_beside
from raydal.data.delimited import TextFile
from raydal.data.identifiers import domain_names
from raydal.data.limits import check_size
from raydal.data.roles import LABEL_NAMES, Layout, Request, StoredType, find
from raydal.data.rows import Rows, make_rows
from raydal.data.sheets import Sheet
from raydal.data.tables import sheet_rows
from raydal.errors import InputError, listed, no_such

Shapes = Mapping[str, tuple[int, ...]]

_ROW_NAMES = ("X", "features", "fts", "fea", "data", "embeddings", "images")


def load_npy(path: Path) -> NDArray[Any]:
    """Memory-map the array of an .npy file."""
    with path.open("rb") as file:
        _header(path.name, file)
    return np.load(path, mmap_mode="r", allow_pickle=False)


def read_npy(path: Path, request: Request) -> Iterator[Rows]:
    """Read an .npy file. A structured array is read as a table."""
    array = load_npy(path)
    if array.dtype.names:
        table = pa.table({name: np.array(array[name]) for name in array.dtype.names})
        sheet = Sheet(name=path.name, header=table.column_names, parts=lambda: [table])
        yield from sheet_rows(sheet, request)
    elif request.batch and array.ndim > 1 and len(array):
        for start in range(0, len(array), request.batch):
            yield make_rows(path.name, array[start : start + request.batch], first_row=start)
    else:
        check_size(path.name, array.shape, array.itemsize)
        yield make_rows(path.name, np.array(array))


def _header(name: str, file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Read the shape and type from an .npy header, and refuse pickled objects."""
    formats = np.lib.format
    if formats.read_magic(file) == (1, 0):
        shape, _, dtype = formats.read_array_header_1_0(file)
    else:
        shape, _, dtype = formats.read_array_header_2_0(file)
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled objects, which are never loaded: save plain arrays")
    return shape, dtype


def read_npz(path: Path, request: Request) -> Iterator[Rows]:
    """Read an .npz file of named arrays, or one that holds a SciPy sparse matrix."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path.name} is cut off, or is not an .npz file")
    with np.load(path, allow_pickle=False) as arrays, zipfile.ZipFile(path) as archive:
        if {"indptr", "format"} <= set(arrays):
            import scipy.sparse  # slow to import

            yield make_rows(path.name, scipy.sparse.load_npz(path))
            return

        def load(name: str) -> NDArray[Any]:
            shape, dtype = _header(f'{path.name}, array "{name}"', archive.open(f"{name}.npy"))
            check_size(path.name, shape, dtype.itemsize)
            return arrays[name]

        def shape(name: str) -> tuple[int, ...]:
            try:
                return _header(name, archive.open(f"{name}.npy"))[0]
            except (InputError, KeyError):
                return ()

        yield _assemble(path.name, {name: shape(name) for name in arrays}, load, request)


def read_mat(path: Path, request: Request) -> Iterator[Rows]:
    """Read a MATLAB file in a format before 7.3."""
    import scipy.io  # slow to import

    def load(name: str) -> NDArray[Any]:
        check_size(path.name, shapes[name])
        array = scipy.io.loadmat(path, variable_names=[name])[name]
        if array.dtype.kind == "O":
            return np.array(["".join(map(str, np.ravel(cell))) for cell in array.ravel()])
        if array.dtype.kind == "U":
            return np.char.rstrip(array)
        # MATLAB keeps images as (height, width, channels, rows).
        return array.transpose(3, 2, 0, 1) if array.ndim == 4 and array.shape[2] <= 4 else array

    try:
        shapes = {name: shape for name, shape, _ in scipy.io.whosmat(path)}
        yield _assemble(path.name, shapes, load, request)
    except NotImplementedError:
        raise InputError(f"{path.name} is in MATLAB's format 7.3: save it with -v7") from None
    except (scipy.io.matlab.MatReadError, TypeError, IndexError) as error:
        raise InputError(f"cannot read {path.name}: {error}") from None


def _assemble(
    file: str, shapes: Shapes, load: Callable[[str], NDArray[Any]], request: Request
) -> Rows:
    """Make `Rows` from a file's arrays, which are found by their usual names or their shapes."""
    names, notes = list(shapes), []

    def named(*choices: str | None) -> str | None:
        found = (find(choice, names) for choice in choices if choice)
        return next((names[index] for index in found if index is not None), None)

    def only(role: str, candidates: list[str]) -> str | None:
        if len(candidates) != 1:
            return None
        notes.append(f'{file}: the array "{candidates[0]}" is taken for the {role}')
        return candidates[0]

    long_axes = {name: [size for size in shape if size > 1] for name, shape in shapes.items()}
    rows = named(*_ROW_NAMES) or only("rows", [n for n in names if len(long_axes[n]) > 1])
    if rows is None:
        raise InputError(
            f'{file} has no array "X"; it holds {listed(names) or "nothing"}: save the rows under '
            "that name"
        )
    if request.group and not named(request.group):
        raise no_such(f"{file} has no array", request.group, names)
    ids, groups, domains = named(request.id), named(request.group), named(request.domain)
    labels = named(request.label) if request.label else named("y", *LABEL_NAMES, "gnd")
    if labels == domains:
        labels = None
    if labels is None and request.needs_labels and not request.label:
        taken = (rows, ids, groups, domains)
        vectors = [n for n in names if len(long_axes[n]) == 1 and n not in taken]
        labels = only("labels", [n for n in vectors if long_axes[n][0] in shapes[rows]])

    x = load(rows)
    y, row_ids, row_groups = (name and _vector(load(name)) for name in (labels, ids, groups))
    by_labels = y is not None and x.ndim == 2 and x.shape[0] != len(y) == x.shape[1]
    by_width = y is None and x.ndim == 2 and x.shape[0] == request.width != x.shape[1]
    if by_labels or by_width:
        notes.append(f'{file}: "{rows}" has a column for each item, and is read transposed')
        x = x.T
    found = make_rows(file, x, y, row_ids, row_groups, notes=tuple(notes))
    if domains is None:
        return found
    column = column_beside(file, "domains", _vector(load(domains)), len(found))
    return replace(found, domains=domain_names(column))


def _vector(array: NDArray[Any]) -> NDArray[Any]:
    return array[0] if array.ndim == 2 and array.shape[0] == 1 else array


def read_svmlight(file: TextFile, request: Request) -> Iterator[Rows]:
    """Read a file of lines `label index:value ...` as dense rows. scikit-learn parses them."""
    parts = map(_parse_svmlight, file.blocks())
    for group in ([part] for part in parts) if request.batch else [list(parts)]:
        yield _dense_rows(file, group, request)


def _parse_svmlight(text: str) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file  # slow to import

    # Some files have a second figure after the label, and some have no label.
    text = re.sub(r"(?m)^(?=[ \t]*\d+:)", "nan ", re.sub(r"(?m)^(\S+);\S+", r"\1", text))
    x, labels = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    return x, labels


def _dense_rows(file: TextFile, parts: Sequence[tuple[Any, Any]], request: Request) -> Rows:
    """Join parsed blocks. A file omits trailing zeros, so the reference table sets the width."""
    like = request.like
    name, labels = file.path.name, np.concatenate([labels for _, labels in parts])
    first = 0 if any((part.indices == 0).any() for part, _ in parts) else 1
    end = max(part.shape[1] for part, _ in parts)
    if like and like.sparse:
        first, end = int(like.names[0]), int(like.names[-1]) + 1
    elif like:
        end = max(end, first + len(like.features))
    check_size(name, (len(labels), end - first))
    notes = list(file.notes)
    if any(((part.indices < first) | (part.indices >= end)).any() for part, _ in parts):
        notes.append(
            f"{name}: indices outside {first} to {end - 1}, the other file's, are left out"
        )
    for part, _ in parts:
        part.resize(part.shape[0], end)
    x = np.concatenate([part[:, first:].toarray() for part, _ in parts])
    columns = [StoredType(name=str(index), kind="number") for index in range(first, end)]
    layout = Layout(columns=columns, named=False, sparse=True)
    # The format needs a label, so an unlabelled file gives every row the same one.
    labelled = like is None or len(np.unique(labels)) > 1
    if request.needs_labels and not labelled and not np.isnan(labels[0]):
        notes.append(f"{name}: every row has the label {labels[0]:g}, which is taken for none")
    return make_rows(name, x, labels if labelled else None, layout=layout, notes=tuple(notes))
