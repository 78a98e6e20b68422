"""A run as one HTML page that needs no other file, no script and no network."""

import base64
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jinja2

from raydal.errors import printable
from raydal.records import Notice
from raydal.reports import adapt, align, benchmark, certify, invariant, tune
from raydal.reports.outline import Outline, Plot, Section, Table
from raydal.reports.plots.style import PANEL, content, styled
from raydal.reports.words import answers, columns
from raydal.runs.folder import Run
from raydal.settings import flattened

_OUTLINES: dict[str, Any] = {
    "certify": certify.outline,
    "adapt": adapt.outline,
    "assess": adapt.outline,
    "invariant": invariant.outline,
    "tune": tune.outline,
    "benchmark": benchmark.outline,
    "align": align.outline,
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("raydal.reports", ""),
    autoescape=True,
    finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _outline(run: Run) -> Outline:
    outline: Outline = _OUTLINES[run.summary.job](run.summary, run)
    if not run.summary.columns:
        return outline
    tables = Table(*columns.kinds(run.summary)), Table(*columns.each(run.summary), "All columns")
    return outline._replace(sections=[*outline.sections, Section("The columns", tables)])


def _image(plot: Plot, run: Run) -> dict[str, object]:
    picture = run.pictures.get(plot.name, plot.draw)
    if isinstance(picture, bytes):
        kind, wide = "png", True
    else:
        figure = picture()
        kind, wide, picture = (
            "svg+xml",
            figure.get_figwidth() > 1.5 * PANEL[0],
            content(figure, "svg"),
        )
    source = f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
    return {"name": plot.name, "caption": plot.caption, "source": source, "wide": wide}


def page(run: Run) -> bytes:
    def blocks(parts: Iterable[object]) -> Iterator[tuple[str, list[object]]]:
        """Neighbouring plots share a row."""
        for kind, alike in itertools.groupby(filter(None, parts), type):
            yield kind.__name__, [_image(p, run) if isinstance(p, Plot) else p for p in alike]

    outline, record = _outline(run), run.record
    facts = {"job": record.hash, "device": record.device, **record.versions}
    settings = flattened(record.settings)
    with styled():
        text = _TEMPLATES.get_template("page.html").render(
            outline=outline,
            answer=answers.answer(run.summary),
            sections=[(each.title, list(blocks(each.parts))) for each in outline.sections],
            summary=run.summary,
            data=Table([each.name, " × ".join(map(str, each.shape))] for each in record.data),
            facts=", ".join(f"{name} {value}" for name, value in facts.items()),
            settings=Table([[k, str(v)] for k, v in settings.items()], summary="All settings"),
        )
    return text.encode(errors="backslashreplace")


def figures(run: Run, format: str) -> dict[str, bytes]:
    """The page's figures by their files' names. One that is kept as pixels stays a PNG."""
    parts = (part for section in _outline(run).sections for part in section.parts)
    files = {}
    with styled():
        for name, _, draw in (part for part in parts if isinstance(part, Plot)):
            kept = isinstance(draw, bytes)
            files[f"{name}.{'png' if kept else format}"] = (
                draw if isinstance(draw, bytes) else content(draw(), format)
            )
    return files


def illustrated(run: Run) -> Run:
    """The run with its pictures and its page, or with a warning if drawing fails."""
    try:
        if run.summary.job == "invariant":
            with styled():
                drawn = {
                    n: content(d(), "png") for n, _, d in invariant.explanations(run) if callable(d)
                }
            run = dataclasses.replace(run, pictures=drawn)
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
