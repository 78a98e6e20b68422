"""Parse dates and times of day from text, from Arrow's types, and from numbers."""

import contextlib
import datetime
import functools
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.numbers import with_plain_digits

Order = Literal["day first", "month first", "year first"]
Tense = Literal["past", "any", "future"]
"""Whether a column's dates are all past, like births, or may be far ahead, like expiries."""
Seconds = NDArray[np.float64]
"""Seconds since 1970 on a local clock, with NaN for a missing value."""

DAY = 86_400
LATEST_SHORT_YEAR = 2068
"""The latest year that `strptime` makes of a two-digit year."""

_STAMP = (
    r"^(?i)(?P<date>\w+[-/. ]+\w+[-/., ]+\d+|\d{4}-\d\d|)[T, ]*"
    r"(?:\b(?P<hour>[0-2]?\d):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]m)?"
    r" ?(?P<zone>Z|UTC|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?|(?-i:[A-Z]{3,5})|[a-z]+/[\w/]+)?)?$"
)
_WEEKDAY = r"(?i:mon|tue|wed|thu|fri|sat|sun)(?i:s|nes|rs?|ur)?(?i:day)?"
_RESPELLINGS = [
    (rf"^{_WEEKDAY}[.,]* +(\w+[-/., ])", r"\1"),
    (rf",? \(?{_WEEKDAY}\)?( |$)", r"\1"),
    (r" ?(\([A-Za-z ]+\)|\[[\w/]+\])$", ""),  # A zone's name after its offset.
    (r"(\d{4}) [A-Z]{3,5}$", r"\1"),
    (r"(\d)(?:st|nd|rd|th)\b", r"\1"),
    (r" (?:at|of) ", " "),
    (r"(?i)\b(sep)t\b", r"\1"),
    (r"(?i)([ap])\.m\.", r"\1m"),
    (r"^(\d{4}) ?[年년] ?(\d+) ?[月월] ?(\d+) ?[日일] ?", r"\1-\2-\3 "),
    (r"^(\d{4})(\d\d)(\d\d) (\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d\d)([A-Za-z]{3})(\d{4})", r"\1 \2 \3"),  # SAS and Stata.
    (r"^(\d+[/ ]\w+[/ ]\d{4}):", r"\1 "),  # Web servers' logs.
    (r"^(\w+ +\d+) (\d+:.*) (\d{4})$", r"\1 \3 \2"),  # C's ctime.
]
"""Rewrite rarer spellings of a date into spellings that `_STAMP` matches."""
_LONGEST_STAMP = 80
_FORMATS = [
    *("%Y %m %d", "%Y %m", "%Y %b %d"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
    *("%d %b %y", "%d %B %y", "%b %d %y", "%B %d %y"),
]
ORDERS: dict[Order, list[str]] = {
    "day first": ["%d %m %y", "%d %m %Y", *_FORMATS],
    "month first": ["%m %d %y", "%m %d %Y", *_FORMATS],
    "year first": ["%y %m %d", *_FORMATS],
}
"""The `strptime` formats to try, for each order of day, month and year."""
_ZONE_HOURS = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2},
    **{"EET": 2, "EEST": 3, "MSK": 3, "SAST": 2, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"AKST": -9, "AKDT": -8, "HST": -10},
}
"""Each zone's hours ahead of UTC, with North America's as in RFC 822. Others count as unknown."""
_SPREADSHEET_1970 = 25_569
"""The day number that spreadsheets give to 1 January 1970."""
_DAY_NUMBERS = (3654, 73_050)
"""The range of spreadsheet day numbers for 1910 to 2099. Smaller numbers are more likely years."""


class Stamps(NamedTuple):
    """A column's dates, with what the cells say about time zones and centuries."""

    seconds: Seconds
    """Each date and time on the clock in which it is written."""
    offsets: Seconds
    """The seconds by which that clock is ahead of UTC, or NaN where the cell does not say."""
    short_years: NDArray[np.bool_]
    """A mask of the cells whose years have two digits."""
    spelled: bool = True
    """False if the dates are all bare numbers, which may as well mean something else."""

    def take(self, rows: NDArray[np.int64]) -> "Stamps":
        return self._replace(
            seconds=self.seconds[rows],
            offsets=self.offsets[rows],
            short_years=self.short_years[rows],
        )


