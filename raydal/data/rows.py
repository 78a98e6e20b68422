"""`Rows`, the form in which every job gets its data, and `make_rows`, which validates arrays."""

import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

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
"""`Rows.varied` needs a quarter of the rows to be distinct, clipped to this range."""


@dataclass(frozen=True)
class Files:
    """Image files that have not been decoded. Iterating gives each file's path and bytes."""

    paths: tuple[str, ...]
    readers: tuple[Callable[[], bytes], ...]

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        return ((path, read()) for path, read in zip(self.paths, self.readers, strict=True))

    def __reduce__(self) -> tuple[type["Files"], tuple[object, ...]]:
        """Pickle the files' contents, since a worker may see neither the folder nor the archive."""
        return Files, (self.paths, tuple(functools.partial(bytes, read()) for read in self.readers))

    def take(self, rows: NDArray[np.int64]) -> "Files":
        paths, readers = (tuple(each[row] for row in rows) for each in (self.paths, self.readers))
        return Files(paths=paths, readers=readers)

    def hashes(self) -> NDArray[np.uint8]:
        """Return each file's SHA-256 digest, as an array of shape (files, 32)."""
        digests = b"".join(hashlib.sha256(read()).digest() for read in self.readers)
        return np.frombuffer(digests, np.uint8).reshape(len(self.paths), -1)


class Untyped(NamedTuple):
    """A table's raw columns, kept until all domains are read and the types can be inferred."""

    columns: list[Column]
    matches: list[int | None]
    """For each column, the position of its counterpart in the reference table, or None."""


class Relation(NamedTuple):
    """Why rows were put in groups that the user did not give."""

    kind: Literal["ids", "series", "copies"]
    finding: str
    """What was found and what is kept together, for the user."""
    spacing: int | None = None
    """In a series, the distance at which rows are independent."""
    blocks_related: bool = False
    """Whether a series is so short that even its blocks depend on each other."""


