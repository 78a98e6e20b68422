"""The typed table: each feature is a number, a category, a date or a text, with its gaps kept."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.column_matching import counterparts, role_columns
from raydal.data.column_types import Verdict, infer_type
from raydal.data.columns import Column
from raydal.data.dates import Order
from raydal.data.domain import Domain, Untyped, as_labels, make_domain
from raydal.data.limits import MOST_CATEGORIES, check_count
from raydal.data.numbers import blanked, parse
from raydal.data.roles import FEATURE_KINDS, Layout, Request, StoredType, find
from raydal.data.sheets import Sheet
from raydal.errors import InputError, listed

_VALUES_A_BLOCK = 1 << 17


class _Feature(NamedTuple):
    type: StoredType
    values: NDArray[np.float64]
    """Numbers, a date's seconds, or places in `levels`. NaN is a gap."""
    levels: tuple[str, ...] | None = None


def domains(sheet: Sheet, request: Request) -> Iterator[Domain]:
    """The whole sheet, still to be `settled`, or else batches that have the reference's types."""
    if not request.batch:
        yield _untyped(sheet, sheet.whole(), request)
        return
    like, done, text_ids = request.like, 0, None
    for part in sheet.batches(request.batch):
        domain = _untyped(sheet, part, request, done)
        assert domain.untyped and domain.layout
        if domain.ids is not None:
            at = domain.layout.names.index(domain.layout.role("id") or "")
            if text_ids is None:
                # Ids have one type in all batches, so all are looked at first.
                ids = (sheet.columns(each)[at].names() for each in sheet.batches(None))
                text_ids = bool(like and like.text_ids) or any(i.type == "string" for i in ids)
            text = domain.untyped.columns[at].names(as_numbers=False).cast(pa.string())
            domain = replace(domain, ids=text if text_ids else domain.ids)
        yield _typed(domain, _types_of(like, domain), new_rows=True)
        done += len(part)


def _untyped(sheet: Sheet, table: pa.Table, request: Request, first_row: int = 0) -> Domain:
    """A domain with its labels, ids and groups, and its columns' types as it alone shows them."""
    columns, notes = sheet.columns(table, first_row), list(sheet.notes)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(lambda column: column.plain_numbers, columns))
    matches = counterparts(columns, sheet.named, request.like)
    places = role_columns(sheet.name, columns, sheet.named, matches, request, notes)
    label, row_id, group = (
        columns[places[r]] if r in places else None for r in ("label", "id", "group")
    )
    ids, groups = (column.names() if column else None for column in (row_id, group))
    if group and groups is not None and groups.null_count:
        raise group.refusal(pc.index(groups.is_null(), True).as_py(), "the group is missing")
    roles = {at: (kind, "") for kind, at in reversed(places.items())}
    options = request.overrides([column.name for column in columns])
    alone = not (request.batch and any(match is not None for match in matches))
    types = [
        _type(
            column,
            roles.get(at) or (_verdict([column], options.get(at)) if alone else ("unused", "")),
        )
        for at, column in enumerate(columns)
    ]
    text_ids = ids is not None and ids.type == "string"
    return Domain(
        sheet.name,
        np.empty((len(table), 0)),
        label and as_labels(sheet.name, label.labels(), len(table)),
        ids,
        groups,
        layout=Layout(columns=types, named=sheet.named, mark=sheet.mark, text_ids=text_ids),
        notes=tuple(notes),
        untyped=Untyped(columns, matches),
    )


def _type(column: Column, verdict: Verdict) -> StoredType:
    return StoredType(name=column.name, kind=verdict[0], detail=verdict[1])


def _verdict(columns: Sequence[Column], option: str | None) -> Verdict:
    if option == "drop":
        return "unused", "--drop"
    if option == "categorical":
        return "category", ""
    kind, why = infer_type(columns, keep=bool(option))
    if option and kind == "unused":
        raise columns[0].refusal(0, f"--keep cannot keep it, since it is {why}")
    return kind, why


def _types_of(like: Layout | None, domain: Domain) -> list[StoredType]:
    """The types of the counterparts in `like`, and the domain's own where none matches."""
    assert domain.untyped and domain.layout
    types = list(domain.layout.columns)
    for place, match in enumerate(domain.untyped.matches):
        if like and match is not None and types[place].kind not in ("label", "id", "group"):
            theirs = like.columns[match]
            unused = {} if theirs.kind in (*FEATURE_KINDS, "unused") else {"kind": "unused"}
            types[place] = theirs.model_copy(update={"name": types[place].name, **unused})
    return types


def settled(found: Sequence[Domain], reference: Domain, request: Request) -> list[Domain]:
    """The domains as typed tables. Columns that match the `reference` get one type together."""
    like, alike = reference.layout, [each for each in found if _shares_types(each, reference)]
    if like and reference.untyped:
        together = [[column] for column in reference.untyped.columns]
        for columns, matches in (each.untyped for each in alike if each.untyped):
            for column, match in zip(columns, matches, strict=True):
                together[match or 0] += [column] * (match is not None)
        options = request.overrides(like.names)
        types = [
            own if own.kind in ("label", "id", "group") else _joint_type(columns, options.get(at))
            for at, (own, columns) in enumerate(zip(like.columns, together, strict=True))
        ]
        like = like.model_copy(update={"columns": tuple(types)})

    def typed(domain: Domain) -> Domain:
        if not (domain.untyped and like and domain is reference):
            shared = like if any(domain is each for each in alike) else None
            return _typed(domain, _types_of(shared, domain)) if domain.untyped else domain
        return _typed(domain, like.columns)

    return list(map(typed, found))


