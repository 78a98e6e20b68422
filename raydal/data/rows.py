"""One domain's rows, labels, ids and groups, validated when they are read."""

import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.columns import Column, as_array, column_beside
from raydal.data.labels import codes, labels_of
from raydal.data.limits import check_size
from raydal.data.roles import Kind, Layout, StoredType, Window
from raydal.errors import InputError, listed

_MOST_CHANNELS = 4
_LARGEST_VALUE = 1e100
_FEWEST_DISTINCT = (20, 100)


@dataclass(frozen=True)
class Files:
    """Image files that have not been decoded."""

    paths: tuple[str, ...]
    readers: tuple[Callable[[], bytes], ...]

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        return ((path, read()) for path, read in zip(self.paths, self.readers, strict=True))

    def hashes(self) -> NDArray[np.uint8]:
        digests = b"".join(hashlib.sha256(read()).digest() for read in self.readers)
        return np.frombuffer(digests, np.uint8).reshape(len(self.paths), -1)


class Untyped(NamedTuple):
    """A table's raw columns, kept until all domains are read and their types can be settled."""

    columns: list[Column]
    matches: list[int | None]
    """Each one's position in the reference table."""


@dataclass(frozen=True)
class Rows:
    name: str
    """Its name in messages. Never a whole path, since it is saved in runs."""
    x: NDArray[Any]
    """(rows, channels, height, width), or the (rows, columns) of a typed table.

    There NaN is a gap, a date is in seconds, and a category or text is its place in `levels`.
    """
    labels: pa.Array | None = None
    """Each row's label, null where it has none."""
    ids: pa.Array | None = None
    groups: pa.Array | None = None
    columns: tuple[str, ...] | None = None
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The distinct values of each category and text."""
    layout: Layout | None = None
    notes: tuple[str, ...] = ()
    """What was guessed, filled in or left out."""
    files: Files | None = None
    """Undecoded image files. If there are any, `x` holds their hashes."""
    windows: tuple[Window, ...] = ()
    """The values of those files that become 0 to 255, if they have more than 8 bits."""
    untyped: Untyped | None = None
    """While there is one, `x` has no columns."""

    def __len__(self) -> int:
        return len(self.x)

    @property
    def images(self) -> bool:
        return self.x.ndim == 4 or self.files is not None

    @property
    def named(self) -> bool:
        return self.layout is not None and self.layout.named

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the flattened rows' columns."""
        return self.columns or tuple(map(str, range(self.x[0].size)))

    @property
    def width(self) -> int:
        """How many features a row has."""
        return len(self.layout.features) if self.untyped and self.layout else int(self.x[0].size)

    @functools.cached_property
    def kinds(self) -> list[Kind]:
        """The type of each of the `names`."""
        return [self._types[n].kind if n in self._types else "number" for n in self.names]

    @functools.cached_property
    def _types(self) -> dict[str, StoredType]:
        return (
            {each.name: each for each in self.layout.columns}
            if self.layout and self.columns
            else {}
        )

    @functools.cached_property
    def gaps(self) -> NDArray[np.int64]:
        """How many values each of the `names` lacks."""
        x = self.x.reshape(len(self), -1)
        return np.isnan(x).sum(0) if np.isnan(x.min()) else np.zeros(x.shape[1], np.int64)

    def is_empty(self, index: int) -> bool:
        return bool(self.gaps[index] == len(self))

    def values(self, index: int) -> NDArray[Any]:
        """A column's values, without its gaps."""
        values = self.x.reshape(len(self), -1)[:, index]
        return np.asarray(values[~np.isnan(values)] if self.gaps[index] else values)

    def levels_at(self, index: int) -> tuple[str, ...]:
        return self.levels.get(self.names[index], ())

    def texts(self, index: int) -> list[str]:
        """A category's or text's cells, without its gaps."""
        return list(np.array(self.levels_at(index), object)[self.values(index).astype(int)])

    def noted(self, *notes: str | None) -> "Rows":
        return replace(self, notes=(*self.notes, *(f"{self.name}: {n}" for n in notes if n)))

    def noted_without(self, reasons: Mapping[str, str]) -> "Rows":
        """With a note for each of the `reasons` why the columns of these names are left out."""
        names = {why: [n for n in reasons if reasons[n] == why] for why in set(reasons.values())}
        return self.noted(*(f"left out as {why}: {listed(names[why])}" for why in sorted(names)))

    def unit(self, index: int) -> str:
        """What was taken off a column's numbers, such as "kg"."""
        return (self.names[index] in self._types and self._types[self.names[index]].unit) or ""

    def is_forced(self, index: int) -> bool:
        """Whether --keep or --categorical names this column, so that no rule may leave it out."""
        return self.names[index] in self._types and self._types[self.names[index]].forced

    def column(self, index: int) -> str:
        """A column of the flattened rows, as a message names it."""
        return f'column "{self.columns[index]}"' if self.columns else f"column {index}"

    def classes(self) -> pa.Array:
        """The distinct labels as they first come, so that their spelling changes no result."""
        if self.labels is None:
            mend = "put each class's images in a folder" if self.ids and self.images else None
            mend = mend or 'name their column with --label, or call it "label"'
            raise InputError(f"{self.name} has no labels: {mend}")
        classes = self.labels.drop_null().unique()
        if pa.types.is_floating(classes.type):
            raise InputError(f"{self.name}: the labels are continuous numbers, not classes")
        return classes

    def codes(self, classes: pa.Array) -> NDArray[np.int64]:
        return np.full(len(self), -1) if self.labels is None else codes(self.labels, classes)

    def labelled(self, labels: object) -> "Rows":
        return replace(self, labels=as_labels(self.name, labels, len(self)))

    def grouped(self, groups: object) -> "Rows":
        return replace(self, groups=_groups(self.name, groups, len(self)))

    def take(self, rows: NDArray[np.int64]) -> "Rows":
        parts = {name: getattr(self, name) for name in ("labels", "ids", "groups")}
        return replace(self, x=self.x[rows], **{k: v and v.take(rows) for k, v in parts.items()})

    @functools.cached_property
    def fingerprints(self) -> NDArray[np.int64]:
        """A hash of each row."""
        digests = (hashlib.blake2b(row.data, digest_size=8).digest() for row in self.x)
        return np.frombuffer(bytearray().join(digests), np.int64)

    @functools.cached_property
    def varied(self) -> bool:
        """Whether so many rows are distinct that equal rows must be duplicates."""
        enough = np.clip(math.ceil(len(self) / 4), *_FEWEST_DISTINCT)
        return bool(len(np.unique(self.fingerprints)) >= enough)

    def originals(self) -> NDArray[np.int64]:
        """For each row, the number of the first that equals it."""
        _, firsts, kinds = np.unique(self.fingerprints, return_index=True, return_inverse=True)
        return firsts[kinds]

    def copies(self) -> NDArray[np.int64]:
        """For each row, the number of the row that it duplicates, or else its own."""
        return self.originals() if self.varied else np.arange(len(self))

    def independent_units(self) -> NDArray[np.int64]:
        """For each row, the number of the first of its group, or else of its duplicates."""
        if self.groups is None:
            return self.copies()
        groups = self.groups.cast(pa.string()).dictionary_encode().indices.to_numpy()
        return np.asarray(np.unique(groups, return_index=True)[1][groups])

    def repeats(self) -> int:
        """How many rows repeat an earlier row of another group."""
        groups = np.arange(len(self)) if self.groups is None else np.asarray(self.groups)
        return int((groups[self.originals()] != groups).sum())

    def digest(self, *, labels: bool) -> str:
        """A hash of the rows and the groups, and of the labels if `labels`."""
        parts = [self.groups, self.labels if labels else None]
        texts = [None if part is None else part.cast(pa.string()).to_pylist() for part in parts]
        texts += list(self.levels.values())
        texts += [[c.kind, c.forced] for c in self._types.values() if c.forced or c.kind == "date"]
        digest = hashlib.sha256(json.dumps([self.x.shape, self.x.dtype.str, texts]).encode())
        digest.update(np.ascontiguousarray(self.x).data)
        return digest.hexdigest()