@dataclass(frozen=True)
class Rows:
    """Rows of features from one or more domains, with their labels and other roles.

    A row is a row of a table or an image. A table is typed but not yet coded: it keeps its
    missing values, categories, dates and texts, which `raydal.features` turns into numbers.
    The readers and `make_rows` validate what they are given, and the constructor does not.
    Methods that change something return a copy.

    Attributes
    ----------
    name : str
        The data's name in messages. Runs store it, so it is never a whole path.
    x : ndarray of shape (rows, features) or (rows, channels, height, width)
        The features. In a table, a missing value is NaN, a date is in seconds since 1970, and a
        category or a text is its index in `levels`.
    labels : pyarrow.Array or None
        Each row's label, or null where it has none.
    ids : pyarrow.Array or None
        Each row's id, by which predictions and target labels refer to it.
    groups : pyarrow.Array or None
        Each row's group. Rows of one group, such as one patient's visits, are never split.
    relation : Relation or None
        How the `groups` were inferred by `raydal.data.dependence`. None if the user gave them.
    unused_ids : pyarrow.Table or None
        The columns that were left out as ids or as an index. They may show which rows are related.
    frame : data frame or None
        The features as the user gave them, if a family is a pipeline that may want them so.
    domains : pyarrow.Array or None
        The name of each row's domain. If None, all rows are of one domain, called `name`.
    periods : pyarrow.Array or None
        The name of each row's period, if the rows are in time order.
    columns : tuple of str or None
        The features' names, if the rows come from a table.
    levels : mapping of str to tuple of str
        The distinct values of each category and text, by the column's name.
    layout : Layout or None
        How the table was read, so that new rows can be read in the same way.
    notes : tuple of str
        Sentences for the user on what was guessed, imputed or left out.
    files : Files or None
        Image files that are not yet decoded. While they are set, `x` holds their hashes.
    windows : tuple of Window
        The ranges of values that become 0 to 255, for files of more than 8 bits a channel.
    untyped : Untyped or None
        A table's raw columns, while it is being read. While they are set, `x` has no columns.

    Examples
    --------
    >>> sites = pa.array(["Oslo", "Rome", "Oslo"])
    >>> rows = make_rows("visits", np.eye(3), ["ill", "well", "well"], domains=sites)
    >>> [(part.name, part.labels.to_pylist()) for part in rows.by_domain()]
    [('Oslo', ['ill', 'well']), ('Rome', ['well'])]
    """

    name: str
    x: NDArray[Any]
    labels: pa.Array | None = None
    ids: pa.Array | None = None
    groups: pa.Array | None = None
    domains: pa.Array | None = None
    periods: pa.Array | None = None
    columns: tuple[str, ...] | None = None
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    layout: Layout | None = None
    notes: tuple[str, ...] = ()
    files: Files | None = None
    windows: tuple[Window, ...] = ()
    untyped: Untyped | None = None
    relation: Relation | None = None
    unused_ids: pa.Table | None = None
    frame: Any = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def images(self) -> bool:
        """Whether the rows are images, as arrays or as files."""
        return self.x.ndim == 4 or self.files is not None

    @property
    def named(self) -> bool:
        """Whether the rows come from a table with a header."""
        return self.layout is not None and self.layout.named

    @property
    def has_domains(self) -> bool:
        """Whether a column of domains or of times divides the rows."""
        return self.domains is not None or self.periods is not None

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The features' names. Those of an array are "0", "1" and so on, in flattened order."""
        return self.columns or tuple(map(str, range(self.x[0].size)))

    @property
    def width(self) -> int:
        """The number of features in a row."""
        return len(self.layout.features) if self.untyped and self.layout else int(self.x[0].size)

    @functools.cached_property
    def kinds(self) -> list[Kind]:
        """The type of each feature: "number", "category", "date" or "text"."""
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
        """The number of missing values in each feature."""
        x = self.x.reshape(len(self), -1)
        return np.isnan(x).sum(0) if np.isnan(x.min()) else np.zeros(x.shape[1], np.int64)

    def is_empty(self, index: int) -> bool:
        """Whether every value of the feature at `index` is missing."""
        return bool(self.gaps[index] == len(self))

    def values(self, index: int) -> NDArray[Any]:
        """Return the values of the feature at `index` that are not missing."""
        values = self.x.reshape(len(self), -1)[:, index]
        return np.asarray(values[~np.isnan(values)] if self.gaps[index] else values)

    def levels_at(self, index: int) -> tuple[str, ...]:
        """Return the distinct values of the category or text at `index`."""
        return self.levels.get(self.names[index], ())

    def texts(self, index: int) -> list[str]:
        """Return the cells of the category or text at `index` that are not missing."""
        return list(np.array(self.levels_at(index), object)[self.values(index).astype(int)])

    def noted(self, *notes: str | None) -> "Rows":
        """Return a copy with these `notes` added, each after the name. Empty ones are skipped."""
        return replace(self, notes=(*self.notes, *(f"{self.name}: {n}" for n in notes if n)))

    def noted_without(self, reasons: Mapping[str, str]) -> "Rows":
        """Return a copy that notes left-out columns. `reasons` maps their names to why."""
        names = {why: [n for n in reasons if reasons[n] == why] for why in set(reasons.values())}
        return self.noted(*(f"left out as {why}: {listed(names[why])}" for why in sorted(names)))

    def unit(self, index: int) -> str:
        """Return the unit that was stripped from the numbers at `index`, such as "kg", or ""."""
        return (self.names[index] in self._types and self._types[self.names[index]].unit) or ""

    def is_forced(self, index: int) -> bool:
        """Whether --keep or --categorical names this column, so that no rule may leave it out."""
        return self.names[index] in self._types and self._types[self.names[index]].forced

    def column(self, index: int) -> str:
        """Describe the feature at `index` for a message, such as 'column "age"'."""
        return f'column "{self.columns[index]}"' if self.columns else f"column {index}"

    @property
    def has_quantities(self) -> bool:
        """Whether the labels are numbers to predict. Readers give only those as floats."""
        return self.labels is not None and bool(pa.types.is_floating(self.labels.type))

    def known_labels(self) -> pa.Array:
        """Return the labels that are not missing, or raise an `InputError` if there are none."""
        if self.labels is None:
            advice = "put each class's images in a folder" if self.ids and self.images else None
            advice = advice or 'name their column with --label, or call it "label"'
            raise InputError(f"{self.name} has no labels: {advice}")
        return self.labels.drop_null()

    def classes(self) -> pa.Array:
        """Return the distinct labels, or raise an `InputError` if the rows have no classes.

        The order is that of first appearance, so that renaming a class changes no result.
        """
        if self.has_quantities:
            raise InputError(f"{self.name}: the labels are continuous numbers, not classes")
        return self.known_labels().unique()

    def strata(self) -> NDArray[np.int64]:
        """Return each row's class number or, of quantities, its decile. −1 is a missing label."""
        if not self.has_quantities:
            return self.codes(self.classes())
        values = np.asarray(self.labels, float)
        return np.where(np.isnan(values), -1, deciles(values).searchsorted(values))

    def codes(self, classes: pa.Array) -> NDArray[np.int64]:
        """Return each label's index in `classes`: -1 if missing, len(classes) if not there."""
        return np.full(len(self), -1) if self.labels is None else codes(self.labels, classes)

    def labelled(self, labels: object) -> "Rows":
        """Return a copy with these `labels`, one a row, from any array-like."""
        return replace(self, labels=_labels(self.name, labels, len(self)))

    def grouped(self, groups: object) -> "Rows":
        """Return a copy with these `groups`, one a row, from any array-like."""
        return replace(self, groups=_groups(self.name, groups, len(self)), relation=None)

    def take(self, rows: NDArray[np.int64]) -> "Rows":
        """Return the rows at these indices, with their labels, ids and other roles."""
        names = ("labels", "ids", "groups", "domains", "periods", "unused_ids")
        parts = {name: getattr(self, name) for name in names}
        taken = {name: each and each.take(rows) for name, each in parts.items()}
        files = self.files and self.files.take(rows)
        frame = frame_rows(self.frame, rows)
        return replace(self, x=self.x[rows], frame=frame, files=files, **taken)

    def by_domain(self) -> list["Rows"]:
        """Split the rows into one `Rows` a domain, in order of first appearance.

        Each part has its domain's name as its `name`, and no `domains`. All parts keep the columns,
        `levels`, `layout` and `notes` of the whole.
        """
        if self.domains is None:
            return [self]
        coded = self.domains.cast(pa.string()).dictionary_encode()
        numbers = coded.indices.to_numpy()
        return [
            replace(self.take(np.flatnonzero(numbers == number)), name=name, domains=None)
            for number, name in enumerate(coded.dictionary.to_pylist())
        ]

    @functools.cached_property
    def fingerprints(self) -> NDArray[np.int64]:
        """A 64-bit hash of each row's features."""
        digests = (hashlib.blake2b(row.data, digest_size=8).digest() for row in self.x)
        return np.frombuffer(bytearray().join(digests), np.int64)

    @functools.cached_property
    def varied(self) -> bool:
        """Whether enough rows are distinct for equal rows to be duplicates, not coincidences."""
        enough = np.clip(math.ceil(len(self) / 4), *_FEWEST_DISTINCT)
        return bool(len(np.unique(self.fingerprints)) >= enough)

    def originals(self) -> NDArray[np.int64]:
        """Return, for each row, the index of the first row with the same features."""
        _, firsts, kinds = np.unique(self.fingerprints, return_index=True, return_inverse=True)
        return firsts[kinds]

    def copies(self) -> NDArray[np.int64]:
        """Return `originals` if equal rows are duplicates, and otherwise each row's own index."""
        return self.originals() if self.varied else np.arange(len(self))

    @property
    def has_subjects(self) -> bool:
        """Whether the groups are named things, such as patients, and not just similar rows."""
        return self.groups is not None and (self.relation is None or self.relation.kind == "ids")

    def independent_units(self) -> NDArray[np.int64]:
        """Return, for each row, the index of the first row of its group, or else its `copies`.

        Rows that get the same number depend on each other, so a split must keep them together.
        """
        if self.groups is None:
            return self.copies()
        groups = self.groups.cast(pa.string()).dictionary_encode().indices.to_numpy()
        return np.asarray(np.unique(groups, return_index=True)[1][groups])

    def repeats(self) -> int:
        """Count the rows whose features repeat those of an earlier row in another group."""
        groups = np.arange(len(self)) if self.groups is None else np.asarray(self.groups)
        return int((groups[self.originals()] != groups).sum())

    def digest(self, *, labels: bool) -> str:
        """Return a hash of the features, groups and domains, and of the labels if `labels`."""
        parts = [self.groups, self.labels if labels else None]
        texts = [None if part is None else part.cast(pa.string()).to_pylist() for part in parts]
        texts += list(self.levels.values())
        texts += [[c.kind, c.forced] for c in self._types.values() if c.forced or c.kind == "date"]
        for role, names in (("domains", self.domains), ("periods", self.periods)):
            if names is not None:
                texts.append([role, names.cast(pa.string()).to_pylist()])
        digest = hashlib.sha256(json.dumps([self.x.shape, self.x.dtype.str, texts]).encode())
        digest.update(np.ascontiguousarray(self.x).data)
        return digest.hexdigest()


