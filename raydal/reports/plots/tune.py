"""A sweep's figures against one of its settings."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from raydal.reports.plots.style import below, crossed_out, logarithmic, panel, short
from raydal.reports.words.tune import setting
from raydal.runs.sweep import Trial

_LOGARITHMIC_FROM = 8


def against(
    trials: Sequence[Trial], key: str, values: Sequence[float | None], name: str, best: int | None
) -> Figure:
    """One of the `values` for each trial."""
    figure, axes = panel(xlabel=short(key), ylabel=name)
    places = [trial.settings[key] for trial in trials]
    numeric = all(type(place) in (int, float) for place in places)
    if not numeric:
        labels = list(dict.fromkeys(map(setting, places)))
        places = [labels.index(setting(place)) for place in places]
        axes.set_xticks(range(len(labels)), map(short, labels), rotation=30 * (len(labels) > 4))
        axes.set_xlim(-0.5, len(labels) - 0.5)
    marks = {}
    for trial, place, value in zip(trials, places, values, strict=True):
        if value is None:
            marks["no figure"] = crossed_out(axes, [place])
        elif trial.number == best:
            (marks["best"],) = axes.plot(place, value, "*", color="C1", markersize=14, zorder=3)
        else:
            kind = trial.status if trial.status in ("done", "stopped") else "with a fault"
            form = {"done": "oC0", "stopped": "sC7", "with a fault": "XC3"}[kind]
            (marks[kind],) = axes.plot(place, value, form)
    if numeric and 0 < _LOGARITHMIC_FROM * min(places) <= max(places):
        logarithmic(axes, "x")
    elif numeric and len(set(places)) <= 8 and all(type(place) is int for place in places):
        axes.set_xticks(sorted(set(places)))
    below(axes, list(marks.values()), list(marks))
    return figure