def make_rows(
    name: str,
    x: object,
    labels: object = None,
    ids: object = None,
    groups: object = None,
    *,
    first_row: int = 0,
    **more: Any,
) -> Rows:
    """A domain from anything array-like, or an `InputError` that says what is wrong with it."""
    rows = _features(name, x)
    domain = Rows(
        name,
        rows,
        None if labels is None else as_labels(name, labels, len(rows)),
        None if ids is None else _names(name, "ids", ids, len(rows)),
        None if groups is None else _groups(name, groups, len(rows)),
        **more,
    )
    flat = rows.reshape(len(rows), -1)
    # fmin and fmax pass over NaN, which only a table may hold.
    least, most = (np.minimum, np.maximum) if domain.images else (np.fmin, np.fmax)
    extreme = max(-float(least.reduce(flat, None)), float(most.reduce(flat, None)))
    if extreme >= _LARGEST_VALUE or (domain.images and np.isnan(extreme)):
        bad = np.isnan(flat) if np.isnan(extreme) else np.abs(flat, dtype=float) >= _LARGEST_VALUE
        row, column = np.argwhere(bad)[0]
        value = flat[row, column]
        cause = "missing" if np.isnan(value) else "infinite" if np.isinf(value) else "too large"
        place = f"row {first_row + row}, {domain.column(column)}"
        raise InputError(f"{name}, {place}: the value is {cause}")
    return domain