def parse_dates(cells: pa.Array) -> dict[Order, Stamps]:
    """Parse text as dates, under each order of day, month and year.

    A cell that is not a date gives NaN. A time of day alone falls on 1 January 1970.
    """
    short = pc.if_else(pc.less_equal(pc.binary_length(cells), _LONGEST_STAMP), cells, None)
    plain = with_plain_digits(short)
    date, *clock, half, zone = _parts(plain).flatten()
    hour, minute, second = (
        pc.utf8_lpad(p, 1, "0").fill_null("0").cast(pa.int64()).to_numpy() for p in clock
    )
    half = pc.ascii_lower(half).fill_null("").to_numpy(zero_copy_only=False)
    hour = np.where(half == "", hour, hour % 12 + np.where(half == "pm", 12, 0))
    zones = zone.fill_null("").dictionary_encode()
    offsets = np.fromiter(map(_offset, zones.dictionary.to_pylist()), float)[
        zones.indices.to_numpy()
    ]
    offsets[_matches(date, "^$")] = np.nan
    short_years = _matches(date, r"\d") & ~_matches(date, r"\d{4}")
    digits = pc.if_else(pc.match_substring_regex(plain, r"^-?\d+([.,]\d+)?$"), plain, None)
    numbers = pc.replace_substring(digits, ",", ".").cast(pa.float64())
    counted = from_numbers(numbers.to_numpy(zero_copy_only=False)).seconds
    days = date.dictionary_encode(null_encoding="encode")

    def read(order: Order) -> Stamps:
        midnights = np.array([_midnight(day, order) for day in days.dictionary.to_pylist()])
        seconds = midnights[days.indices.to_numpy()] + 3600 * hour + 60 * minute + second
        unread = np.isnan(seconds)
        return Stamps(
            seconds=np.where(unread, counted, seconds),
            offsets=offsets,
            short_years=short_years,
            spelled=not unread.all(),
        )

    return {order: read(order) for order in ORDERS}


def _matches(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    found = pc.match_substring_regex(cells, pattern).fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def _parts(cells: pa.Array) -> pa.StructArray:
    """Extract the groups of `_STAMP`. Respelling is slow, so only cells that fail get it."""
    spaced = pc.replace_substring_regex(cells, r"(\d)T(\d)", r"\1 \2")
    parts = pc.extract_regex(spaced, _STAMP)
    if parts.null_count == cells.null_count:
        return parts
    others = pc.if_else(parts.is_null(), spaced, None)
    for pattern, replacement in _RESPELLINGS:
        others = pc.replace_substring_regex(others, pattern, replacement)
    others = pc.if_else(pc.match_substring_regex(others, r"\d"), others, None)
    return pc.coalesce(parts, pc.extract_regex(others, _STAMP))


def _offset(zone: str) -> float:
    """Return the seconds by which a zone such as +02:00, GMT-5 or EST is ahead of UTC, or NaN."""
    if found := re.search(r"([-+])(\d\d??):?(\d\d)?$", zone):
        sign, hours, minutes = found.groups("0")
        return int(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes))
    return 3600 * _ZONE_HOURS.get(zone.upper(), np.nan)


@functools.lru_cache(1 << 17)
def _midnight(date: str | None, order: Order) -> float:
    """Return the seconds at which a `date` starts: 0 for an empty one, NaN for an invalid one."""
    if not date:
        return np.nan if date is None else 0.0
    for format in ORDERS[order]:
        with contextlib.suppress(ValueError):
            day = datetime.datetime.strptime(re.sub(r"[-/., ]+", " ", date), format)
            return day.replace(tzinfo=datetime.UTC).timestamp()
    return np.nan


