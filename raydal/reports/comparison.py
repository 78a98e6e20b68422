"""Several runs in one table: what differs between them, and their main figures."""

import html
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from raydal.errors import printable
from raydal.reports.wording import Table, amount, figure, notebook_table
from raydal.runs.folder import Run
from raydal.settings import flattened

_FIGURES = (
    *("metric", "metric_estimate", "metric_range", "basis", "trust", "accuracy_floor"),
    *("accuracy_interval", "oracle_metric", "verdict", "bound", "label_bound", "accuracy"),
    *("best", "seconds"),
)
"""The summaries' fields, of which each job has some."""
_MOST_SIDE_BY_SIDE = 4


def _choices(run: Run) -> dict[str, object]:
    """What the user chose for a run."""
    summary, record = run.summary, run.record
    data = [f"{each.name} ({each.sha256[:6]})" for each in record.data]
    families = [each.name for each in getattr(summary, "families", ())]
    labels = getattr(summary, "target_labels", None)
    return {
        "job": record.job,
        "data": ", ".join(data),
        "families": ", ".join(families) or None,
        "target_labels": labels and labels.rows,
        "device": record.device,
        **flattened(record.settings),
    }


def _figures(run: Run) -> dict[str, object]:
    summary = run.summary.model_dump(mode="json")
    return flattened({name: summary.get(name) for name in _FIGURES})


def compared(runs: Mapping[str, Run]) -> pa.Table:
    """A row for each of the runs, which are given by their names."""
    choices, figures = (_columns([*map(each, runs.values())]) for each in (_choices, _figures))
    differing = {k: values for k, values in choices.items() if len(set(map(repr, values))) > 1}
    known = {k: values for k, values in figures.items() if any(v is not None for v in values)}
    columns: dict[str, list[Any]] = {"run": [*runs], **differing, **known}
    return pa.table({name: _array(values) for name, values in columns.items()})


def _columns(rows: list[dict[str, object]]) -> dict[str, list[object]]:
    return {name: [row.get(name) for row in rows] for each in rows for name in each}


def _array(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except pa.ArrowException:
        return pa.array([None if each is None else str(each) for each in values])


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    if name.partition(".")[0] not in _FIGURES or name.startswith("best") or isinstance(value, str):
        return str(value)
    if isinstance(value, list):
        return " to ".join(_cell(name, each) for each in value)
    return figure(value) if 0.01 <= abs(value) < 10 or not value else amount(value)


def in_words(table: pa.Table) -> Table:
    """A few runs stand side by side, and many one below the other."""
    lines = [
        [name, *(_cell(name, v) for v in values)] for name, values in table.to_pydict().items()
    ]
    if len(table) > _MOST_SIDE_BY_SIDE:
        lines = [*map(list, zip(*lines, strict=True))]
    return Table(lines[1:], lines[0])


def as_html(table: pa.Table) -> str:
    rows, header, _ = in_words(table)
    lines = (
        "".join(f"<{tag}>{html.escape(printable(cell))}</{tag}>" for cell in line)
        for tag, line in [("th", header), *(("td", row) for row in rows)]
    )
    return notebook_table(f"<tr>{'</tr><tr>'.join(lines)}</tr>")
