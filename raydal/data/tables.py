"""Tables, from any source that Arrow can hold."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydal.data.cells import Mark
from raydal.data.column_matching import Matches, counterparts, label_column
from raydal.data.columns import Column, Feature
from raydal.data.domain import Domain, make_domain
from raydal.data.limits import check_size
from raydal.data.roles import Kind, Layout, Request, find
from raydal.errors import InputError, listed, no_such


@dataclass(frozen=True)
class Sheet:
    """A table's raw cells, before their types are inferred."""

    name: str
    header: Sequence[str] | None
    width: int
    parts: Iterable[pa.Table]
    place: Callable[[int], str] = "row {}".format
    mark: Mark | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, name: str, schema: pa.Schema, parts: Iterable[pa.Table]) -> Self:
        return cls(name, schema.names, len(schema), parts)

    def whole(self) -> pa.Table:
        parts, rows = [], 0
        for part in self.parts:
            parts.append(part)
            rows += part.num_rows
            check_size(self.name, (rows, self.width))
        if not rows:
            raise InputError(f"{self.name} has no rows")
        return pa.concat_tables(parts)

    def names(self) -> list[str]:
        header = self.header or [""] * self.width
        names = [name.strip() or str(index + 1) for index, name in enumerate(header)]
        given = Counter(name.strip() for name in header if name.strip())
        if repeated := [name for name, count in given.items() if count > 1]:
            raise InputError(f'{self.name} has two columns called "{repeated[0]}"')
        return [
            f"unnamed {n}" if given and not h.strip() else n
            for n, h in zip(names, header, strict=True)
        ]

    def column(self, table: pa.Table, index: int, name: str, first_row: int = 0) -> Column:
        cells = table.column(index)
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)

        def where(row: int) -> str:
            return f"{self.name}, {self.place(first_row + row)}"

        return Column(name, cells, self.mark, where)


def domains(sheet: Sheet, request: Request) -> Iterator[Domain]:
    if not request.batch:
        domain = _domain(sheet, sheet.whole(), request, 0, alone=True)
        # Arrow would keep the cells' memory, which is several times that of their numbers.
        pa.default_memory_pool().release_unused()
        yield domain
        return
    parts, done = (part for part in sheet.parts if part.num_rows), 0
    first = list(itertools.islice(parts, 2))
    if not first:
        raise InputError(f"{sheet.name} has no rows")
    for part in itertools.chain(first, parts):
        yield _domain(sheet, part, request, done, alone=len(first) == 1)
        done += part.num_rows


def _domain(
    sheet: Sheet, table: pa.Table, request: Request, first_row: int, *, alone: bool
) -> Domain:
    """Every column without a role is a feature, unless it holds nothing to learn from."""
    names, named, notes = sheet.names(), sheet.header is not None, list(sheet.notes)
    columns = [sheet.column(table, index, name, first_row) for index, name in enumerate(names)]
    like, matches = request.like, counterparts(columns, named, request.like)
    label = label_column(sheet.name, columns, named, matches, request, notes)
    row_id = find(request.id or (like and like.named and like.id) or "id", names)
    if row_id is None and not request.id and like and like.id:
        row_id = next((i for i, at in enumerate(matches) if at == like.names.index(like.id)), None)
    group = None if request.group is None else find(request.group, names)
    if request.group is not None and group is None:
        raise no_such(f"{sheet.name} has no column", request.group, names)
    groups = None if group is None else columns[group].names()
    if group is not None and groups is not None and groups.null_count:
        raise columns[group].refusal(
            pc.index(groups.is_null(), True).as_py(), "the group is missing"
        )

    others = {i: column for i, column in enumerate(columns) if i not in (label, row_id, group)}
    features, kinds, left_out = _features(others, _inherited(names, named, matches, request))
    notes += [f"{sheet.name}: left out as {why}: {listed(them)}" for why, them in left_out.items()]
    if not features:
        raise InputError(f"{sheet.name} has no columns to learn from")

    levels = {name: found.levels for name, found in features.items() if found.levels is not None}
    kept, x = tuple(features), np.empty((table.num_rows, len(features)))
    for place, name in enumerate(kept):
        x[:, place] = features.pop(name).values
    layout = Layout(
        names=tuple(names),
        kinds=tuple(kinds.get(index, "unused") for index in range(len(names))),
        named=named,
        mark=sheet.mark,
        label=None if label is None else names[label],
        id=None if row_id is None else names[row_id],
    )
    return make_domain(
        sheet.name,
        x,
        None if label is None else columns[label].labels(),
        None if row_id is None else columns[row_id].names(as_numbers=alone),
        groups,
        columns=kept,
        levels=levels,
        layout=layout,
        notes=tuple(notes),
    )


def _inherited(
    names: Sequence[str], named: bool, matches: Matches, request: Request
) -> dict[int, Kind]:
    """The columns' kinds that the reference table settles."""
    like, pairs = request.like, {i: match for i, match in enumerate(matches) if match is not None}
    if not (like and pairs):
        return {}
    kinds = {index: like.kinds[match] for index, match in pairs.items()}
    if request.batch:
        return {index: kinds.get(index, "unused") for index in range(len(names))}
    # Columns that only stand in the same place may be unrelated, and so hold anything.
    renamed = any(find(names[index], [like.names[match]]) is None for index, match in pairs.items())
    return {} if named and like.named and renamed else kinds


def _features(
    columns: Mapping[int, Column], inherited: Mapping[int, Kind]
) -> tuple[dict[str, Feature], dict[int, Kind], dict[str, list[str]]]:
    """The features by name, their columns' kinds, and the names left out for each cause."""
    features: dict[str, Feature] = {}
    kinds: dict[int, Kind] = {}
    left_out: dict[str, list[str]] = defaultdict(list)
    for index, column in columns.items():
        kind = inherited.get(index)
        if _is_index(index, column.name) or kind == "unused":
            left_out["unused in training" if kind else "an index"].append(column.name)
            continue
        for part in _unnested(column):
            found = part.feature(kind)
            if kind is None and isinstance(found, Feature) and np.isnan(found.values).all():
                found = "empty"
            if isinstance(found, Feature):
                features[part.name] = found
                kinds[index] = "number" if found.levels is None else "text"
            else:
                left_out[found].append(column.name)
    return features, kinds, left_out


def _is_index(index: int, name: str) -> bool:
    """pandas writes its index first and with no name, or under a name of its own making."""
    return name.startswith("__index_level_") or (index == 0 and name == "unnamed 1")


def _unnested(column: Column) -> Iterator[Column]:
    """A column of equally long lists, such as embeddings, as one column for each place."""
    cells = column.cells
    if not (pa.types.is_nested(cells.type) and hasattr(cells, "value_lengths")):
        yield column
        return
    lengths = cells.value_lengths().fill_null(0).to_numpy()
    if (lengths != lengths[0]).any():
        row = int((lengths != lengths[0]).argmax())
        raise column.refusal(row, f"{lengths[row]} values, where the first row has {lengths[0]}")
    for place in range(lengths[0]):
        name = f"{column.name}[{place}]"
        yield Column(name, pc.list_element(cells, place), column.mark, column.where)
