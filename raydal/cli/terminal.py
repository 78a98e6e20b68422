"""Lines and tables on standard output. Users' text is never read as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table

from raydal.api.results import AnyResult
from raydal.constants import GO_BY_INTERVAL
from raydal.errors import printable
from raydal.records import Notice
from raydal.reports.words import columns
from raydal.reports.words.answer import Answer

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


def ending(result: AnyResult, said: str, verbose: bool) -> None:
    """The columns, the warnings that add to what was `said`, and where the run is."""

    def adds(message: str) -> bool:
        finding = message.split("no floor: ")[-1].split(". ")[0]
        return finding.lower() not in said.lower() and not message.endswith(GO_BY_INTERVAL)

    table(*columns.kinds(result))
    notices([each for each in result.warnings if verbose or adds(each.message)])
    files = ["predictions.parquet"] * ("predictions" in result._run.tables)
    files += ["report.html"] * all(warning.code != "no-report" for warning in result.warnings)
    where = f"{result.folder}" + f", with {' and '.join(files)}" * bool(files)
    how = " without Ray" * result._run.record.skipped_ray
    how += ", reusing earlier work" * bool(result.units.reused)
    last_line(f"Done in {result.seconds:.0f} s{how}. Saved in {where}")
