"""The sizes past which input is refused, from its header where it has one."""

import math
from collections.abc import Sequence

from raydal import machine
from raydal.errors import InputError

FEWEST_ROWS = 20
"""The fewest rows of a domain that a classifier learns from."""
FEWEST_ROWS_A_VALUE = 5
"""A run stores a category's value or a word only if so many rows have it. Rarer ones may be a
person's name or diagnosis, and a model can learn little from them."""
MOST_ROWS = 100_000_000
MOST_COLUMNS = 200_000
MOST_VALUES = 4_000_000_000
MOST_CLASSES = 1000
MOST_CATEGORIES = 1_000_000
FEWEST_TARGET_LABELS, MOST_TARGET_LABELS = 5, 5000
MOST_FILES = 2_000_000
LARGEST_TEXT_BYTES = 16_000_000_000
LARGEST_IMAGE_BYTES = 256 << 20
LONGEST_LINE = 16 << 20
LARGEST_UNPACKING = 250
"""How many times its own size a compressed file may grow to, past `_FREE_BYTES`."""

_FREE_BYTES = 64 << 20


def check_count(name: str, count: int, most: int, things: str) -> None:
    if count > most:
        raise InputError(f"{name} has {count:,} {things}: raydal reads up to {most:,}")


def check_size(name: str, shape: Sequence[int], bytes_a_value: int = 8) -> None:
    values = math.prod(shape)
    memory = machine.memory()
    if len(shape) == 2:
        check_count(name, shape[1], MOST_COLUMNS, "columns")
        check_count(name, shape[0], MOST_ROWS, "rows")
    check_count(name, values, MOST_VALUES, "values")
    if values * bytes_a_value > memory:
        raise InputError(
            f"{name} needs {values * bytes_a_value / 1e9:.0f} GB, and this machine has "
            f"{memory / 1e9:.0f} GB: use fewer rows"
        )


def check_unpacking(name: str, packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > _FREE_BYTES + LARGEST_UNPACKING * packed_bytes:
        raise InputError(
            f"{name} unpacks to over {LARGEST_UNPACKING} times its size: "
            "if that is right, unpack it first"
        )
