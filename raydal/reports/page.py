"""A run as one HTML page that needs no other file, no script and no network."""

import base64
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from raydal.assessment.summary import Comparison
from raydal.errors import printable
from raydal.records import Notice
from raydal.reports.figures import PANEL, content, styled
from raydal.reports.wording import Names, Table, all_columns, column_kinds, report_of
from raydal.runs.folder import Run
from raydal.settings import flattened


class Plot(NamedTuple):
    name: str
    """The name of its file."""
    caption: str
    draw: Callable[[], Figure] | bytes
    """The function that draws it, or a PNG."""
    saved: bool = False
    """Whether it also stands in the run's folder, as a PNG."""


class Section(NamedTuple):
    title: str
    parts: Sequence[str | Table | Plot]


class Outline(NamedTuple):
    """What a page says, before it is HTML."""

    title: str
    sections: Sequence[Section]


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("raydal.reports", ""),
    autoescape=True,
    finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _outline(run: Run) -> Outline:
    outline: Outline = report_of(run.summary).outline(run.summary, run)
    if not run.summary.columns:
        return outline
    tables = column_kinds(run.summary), all_columns(run.summary)._replace(summary="All columns")
    return outline._replace(sections=[*outline.sections, Section("The columns", tables)])


def _plots(run: Run) -> list[Plot]:
    parts = (part for section in _outline(run).sections for part in section.parts)
    return [part for part in parts if isinstance(part, Plot)]


def _image(plot: Plot, run: Run) -> dict[str, object]:
    picture = run.pictures.get(plot.name, plot.draw)
    if isinstance(picture, bytes):
        kind, wide = "png", True
    else:
        figure = picture()
        kind = "svg+xml"
        wide = figure.get_figwidth() > 1.5 * PANEL[0]
        picture = content(figure, "svg")
    source = f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
    return {"name": plot.name, "caption": plot.caption, "source": source, "wide": wide}


def _has_content(part: object) -> bool:
    return bool(part.rows if isinstance(part, Table) else part)


def _size(rows: int, *row_shape: int) -> str:
    return f"{rows:,} rows of {' × '.join(f'{side:,}' for side in row_shape)} values"


def _settings(run: Run) -> Table:
    """The settings, with the metric and the coverage that the task gave the run."""
    settings, summary = flattened(run.record.settings), run.summary
    if isinstance(summary, Comparison) and summary.task == "regression":
        settings = {k: v for k, v in settings.items() if k not in ("positive", "threshold", "cost")}
        settings["metric"] = summary.metric
        if summary.coverage:
            settings["coverage"] = summary.coverage.level
    rows = [[key, "unset" if value is None else str(value)] for key, value in settings.items()]
    return Table(rows, summary="All settings, whether or not this run used them")


def page(run: Run) -> bytes:
    """The content of `report.html`."""

    def blocks(parts: Iterable[object]) -> Iterator[tuple[str, list[object]]]:
        """Neighbouring plots share a row."""
        for kind, alike in itertools.groupby(filter(_has_content, parts), type):
            yield kind.__name__, [_image(p, run) if isinstance(p, Plot) else p for p in alike]

    outline, record = _outline(run), run.record
    facts = {"job": record.hash, "device": record.device, **record.versions}
    with styled():
        text = _TEMPLATES.get_template("page.html").render(
            outline=outline,
            answer=report_of(run.summary).answer(run.summary, Names()),
            sections=[(each.title, list(blocks(each.parts))) for each in outline.sections],
            summary=run.summary,
            data=Table([each.name, _size(*each.shape)] for each in record.data),
            facts=", ".join(f"{name} {value}" for name, value in facts.items()),
            settings=_settings(run),
        )
    return text.encode(errors="backslashreplace")


def figures(run: Run, format: str) -> dict[str, bytes]:
    """The page's figures by their files' names. One that is kept as pixels stays a PNG."""
    files = {}
    with styled():
        for name, _, draw, _ in _plots(run):
            kept = isinstance(draw, bytes)
            files[f"{name}.{'png' if kept else format}"] = (
                draw if isinstance(draw, bytes) else content(draw(), format)
            )
    return files


def illustrated(run: Run) -> Run:
    """The run with its pictures and its page, or with a warning if drawing fails."""
    try:
        with styled():
            drawn = {
                p.name: content(p.draw(), "png")
                for p in _plots(run)
                if p.saved and callable(p.draw)
            }
        run = dataclasses.replace(run, pictures={**run.pictures, **drawn})
        return dataclasses.replace(run, report=page(run))
    except Exception as error:
        message = (
            f"the report could not be drawn: {type(error).__name__}: {error}. The results stand; "
            "raydal report tries again"
        )
        warnings = [*run.summary.warnings, Notice(code="no-report", message=message)]
        return dataclasses.replace(
            run, report=None, summary=run.summary.model_copy(update={"warnings": warnings})
        )
