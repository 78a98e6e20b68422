"""Parse durations such as 43:53:00, "1 day, 2:00:00", "1h 30m" and PT90M, as seconds."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

OneColon = Literal["h:mm", "m:ss"]
"""What a duration with one colon, such as 43:53, counts."""

_AMOUNT = r"\d+(?:\.\d+)?"
_UNITS = {"w(?:eeks?)?": 604_800, "d(?:ays?)?": 86_400, "h(?:ours?|rs?)?": 3600}
_UNITS |= {"m(?:inutes?|ins?)?": 60, "s(?:econds?|ecs?)?": 1}
_IN_WORDS = "".join(rf"(?:(?P<u{n}>{_AMOUNT}) ?{unit},? ?)?" for n, unit in enumerate(_UNITS))
_ISO_8601 = r"^P(?:(\d+D)|)T((?:[\d.]+[HMS])+)$|^P(\d+D)$"
_CLOCK = (
    r"^(?:(?P<days>-?\d+) days?,? \+?)?(?P<sign>-?)"
    r"(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>\.\d+)?$"
)


def parse_durations(cells: pa.Array, one_colon: OneColon) -> NDArray[np.float64]:
    """The seconds of each cell, and NaN for one that is no duration."""
    parts = pc.extract_regex(cells, _CLOCK).flatten()
    days, first, second, third, fraction = (_amounts(parts[n]) for n in (0, 2, 3, 4, 5))
    negative, one = (
        pc.equal(parts[n], text).fill_null(False).to_numpy(zero_copy_only=False)
        for n, text in [(1, "-"), (4, "")]
    )
    clock = 3600 * first + 60 * second + third
    clock = np.where(one & (one_colon == "m:ss"), clock / 60, clock) + fraction
    on_clock = 86_400 * days + np.where(negative, -clock, clock)

    iso = pc.ascii_lower(pc.replace_substring_regex(cells, _ISO_8601, r"\1\2\3"))
    worded = pc.if_else(pc.match_substring_regex(cells, _ISO_8601), iso, cells)
    amounts = pc.extract_regex(worded, f"^{_IN_WORDS}$").flatten()
    in_words = sum(_amounts(a) * size for a, size in zip(amounts, _UNITS.values(), strict=True))
    return np.where(np.isnan(on_clock), in_words, on_clock)


def one_colon_of(cells: pa.Array) -> OneColon:
    """Minutes and seconds if longer cells have two colons, or if there are fractions."""
    in_minutes = pc.match_substring_regex(cells, r":\d\d:|:\d\d\.\d").true_count
    one_colon = pc.match_substring_regex(cells, r"^-?\d+:\d\d(\.\d+)?$").true_count
    return "m:ss" if in_minutes and one_colon else "h:mm"


def _amounts(texts: pa.Array) -> NDArray[np.float64]:
    """0 for a part that a duration lacks, and NaN where the cell is no duration."""
    numbers = pc.utf8_lpad(texts, 1, "0").cast(pa.float64())
    return np.asarray(numbers.to_numpy(zero_copy_only=False))