def deciles(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the edges that cut values into up to ten strata, of about ten rows or more each.

    A stratum holds its upper edge, and none is empty.
    """
    known = values[~np.isnan(values)]
    levels = np.linspace(0, 1, int(np.clip(len(known) // 10, 2, 10)) + 1)[:-1]
    edges = np.unique(np.quantile(known, levels[1:], method="lower"))
    edges = edges[edges < known.max()]
    return edges if len(edges) else np.unique(known)[-2:-1]


def frame_rows(frame: Any, rows: NDArray[np.int64]) -> Any:
    """Return the rows at these indices of a frame of pandas, Arrow or Polars, or None of None."""
    if frame is None:
        return None
    return frame.take(rows) if hasattr(frame, "take") else frame[rows]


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
    """Make `Rows` from array-likes, or raise an `InputError` that says what is wrong.

    `x` is a table of numbers, or images with their channels first, last or absent. `first_row` is
    added to the row numbers in messages, and `more` sets further fields of `Rows`.
    """
    rows = _features(name, x)
    domain = Rows(
        name=name,
        x=rows,
        labels=None if labels is None else _labels(name, labels, len(rows)),
        ids=None if ids is None else _names(name, "ids", ids, len(rows)),
        groups=None if groups is None else _groups(name, groups, len(rows)),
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
    """Convert features to uint8, float32 or float64, with images' channels first."""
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
    # Later code then handles only three types, all in this machine's byte order.
    if x.dtype.itemsize == 1 and x.dtype.kind in "bu":
        return np.ascontiguousarray(x, np.uint8)
    narrow = x.dtype.itemsize <= (4 if x.dtype.kind == "f" else 2)
    return np.ascontiguousarray(x, np.float32 if narrow else np.float64)


def _names(name: str, role: str, values: object, rows: int) -> pa.Array:
    """Convert ids or groups to an Arrow array, with null for NaN."""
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


def _labels(name: str, values: object, rows: int) -> pa.Array:
    """Convert labels that are given beside the rows, as if they were a column of a frame."""
    return labels_of(column_beside(name, "labels", values, rows))
