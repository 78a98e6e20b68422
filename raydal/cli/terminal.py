"""A result on standard output: its answer, its main figures, its warnings, and where it is.

Users' text is never read as markup.
"""

import json
from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Column
from rich.table import Table as Grid

from raydal.api.results import Adaptation, AnyResult, Comparison, Demo, Prediction, Sample
from raydal.cluster.runner import PRINTED
from raydal.errors import listed, printable
from raydal.records import Notice
from raydal.reports import comparison, new_rows
from raydal.reports.wording import Answer, Names, Table, column_kinds, report_of
from raydal.runs.locations import Location

Result = AnyResult | Demo | Prediction | Sample
_WIDEST = 100
_COLOURS = {"good": "green", "bad": "red", "open": "yellow"}


def print_json(result: Result) -> None:
    fields: dict[str, object]
    if isinstance(result, Demo):
        names = "adapt", "certify", "certify-mirrored"
        fields = {name: each.summary for name, each in zip(names, result, strict=True)}
    elif isinstance(result, Prediction):
        shown = "rows", "drifted", "drifted_columns", "unfamiliar", "trust", "accuracy_interval"
        fields = {name: getattr(result, name) for name in (*shown, "other_domains", "warnings")}
    elif isinstance(result, Sample):
        fields = vars(result) | {"rows": len(result.rows)}
    else:
        fields = result.summary
    print(json.dumps(fields, indent=2, allow_nan=False, default=Notice.model_dump))


def show(result: Result, inputs: tuple[str, ...], out: str, verbose: bool) -> None:
    """`inputs` are the command's arguments, for the next command, and `out` is its flag."""
    if isinstance(result, Demo):
        _demo(result, verbose)
    elif isinstance(result, Prediction):
        _prediction(result, out)
    elif isinstance(result, Sample):
        _sample(result, out)
    else:
        _job(result, inputs, verbose)


def show_report(result: Location | Comparison) -> None:
    if isinstance(result, Comparison):
        _table(comparison.in_words(result.table))
    else:
        print(printable(result))


def _job(result: AnyResult, inputs: tuple[str, ...], verbose: bool) -> None:
    report, run = report_of(result), result._run
    _opening(answer := report.answer(result, Names(str(result.folder), inputs)))
    for part in (*report.details(result, run, verbose), column_kinds(result)):
        _table(part) if isinstance(part, Table) else _say(part)
    _notices([each for each in result.warnings if verbose or each.code not in answer.covers])
    files = ["predictions.parquet"] if "predictions" in run.tables else []
    files += ["report.html"] if run.report else []
    where = f"{result.folder}, with {' and '.join(files)}" if files else result.folder
    how = " without Ray" if run.record.skipped_ray else ""
    how += ", reusing earlier work" if result.units.reused else ""
    how += f", after losing {listed(run.record.lost_nodes)}" if run.record.lost_nodes else ""
    if result.folder and (printed := result.folder / "units" / PRINTED).is_file():
        _say(f"What was printed in training is in {printed}")
    _last_line(f"Done in {result.seconds:.0f} s{how}. Saved in {where}")


def _sample(result: Sample, out: str) -> None:
    each = " (and again for each earlier file of labels)" if result.round > 1 else ""
    _opening(
        new_rows.drawn(len(result.rows), result.drawn, result.interval_width)._replace(
            next=f'Fill in the column "label" of {out}. Then repeat the run\'s command, adding:',
            command=f"--target-labels {out}{each}",
        )
    )
    _say(f"The classes are {listed(result.classes, 20)}." if result.classes else "")
    _notices(result.warnings)
    _last_line(f"Saved in {out}")


def _prediction(result: Prediction, out: str) -> None:
    if out.lower().endswith(".npy"):
        _opening(new_rows.mapped(result.rows, bool(result.warnings)))
    else:
        _opening(result._answer())
    _notices(result.warnings)
    _last_line(f"Saved in {out}")


def _demo(result: Demo, verbose: bool) -> None:
    from raydal.reports.evaluation import against_unadapted

    stories = (
        "1. A shift that raydal repairs. The source is half of scikit-learn's digits, with labels. "
        "The target is the other half, whose 64 pixel values are mixed by an unknown rotation.",
        "2. Could a different alignment fit just as well, and give wrong labels? certify tests "
        "that on the digits, with slightly deformed copies to make more rows.",
        "3. The same test with every second digit mirrored. Now the mirror image fits just as "
        "well, and certify should detect that.",
    )
    parts: list[AnyResult] = [result.adaptation, result.certificate, result.symmetric]
    for place, (story, part) in enumerate(zip(stories, parts, strict=True)):
        _say(story, "bold", gap=bool(place))
        if verbose:
            _job(part, (), verbose)
            continue
        _opening(report_of(part).answer(part, Names())._replace(next="", command=""))
        if isinstance(part, Adaptation):
            _say(against_unadapted(part), gap=False)
    _say("Next, on your own tables: raydal adapt source.csv target.csv --label COLUMN", "bold")
    assert result.adaptation.folder
    _last_line(f"Each part has a report.html, under {result.adaptation.folder.parent}")


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = min(console.width, _WIDEST)
    return console


def _say(text: str, style: str | None = None, *, gap: bool = True) -> None:
    if text:
        _console().print(f"\n{printable(text)}" if gap else printable(text), style=style)


def _opening(answer: Answer) -> None:
    """Lines are left whole, so that a command can be copied."""
    styles = {0: "bold", 1: _COLOURS[answer.tone]}
    for place, line in enumerate(answer.as_text().splitlines()):
        _console().print(line, style=styles.get(place), soft_wrap=True)


def _table(table: Table) -> None:
    columns = (Column(name, overflow="fold") for name in table.header)
    grid = Grid(*columns, box=None, show_header=bool(table.header), pad_edge=False)
    for row in table.rows:
        grid.add_row(*map(printable, row))
    if grid.rows:
        _console().line()
        _console().print(Padding.indent(grid, 2))


def _notices(notices: Sequence[Notice]) -> None:
    """What was made of the data first, then the warnings."""
    for number, note in enumerate(each for each in notices if each.code == "data"):
        _say(f"Note: {note.message}.", gap=not number)
    for warning in (each for each in notices if each.code != "data"):
        _say(f"Warning: {warning.message}.", "yellow")


def _last_line(text: str) -> None:
    _console().print(f"\n{printable(text)}", style="dim", soft_wrap=True)
