"""The one time zone on whose clock a column's times are read, in all domains."""

import zoneinfo
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydal.data.calendar import shared_parts
from raydal.data.dates import Seconds, Stamps

_SAMPLE_TIMES = 500


def common_zone(domains: Sequence[Stamps], named: Sequence[str]) -> str | None:
    """The zone to convert all times to, or None to read each clock as it is written.

    A local zone is preferred to UTC, since people keep local hours. `named` are the zones that
    the domains' types name. Two sites in different zones keep their own clocks, if their hours
    agree as written and would not after converting.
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
    """The times on the clock of `zone`. Those without a zone of their own stay as written."""
    if zone is None:
        return stamps.seconds
    instants = stamps.seconds - stamps.offsets
    converted = _local(np.nan_to_num(instants), zone)
    # A bare offset does not know its summer time, which a local clock an hour away is taken for.
    summer = zone[0] in "+-" and (np.abs(converted - stamps.seconds) == 3600) & (
        stamps.offsets != 0
    )
    return np.where(np.isnan(instants) | summer, stamps.seconds, converted)


def _local(instants: Seconds, zone: str) -> Seconds:
    cells = pa.array(instants.astype(np.int64)).cast(pa.timestamp("s", zone))
    return np.asarray(pc.local_timestamp(cells).cast(pa.int64()).to_numpy(), float)


def _fitting_zone(domains: Sequence[Stamps], named: Sequence[str]) -> str | None:
    """A zone whose rules give these offsets, in summer and in winter."""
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
