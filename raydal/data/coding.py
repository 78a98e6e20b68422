"""The numeric coding of tables: imputation, one-hot categories and matching columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pydantic
from numpy.typing import NDArray

from raydal.data.domain import Domain
from raydal.data.roles import in_other_places, match_by_name, places
from raydal.errors import InputError, listed, no_such

Match = Literal["name", "place"] | None
"""How the target's columns were paired with the source's, if they were."""

_MOST_LEVELS = 50


class Input(pydantic.BaseModel):
    """One column that a model reads."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    name: str
    place: int
    fill: float = 0.0
    """The value that a missing number is imputed with."""
    levels: tuple[str, ...] | None = None
    """A text column's categories, each coded one-hot. Any other value is 0 in all."""


class Coding(pydantic.BaseModel):
    """The map from a table's columns to finite numbers, stored with a run."""

    model_config = pydantic.ConfigDict(frozen=True)

    inputs: tuple[Input, ...]
    width: int
    named: bool

    def __call__(self, domain: Domain) -> Domain:
        x, found = domain.x.reshape(len(domain), -1), self._places(domain)
        numeric = not domain.levels and all(column.levels is None for column in self.inputs)
        if numeric and found == list(range(x.shape[1])) and not _gaps(x).any():
            return replace(domain, x=x)
        names = [
            [i.name] if i.levels is None else [f"{i.name}={v}" for v in i.levels]
            for i in self.inputs
        ]
        coded, start = np.empty((len(x), sum(map(len, names)))), 0
        for column, place, made in zip(self.inputs, found, names, strict=True):
            values, levels = x[:, place], domain.levels.get(domain.names[place])
            if (levels is None) != (column.levels is None) and not np.isnan(values).all():
                held, wanted = ("numbers", "text") if levels is None else ("text", "numbers")
                raise InputError(
                    f"{domain.name}, {domain.column(place)} holds {held}, not {wanted}"
                )
            if column.levels is None:
                coded[:, start] = np.where(np.isnan(values), column.fill, values)
            else:
                known = {level: number for number, level in enumerate(levels or ())}
                numbers = [known.get(level, -1) for level in column.levels]
                coded[:, start : start + len(made)] = values[:, None] == numbers
            start += len(made)
        return replace(
            domain,
            x=coded,
            notes=domain.notes + self._notes(domain, found),
            columns=tuple(n for made in names for n in made),
            levels={},
        )

    def _notes(self, domain: Domain, places: Sequence[int]) -> tuple[str, ...]:
        gaps, pairs = (
            _gaps(domain.x.reshape(len(domain), -1)),
            list(zip(self.inputs, places, strict=True)),
        )
        return _notes(
            domain,
            {
                "missing cells get the median, in": [
                    i.name for i, at in pairs if gaps[at] and i.levels is None
                ],
                "read as categories": [i.name for i in self.inputs if i.levels is not None],
                "categories that are rare or absent in training count as none, in": [
                    i.name
                    for i, at in pairs
                    if set(domain.levels.get(domain.names[at], ())) - set(i.levels or ())
                ],
            },
        )

    def _places(self, domain: Domain) -> list[int]:
        if self.named and domain.named:
            found = places([column.name for column in self.inputs], domain.names)
            for column, place in zip(self.inputs, found, strict=True):
                if place is None:
                    raise no_such(f"{domain.name} has no column", column.name, domain.names)
            return [place for place in found if place is not None]
        if (width := domain.x[0].size) != self.width:
            raise InputError(
                f"{domain.name} has {width:,} columns, and the model reads {self.width:,}"
            )
        return [column.place for column in self.inputs]


def _gaps(x: NDArray[Any]) -> NDArray[np.int64]:
    """How many cells of each column are missing."""
    whole = x.dtype.kind != "f" or not np.isnan(x.min())
    return np.zeros(x.shape[1], np.int64) if whole else np.isnan(x).sum(0)


def _levels(domain: Domain, place: int) -> tuple[str, ...] | None:
    """A text column's commonest values, in the order in which they first come."""
    if (levels := domain.levels.get(domain.names[place])) is None:
        return None
    values = domain.x[:, place]
    counts = np.bincount(values[~np.isnan(values)].astype(int), minlength=len(levels))
    return tuple(levels[i] for i in sorted(np.argsort(-counts, kind="stable")[:_MOST_LEVELS]))


