"""Lines and tables on standard output. Users' text is never read as markup."""

import itertools
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table

from raydal.api.results import AnyResult
from raydal.errors import printable
from raydal.reports.words import columns
from raydal.reports.words.answer import Answer
from raydal.runs.summaries import Notice

_WIDEST = 100
_COLOURS = {"good": "green", "bad": "red", "open": "yellow"}


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = min(console.width, _WIDEST)
    return console


def say(text: str, style: str | None = None, *, gap: bool = True) -> None:
    if text:
        _console().print("\n" * gap + printable(text), style=style)


def opening(answer: Answer) -> None:
    """Lines are left whole, so that a command can be copied."""
    for place, line in enumerate(answer.as_text().splitlines()):
        _console().print(
            line, style=["bold", _COLOURS[answer.tone], *[""] * 3][place], soft_wrap=True
        )


def table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> None:
    columns = (Column(name, overflow="fold") for name in header)
    grid = Table(*columns, box=None, show_header=bool(header), pad_edge=False)
    for row in rows:
        grid.add_row(*map(printable, row))
    if grid.rows:
        _console().line()
        _console().print(Padding.indent(grid, 2))


def notices(found: Sequence[Notice]) -> None:
    """What was made of the data first, then the warnings."""
    for number, note in enumerate(notice for notice in found if notice.code == "data"):
        say(f"Note: {note.message}.", gap=not number)
    for warning in (notice for notice in found if notice.code != "data"):
        say(f"Warning: {warning.message}.", "yellow")


def last_line(text: str) -> None:
    _console().print("\n" + printable(text), style="dim", soft_wrap=True)


def ending(result: AnyResult, said: str = "") -> None:
    """The columns, the warnings but those whose finding is in `said`, and where the run is."""
    table(*columns.kinds(result))
    findings = (each.message.split("no floor: ")[-1].split(". ")[0] for each in result.warnings)
    fresh = (finding.lower() not in said.lower() for finding in findings)
    notices(list(itertools.compress(result.warnings, fresh)))
    reused = f", reusing {result.units.reused} units" if result.units.reused else ""
    drawn = all(warning.code != "no-report" for warning in result.warnings)
    where = f"{result.folder}" + ", with report.html" * drawn
    how = " without Ray" * result._run.record.skipped_ray
    last_line(f"Done in {result.seconds:.0f} s{how}{reused}. Saved in {where}")
