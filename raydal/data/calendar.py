"""The calendar features that a model reads of a date: its weekday, month, day, hour and time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from raydal.data.dates import DAY, Seconds

Part = Literal["weekday", "month", "day", "hour", "time"]

HARMONICS: dict[Part, int] = {"weekday": 3, "month": 2, "day": 1, "hour": 2, "time": 0}
"""The sine and cosine pairs that code each cycle. The time itself is one number."""

_LARGEST_GAP = 0.2
"""Between two domains' distribution functions of a part, beyond what sampling explains."""


def _phase(seconds: Seconds, part: Part) -> NDArray[np.float64]:
    """How far through its cycle each date is, from 0 to 1. For "time", the seconds."""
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
