"""What a page says, before it is HTML."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure


class Table(NamedTuple):
    rows: Iterable[Sequence[str]]
    header: Sequence[str] = ()
    summary: str = ""
    """If there is one, the table is folded away under it."""


class Plot(NamedTuple):
    name: str
    """The name of its file."""
    caption: str
    draw: Callable[[], Figure] | bytes
    """The function that draws it, or a PNG."""


class Section(NamedTuple):
    title: str
    parts: Sequence[str | Table | Plot]


class Outline(NamedTuple):
    title: str
    sections: Sequence[Section]
