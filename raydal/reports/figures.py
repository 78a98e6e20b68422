"""What all figures share. Users' names are never read as formulas."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import matplotlib.style
import matplotlib.ticker
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from raydal.errors import printable

FORMATS = ("pdf", "svg", "png")
PANEL = 4.4, 3.3
"""A figure's size in inches. It fits a phone, and two fit across a page."""
GUIDE: dict[str, Any] = {"color": "0.35", "linestyle": "--", "linewidth": 1}

_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    # A browser has fonts for scripts that matplotlib's lacks.
    "svg.fonttype": "none",
    "svg.hashsalt": "raydal",
}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
_MOST_IN_A_LEGEND, _MOST_TICKS = 20, 24
_LONGEST_NAME = 28


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """The style in which figures are made and saved, whatever the user's own."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panel(**labels: Any) -> tuple[Figure, Axes]:
    figure = Figure(PANEL, layout="constrained")
    return figure, figure.add_subplot(**labels)


def wide_panel(**labels: Any) -> tuple[Figure, Axes]:
    figure = Figure((2 * PANEL[0], 1.1 * PANEL[1]), layout="constrained")
    return figure, figure.add_subplot(**labels)


def named_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Name the places 0, 1 and so on along the x axis. Of many, the last and some before it."""
    places = range(len(names) - 1, -1, -(1 + (len(names) - 1) // _MOST_TICKS))
    axes.set_xticks(places, [short(names[place]) for place in places], rotation=45, ha="right")


def content(figure: Figure, format: str) -> bytes:
    figure.savefig(file := io.BytesIO(), format=format, dpi=130, metadata=_UNDATED[format])
    return file.getvalue()


def short(name: object) -> str:
    text = printable(" ".join(str(name).split()))
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"


def colours(count: int) -> np.ndarray:
    palette = matplotlib.colormaps["tab10" if count <= 10 else "tab20"]
    return np.asarray(palette(np.arange(count) % palette.N))


def legend(axes: Axes, names: Sequence[object], **place: Any) -> None:
    """A legend for marks in the `colours`. By default it stands below the axes."""
    if len(names) <= _MOST_IN_A_LEGEND:
        marks = [Line2D([], [], color=c, marker="o", linestyle="") for c in colours(len(names))]
        labels = list(map(short, names))
        if place:
            axes.legend(marks, labels, **place)
        else:
            below(axes, marks, labels)


def below(axes: Axes, marks: Sequence[Artist], labels: Sequence[str]) -> None:
    columns = max(1, 64 // (8 + max(map(len, labels), default=0)))
    axes.figure.legend(marks, labels, loc="outside lower center", ncols=columns, handletextpad=0.4)


def crossed_out(axes: Axes, places: Sequence[float] | np.ndarray) -> Line2D:
    """Marks for missing values. They stand above the axes, where none is read as a value."""
    above, heights = axes.get_xaxis_transform(), np.full(len(places), 1.05)
    return axes.plot(places, heights, "x", color="C3", transform=above, clip_on=False)[0]


def logarithmic(axes: Axes, axis: str) -> None:
    """Make an axis logarithmic, with plain numbers, since matplotlib's labels are formulas."""
    axes.set(**{f"{axis}scale": "log"})
    ticks = axes.xaxis if axis == "x" else axes.yaxis
    low, high = ticks.get_view_interval()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 4 * low else range(1, 10)
    ticks.set_major_locator(
        matplotlib.ticker.LogLocator(subs=list(steps), numticks=None if len(steps) > 1 else 6)
    )
    ticks.set_major_formatter("{x:g}")
    ticks.set_minor_formatter("")