def _shares_types(domain: Domain, reference: Domain) -> bool:
    """Columns that only stand in the same place under other names may hold anything."""
    if domain is reference or not (domain.untyped and reference.untyped):
        return False
    pairs = (
        (c.name, reference.untyped.columns[at].name)
        for c, at in zip(*domain.untyped, strict=True)
        if at is not None
    )
    return not (domain.named and reference.named) or all(find(a, [b]) == 0 for a, b in pairs)


def _joint_type(columns: Sequence[Column], option: str | None) -> StoredType:
    found = _type(columns[0], _verdict(columns, option))
    orders = {next(iter(c.dates)) for c in columns if found.kind == "date" and len(c.dates) == 1}
    order = orders.pop() if len(orders) == 1 else None
    found = found.model_copy(update={"date_order": order, "forced": option not in (None, "drop")})
    if found.kind == "date" and not option and not all(_date_order(c, found) for c in columns):
        return _type(columns[0], ("unused", "dates whose day and month cannot be told apart"))
    return found


def _typed(domain: Domain, types: Sequence[StoredType], *, new_rows: bool = False) -> Domain:
    assert domain.untyped and domain.layout
    features: dict[str, _Feature] = {}
    final, left_out, notes = list(types), defaultdict(list), list(domain.notes)
    for at, (column, type) in enumerate(zip(domain.untyped.columns, types, strict=True)):
        for part in column.unnested() if type.kind in FEATURE_KINDS else ():
            features[part.name] = _feature(part, type, new_rows, notes)
            final[at] = features[part.name].type
        if type.kind == "unused" and type.detail != "--drop":
            left_out["unused in training" if new_rows or not type.detail else type.detail].append(
                column.name
            )
    reasons = [f"left out as {why}: {listed(names)}" for why, names in left_out.items()]
    if not features:
        raise InputError("; ".join([f"{domain.name} has no columns to learn from", *reasons]))
    return make_domain(
        domain.name,
        _matrix([feature.values for feature in features.values()]),
        domain.labels,
        domain.ids,
        domain.groups,
        columns=tuple(features),
        levels={name: f.levels for name, f in features.items() if f.levels is not None},
        layout=domain.layout.model_copy(update={"columns": tuple(final)}),
        notes=(*notes, *(f"{domain.name}: {reason}" for reason in reasons)),
    )


def _matrix(columns: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """(rows, columns), filled in blocks that fit the processor's cache."""
    x, rows = np.empty((len(columns[0]), len(columns))), max(256, _VALUES_A_BLOCK // len(columns))
    for start in range(0, len(x), rows):
        x[start : start + rows] = np.array([column[start : start + rows] for column in columns]).T
    return x


def _feature(column: Column, type: StoredType, new_rows: bool, notes: list[str]) -> _Feature:
    if type.kind == "number":
        return _numbers(column, type, new_rows)
    if type.kind == "date":
        return _dates(column, type, notes)
    coded = column.categories
    if type.kind == "category":
        check_count(f'column "{column.name}"', len(coded.dictionary), MOST_CATEGORIES, "categories")
    places = coded.indices.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return _Feature(type, places, tuple(coded.dictionary.to_pylist()))


def _numbers(column: Column, type: StoredType, new_rows: bool) -> _Feature:
    if (values := column.plain_numbers) is None:
        parsed = column.parsed
        if type.unit is None:  # Runs of format 1 took K and M for units.
            parsed = parse(blanked(column.distinct.dictionary), column.mark, multiples=False)
        values = column.numbers(parsed)
        for row in column.unread(values)[:1]:
            codes = (
                "" if new_rows else f". If the column holds codes, pass --categorical {column.name}"
            )
            raise column.refusal(row, f'"{column.cells[row]}" is not a number{codes}')
        if parsed.doubtful:
            row = pc.index(blanked(column.cells), parsed.doubtful).as_py()
            cause = "may have a decimal comma or a thousands separator: write 1234.5"
            raise column.refusal(row, f'"{parsed.doubtful}" {cause}')
        known = type.unit or re.sub("[^$€£¥]", "", parsed.unit)
        if new_rows and type.unit is not None and parsed.unit not in ("", known):
            raise column.refusal(
                0, f"the unit is {parsed.unit}, and the run's was {type.unit or 'none'}"
            )
        said = [f"in {parsed.unit}"] * bool(parsed.unit) + [
            "K, M and B as multiples"
        ] * parsed.multiplied
        type = type.model_copy(
            update={"unit": parsed.unit, "detail": ", ".join(said) or type.detail}
        )
    if np.isinf(values).any():
        raise column.refusal(int(np.isinf(values).argmax()), "the value is infinite")
    return _Feature(type, values)


def _date_order(column: Column, type: StoredType) -> Order | None:
    """The order that its cells show, or else the type's. None if it matters and is unknown."""
    (order, seconds), *others = column.dates.items()
    alike = all(np.array_equal(seconds, other, equal_nan=True) for _, other in others)
    return order if alike else type.date_order


def _dates(column: Column, type: StoredType, notes: list[str]) -> _Feature:
    if (order := _date_order(column, type)) is None:
        raise column.refusal(0, "day and month cannot be told apart: write dates as 2024-01-31")
    seconds = column.dates[order]
    for row in (unread := column.unread(seconds))[:1]:
        refusal = column.refusal(row, f'"{column.cells[row]}" is not a date')
        if len(unread) > (~np.isnan(seconds)).sum():
            raise refusal
        notes.append(f"{refusal}, and counts as a gap, as do all {len(unread):,} such cells")
    return _Feature(
        type.model_copy(update={"date_order": order}) if len(column.dates) == 1 else type, seconds
    )
