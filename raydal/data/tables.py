"""Convert a `Sheet` of raw cells to `Rows` of numbers, categories, dates and texts.

This takes two steps, because a column's type depends on its cells in all domains. `sheet_rows`
finds the columns' roles, and `settled` then infers the types and converts the cells.
"""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.calendar import on_clock
from raydal.data.column_types import column_type
from raydal.data.columns import Column
from raydal.data.dates import DAY, Stamps, in_century
from raydal.data.identifiers import IDS, INDEX, domain_names, other_spellings
from raydal.data.labels import labels_of
from raydal.data.matching import counterparts, role_columns
from raydal.data.numbers import MISSING_MARKS, blanked, normalised, parse
from raydal.data.periods import period_names, time_type
from raydal.data.roles import DROPPED, FEATURE_KINDS, ROLES, Layout, Request, StoredType, key
from raydal.data.rows import Rows, Untyped, make_rows
from raydal.data.sheets import Sheet
from raydal.errors import InputError, listed

_VALUES_A_BLOCK = 1 << 17
_FEWEST_ROWS_FOR_THREADS = 1000


def sheet_rows(sheet: Sheet, request: Request) -> Iterator[Rows]:
    """Yield a sheet as untyped `Rows`, to be passed to `settled`.

    If `request.batch` is set, yield typed batches instead, with the types of `request.like`.
    """
    if not request.batch:
        whole = _untyped(sheet, sheet.whole(), request)
        pa.default_memory_pool().release_unused()
        yield whole
        return
    like, done, text_ids = request.like, 0, None
    for part in sheet.batches(request.batch):
        domain = _untyped(sheet, part, request, done)
        assert domain.untyped and domain.layout
        if name := domain.layout.role("id"):
            at = domain.layout.names.index(name)
            if text_ids is None:
                # Ids have one type in all batches, so all are looked at first.
                ids = (sheet.columns(each)[at].names() for each in sheet.batches(None))
                text_ids = bool(like and like.text_ids) or any(i.type == "string" for i in ids)
            domain = replace(domain, ids=domain.untyped.columns[at].names(as_text=text_ids))
        yield _typed(domain, _types_like(like, domain), new_rows=True)
        done += len(part)


def _untyped(sheet: Sheet, table: pa.Table, request: Request, first_row: int = 0) -> Rows:
    """Read the columns that have roles, and type the others provisionally from this table alone."""
    columns, notes = sheet.columns(table, first_row), list(sheet.notes)
    if len(table) >= _FEWEST_ROWS_FOR_THREADS:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list(pool.map(lambda column: column.plain_numbers, columns))
    matches = counterparts(columns, sheet.named, request.like)
    places = role_columns(sheet.name, columns, sheet.named, matches, request, notes)
    label, row_id, group, domain, _ = (columns[places[r]] if r in places else None for r in ROLES)
    domains = domain and domain_names(domain)
    if domain and domains and (spellings := other_spellings(domain, domains)):
        notes.append(f"{sheet.name}: {listed(spellings)} are taken for one domain")
    ids, groups = (column.names() if column else None for column in (row_id, group))
    if group and groups is not None and groups.null_count:
        raise group.refusal(
            pc.index(groups.is_null(), True).as_py(),
            "the group is missing: fill it in, or remove the row",
        )
    roles = {at: role for role, at in reversed(places.items())}
    options = request.overrides([column.name for column in columns])
    inherited = request.batch and any(match is not None for match in matches)
    types = [
        StoredType(name=column.name, kind=roles.get(at, "unused"))
        if at in roles or inherited
        else column_type([column], options.get(at))
        for at, column in enumerate(columns)
    ]
    text_ids = ids is not None and ids.type == "string"
    return Rows(
        name=sheet.name,
        x=np.empty((len(table), 0)),
        labels=label and labels_of(label),
        ids=ids,
        groups=groups,
        domains=domains,
        layout=Layout(
            columns=types,
            named=sheet.named,
            text_ids=text_ids,
            mark=sheet.mark,
            code_page=sheet.code_page,
        ),
        notes=tuple(notes),
        untyped=Untyped(columns=columns, matches=matches),
    )


def settled(found: Sequence[Rows], reference: Rows, request: Request) -> list[Rows]:
    """Infer the final types of the tables `found`, and convert their cells.

    A column of `reference` and its counterparts get one type, inferred from all their cells. Inputs
    that are not tables are returned unchanged.
    """
    alike = {id(each): each.untyped for each in found if _shares_types(each, reference)}
    joint = reference.layout
    if joint and reference.untyped:
        together = {at: [column] for at, column in enumerate(reference.untyped.columns)}
        for columns, matches in filter(None, alike.values()):
            for column, match in zip(columns, matches, strict=True):
                if match is not None:
                    together[match].append(column)
        options = request.overrides(joint.names)

        def final(at: int, own: StoredType) -> StoredType:
            if own.kind == "time":
                return time_type(together[at], request.every)
            return (
                own if own.kind in ROLES else column_type(together[at], options.get(at), final=True)
            )

        types = tuple(final(at, own) for at, own in enumerate(joint.columns))
        joint = joint.model_copy(update={"columns": types})

    def typed(domain: Rows) -> Rows:
        if joint and domain is reference:
            return _typed(domain, joint.columns)
        return _typed(domain, _types_like(joint if id(domain) in alike else None, domain))

    return [typed(domain) if domain.untyped else domain for domain in found]


