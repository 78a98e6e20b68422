"""Read the column of `--time` as periods, and place each period in time by its name.

Dates are cut into periods with names such as 2024-03 or 2024-W09. Any other cells must name periods
already, in a way that shows their order.
"""

import datetime
import re
from collections.abc import Sequence
from typing import get_args

import numpy as np
import pyarrow as pa

from raydal.data.calendar import on_clock
from raydal.data.column_types import date_type, infer_type
from raydal.data.columns import Column
from raydal.data.dates import DAY, in_century
from raydal.data.identifiers import domain_names
from raydal.data.limits import MOST_DOMAINS
from raydal.data.roles import Every, StoredType
from raydal.errors import InputError, listed

_MOST_PERIODS, _FEWEST_PERIODS, _FEWEST_ROWS = 48, 4, 100
"""Without --every, dates are cut as finely as leaves few periods, with enough rows in each."""
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(rf"(?<![a-z])({'|'.join(_MONTHS)})[a-z]*")
_SHORT_YEAR = re.compile(rf"{_MONTH.pattern}[- ']+\d\d")
_PARTS_OF_A_YEAR = {"q": 4, "h": 2, "w": 53}
"""By the first letter of a name's word. Otherwise a number beside a year is a month."""


def time_type(columns: Sequence[Column], every: Every | None) -> StoredType:
    """Infer how the column of times is read. `columns` holds it in each table that has it."""
    first = columns[0]
    type = StoredType(name=first.name, kind="time")
    if not _are_dates(columns, asked=every is not None):
        if every and not first.name_has(every):
            raise InputError(
                f'{first.table}, column "{first.name}" holds no dates to cut by {every}: if it '
                "holds periods already, leave out --every"
            )
        _check_order(first, [n for c in columns for n in domain_names(c).unique().to_pylist()])
        return type
    type = date_type(type, columns, final=False)
    every = every or _suitable(np.hstack([_days(column, type) for column in columns]))
    return type.model_copy(update={"every": every, "detail": f"by {every}"})


def period_names(column: Column, type: StoredType) -> pa.Array:
    """Return the name of each row's period, or refuse a row that has none."""
    if not type.every:
        _check_order(column, (names := domain_names(column)).unique().to_pylist())
        return names
    days, places = np.unique(_days(column, type), return_inverse=True)
    names = pa.array([_name(day, type.every) for day in days.tolist()])
    if (count := len(names.unique())) > MOST_DOMAINS:
        raise InputError(
            f'{column.table}, column "{column.name}" has {count:,} {type.every}s, and raydal reads '
            f"up to {MOST_DOMAINS} periods: choose longer ones with --every"
        )
    return names.take(places)


def position(name: str) -> float | None:
    """Return a period's place in time, in years if its name has one. None if the name shows none.

    >>> position("2024-Q3"), position("Jul 2024"), position("week 9"), position("spring")
    (2024.5, 2024.5, 9.0, None)
    """
    text = name.casefold()
    if re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])", text):
        text = f"{text[:4]}-{text[4:]}"
    elif re.fullmatch(r"-?\d+(\.\d+)?", text):
        return float(text)
    text, months = _MONTH.subn(lambda month: f" {_MONTHS.index(month[1]) + 1} ", text)
    numbers = re.findall(r"\d+", text)
    years = [int(each) for each in numbers if len(each) == 4]
    if len(numbers) == 1 and not months:
        return float(numbers[0])
    if len(numbers) == 2 == len(years):
        return float(years[0])
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return 1970 + int(np.datetime64(text).astype(int)) / 365.25
    if _SHORT_YEAR.fullmatch(name.casefold()):
        return 2000 + int(numbers[1]) + (int(numbers[0]) - 1) / 12
    if len(numbers) != 2 or not years:
        return None
    part = next(int(each) for each in numbers if len(each) != 4)
    if re.fullmatch(r"\d{4}[-/]\d\d", text) and part == (years[0] + 1) % 100:
        part = part if 1 <= part <= 12 else 12  # A season such as 2015/16 spans the year's end.
    initials = re.findall(r"(?<![a-z])[a-z]", text)
    parts = next((_PARTS_OF_A_YEAR[i] for i in initials if i in _PARTS_OF_A_YEAR), 12)
    return years[0] + (part - 1) / parts if 1 <= part <= parts else None


