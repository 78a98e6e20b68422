"""What every report is made of: the opening answer, tables, and how figures are written."""

import html
import importlib
import math
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, cast

from raydal.errors import printable
from raydal.records import Notice
from raydal.runs.folder import Run
from raydal.runs.records import Summary

Tone = Literal["good", "bad", "open"]
_CALLS = {
    "adapt": "raydal.adapt(source, target{labels})",
    "align": "raydal.align(a, b, pairs=pairs)",
    "predict": "raydal.predict(result, rows)",
    "sample": "raydal.sample(result, target, rows=50)",
}
"""What to run next in Python, by the command that the terminal suggests."""


class Answer(NamedTuple):
    """The lines with which every result opens: on the terminal, in a notebook and on its page."""

    answer: str
    trust: str
    why: str
    next: str
    command: str = ""
    """What to run for `next`."""
    tone: Tone = "open"
    covers: Collection[str] = ()
    """The codes of the warnings that these lines make redundant."""

    def lines(self) -> list[tuple[str, str]]:
        """Each line's heading and text."""
        lines = zip(("Answer", "Trust", "Why", "Next", ""), self[:5], strict=True)
        return [(heading, text) for heading, text in lines if text]

    def as_text(self) -> str:
        headed = (f"{heading and heading + ':':8}{text}" for heading, text in self.lines())
        return "\n".join(map(printable, headed))

    def in_python(self) -> "Answer":
        """The answer with a call in place of its command, since the run may have no files."""
        words = shlex.split(self.command)
        if not words or words[1] not in _CALLS:
            return self
        labels = ", target_labels=labels" if "--target-labels" in words else ""
        return self._replace(command=_CALLS[words[1]].format(labels=labels))

    def as_html(self, notices: Sequence[Notice]) -> str:
        """A table for a notebook, whose own style may align cells to the right."""
        lines = self.lines() + [
            ("Note" if each.code == "data" else "Warning", f"{each.message}.")
            for each in notices
            if each.code not in self.covers
        ]
        cell = '<{0} style="text-align: left; vertical-align: top">{1}</{0}>'.format
        rows = []
        for heading, text in lines:
            shown = html.escape(printable(text))
            shown = shown if heading else f"<code>{shown}</code>"
            rows.append(f"<tr>{cell('th', heading)}{cell('td', shown)}</tr>")
        return notebook_table("".join(rows))


def notebook_table(rows: str) -> str:
    """The classes keep MathJax 2 and 3 from reading users' dollar signs as formulas."""
    return f'<table class="tex2jax_ignore mathjax_ignore" style="table-layout: auto">{rows}</table>'


class Table(NamedTuple):
    """Rows of text, on the terminal or on a page."""

    rows: Iterable[Sequence[str]]
    header: Sequence[str] = ()
    summary: str = ""
    """If there is one, the table is folded away under it."""


class Names(NamedTuple):
    """What a command calls the run and its inputs, as the user typed them where that is known."""

    run: str = "RUN"
    inputs: tuple[str, ...] = ()

    def input(self, place: int, recorded: str) -> str:
        # One table may be both the source and the target.
        given = [each for each in self.inputs if each is not None]
        return given[min(place, len(given) - 1)] if given else recorded


class Report(Protocol):
    """The module of this package that has a job's name. Its `Summary` is that job's."""

    def answer(self, result: Any, names: Names) -> Answer:
        """The lines with which the result opens."""

    def details(self, result: Any, run: Run, verbose: bool) -> Iterable[str | Table]:
        """What the terminal shows after the answer."""

    def outline(self, summary: Any, run: Run) -> Any:
        """The `Outline` of the page."""


def report_of(summary: Summary) -> Report:
    return cast(Report, importlib.import_module(f"raydal.reports.{summary.job}"))


def label_flag(summary: Summary) -> list[str]:
    """What names the run's column of labels in another command."""
    names = [each.name for each in summary.columns if each.kind == "label"]
    return ["--label", names[0]] if names and names[0] != "label" else []


def command(*words: object) -> str:
    return shlex.join(["raydal", *map(str, words)])


def predict_command(names: Names, rows: str = "NEW.csv") -> str:
    return command("predict", names.run, rows, "--out", "predictions.csv")


def sentence(text: str) -> str:
    """`text` with a capital and a full stop."""
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def preparation(protocol: str) -> str:
    return f"How the data were prepared: {protocol}."


def figure(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def amount(value: float | None) -> str:
    """A number in the label's units, with three digits or all that stand before the point."""
    if value is None:
        return "none"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:#.3g}"


def at_least(value: float | None) -> str:
    return figure(value and math.floor(value * 1000 + 1e-6) / 1000)


def at_most(value: float | None) -> str:
    return figure(value and math.ceil(value * 1000 - 1e-6) / 1000)


def share(value: float | None) -> str:
    """A percentage, rounded down so that 100% means every row."""
    return "none" if value is None else f"{math.floor(value * 1000) / 10}%"


def percent(value: float, rounding: Callable[[float], int] = round) -> str:
    """In whole points. A bound is rounded outwards, by `math.floor` or `math.ceil`."""
    return f"{rounding(round(100 * value, 6))}%"


def span(low: float, high: float) -> str:
    return f"{percent(low, math.floor)} to {percent(high, math.ceil)}"


_METRIC_NAMES = {
    "auc": "AUC",
    "f1": "F1",
    "cost": "cost per row",
    "mae": "mean absolute error",
    "rmse": "root mean squared error",
    "r2": "R²",
}


def name_of_metric(metric: str) -> str:
    return _METRIC_NAMES.get(metric, metric.replace("-", " "))


def metric_name(summary: Any) -> str:
    """A summary's metric in words, with its positive class if that bears on it."""
    name = name_of_metric(summary.metric)
    of_one = summary.metric in ("f1", "precision", "recall") and summary.positive is not None
    return f'{name} for "{summary.positive}"' if of_one else name


def metric_value(metric: str, value: float | None) -> str:
    percentage = value is not None and metric.endswith("accuracy")
    return f"{value:.1%}" if percentage else metric_figure(metric, value)


def metric_figure(metric: str, value: float | None) -> str:
    return amount(value) if metric in ("mae", "rmse") or (value or 0) < -100 else figure(value)


_HEADER = ("Taken for", "Columns")
_MOST_NAMES = 12


def column_kinds(summary: Summary) -> Table:
    """What the columns were taken for: a row for each type, and for each reason to be unused."""
    names = defaultdict(list)
    for column in sorted(summary.columns, key=lambda column: column.kind == "unused"):
        if column.kind == "unused":
            names[f"unused: {column.detail}"].append(column.name)
        else:
            names[column.kind].append(
                f"{column.name} ({column.detail})" if column.detail else column.name
            )
    return Table([[kind, _shortened(each)] for kind, each in names.items()], _HEADER)


def all_columns(summary: Summary) -> Table:
    """A row for each column."""
    return Table(
        [[c.name, c.kind, c.detail] for c in summary.columns], ("Column", "Taken for", "Detail")
    )


def _shortened(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")