def _shares_types(domain: Rows, reference: Rows) -> bool:
    """Whether two tables get joint types. Columns that are named differently do not."""
    if domain is reference or not (domain.untyped and reference.untyped):
        return False
    theirs, pairs = reference.untyped.columns, zip(*domain.untyped, strict=True)
    renamed = any(key(c.name) != key(theirs[at].name) for c, at in pairs if at is not None)
    return not (domain.named and reference.named and renamed)


def _types_like(like: Layout | None, domain: Rows) -> list[StoredType]:
    """Return each column's type: that of its counterpart in `like`, or else its own."""
    assert domain.untyped and domain.layout
    types = list(domain.layout.columns)
    for place, match in enumerate(domain.untyped.matches):
        if like and match is not None and types[place].kind not in set(ROLES) - {"time"}:
            theirs = like.columns[match]
            kind = "unused" if theirs.kind in ("label", "id", "group") else theirs.kind
            types[place] = theirs.model_copy(update={"name": types[place].name, "kind": kind})
    return types


def _typed(domain: Rows, types: Sequence[StoredType], *, new_rows: bool = False) -> Rows:
    """Convert an untyped table's cells to these `types`, and note what was done."""
    assert domain.untyped and domain.layout
    final, features = list(types), dict[str, Feature]()
    unused_ids, periods = {}, None
    for at, (column, type) in enumerate(zip(domain.untyped.columns, types, strict=True)):
        if type.kind == "time":
            periods = period_names(column, type)
        if (
            type.kind == "unused"
            and type.detail in (IDS, INDEX)
            and column.is_flat
            and not new_rows
        ):
            unused_ids[column.name] = column.names()
        for part in _parts(column, type):
            features[part.name] = feature(part, type, new_rows=new_rows)
            final[at] = features[part.name].type.model_copy(update={"name": column.name})
    reasons = {
        type.name: "unused in training" if new_rows or not type.detail else type.detail
        for type in types
        if type.kind == "unused" and type.detail != DROPPED
    }
    if not features:
        causes = ", ".join(dict.fromkeys(reasons.values()))
        hint = ""
        if causes and not new_rows:
            hint = f": the others are {causes}, which --keep overrules"
        raise InputError(f"{domain.name} has no columns to learn from{hint}")
    layout = domain.layout.model_copy(update={"columns": tuple(final)})
    notes = collections.defaultdict(list)
    for name, each in features.items():
        for note in each.notes:
            notes[note].append(name)
    domain = domain.noted(*(f"in {listed(names)}, {note}" for note, names in notes.items()))
    typed = make_rows(
        domain.name,
        _matrix([each.values for each in features.values()]),
        ids=domain.ids,
        groups=domain.groups,
        domains=domain.domains,
        periods=periods,
        unused_ids=pa.table(unused_ids) if unused_ids else None,
        columns=tuple(features),
        levels={name: each.levels for name, each in features.items() if each.levels is not None},
        layout=layout,
        notes=domain.noted_without(reasons).notes,
    )
    return replace(typed, labels=domain.labels, frame=domain.frame)


def _parts(column: Column, type: StoredType) -> Iterable[Column]:
    """Return the features in a column: none, itself, or one for each position in its lists."""
    if type.kind not in FEATURE_KINDS:
        return []
    if type.length or hasattr(column.cells.type, "value_type"):
        return column.unnested(type.length)
    return [column]


