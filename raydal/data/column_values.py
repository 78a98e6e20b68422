"""A column's cells as the values of its type, or a refusal that names the cell."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.columns import Column
from raydal.data.dates import DAY, Stamps, in_century
from raydal.data.numbers import GAPS, blanked, normalised, parse
from raydal.data.roles import StoredType
from raydal.data.zones import on_clock


class Feature(NamedTuple):
    type: StoredType
    values: NDArray[np.float64]
    """Numbers, a date's seconds, or places in `levels`. NaN is a gap."""
    levels: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    """What was done to its cells. Runs store these, so they quote no cell."""


def feature(column: Column, type: StoredType, *, new_rows: bool) -> Feature:
    """`new_rows` are those of `predict`, whose type can no longer change."""
    if not column.is_flat:
        raise column.refusal(0, f"the cell holds a list or bytes, and not a {type.kind}")
    if type.kind == "number" and type.one_colon:
        return _durations(column, type)
    if type.kind == "number":
        return _numbers(column, type, new_rows)
    if type.kind == "date":
        return _dates(column, type)
    if type.kind == "text":
        texts = blanked(column.cells.combine_chunks(), GAPS)
        coded = normalised(texts, "NFKC").dictionary_encode()
    else:
        coded = column.categories
    places = coded.indices.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return Feature(type, places, tuple(coded.dictionary.to_pylist()))


def _numbers(column: Column, type: StoredType, new_rows: bool) -> Feature:
    values, notes = column.plain_numbers, []
    if values is None:
        parsed = column.parsed
        if type.unit is None:  # Runs of format 1 took K and M for units.
            parsed = parse(column.texts, column.mark, multiples=False)
        values = column.numbers(parsed)
        for row in column.unread(values)[:1]:
            mend = f". If the column holds codes, pass --categorical {column.name}" * (not new_rows)
            raise column.refusal(row, f'"{column.cells[row]}" is not a number{mend}')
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
    return Feature(type, values, notes=tuple(notes))


def _durations(column: Column, type: StoredType) -> Feature:
    assert type.one_colon
    seconds = column.durations(type.one_colon)
    for row in column.unread(seconds)[:1]:
        raise column.refusal(row, f'"{column.cells[row]}" is not a duration: write it as 43:53:00')
    bare = column.plain_numbers is not None and not pa.types.is_duration(column.cells.type)
    notes = ("bare numbers are read as seconds",) if bare and not np.isnan(seconds).all() else ()
    return Feature(type.model_copy(update={"detail": "a duration"}), seconds, notes=notes)


def _dates(column: Column, type: StoredType) -> Feature:
    if (order := column.date_order(type.date_order)) is None:
        raise column.refusal(0, "day and month cannot be told apart: write dates as 2024-01-31")
    stamps, notes = in_century(column.dates[order], type.latest_year), []
    if type.date_pattern and not column.is_date:
        known = pc.match_substring_regex(column.texts, type.date_pattern).fill_null(False)
        known = known.take(column.distinct.indices).to_numpy(zero_copy_only=False)
        stamps = stamps._replace(seconds=np.where(known, stamps.seconds, np.nan))
    for row in (unread := column.unread(stamps.seconds))[:1]:
        if len(unread) > (~np.isnan(stamps.seconds)).sum():
            raise column.refusal(
                row, f'"{column.cells[row]}" is not a date: correct it, or --drop the column'
            )
        notes.append(f"cells that are no dates count as missing, the first at {column.place(row)}")
    if (unknown := np.isin(stamps.seconds // DAY * DAY, type.missing_codes)).any():
        stamps = stamps._replace(seconds=np.where(unknown, np.nan, stamps.seconds))
        notes.append("placeholders such as 1900-01-01 and 9999-12-31 count as missing")
    seconds = on_clock(stamps, type.zone)
    if not np.isnan(seconds).all():
        notes += _reading_notes(stamps, seconds, type.zone)
    shown = {"date_order": order} if column.shown_order else {}
    return Feature(type.model_copy(update=shown), seconds, notes=tuple(notes))


def _reading_notes(stamps: Stamps, seconds: NDArray[np.float64], zone: str | None) -> list[str]:
    zoned = not np.isnan(stamps.offsets).all()
    converted = not np.array_equal(seconds, stamps.seconds, equal_nan=True)
    notes = {
        "numbers are read as dates, unless --keep names their column": not stamps.spelled,
        "times are converted to one time zone": converted,
        "times are read by their clocks as written, whatever their zones": zoned and not zone,
        f"times without a zone are taken to be in that of the others ({zone})": zone and not zoned,
    }
    return [note for note, holds in notes.items() if holds]
