"""What a job took its tables' columns for, in a few lines."""

from collections import defaultdict

from raydal.reports.words.numbers import Tabled
from raydal.runs.summaries import Summary

_HEADER = ("Taken for", "Columns")
_MOST_NAMES = 12


def kinds(summary: Summary) -> Tabled:
    """A row for each type, and for each reason why columns are unused."""
    names = defaultdict(list)
    for column in sorted(summary.columns, key=lambda column: column.kind == "unused"):
        if column.kind == "unused":
            names[f"unused: {column.detail}"].append(column.name)
        else:
            names[column.kind].append(column.name + f" ({column.detail})" * bool(column.detail))
    return [[kind, _shortened(each)] for kind, each in names.items()], _HEADER


def each(summary: Summary) -> Tabled:
    """A row for each column."""
    return [[c.name, c.kind, c.detail] for c in summary.columns], ("Column", "Taken for", "Detail")


def _shortened(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {more:,} more" * (more > 0)
