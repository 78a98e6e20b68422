"""The columns that moved."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from raydal.reports.plots.style import legend, panel, short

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
