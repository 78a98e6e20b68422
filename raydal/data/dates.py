"""Dates and times of day: parsing them, and the calendar features that a model reads."""

import contextlib
import datetime
import functools
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Order = Literal["day first", "month first"]
Part = Literal["weekday", "month", "day", "hour", "time"]
Seconds = NDArray[np.float64]
"""Since 1970 on the local clock, and NaN for a gap."""

_STAMP = (
    r"^(?i)(?P<date>\w+[-/. ]+\w+[-/., ]+\d+|\d{4}-\d\d|)[T, ]*"
    r"(?:\b(?P<hour>[0-2]?\d):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|[-+]\d\d:?\d\d)?)?$"
)
_FORMATS = ["%Y %m %d", "%Y %m", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"]
ORDERS: dict[Order, list[str]] = {
    "day first": ["%d %m %y", "%d %m %Y", *_FORMATS],
    "month first": ["%m %d %y", "%m %d %Y", *_FORMATS],
}
HARMONICS: dict[Part, int] = {"weekday": 3, "month": 2, "day": 1, "hour": 2, "time": 0}
"""The sine and cosine pairs that code each cycle. The time itself is one number."""

_DAY = 86_400
_LARGEST_GAP = 0.2
"""Between two domains' distribution functions of a part, beyond what sampling explains."""


def parse_dates(cells: pa.Array, order: Order) -> Seconds:
    """NaN for a cell that is no date. A time of day alone falls on 1 January 1970."""
    spaced = pc.replace_substring_regex(cells, r"(\d)T(\d)", r"\1 \2")
    date, *clock, half = pc.extract_regex(spaced, _STAMP).flatten()
    days = date.dictionary_encode(null_encoding="encode")
    midnights = np.array([_midnight(day, order) for day in days.dictionary.to_pylist()])
    hour, minute, second = (
        pc.utf8_lpad(p, 1, "0").fill_null("0").cast(pa.int64()).to_numpy() for p in clock
    )
    half = pc.ascii_lower(half).fill_null("").to_numpy(zero_copy_only=False)
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    return np.asarray(midnights[days.indices.to_numpy()] + 3600 * hour + 60 * minute + second)


@functools.lru_cache(1 << 16)
def _midnight(date: str | None, order: Order) -> float:
    if not date:
        return np.nan if date is None else 0.0
    for format in ORDERS[order]:
        with contextlib.suppress(ValueError):
            day = datetime.datetime.strptime(re.sub(r"[-/., ]+", " ", date), format)
            return day.replace(tzinfo=datetime.UTC).timestamp()
    return np.nan


def as_seconds(cells: pa.ChunkedArray) -> Seconds:
    """Arrow's dates, times and timestamps, in whole seconds."""
    if pa.types.is_time(cells.type):
        micro = cells.cast(pa.time64("us"), safe=False)
    else:
        local = pc.local_timestamp(cells) if getattr(cells.type, "tz", None) else cells
        micro = local.cast(pa.timestamp("us"), safe=False)
    return np.asarray(micro.cast(pa.int64()).to_numpy() // 1e6)


def _phase(seconds: Seconds, part: Part) -> NDArray[np.float64]:
    """How far through its cycle each date is, from 0 to 1. For "time", the seconds."""
    days = np.nan_to_num(seconds // _DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    return {
        "weekday": days.astype(int) % 7 / 7,
        "month": months.astype(int) % 12 / 12,
        "day": (days - months).astype(int) / 31,
        "hour": seconds % _DAY / _DAY,
        "time": seconds,
    }[part]


def shared_parts(domains: Sequence[Seconds]) -> tuple[Part, ...]:
    """The parts that vary, and that all domains have in about the same distribution.

    A part that fails this Kolmogorov-Smirnov test, as the month does between a spring and an
    autumn, would separate the domains by the calendar alone.
    """

    def is_shared(part: Part) -> bool:
        phases = [np.sort(_phase(seconds[~np.isnan(seconds)], part)) for seconds in domains]
        points = np.concatenate(phases)
        below = [np.searchsorted(phase, points, "right") / len(phase) for phase in phases]
        sampling = np.sqrt(2 / min(map(len, phases)))
        return bool(np.ptp(phases[0]) and np.ptp(below, axis=0).max() < _LARGEST_GAP + sampling)

    return tuple(filter(is_shared, HARMONICS))


def calendar(seconds: Seconds, parts: Sequence[Part], fill: float) -> dict[str, Seconds]:
    """Each feature by its name. A gap is 0 in every cycle, and `fill` in the time."""
    features = {"time": np.nan_to_num(seconds, nan=fill)} if "time" in parts else {}
    for part in parts:
        angle = 2 * np.pi * _phase(seconds, part)
        for k in range(1, HARMONICS[part] + 1):
            for wave in (np.sin, np.cos):
                features[f"{part} {wave.__name__} {k}"] = np.where(
                    np.isnan(seconds), 0, wave(k * angle)
                )
    return features
