"""The figures of `adapt` and `assess`: the models, their calibration, and the moved columns."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure
from numpy.typing import NDArray

from raydal.evaluate.summary import CALIBRATION_BINS, ModelRecord
from raydal.reports.figures import GUIDE, below, colours, legend, panel, short

_NAMES = {
    "womp": "WOMP, the bound on the error rate",
    "divergence": "divergence between the domains",
}
_MIDDLES = (np.arange(CALIBRATION_BINS) + 0.5) / CALIBRATION_BINS
_FEWEST_IN_A_BIN, _MOST_TICKS = 10, 14


def by_model(models: Sequence[ModelRecord], score: str) -> Figure:
    """The paper's Figure 2, or without evaluation labels a row of marks for each family."""
    figure, axes = panel(xlabel=_NAMES[score])
    families = list(dict.fromkeys(map(_group, models)))
    checked = any(model.oracle_accuracy is not None for model in models)
    for model in (model for model in models if getattr(model, score) is not None):
        number, trained = families.index(_group(model)), model.kind != "member"
        axes.plot(
            getattr(model, score),
            model.oracle_accuracy or 0 if checked else number,
            "*" if trained else "o",
            color=colours(len(families))[number],
            markersize=13 if trained else 6,
            markeredgecolor="black" if trained else None,
            markeredgewidth=0.5 if trained else 1,
            fillstyle="full" if model.kept else "none",
            alpha=0.8,
            zorder=2 + trained,
        )
    if not checked:
        axes.set_yticks(range(len(families)), map(short, families))
        axes.set_ylim(len(families) - 0.5, -0.5)
        return figure
    if score == "womp":
        # The axes grow to hold the point through which a line is drawn.
        middle = sum(axes.get_xlim()) / 2
        axes.axline((middle, 1 - middle), slope=-1, **GUIDE)
    axes.set_ylabel("true accuracy on the target")
    legend(axes, families)
    return figure


def _group(model: ModelRecord) -> str:
    return model.name if model.family == "assessed" else model.family


def disagreement(table: pa.Table, models: Sequence[ModelRecord]) -> Figure:
    groups = {model.name: _group(model) for model in models}
    names = table["model"].unique().to_pylist()
    order = sorted(range(len(names)), key=lambda each: groups[names[each]])
    shares = table["share"].to_numpy().reshape(len(names), -1)[np.ix_(order, order)]
    figure = Figure((4.8, 4), layout="compressed")
    axes = figure.add_subplot()
    figure.colorbar(axes.imshow(shares, "magma_r", vmin=0), label="share of rows that differ")
    sizes = Counter(groups[names[each]] for each in order)
    ends = np.cumsum([*sizes.values()]) - 0.5
    ticks: dict[float, str] = {}
    for end, (name, size) in zip(ends, sizes.items(), strict=True):
        if end - size / 2 - max(ticks, default=-np.inf) >= len(names) / _MOST_TICKS:
            ticks[end - size / 2] = short(name)
    axes.set_yticks([*ticks], ticks.values())
    axes.set_xticks([*ticks], ticks.values(), rotation=90)
    for end, line in itertools.product(ends[:-1], (axes.axhline, axes.axvline)):
        line(end, color="white", linewidth=1)
    return figure


Curves = Sequence[tuple[str, pa.Table]]
"""Names, each with rows of `calibration.parquet`. Several models give a mean and a deviation."""


def of_models(table: pa.Table, names: Sequence[str]) -> pa.Table:
    return table.filter(pc.is_in(table["model"], pa.array(names, pa.string())))


def _binned(table: pa.Table, column: str) -> NDArray[np.float64]:
    return np.array(table[column].to_numpy(), float).reshape(-1, CALIBRATION_BINS)


def confidences(curves: Curves) -> Figure:
    figure, axes = panel(xlabel="confidence", ylabel="share of the rows", xlim=(0, 1))
    width = 0.9 / CALIBRATION_BINS / len(curves)
    for number, (_, table) in enumerate(curves):
        rows = _binned(table, "rows")
        shares = rows / rows.sum(1, keepdims=True)
        places = _MIDDLES + (number + 0.5 - len(curves) / 2) * width
        spread = shares.std(0) if len(rows) > 1 else None
        axes.bar(places, shares.mean(0), width, yerr=spread, error_kw={"linewidth": 0.8})
    axes.set_ylim(0)
    legend(axes, [name for name, _ in curves])
    return figure


def reliability(curves: Curves) -> Figure:
    figure, axes = panel(xlabel="confidence", ylabel="true accuracy", xlim=(0, 1), ylim=(0, 1.02))
    axes.axline((0, 0), (1, 1), **GUIDE)
    marks = []
    for _, table in curves:
        thin = _binned(table, "oracle_rows") < _FEWEST_IN_A_BIN
        x, y = (
            np.ma.array(_binned(table, column), mask=thin)[:, ~thin.all(0)]
            for column in ("oracle_confidence", "oracle_accuracy")
        )
        marks.append(
            axes.errorbar(x.mean(0), y.mean(0), y.std(0), fmt="o-", markersize=4, elinewidth=0.8)[0]
        )
    below(axes, marks, [short(name) for name, _ in curves])
    return figure


Column = Mapping[str, Any]
"""A row of `shift.parquet`."""


def ranking(columns: Sequence[Column]) -> Figure:
    series = {"how far it moved": "distance", "how much the model uses it": "importance"}
    values = {name: [each[field] or 0 for each in columns] for name, field in series.items()}
    return _bars([each["column"] for each in columns], values, "")


def histograms(column: Column) -> Figure:
    values = {side: column[f"{side}_shares"] for side in ("source", "target")}
    return _bars(column["bins"], values, f"{short(column['column'])}: share of the rows")


def _bars(names: Sequence[str], series: Mapping[str, Sequence[float]], label: str) -> Figure:
    figure, axes = panel(xlabel=label)
    for number, values in enumerate(series.values()):
        axes.barh(np.arange(len(names)) + 0.4 * number - 0.2, values, 0.4)
    axes.set_yticks(range(len(names)), map(short, names))
    axes.invert_yaxis()
    legend(axes, list(series))
    return figure
