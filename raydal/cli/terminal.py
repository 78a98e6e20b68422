"""Lines and tables on standard output. Users' text is never read as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table

from raydal.api.results import AnyResult
from raydal.errors import printable
from raydal.reports.words import columns
from raydal.runs.summaries import Notice

_WIDEST = 100


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = min(console.width, _WIDEST)
    return console


def say(text: str, style: str | None = None, *, gap: bool = True) -> None:
    if text:
        _console().print("\n" * gap + printable(text), style=style)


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


def ending(result: AnyResult) -> None:
    table(*columns.kinds(result))
    # The reason for the trust has been given.
    said = getattr(result, "trust_reason", "")
    notices([each for each in result.warnings if each.message.split("no floor: ")[-1] not in said])
    reused = f", reusing {result.units.reused} units" if result.units.reused else ""
    drawn = all(warning.code != "no-report" for warning in result.warnings)
    where = f"{result.folder}" + ", with report.html" * drawn
    how = " without Ray, which takes longer to start" * result._run.record.skipped_ray
    last_line(f"Done in {result.seconds:.0f} s{how}{reused}. Saved in {where}")
