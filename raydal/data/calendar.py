"""A date's place in the calendar's cycles, and the time zone in which those are read."""

import zoneinfo
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.dates import DAY, Seconds, Stamps

Part = Literal["weekday", "month", "day", "hour", "time"]
"""A cycle that a model may read of a date, or "time" for the date itself as one number."""

Harmonics = tuple[int, int, int, int]
"""The numbers of sine and cosine pairs that code the weekday, month, day and hour."""

_CYCLES: tuple[Part, ...] = ("weekday", "month", "day", "hour")

_LARGEST_KS_DISTANCE = 0.2
"""The largest Kolmogorov–Smirnov distance between domains, beyond sampling noise, of a shared
part."""


def _phase(seconds: Seconds, part: Part) -> NDArray[np.float64]:
    """Return how far through a cycle each date is, from 0 to 1. For "time", return the seconds."""
    days = np.nan_to_num(seconds // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    return {
        "weekday": days.astype(int) % 7 / 7,
        "month": months.astype(int) % 12 / 12,
        "day": (days - months).astype(int) / 31,
        "hour": seconds % DAY / DAY,
        "time": seconds,
    }[part]


def shared_parts(domains: Sequence[Seconds]) -> tuple[Part, ...]:
    """Return the parts of a date that vary, and are distributed about alike in all domains.

    A part that fails this Kolmogorov–Smirnov test, as the month does between a spring and an
    autumn, would separate the domains by the calendar alone.
    """

    def is_shared(part: Part) -> bool:
        phases = [np.sort(_phase(seconds[~np.isnan(seconds)], part)) for seconds in domains]
        points = np.concatenate(phases)
        below = [np.searchsorted(phase, points, "right") / len(phase) for phase in phases]
        sampling = np.sqrt(2 / min(map(len, phases)))
        return bool(
            np.ptp(phases[0]) and np.ptp(below, axis=0).max() < _LARGEST_KS_DISTANCE + sampling
        )

    return tuple(filter(is_shared, get_args(Part)))


def calendar(
    seconds: Seconds, parts: Sequence[Part], harmonics: Harmonics, fill: float
) -> dict[str, Seconds]:
    """Compute the Fourier features of the dates' `parts`, and return them by name.

    A missing date gives 0 in every cycle, and `fill` in the time.
    """
    features = {"time": np.nan_to_num(seconds, nan=fill)} if "time" in parts else {}
    for part in (part for part in parts if part in _CYCLES):
        angle = 2 * np.pi * _phase(seconds, part)
        for k in range(1, harmonics[_CYCLES.index(part)] + 1):
            for wave in (np.sin, np.cos):
                features[f"{part} {wave.__name__} {k}"] = np.where(
                    np.isnan(seconds), 0, wave(k * angle)
                )
    return features


_SAMPLE_TIMES = 500


def common_zone(domains: Sequence[Stamps], named: Sequence[str]) -> str | None:
    """Choose the zone to convert a column's times to, or None to read each clock as written.

    A local zone is preferred to UTC, since people keep local hours. `named` are the zones that the
    columns' Arrow types name. Two sites in different zones keep their own clocks if their hours
    agree as written and would not agree after converting.
    """
    zoned = [each for each in domains if not np.isnan(each.offsets).all()]
    local = [each for each in zoned if np.nan_to_num(each.offsets).any()]
    if not local:
        return "UTC" if zoned else None
    zone = _fitting_zone(local, named) or _fitting_zone(local[:1], named)
    written, converted = ([on_clock(each, z) for each in domains] for z in (None, zone))
    if "hour" in shared_parts(written) and "hour" not in shared_parts(converted):
        return None
    return zone


def on_clock(stamps: Stamps, zone: str | None) -> Seconds:
    """Convert times to the clock of `zone`. A time without a zone of its own stays as written."""
    if zone is None:
        return stamps.seconds
    instants = stamps.seconds - stamps.offsets
    converted = _local(np.nan_to_num(instants), zone)
    # A fixed offset has no summer time, so a local clock one hour from it is taken for that.
    summer = zone[0] in "+-" and (np.abs(converted - stamps.seconds) == 3600) & (
        stamps.offsets != 0
    )
    return np.where(np.isnan(instants) | summer, stamps.seconds, converted)


def _local(instants: Seconds, zone: str) -> Seconds:
    cells = pa.array(instants.astype(np.int64)).cast(pa.timestamp("s", zone))
    return np.asarray(pc.local_timestamp(cells).cast(pa.int64()).to_numpy(), float)


def _fitting_zone(domains: Sequence[Stamps], named: Sequence[str]) -> str | None:
    """Find a zone whose rules give the times' offsets from UTC, in summer and in winter."""
    seconds = np.concatenate([each.seconds for each in domains])
    offsets = np.concatenate([each.offsets for each in domains])
    rows = np.flatnonzero(~np.isnan(seconds - offsets))
    rows = rows[:: 1 + len(rows) // _SAMPLE_TIMES]
    seconds, offsets = seconds[rows], offsets[rows]

    def fits(zone: str) -> bool:
        try:
            return np.array_equal(_local(seconds - offsets, zone), seconds)
        except pa.ArrowInvalid:  # Python may know a zone that Arrow does not.
            return False

    if len(np.unique(offsets)) == 1:
        hours, minutes = divmod(int(abs(offsets[0])) // 60, 60)
        others = [f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}"]
    else:
        others = sorted(zone for zone in zoneinfo.available_timezones() if "/" in zone)
    return next(filter(fits, [*named, *others]), None)
