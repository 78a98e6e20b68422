"""Limits on the size of the input. They are checked before loading, where a format allows it."""

import math
from collections.abc import Sequence

from raydal import machine
from raydal.errors import InputError

FEWEST_ROWS = 20
"""The fewest rows that a domain must have for a classifier to learn from it."""
FEWEST_ROWS_A_VALUE = 5
"""The fewest rows that must have a category's value, or a word, for a run to store it. A rarer one
may be a person's name or diagnosis, and a model can learn little from it."""
MOST_ROWS = 100_000_000
MOST_COLUMNS = 200_000
MOST_VALUES = 4_000_000_000
MOST_CLASSES = 1000
MOST_DOMAINS = 500
"""The most domains or periods that a column may name. With more, it probably holds ids."""
MOST_INVARIANT_DOMAINS = 100
"""Each domain of `invariant` has a critic of its own."""
MOST_CATEGORIES = 1_000_000
FEWEST_TARGET_LABELS, MOST_TARGET_LABELS = 5, 5000
MOST_FILES = 2_000_000
FILES_FOR_PRIVACY = 100
"""The number of a folder's or a list's files whose permissions are taken to stand for all."""
LARGEST_TEXT_BYTES = 16_000_000_000
LARGEST_IMAGE_BYTES = 256 << 20
LONGEST_LINE = 16 << 20
LARGEST_UNPACKING = 250
"""The largest compression ratio that is accepted, once a file unpacks to over `_FREE_BYTES`."""

_FREE_BYTES = 64 << 20


def check_count(name: str, count: int, most: int, things: str) -> None:
    """Raise an `InputError` if the input called `name` has more than `most` of some `things`."""
    if count > most:
        raise InputError(f"{name} has {count:,} {things}: raydal reads up to {most:,}")


def check_size(name: str, shape: Sequence[int], bytes_a_value: int = 8) -> None:
    """Raise an `InputError` if an array of this `shape` exceeds a limit or the memory."""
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
    """Raise an `InputError` if a compressed file expands like a decompression bomb."""
    if unpacked_bytes > _FREE_BYTES + LARGEST_UNPACKING * packed_bytes:
        raise InputError(
            f"{name} unpacks to over {LARGEST_UNPACKING} times its size: "
            "if that is right, unpack it first"
        )
