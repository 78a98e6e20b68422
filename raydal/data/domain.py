"""The rows of one domain, checked once so that nothing later need doubt them."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.errors import InputError

_MOST_CHANNELS = 4
_LARGEST_VALUE = 1e100


@dataclass(frozen=True)
class Roles:
    """The columns that are not features, by name."""

    label: str | None = None
    id: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class Domain:
    name: str
    """What to call it in messages. Never a whole path, since it is saved in runs."""
    x: NDArray[Any]
    """Finite numbers: (rows, columns) or (rows, channels, height, width)."""
    labels: pa.Array | None = None
    """Null for a row without one."""
    ids: pa.Array | None = None
    groups: pa.Array | None = None
    columns: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def images(self) -> bool:
        return self.x.ndim == 4

    def column(self, index: int) -> str:
        """A column of the flattened rows, as a message names it."""
        return f'column "{self.columns[index]}"' if self.columns else f"column {index}"

    def classes(self) -> pa.Array:
        """The distinct labels, sorted."""
        if self.labels is None:
            raise InputError(
                f'{self.name} has no labels: name their column with --label, or call it "label"'
            )
        classes = self.labels.drop_null().unique().sort()
        if pa.types.is_floating(classes.type):
            raise InputError(f"{self.name}: the labels are continuous numbers, not classes")
        return classes

    def codes(self, classes: pa.Array) -> NDArray[np.int64]:
        """Each row's place in `classes`: -1 for no label, len(classes) for a label not there."""
        if self.labels is None:
            return np.full(len(self), -1)
        places = pc.index_in(self.labels.cast(pa.string()), classes.cast(pa.string()))
        known = places.fill_null(len(classes)).to_numpy().astype(np.int64)
        return np.where(self.labels.is_valid().to_numpy(zero_copy_only=False), known, -1)

    def grouped(self, groups: Any) -> "Domain":
        return make_domain(self.name, self.x, self.labels, self.ids, groups, self.columns)

    def repeats(self) -> int:
        """How many rows repeat an earlier row of another group."""
        groups = range(len(self)) if self.groups is None else self.groups.to_pylist()
        seen: dict[bytes, object] = {}
        return sum(
            seen.setdefault(hashlib.blake2b(row.data, digest_size=16).digest(), group) != group
            for row, group in zip(self.x, groups, strict=True)
        )

    def digest(self, *, labels: bool) -> str:
        """A hash of the rows, and of the labels where they may count."""
        parts = [self.groups, self.labels if labels else None]
        texts = [None if part is None else part.cast(pa.string()).to_pylist() for part in parts]
        digest = hashlib.sha256(json.dumps([self.x.shape, self.x.dtype.str, texts]).encode())
        digest.update(np.ascontiguousarray(self.x).data)
        return digest.hexdigest()


def make_domain(
    name: str,
    x: Any,
    labels: Any = None,
    ids: Any = None,
    groups: Any = None,
    columns: tuple[str, ...] | None = None,
) -> Domain:
    """A domain from anything array-like, or an `InputError` that says what is wrong with it."""
    rows = _features(name, x)
    domain = Domain(
        name,
        rows,
        None if labels is None else _whole_numbers(_column(name, "labels", labels, len(rows))),
        None if ids is None else _column(name, "ids", ids, len(rows)),
        None if groups is None else _column(name, "groups", groups, len(rows)),
        columns,
    )
    flat = rows.reshape(len(rows), -1)
    if rows.dtype.kind == "f" and not max(-float(flat.min()), float(flat.max())) < _LARGEST_VALUE:
        row, column = np.argwhere(~(np.abs(flat, dtype=float) < _LARGEST_VALUE))[0]
        value = flat[row, column]
        cause = (
            "missing (NaN)" if np.isnan(value) else "infinite" if np.isinf(value) else "too large"
        )
        raise InputError(f"{name}, row {row}, {domain.column(column)}: the value is {cause}")
    if domain.groups is not None and domain.groups.null_count:
        row = pc.index(domain.groups.is_null(), True).as_py()
        raise InputError(f"{name}, row {row}: the group is missing")
    return domain


def _array(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no bfloat16.
        values = values.float() if "bfloat" in str(values.dtype) else values
    elif hasattr(values, "toarray"):
        values = values.toarray()
    return np.asarray(values)


def _features(name: str, values: Any) -> NDArray[Any]:
    try:
        x = _array(values)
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


def _column(name: str, role: str, values: Any, rows: int) -> pa.Array:
    """One value a row, as an Arrow array in which NaN is null."""
    try:
        if not isinstance(values, pa.Array):
            array = np.array(values, object) if isinstance(values, list) else _array(values)
            array = array[:, 0] if array.shape[1:] == (1,) else array
            if array.ndim != 1:
                raise InputError(f"{name}: the {role} have shape {array.shape}, not one a row")
            array = array.astype(str) if array.dtype.kind == "S" else array
            values = pa.array(array.astype(array.dtype.newbyteorder("=")), from_pandas=True)
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if pa.types.is_floating(values.type):
            values = values.cast(pa.float64())
            values = pc.if_else(pc.is_nan(values), None, values)
        text = values.cast(pa.string())
    except (pa.ArrowException, UnicodeError):
        raise InputError(f"{name}: the {role} must be all numbers or all text") from None
    if len(values) != rows:
        raise InputError(f"{name} has {rows:,} rows but {len(values):,} {role}")
    return text if pa.types.is_null(values.type) else values


def _whole_numbers(labels: pa.Array) -> pa.Array:
    """Labels such as 3.0 as integers, so that they match those of a file that says 3."""
    if pa.types.is_floating(labels.type):
        try:
            return labels.cast(pa.int64())
        except pa.ArrowInvalid:
            return labels
    return labels