def _check_order(column: Column, names: Sequence[str]) -> None:
    """Refuse periods whose order cannot be read from their names, or that are named unalike."""
    forms = {re.sub(r"-?[\d.]+", "0", _MONTH.sub("0", name.casefold())): name for name in names}
    unplaced = [name for name in names if position(name) is None] or _read_two_ways(names)
    if unplaced or len(forms) > 1:
        raise InputError(
            f'{column.table}, column "{column.name}": the order of the periods '
            f"{listed(unplaced or [*forms.values()], 3)} is not clear: write them all as dates, "
            "numbers or like 2024-Q1 or 2024-W01, or if they have no order, pass --domain"
        )


def _read_two_ways(names: Sequence[str]) -> list[str]:
    """Names that have a `position` each, but which the others show to mean something else."""

    def like(pattern: str) -> list[str]:
        return [name for name in names if re.fullmatch(pattern, name.casefold())]

    # 202401 is a month by itself, and beside 202352 a week. 2024.5 beside 2024.11 is May.
    weeks, months = like(r"(19|20)\d\d(1[3-9]|[2-9]\d|00)"), like(r"(19|20)\d\d(0[1-9]|1[0-2])")
    early, late = like(r"(19|20)\d\d\.[2-9]"), like(r"(19|20)\d\d\.1[0-2]")
    if weeks and months:
        return [weeks[0], months[0]]
    if early and late and not like(r"\d+\.(0\d|1[3-9]|[2-9]\d|\d{3,})"):
        return [early[0], late[0]]
    # Jan-24 is a month if such names follow each other, and may otherwise be a day.
    short = like(_SHORT_YEAR.pattern)
    return short if short and np.ptp([position(n) or 0 for n in short]) > len(short) / 4 else []


def _are_dates(columns: Sequence[Column], *, asked: bool) -> bool:
    """Bare numbers are dates only under a date's name, or if they are `asked` to be cut."""
    if asked and all(c.is_flat and _has_dates(c) for c in columns):
        return True
    return infer_type(columns)[0] == "date"


def _has_dates(column: Column) -> bool:
    return bool(np.isfinite(next(iter(column.dates.values())).seconds).mean() > 0.5)


def _days(column: Column, type: StoredType) -> np.ndarray:
    if (order := column.date_order(type.date_order)) is None:
        raise column.refusal(0, "day and month cannot be told apart: write dates as 2024-01-31")
    stamps = in_century(column.dates[order], type.latest_year)
    unknown = np.isnan(stamps.seconds) | np.isin(stamps.seconds // DAY * DAY, type.missing_codes)
    if unknown.any():
        cell = column.cells[row := int(unknown.argmax())].as_py()
        cause = f'"{cell}" is not a date' if cell else "the date is missing"
        raise column.refusal(row, f"{cause}: correct it, or remove the row")
    return np.asarray((on_clock(stamps, type.zone) // DAY).astype("datetime64[D]"))


def _name(day: datetime.date, every: Every) -> str:
    week = day.isocalendar()
    return {
        "day": day.isoformat(),
        "week": f"{week.year}-W{week.week:02}",
        "month": day.isoformat()[:7],
        "quarter": f"{day.year}-Q{(day.month + 2) // 3}",
        "year": str(day.year),
    }[every]


def _suitable(days: np.ndarray) -> Every:
    """The shortest length of period that suits these dates, or a longer one that cuts alike."""
    distinct = np.unique(days).tolist()
    lengths: tuple[Every, ...] = get_args(Every)
    counts = [len({_name(day, every) for day in distinct}) for every in lengths]
    for every, count, longer in zip(lengths, counts, [*counts[1:], 0], strict=True):
        too_small = len(days) / count < _FEWEST_ROWS and longer >= _FEWEST_PERIODS
        if count <= _MOST_PERIODS and count != longer and not too_small:
            return every
    return "year"