def _coding(
    domain: Domain, chosen: Sequence[int], levels: Sequence[tuple[str, ...] | None]
) -> Coding:
    x = domain.x.reshape(len(domain), -1)
    # A median of some rows is as good, and a million rows make it slow.
    sample = x[:: max(1, len(x) // 50_000)]
    inputs = []
    for place, known in zip(chosen, levels, strict=True):
        values = sample[:, place] if not np.isnan(sample[:, place]).all() else x[:, place]
        fill = float(np.nanmedian(values)) if known is None else 0.0
        inputs.append(Input(name=domain.names[place], place=place, fill=fill, levels=known))
    return Coding(inputs=tuple(inputs), width=x.shape[1], named=domain.named)


def _notes(domain: Domain, remarks: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    return tuple(f"{domain.name}: {what}: {listed(them)}" for what, them in remarks.items() if them)


def _coded_with_notes(domain: Domain, coding: Coding, left_out: dict[str, list[int]]) -> Domain:
    """The coded domain, with a note on each column that was left out."""
    remarks = {
        f"left out as {why}": [domain.names[i] for i in them] for why, them in left_out.items()
    }
    return coding(replace(domain, notes=domain.notes + _notes(domain, remarks)))


def _empty(domain: Domain) -> list[int]:
    return np.flatnonzero(_gaps(domain.x.reshape(len(domain), -1)) == len(domain)).tolist()


def _coded_alone(domain: Domain) -> tuple[Domain, Coding]:
    empty = _empty(domain)
    chosen = sorted(set(range(len(domain.names))) - set(empty))
    if not chosen:
        raise InputError(f"{domain.name} has no columns to learn from: all are empty")
    coding = _coding(domain, chosen, [_levels(domain, place) for place in chosen])
    return _coded_with_notes(domain, coding, {"empty": empty}), coding


def complete_rows(domain: Domain) -> Domain:
    """The rows without a missing number. Filled cells would pin down axes that the data do not."""
    if domain.images:
        return domain
    unneeded = {*_empty(domain), *map(domain.names.index, domain.levels)}
    needed = [place for place in np.flatnonzero(_gaps(domain.x)) if place not in unneeded]
    if needed:
        whole = np.flatnonzero(~np.isnan(domain.x[:, needed]).any(1))
        where = listed([domain.names[place] for place in needed])
        if 2 * len(whole) < len(domain):
            raise InputError(f"{domain.name}: most rows lack a number: fill or remove {where}")
        note = f"{domain.name}: {len(domain) - len(whole):,} rows are left out for gaps in {where}"
        domain = replace(domain.take(whole), notes=(*domain.notes, note))
    return _coded_alone(domain)[0]


class Paired(NamedTuple):
    source: Domain
    target: Domain
    coding: Coding
    """The target's coding, which `predict` applies to new rows."""
    match: Match


def _pairs(source: Domain, target: Domain) -> tuple[dict[int, int], Match]:
    if source.named and target.named:
        if found := match_by_name(source.names, target.names):
            return {ours: theirs for ours, theirs in enumerate(found) if theirs is not None}, "name"
        if in_other_places(source.names, target.names):
            return {}, None
    texts = [[name in d.levels for name in d.names] for d in (source, target)]
    return ({i: i for i in range(len(texts[0]))}, "place") if texts[0] == texts[1] else ({}, None)


def pair(source: Domain, target: Domain) -> Paired:
    """Both domains coded. Where their columns match, they get the same ones in one order."""
    shared, match = _pairs(source, target)
    empty = set(_empty(source)), set(_empty(target))
    pairs = {a: b for a, b in shared.items() if a not in empty[0] and b not in empty[1]}
    if not pairs:
        return Paired(_coded_alone(source)[0], *_coded_alone(target), None)
    if match == "place" and source.named and target.named:
        note = f"the columns of {target.name} have other names, and are paired by their places"
        target = replace(target, notes=(*target.notes, note))
    levels = [_levels(source, place) for place in pairs]
    coded = []
    for domain, chosen, known in [
        (source, pairs, shared),
        (target, pairs.values(), shared.values()),
    ]:
        coding = _coding(domain, list(chosen), levels)
        left_out = {
            "absent from the other domain": sorted(set(range(coding.width)) - set(known)),
            "empty in a domain": sorted(set(known) - set(chosen)),
        }
        coded.append(_coded_with_notes(domain, coding, left_out))
    return Paired(coded[0], coded[1], coding, match)


def pool(domains: Sequence[Domain], reference: Domain) -> tuple[list[Domain], Coding]:
    """One coding for tables that all have the `reference` columns, by name or by position."""
    found = [_same_columns(reference, domain) for domain in domains]
    empty = {at.index(place) for d, at in zip(domains, found, strict=True) for place in _empty(d)}
    kept = [place for place in range(len(reference.names)) if place not in empty]
    if not kept:
        raise InputError("there are no columns to learn from: each is empty in some domain")
    codings = [
        _coding(domain, [at[i] for i in kept], [_levels(domain, at[i]) for i in kept])
        for domain, at in zip(domains, found, strict=True)
    ]
    inputs = []
    for place, alike in zip(kept, zip(*(c.inputs for c in codings), strict=True), strict=True):
        levels = dict.fromkeys(level for each in alike for level in each.levels or ())
        fill = float(np.median([each.fill for each in alike]))
        inputs.append(
            Input(name=reference.names[place], place=place, fill=fill, levels=tuple(levels) or None)
        )
    coding = Coding(inputs=tuple(inputs), width=len(reference.names), named=reference.named)
    left_out = {"empty in a domain": sorted(empty)}
    return [
        _coded_with_notes(d, coding, left_out if d is reference else {}) for d in domains
    ], coding


def _same_columns(reference: Domain, domain: Domain) -> list[int]:
    """The place in `domain` of each of the `reference`'s columns."""
    mismatch = "the domains' columns do not match"
    if not (reference.named and domain.named):
        if len(domain.names) != len(reference.names):
            raise InputError(
                f"{mismatch}: {reference.name} has {len(reference.names):,}, "
                f"and {domain.name} has {len(domain.names):,}"
            )
        return list(range(len(reference.names)))
    lacks = []
    for having, lacking in ((reference, domain), (domain, reference)):
        found = zip(having.names, places(having.names, lacking.names), strict=True)
        if absent := [name for name, place in found if place is None]:
            lacks.append(f"{lacking.name} lacks {listed(absent)}")
    if lacks:
        raise InputError(f"{mismatch}: {', and '.join(lacks)}")
    return [place for place in places(reference.names, domain.names) if place is not None]
