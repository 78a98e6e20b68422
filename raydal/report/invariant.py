"""The maps of features and of relevance, as in Figures 4 and 5 of the invariance paper."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from raydal.runs.folder import Run

_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
_MOST_IN_A_LEGEND = 20
_MOST_COLUMNS = 20
_LONGEST_NAME = 28


def pictures(run: Run) -> dict[str, bytes]:
    """PNG files by their names. Users' names are never read as formulas."""
    assert run.predictor
    domains = [record.name for record in run.record.data]
    figures = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if "umap" in run.tables:
            figures["umap"] = feature_map(run.tables["umap"])
        if "columns" in run.tables:
            figures["relevance"] = column_relevance(run.tables["columns"], domains)
        if arrays := run.weights.get("relevance"):
            figures["relevance"] = image_relevance(arrays, domains, run.predictor.classes)
            if "grid" in arrays:
                figures["responses"] = response_grid(arrays["grid"], arrays["responses"])
        return {name: _png(figure) for name, figure in figures.items()}


def _png(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=130)
    return content.getvalue()


def _short(name: object) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"


def _colours(count: int) -> NDArray[Any]:
    palette = matplotlib.colormaps["tab10" if count <= 10 else "tab20"]
    return np.asarray(palette(np.arange(count) % palette.N))


def _legend(axes: Axes, names: Sequence[object], **place: Any) -> None:
    if len(names) <= _MOST_IN_A_LEGEND:
        marks = [Line2D([], [], color=c, marker="o", linestyle="") for c in _colours(len(names))]
        axes.legend(marks, map(_short, names), frameon=False, **place)


def feature_map(table: pa.Table) -> Figure:
    figure = Figure((12, 4.8), layout="constrained")
    # Or the last domain would cover the others.
    table = table.take(np.random.default_rng(0).permutation(len(table)))
    panels = [
        ("before", "domain", "Before training, by domain"),
        ("after", "domain", "After training, by domain"),
        ("after", "label", "After training, by predicted class"),
    ]
    for axes, (stage, by, title) in zip(figure.subplots(1, 3), panels, strict=True):
        names, numbers = np.unique(table[by].to_pylist(), return_inverse=True)
        places = (table[f"{stage}_{axis}"].to_numpy() for axis in "xy")
        axes.scatter(*places, c=_colours(len(names))[numbers], s=7, alpha=0.7, linewidths=0)
        axes.set(title=title, xticks=[], yticks=[])
        columns = 5 if max(len(_short(name)) for name in names) < 8 else 2
        _legend(axes, names.tolist(), loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns)
    return figure


def column_relevance(table: pa.Table, domains: Sequence[str]) -> Figure:
    shares = table["relevance"].to_numpy().reshape(len(domains), -1)
    top = np.argsort(-shares.mean(0), kind="stable")[:_MOST_COLUMNS]
    figure = Figure((8, 1.5 + 0.25 * max(len(top), len(domains))), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(top))
    for share, colour in zip(shares, _colours(len(domains)), strict=True):
        axes.plot(share[top], places, "o", color=colour, alpha=0.8)
    axes.set_yticks(places, [_short(name) for name in table["column"].take(top).to_pylist()])
    axes.set(title="The columns that the predictions rest on", xlabel="share of the relevance")
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    _legend(axes, domains, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _visible(image: NDArray[Any]) -> NDArray[Any]:
    """(channels, height, width) as RGB from 0 to 1."""
    image = (image + 1) / 2 if image.min() < 0 else image
    rgb = image if len(image) == 3 else image.mean(0, keepdims=True).repeat(3, 0)
    return rgb.transpose(1, 2, 0).clip(0, 1)


def _signed(values: NDArray[Any]) -> NDArray[Any]:
    """From −1 to 1, where a few peaks do not wash out the rest."""
    return np.clip(values / (np.quantile(np.abs(values), 0.995) or 1.0), -1, 1)


def image_relevance(
    arrays: dict[str, NDArray[Any]], domains: Sequence[str], classes: Sequence[object]
) -> Figure:
    columns = np.bincount(arrays["domains"]).max()
    figure = Figure((1.2 * columns + 0.5, 2.6 * len(domains) + 0.4), layout="constrained")
    figure.suptitle("Held-out images: red speaks for the predicted class, and blue against it")
    grid = figure.subplots(2 * len(domains), columns, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for domain, name in enumerate(domains):
        above, below = grid[2 * domain : 2 * domain + 2]
        above[0].set_ylabel(_short(name))
        for column, row in enumerate(np.flatnonzero(arrays["domains"] == domain)):
            above[column].imshow(_visible(arrays["images"][row]))
            above[column].set_title(_short(classes[arrays["classes"][row]]))
            below[column].imshow(_signed(arrays["relevance"][row].sum(0)), "bwr", vmin=-1, vmax=1)
    return figure


def response_grid(images: NDArray[Any], responses: NDArray[Any]) -> Figure:
    """Each response keeps its three channels, about a middle grey."""

    def tiled(tiles: NDArray[Any]) -> NDArray[Any]:
        framed = np.pad(tiles, [(0, 0)] * 3 + [(1, 1)] * 2, constant_values=1)
        return np.vstack([np.hstack([_visible(tile) for tile in row]) for row in framed])

    figure = Figure((12, 4), layout="constrained")
    shown = np.array([[(_signed(tile) + 1) / 2 for tile in row] for row in responses])
    titles = "Digits by colour", "The relevance of each pixel and channel for the digit"
    for axes, tiles, title in zip(figure.subplots(1, 2), (images, shown), titles, strict=True):
        axes.imshow(tiled(tiles))
        axes.set(title=title, xticks=[], yticks=[], frame_on=False)
    return figure
