"""A column's cells as the values of its type, or a refusal that names the cell."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raydal.data.columns import Column
from raydal.data.numbers import GAPS, blanked, normalised, parse
from raydal.data.roles import StoredType


class Feature(NamedTuple):
    type: StoredType
    values: NDArray[np.float64]
    """Numbers, a date's seconds, or places in `levels`. NaN is a gap."""
    levels: tuple[str, ...] | None = None
    note: str | None = None


def feature(column: Column, type: StoredType, *, new_rows: bool) -> Feature:
    """`new_rows` are those of `predict`, whose type can no longer change."""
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
    values, note = column.plain_numbers, None
    if values is None:
        parsed = column.parsed
        if type.unit is None:  # Runs of format 1 took K and M for units.
            parsed = parse(blanked(column.distinct.dictionary), column.mark, multiples=False)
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
            size = values[column.row_of(parsed.multiple)]
            note = f'in column "{column.name}", "{parsed.multiple}" is read as {size:,.10g}'
        detail = parsed.unit and f"in {parsed.unit}"
        type = type.model_copy(update={"unit": parsed.unit, "detail": detail})
    if np.isinf(values).any():
        raise column.refusal(
            int(np.isinf(values).argmax()),
            "the value is infinite: give a number, or leave the cell empty",
        )
    return Feature(type, values, note=note)


def _dates(column: Column, type: StoredType) -> Feature:
    if (order := column.date_order(type.date_order)) is None:
        raise column.refusal(0, "day and month cannot be told apart: write dates as 2024-01-31")
    seconds, note = column.dates[order], None
    for row in (unread := column.unread(seconds))[:1]:
        if len(unread) > (~np.isnan(seconds)).sum():
            raise column.refusal(
                row, f'"{column.cells[row]}" is not a date: correct it, or --drop the column'
            )
        note = f'in column "{column.name}", "{column.cells[row]}" is no date, and counts as a gap'
    shown = {"date_order": order} if len(column.dates) == 1 else {}
    return Feature(type.model_copy(update=shown), seconds, note=note)
