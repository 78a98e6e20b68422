"""The sizes past which input is refused, from its header where it has one."""

import math
import os
from collections.abc import Sequence

from raydal.errors import InputError

FEWEST_ROWS = 20
"""The fewest rows of a domain that a classifier learns from."""
MOST_VALUES = 4_000_000_000
MOST_COLUMNS = 200_000
MOST_IMAGES = 2_000_000
MOST_CLASSES = 1000
LARGEST_IMAGE_BYTES = 256 << 20
LARGEST_UNPACKING = 1000
"""How many times its own size an archive may grow to, past `LARGEST_IMAGE_BYTES`."""
LONGEST_LINE = 16 << 20


def check_size(name: str, shape: Sequence[int], bytes_a_value: int = 8) -> None:
    values = math.prod(shape)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if len(shape) == 2 and shape[1] > MOST_COLUMNS:
        raise InputError(f"{name} has {shape[1]:,} columns: raydal reads up to {MOST_COLUMNS:,}")
    if values > MOST_VALUES:
        raise InputError(f"{name} holds {values:,} values: raydal reads up to {MOST_VALUES:,}")
    if values * bytes_a_value > memory:
        raise InputError(
            f"{name} needs {values * bytes_a_value / 1e9:.0f} GB, and this machine has "
            f"{memory / 1e9:.0f} GB: use fewer rows"
        )
