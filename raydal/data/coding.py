"""The numeric coding of a typed table, which is stored with a run and applied to new rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from raydal.data.columns import category_keys
from raydal.data.dates import Part, calendar
from raydal.data.domain import Domain
from raydal.data.limits import check_size
from raydal.data.roles import Kind, places
from raydal.data.words import tf_idf
from raydal.errors import InputError, listed, no_such


class Input(pydantic.BaseModel):
    """One column that a model reads, and the numbers that it becomes."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    name: str
    place: int
    fill: float = 0.0
    """The value that a missing number or time is imputed with."""
    levels: tuple[str, ...] | None = None
    """A category's values, each coded one-hot. Any other value, and a gap, is 0 in all."""
    parts: tuple[Part, ...] | None = None
    """The parts of a date that are coded."""
    words: dict[str, float] | None = None
    """A text's word stems, with their inverse document frequencies."""
    sparse: bool = False
    """Whether its features are rarely other than 0, so that standardising would inflate them."""

    @property
    def kind(self) -> Kind:
        return (
            "category"
            if self.levels
            else "date"
            if self.parts
            else "text"
            if self.words
            else "number"
        )

    @property
    def features(self) -> list[str]:
        if self.parts:
            return [f"{self.name}: {part}" for part in calendar(np.empty(0), self.parts, 0)]
        return [f"{self.name}={each}" for each in self.levels or self.words or ()] or [self.name]

    def positions(self, values: NDArray[Any], levels: Sequence[str]) -> NDArray[np.int64]:
        """For places in a domain's `levels`, those in its own: -1 for a gap or another value."""
        keys = category_keys(pa.array(self.levels, pa.string())).to_pylist()
        own = {level: place for place, level in enumerate(keys)}
        found = np.array([*(own.get(level, -1) for level in levels), -1])
        return found[np.nan_to_num(values, nan=-1).astype(int)]

    def __call__(self, values: NDArray[Any], levels: Sequence[str]) -> NDArray[Any]:
        """(rows, features), from one column of a typed table."""
        if self.levels:
            return np.equal.outer(self.positions(values, levels), np.arange(len(self.levels)))
        if self.parts:
            return np.stack(list(calendar(values, self.parts, self.fill).values()), axis=1)
        if self.words:
            return tf_idf(["" if np.isnan(at) else levels[int(at)] for at in values], self.words)
        return np.where(np.isnan(values), self.fill, values)[:, None]


class Coding(pydantic.BaseModel):
    """The map from a typed table to finite numbers."""

    model_config = pydantic.ConfigDict(frozen=True)

    inputs: tuple[Input, ...]
    width: int
    named: bool

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(name for column in self.inputs for name in column.features)

    @property
    def sparse(self) -> NDArray[np.bool_]:
        """A mask of the `features` that are `Input.sparse`."""
        return np.array([column.sparse for column in self.inputs for _ in column.features])

    def __call__(self, domain: Domain) -> Domain:
        x, found = domain.x.reshape(len(domain), -1), self.places(domain)
        numeric = all(column.kind == "number" for column in self.inputs)
        if numeric and found == list(range(x.shape[1])) and not domain.gaps.any():
            return replace(domain, x=x)
        features, start = self.features, 0
        exact = any(column.kind in ("number", "date") for column in self.inputs)
        check_size(f"{domain.name}, as numbers,", (len(x), len(features)))
        coded = np.empty((len(x), len(features)), np.float64 if exact else np.float32)
        for column, place in zip(self.inputs, found, strict=True):
            block = column(x[:, place], domain.levels.get(domain.names[place], ()))
            coded[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        return replace(domain, x=coded, columns=features, levels={}, layout=None)

    def noted(self, domain: Domain) -> Domain:
        """The uncoded domain, with notes of the cells that the coding cannot keep."""
        pairs = list(zip(self.inputs, self.places(domain), strict=True))
        imputed = [c.name for c, at in pairs if c.kind == "number" and domain.gaps[at]]
        unknown = [
            c.name
            for c, at in pairs
            if c.levels and not set(domain.levels.get(domain.names[at], ())) <= set(c.levels)
        ]
        remarks = {
            "missing cells get the median, in": imputed,
            "categories that are rare or absent in training count as none, in": unknown,
        }
        notes = (f"{domain.name}: {what}: {listed(them)}" for what, them in remarks.items() if them)
        return replace(domain, notes=(*domain.notes, *notes))

    def places(self, domain: Domain) -> list[int]:
        """Where the `domain` has each input."""
        names = [column.name for column in self.inputs]
        reordered = domain.named and set(names) <= set(domain.names)
        if (self.named and domain.named) or (reordered and len(domain.names) == self.width):
            found = places(names, domain.names)
        elif len(domain.names) == self.width:
            found = [column.place for column in self.inputs]
        else:
            raise InputError(
                f"{domain.name} has {domain.width:,} columns, and the model reads {self.width:,}"
            )
        for column, place in zip(self.inputs, found, strict=True):
            if place is None:
                raise no_such(f"{domain.name} has no column", column.name, domain.names)
            if domain.kinds[place] != column.kind and domain.gaps[place] < len(domain):
                held = (
                    f"holds {domain.kinds[place]} values, and the model reads {column.kind} values"
                )
                raise InputError(f"{domain.name}, {domain.column(place)} {held}")
        return [place for place in found if place is not None]