def _features(name: str, values: Any) -> NDArray[Any]:
    if hasattr(values, "toarray"):
        check_size(name, values.shape)
    try:
        x = as_array(values)
        x = x.astype(float) if x.dtype.kind == "O" else x
    except (TypeError, ValueError):
        raise InputError(f"{name}: the rows are not numbers in a rectangular array") from None
    if x.dtype.kind not in "biuf":
        raise InputError(f"{name}: the rows hold {x.dtype.name} values, not real numbers")
    if x.ndim not in (2, 3, 4):
        raise InputError(
            f"{name}: the shape is {x.shape}, not (rows, columns) or images with 3 or 4 axes"
        )
    if not x.size:
        raise InputError(f"{name} has no {'columns' if len(x) else 'rows'}")
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[3] <= _MOST_CHANNELS < x.shape[1]:
        x = x.transpose(0, 3, 1, 2)
    # Three types, in this machine's byte order, are all that the rest has to know.
    if x.dtype.itemsize == 1 and x.dtype.kind in "bu":
        return np.ascontiguousarray(x, np.uint8)
    narrow = x.dtype.itemsize <= (4 if x.dtype.kind == "f" else 2)
    return np.ascontiguousarray(x, np.float32 if narrow else np.float64)


def _names(name: str, role: str, values: object, rows: int) -> pa.Array:
    """Ids or groups, with null for NaN."""
    if not (column := column_beside(name, role, values, rows)).is_flat:
        raise InputError(f"{name}: the {role} must be all numbers or all text")
    cells = column.cells.combine_chunks()
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
        return pc.if_else(pc.is_nan(cells), None, cells)
    return cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells


def _groups(name: str, values: object, rows: int) -> pa.Array:
    groups = _names(name, "groups", values, rows)
    if groups.null_count:
        row = pc.index(groups.is_null(), True).as_py()
        raise InputError(f"{name}, row {row}: the group is missing")
    return groups


def as_labels(name: str, values: object, rows: int) -> pa.Array:
    """Labels that are given beside the rows, read as they would be in a column of a frame."""
    return labels_of(column_beside(name, "labels", values, rows))