def from_arrow(cells: pa.ChunkedArray) -> Stamps:
    """Convert Arrow's dates, times and timestamps to whole seconds."""

    def seconds(cells: pa.ChunkedArray) -> Seconds:
        kind = pa.time64("us") if pa.types.is_time(cells.type) else pa.timestamp("us")
        return np.asarray(cells.cast(kind, safe=False).cast(pa.int64()).to_numpy() // 1e6)

    if not getattr(cells.type, "tz", None):
        return _without_zone(seconds(cells), spelled=True)
    local = seconds(pc.local_timestamp(cells))
    return _without_zone(local, spelled=True)._replace(offsets=local - seconds(cells))


def from_numbers(numbers: NDArray[np.float64]) -> Stamps:
    """Read numbers as dates: a spreadsheet's day numbers, digits such as 20240131, or Unix time.

    Their median size decides which, and whether Unix time counts seconds or a finer unit.
    """
    known = np.abs(numbers[np.isfinite(numbers)])
    size = np.median(known) if len(known) else 0
    if (seconds := _from_digits(numbers, size)) is not None:
        return _without_zone(seconds, spelled=False)
    if size > 5e7:
        scale = 1000.0 ** np.floor(np.log(size / 4.2e6) / np.log(1000))
        seconds = np.where(np.abs(numbers) < 4.2e9 * scale, numbers // scale, np.nan)
    else:
        inside = (numbers >= _DAY_NUMBERS[0]) & (numbers <= _DAY_NUMBERS[1])
        seconds = np.where(inside, np.round((numbers - _SPREADSHEET_1970) * DAY), np.nan)
    return _without_zone(seconds, spelled=False)


def _from_digits(numbers: NDArray[np.float64], size: float) -> Seconds | None:
    """Read numbers such as 20240131, with any time after the day. None unless most are valid."""
    scale = next((10.0**n for n in (0, 2, 4, 6) if 19e6 < size / 10**n < 21e6), None)
    if scale is None:
        return None
    days, clock = np.divmod(np.where(np.isfinite(numbers), numbers, 0) * (1e6 / scale), 1e6)
    distinct, places = np.unique(days.astype(np.int64), return_inverse=True)
    texts = (f"{n // 10_000} {n // 100 % 100} {n % 100}" for n in distinct.tolist())
    midnights = np.array([_midnight(text, "year first") for text in texts])[places]
    seconds = midnights + clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100
    return seconds if np.isfinite(seconds).sum() > np.isfinite(numbers).sum() / 2 else None


def _without_zone(seconds: Seconds, *, spelled: bool) -> Stamps:
    offsets, short_years = np.full(len(seconds), np.nan), np.zeros(len(seconds), bool)
    return Stamps(seconds=seconds, offsets=offsets, short_years=short_years, spelled=spelled)


def years(seconds: Seconds) -> NDArray[np.int64]:
    """Return the year of each date that is not missing."""
    known = seconds[~np.isnan(seconds)].astype("datetime64[s]")
    return known.astype("datetime64[Y]").astype(np.int64) + 1970


def has_future(stamps: Stamps) -> bool:
    """Whether any of the dates is in a later year than today."""
    return bool((years(stamps.seconds) > datetime.date.today().year).any())


def latest_short_year(domains: Sequence[Stamps], tense: Tense) -> int:
    """Return the last year of the century in which a column's two-digit years are taken to lie.

    That century is centred on the column's four-digit years. If there are few of those, it is the
    one in which the dates lie closest together, and as late as the `tense` allows.
    """
    full = np.concatenate([years(each.seconds[~each.short_years]) for each in domains])
    short = np.concatenate([years(each.seconds[each.short_years]) for each in domains])
    if len(full := full[(full > 1900) & (full < 2099)]) > len(short) / 10:
        return int(max((full.min() + full.max()) // 2 + 50, full.max()))
    if not len(short):
        return LATEST_SHORT_YEAR
    digits = np.unique(short % 100)
    steps = np.diff(digits, append=digits[0] + 100)
    half = (100 - steps.max()) // 2
    middle, ahead = digits[steps.argmax()] - half, {"past": -half, "any": 5, "future": 40}[tense]
    last_middle = datetime.date.today().year + ahead
    return int(last_middle - (last_middle - middle) % 100 + 49)


def in_century(stamps: Stamps, latest_year: int) -> Stamps:
    """Move the dates with two-digit years into the hundred years up to `latest_year`."""
    rows = stamps.short_years & ~np.isnan(stamps.seconds)
    written = stamps.seconds[rows]
    months = written.astype("datetime64[s]").astype("datetime64[M]")
    moved = months + ((latest_year - years(written)) // 100 * 1200).astype("timedelta64[M]")
    seconds = stamps.seconds.copy()
    seconds[rows] += (moved.astype("datetime64[s]") - months).astype(np.int64)
    return stamps._replace(seconds=seconds)


_DATE_CODES = (
    *("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01"),
    *("2099-12-31", "2999-12-31", "9999-01-01", "9999-09-09", "9999-12-31"),
)
"""The placeholders that databases and spreadsheets write for a missing date."""


_DATE_DISTANCE = 2 * 366 * DAY


def date_codes(domains: Sequence[Seconds]) -> tuple[float, ...]:
    """Find the placeholder dates that lie more than two years outside a column's other dates."""
    codes = np.array(_DATE_CODES, "datetime64[s]").astype(float)
    seconds = np.concatenate(domains)
    rest = seconds[~np.isnan(seconds) & ~np.isin(seconds // DAY * DAY, codes)]
    if not len(rest):
        return ()
    return tuple(
        codes[np.maximum(rest.min() - codes, codes - rest.max()) > _DATE_DISTANCE].tolist()
    )
