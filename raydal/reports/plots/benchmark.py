"""A benchmark's runs, each as a mark."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from raydal.reports.plots.style import GUIDE, colours, legend, panel
from raydal.reports.words.benchmark import variant
from raydal.runs.benchmark import Result

NAMES = {
    "oracle_accuracy": "accuracy",
    "oracle_baseline_accuracy": "baseline accuracy",
    "accuracy_floor": "floor",
    "accuracy_estimate": "estimate",
}


def against_accuracy(results: Sequence[Result], field: str) -> Figure:
    """The accuracy over a `field`, by family. Supported runs have filled marks."""
    figure, axes = panel(xlabel=NAMES[field], ylabel="accuracy")
    families = list(dict.fromkeys(map(variant, results)))
    for family, colour in zip(families, colours(len(families)), strict=True):
        for supported in (False, True):
            own = [
                r for r in results if (variant(r), r.trust == "supported") == (family, supported)
            ]
            x, y = ([getattr(r, name) for r in own] for name in (field, "oracle_accuracy"))
            axes.plot(x, y, "o", color=colour, markersize=4, mfc=colour if supported else "none")
    axes.axline((0.5, 0.5), slope=1, **GUIDE)
    legend(axes, families)
    return figure