def _matrix(columns: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Stack columns into an array of shape (rows, columns), in blocks that fit the CPU cache."""
    x, rows = np.empty((len(columns[0]), len(columns))), max(256, _VALUES_A_BLOCK // len(columns))
    for start in range(0, len(x), rows):
        x[start : start + rows] = np.array([column[start : start + rows] for column in columns]).T
    return x


class Feature(NamedTuple):
    """One column's cells, converted to the values of its type."""

    type: StoredType
    values: NDArray[np.float64]
    """Numbers, dates in seconds, or indices into `levels`. NaN is a missing value."""
    levels: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    """What was done to the cells. Runs store these notes, so they quote no cell."""


def feature(column: Column, type: StoredType, *, new_rows: bool) -> Feature:
    """Convert a column's cells to a `type`, or raise an `InputError` that names a bad cell.

    `new_rows` says that a stored model reads them, so that the type and unit can no longer change.
    """
    if not column.is_flat:
        raise column.refusal(0, f"the cell holds a list or bytes, and not a {type.kind}")
    if type.kind == "number" and type.one_colon:
        return _duration_feature(column, type)
    if type.kind == "number":
        return _number_feature(column, type, new_rows)
    if type.kind == "date":
        return _date_feature(column, type)
    if type.kind == "text":
        texts = blanked(column.cells.combine_chunks(), MISSING_MARKS)
        coded = normalised(texts, "NFKC").dictionary_encode()
    else:
        coded = column.categories
    places = coded.indices.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return Feature(type=type, values=places, levels=tuple(coded.dictionary.to_pylist()))


def _number_feature(column: Column, type: StoredType, new_rows: bool) -> Feature:
    values, notes = column.plain_numbers, []
    if values is None:
        parsed = column.parsed
        if type.unit is None:
            parsed = parse(column.texts, column.mark, multiples=False)
        values = column.numbers(parsed)
        if len(unread := column.unread(values)):
            cause = f'"{column.cells[unread[0]]}" is not a number'
            if not new_rows:
                cause += f". If the column holds codes, pass --categorical {column.name}"
            raise column.refusal(unread[0], cause)
        if parsed.doubtful:
            cause = "may have a decimal comma or a thousands separator: write 1234.5"
            raise column.refusal(column.row_of(parsed.doubtful), f'"{parsed.doubtful}" {cause}')
        # A spreadsheet keeps a currency as a format, and shows it only in its CSV.
        known = ("", type.unit or re.sub("[^$€£¥]", "", parsed.unit))
        if new_rows and type.unit is not None and parsed.unit not in known:
            cause = (
                f"the unit is {parsed.unit}, and the run's was {type.unit or 'none'}: convert it"
            )
            raise column.refusal(0, cause)
        if parsed.multiple:
            notes.append("the suffixes K, M and bn are read as thousands, millions and billions")
        detail = parsed.unit and f"in {parsed.unit}"
        type = type.model_copy(update={"unit": parsed.unit, "detail": detail})
    if np.isinf(values).any():
        raise column.refusal(
            int(np.isinf(values).argmax()),
            "the value is infinite: give a number, or leave the cell empty",
        )
    for code in type.missing_codes:
        if (unknown := values == code).any():
            values = np.where(unknown, np.nan, values)
            notes.append(f"{code:.10g} is read as a missing value, unless --keep names its column")
    return Feature(type=type, values=values, notes=tuple(notes))


def _duration_feature(column: Column, type: StoredType) -> Feature:
    assert type.one_colon
    seconds = column.durations(type.one_colon)
    if len(unread := column.unread(seconds)):
        row = unread[0]
        raise column.refusal(row, f'"{column.cells[row]}" is not a duration: write it as 43:53:00')
    bare = column.plain_numbers is not None and not pa.types.is_duration(column.cells.type)
    notes = ("bare numbers are read as seconds",) if bare and not np.isnan(seconds).all() else ()
    type = type.model_copy(update={"detail": "a duration"})
    return Feature(type=type, values=seconds, notes=notes)


def _date_feature(column: Column, type: StoredType) -> Feature:
    if (order := column.date_order(type.date_order)) is None:
        raise column.refusal(0, "day and month cannot be told apart: write dates as 2024-01-31")
    stamps, notes = in_century(column.dates[order], type.latest_year), []
    if type.date_pattern and not column.is_date:
        known = pc.match_substring_regex(column.texts, type.date_pattern).fill_null(False)
        known = known.take(column.distinct.indices).to_numpy(zero_copy_only=False)
        stamps = stamps._replace(seconds=np.where(known, stamps.seconds, np.nan))
    if len(unread := column.unread(stamps.seconds)):
        row = unread[0]
        if len(unread) > (~np.isnan(stamps.seconds)).sum():
            raise column.refusal(
                row, f'"{column.cells[row]}" is not a date: correct it, or --drop the column'
            )
        notes.append(f"cells that are not dates count as missing, the first at {column.place(row)}")
    if (unknown := np.isin(stamps.seconds // DAY * DAY, type.missing_codes)).any():
        stamps = stamps._replace(seconds=np.where(unknown, np.nan, stamps.seconds))
        notes.append("placeholders such as 1900-01-01 and 9999-12-31 count as missing")
    seconds = on_clock(stamps, type.zone)
    if not np.isnan(seconds).all():
        notes += _reading_notes(stamps, seconds, type.zone)
    shown = {"date_order": order} if column.shown_order else {}
    return Feature(type=type.model_copy(update=shown), values=seconds, notes=tuple(notes))


def _reading_notes(stamps: Stamps, seconds: NDArray[np.float64], zone: str | None) -> list[str]:
    """Describe how a column of dates was read, where that may surprise the user."""
    zoned = not np.isnan(stamps.offsets).all()
    converted = not np.array_equal(seconds, stamps.seconds, equal_nan=True)
    notes = {
        "numbers are read as dates, unless --keep names their column": not stamps.spelled,
        "times are converted to one time zone": converted,
        "times are read by their clocks as written, whatever their zones": zoned and not zone,
        f"times without a zone are taken to be in that of the others ({zone})": zone and not zoned,
    }
    return [note for note, holds in notes.items() if holds]
