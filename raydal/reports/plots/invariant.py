"""The losses, and the maps of features and of relevance as in the paper's Figures 4 and 5."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure

from raydal.reports.plots.style import colours, legend, panel, short

_MOST_COLUMNS = 20


def curves(table: pa.Table, loss: str) -> Figure:
    """A colour for each critic. Fine-tuning goes on from the last step of its model."""
    figure, axes = panel(xlabel="step", ylabel=loss)
    models = table["model"].unique().to_pylist()
    critics = list(dict.fromkeys(model.partition("-")[0] for model in models))
    last = 0
    for model in models:
        own = table.filter(pc.equal(table["model"], model))
        steps = own["step"].to_numpy()
        steps, last = (steps + last, last) if model.endswith("-tuned") else (steps, steps[-1])
        colour = colours(len(critics))[critics.index(model.partition("-")[0])]
        axes.plot(steps, own[loss].to_numpy(), color=colour, linewidth=1.2)
    legend(axes, critics)
    return figure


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
        axes.scatter(*places, c=colours(len(names))[numbers], s=7, alpha=0.7, linewidths=0)
        axes.set(title=title, xticks=[], yticks=[])
        columns = 5 if max(len(short(name)) for name in names) < 8 else 2
        legend(axes, names.tolist(), loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns)
    return figure


def column_relevance(table: pa.Table, domains: Sequence[str]) -> Figure:
    shares = table["relevance"].to_numpy().reshape(len(domains), -1)
    top = np.argsort(-shares.mean(0), kind="stable")[:_MOST_COLUMNS]
    figure = Figure((8, 1.5 + 0.25 * max(len(top), len(domains))), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(top))
    for share, colour in zip(shares, colours(len(domains)), strict=True):
        axes.plot(share[top], places, "o", color=colour, alpha=0.8)
    axes.set_yticks(places, [short(name) for name in table["column"].take(top).to_pylist()])
    axes.set(title="The columns that the predictions rest on", xlabel="share of the relevance")
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    legend(axes, domains, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _visible(image: np.ndarray) -> np.ndarray:
    """(channels, height, width) as RGB from 0 to 1."""
    image = (image + 1) / 2 if image.min() < 0 else image
    rgb = image if len(image) == 3 else image.mean(0, keepdims=True).repeat(3, 0)
    return rgb.transpose(1, 2, 0).clip(0, 1)


def _signed(values: np.ndarray) -> np.ndarray:
    """From −1 to 1, where a few peaks do not wash out the rest."""
    return np.clip(values / (np.quantile(np.abs(values), 0.995) or 1.0), -1, 1)


def image_relevance(
    arrays: dict[str, np.ndarray], domains: Sequence[str], classes: Sequence[object]
) -> Figure:
    columns = np.bincount(arrays["domains"]).max()
    figure = Figure((1.2 * columns + 0.5, 2.6 * len(domains) + 0.4), layout="constrained")
    figure.suptitle("Means of similar held-out images: red speaks for the class, and blue against")
    grid = figure.subplots(2 * len(domains), columns, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for domain, name in enumerate(domains):
        above, below = grid[2 * domain : 2 * domain + 2]
        above[0].set_ylabel(short(name))
        for column, row in enumerate(np.flatnonzero(arrays["domains"] == domain)):
            above[column].imshow(_visible(arrays["images"][row]))
            above[column].set_title(short(classes[arrays["classes"][row]]))
            below[column].imshow(_signed(arrays["relevance"][row].sum(0)), "bwr", vmin=-1, vmax=1)
    return figure


def response_grid(images: np.ndarray, responses: np.ndarray) -> Figure:
    """Each response keeps its three channels, about a middle grey."""

    def tiled(tiles: np.ndarray) -> np.ndarray:
        framed = np.pad(tiles, [(0, 0)] * 3 + [(1, 1)] * 2, constant_values=1)
        return np.vstack([np.hstack([_visible(tile) for tile in row]) for row in framed])

    figure = Figure((12, 4), layout="constrained")
    shown = np.array([[(_signed(tile) + 1) / 2 for tile in row] for row in responses])
    titles = "Digits by colour", "The relevance of each pixel and channel for the digit"
    for axes, tiles, title in zip(figure.subplots(1, 2), (images, shown), titles, strict=True):
        axes.imshow(tiled(tiles))
        axes.set(title=title, xticks=[], yticks=[], frame_on=False)
    return figure
