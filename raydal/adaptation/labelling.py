"""Draw the next rows to label from a finished run, and write the file that a person fills in."""

import codecs
import datetime
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raydal.adaptation.summary import AdaptSummary
from raydal.data.columns import Column, category_keys
from raydal.data.domains import domains_of
from raydal.data.identifiers import row_ids
from raydal.data.readers import batches, check_options, read_sheet
from raydal.data.roles import Request, find
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.models.new_rows import like_the_run, predictor_of
from raydal.records import Notice, notices
from raydal.runs.export import without_formulas
from raydal.runs.files import check_replaceable, output_file
from raydal.runs.folder import Run
from raydal.runs.locations import Location
from raydal.runs.privacy import Privacy

_ROWS_A_BATCH = 1 << 14
_ROUNDING, _ALIKE_FROM = 1e-3, 0.8
_EXACT_BELOW = 1e15
_KEPT_BY_SPREADSHEETS = r"^(0|[1-9]\d{0,10}|\pL.*)$"


class Round(NamedTuple):
    """Some newly drawn rows."""

    rows: pa.Table
    """What a person fills in."""
    order: pa.Table
    """`sample.parquet`, with this round."""


def draw(run: Run, target: object, count: int, request: Request, folder: Path) -> Round:
    """Draw `count` rows that no earlier round has, with their cells from the `target`."""
    if (order := run.tables.get("sample")) is None:
        raise InputError(
            "the run holds no order to draw rows in: run its adapt command again, or assess with "
            "--score"
        )
    rounds = order["round"].fill_null(0).to_numpy().copy()
    free = np.flatnonzero((rounds == 0) & ~order["labelled"].to_numpy())
    if not 1 <= count <= len(free):
        left = f"from 1 to {len(free):,} are" if len(free) else "none is"
        copies = run.summary.source_copies if isinstance(run.summary, AdaptSummary) else 0
        why = f", since {copies:,} are copies of the source's rows" if copies else ""
        raise InputError(f"rows cannot be {count:,}: {left} left to draw{why}")
    rounds[free[:count]] = rounds.max() + 1
    rows, known = order["row"].to_numpy()[free[:count]], run.tables["predictions"]["id"]
    if run.predictor:
        ids = row_ids(known, len(known)).take(rows)
        shown = _cells(run, target, rows, request, folder)
    else:
        ids = order["id"].take(free[:count])
        shown = _cells_of_log(run, target, rows, ids, request)
    columns = {"id": ids, "label": pa.nulls(count, pa.string())}
    for name, cells in shown.items():
        columns[name if find(name, ["id", "label"]) is None else f"{name} (the target's)"] = cells
    return Round(
        pa.table(columns), order.set_column(1, "round", pa.array(rounds, mask=rounds == 0))
    )


def _cells(
    run: Run, target: object, rows: np.ndarray, request: Request, folder: Path
) -> dict[str, pa.Array]:
    """The rows as the target has them, without the labels that are kept for evaluation."""
    assert run.predictor
    known = run.tables["predictions"]["id"]
    like = like_the_run(run.predictor, request, _ROWS_A_BATCH)
    check, done, numbers = _check_of(run), 0, dict[int, np.ndarray]()
    places, read = list[np.ndarray](), 0
    for whole in batches(target, "the target", like, folder):
        check_options(request, [whole], [target])
        own = _target_rows(run, whole)
        places.append(read + own)
        part, read = whole if len(own) == len(whole) else whole.take(own), read + len(whole)
        ours = known[done : done + len(part)]
        inside = rows[(rows >= done) & (rows < done + len(ours))]
        same_ids = part.ids is None or part.ids.to_pylist() == ours.to_pylist()
        if not (same_ids and check(part, inside, done)):
            raise InputError(
                f"{part.name} is not the run's target, or has its rows in another order"
            )
        numbers |= {row: part.x[row - done] for row in inside}
        done += len(part)
    if done != len(known):
        raise InputError(f"{part.name} has {done:,} rows, and the run's target had {len(known):,}")
    if part.images:
        return {}
    if not part.layout or part.layout.sparse:
        columns = np.stack([numbers[row] for row in rows]).T
        return {
            name: pa.array(x, from_pandas=True) for name, x in zip(part.names, columns, strict=True)
        }
    sheet, table = read_sheet(
        target[0] if isinstance(target, tuple) else target, "the target", like
    )
    hidden = [
        each.name for each in (*run.summary.columns, *part.layout.columns) if each.kind == "label"
    ]
    if row_ids(known, done).equals(known.combine_chunks()):
        hidden += filter(None, [part.layout.role("id")])
    shown = (
        c
        for c in sheet.columns(table.take(np.hstack(places)[rows]))
        if c.name in part.names or find(c.name, [*{*hidden}]) is None
    )
    numeric = {each.name for each in part.layout.columns if each.kind == "number"}
    return {column.name: _shown(column, column.name in numeric) for column in shown}


def _cells_of_log(
    run: Run, log: object, rows: np.ndarray, ids: pa.ChunkedArray, request: Request
) -> dict[str, pa.Array]:
    """The rows as the log of `assess` has them, without their ids and labels."""
    sheet, table = read_sheet(log, "the log", request)
    kinds = {each.name: each.kind for each in run.summary.columns}
    columns = sheet.columns(table.take(rows)) if len(table) >= run.record.data[-1].shape[0] else []
    own = [
        c.names(as_text=True).cast(pa.string()).to_pylist()
        for c in columns
        if kinds.get(c.name) == "id"
    ]
    wanted = ids.cast(pa.string()).to_pylist()
    if not columns or any(
        a != b and not b.startswith("row ")
        for each in own
        for a, b in zip(each, wanted, strict=True)
    ):
        raise InputError(f"{sheet.name} is not the run's log, or has its rows in another order")
    shown = (each for each in columns if kinds.get(each.name) not in ("id", "label"))
    return {each.name: _shown(each, kinds.get(each.name) == "number") for each in shown}


def _target_rows(run: Run, rows: Rows) -> np.ndarray:
    """The numbers of the rows that are of the run's targets. One table may hold the source too."""
    if not (run.predictor and (domains := run.predictor.domains) and rows.has_domains):
        return np.arange(len(rows))
    targets = [each.name for each in domains.known if each.target]
    keys = {*category_keys(pa.array(targets)).to_pylist()}
    mask = np.zeros(len(rows), bool)
    for name, own, _ in domains_of(rows):
        mask[own] = category_keys(pa.array([name]))[0].as_py() in keys
    return np.flatnonzero(mask)


def _check_of(run: Run) -> Callable[[Rows, np.ndarray, int], bool]:
    """Whether some rows, in a batch that starts at a row, get the run's own predictions.

    That is not asked of a run that needs a pretrained model or a user's encoder.
    """
    record, known = run.predictor, run.tables["predictions"]
    name = "confidence" if "confidence" in known.column_names else "prediction"
    assert record
    if record.reading.embedder or any(part.network == "own" for part in record.parts):
        return lambda part, rows, start: True
    predictor = predictor_of(run)

    def check(part: Rows, rows: np.ndarray, start: int) -> bool:
        if part.files or not len(rows):
            return True
        found = predictor.table(predictor.predict(part.take(rows - start)), rows)[name]
        return bool(
            np.isclose(found, known[name].take(rows), _ROUNDING, _ROUNDING).mean() > _ALIKE_FROM
        )

    return check


def _shown(column: Column, numeric: bool) -> pa.Array:
    """The cells for a person: a list as text, and the text of plain numbers as numbers."""
    if not column.is_flat:
        return pa.array(map(str, column.cells.to_pylist()))
    if not (numeric and column.is_string):
        return column.cells
    worded = pc.match_substring_regex(column.texts, r"[^-+−\d.,\seE]").true_count
    values = column.numbers()
    exact = not (worded or len(column.unread(values)) or (np.abs(values) >= _EXACT_BELOW).any())
    return pa.array(values, from_pandas=True) if exact else column.cells


_MOST_XLSX_COLUMNS, _EXACT_DIGITS = 16_384, 15


def id_notices(table: pa.Table, path: Location) -> list[Notice]:
    """A warning if a spreadsheet would change the ids of rows that were written to this path."""
    kept = pc.match_substring_regex(table["id"].cast(pa.string()), _KEPT_BY_SPREADSHEETS)
    at_risk = path.suffix.lower() == ".csv" and not pc.all(kept).as_py()
    warning = "a spreadsheet may rewrite such ids when it opens a CSV: an .xlsx file keeps them"
    return notices({"ids-as-text": at_risk and warning})


def check_path(path: Location) -> Location:
    """Refuse a file of another kind, or one that exists."""
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f'the rows to label go to a .csv or .xlsx file, not to "{path}"')
    check_replaceable(path, written=())
    return path


def write_file(
    table: pa.Table, classes: Sequence[object], path: Location, privacy: Privacy
) -> None:
    """Write the rows with no receipt: someone may have the file open, so nothing may replace it."""
    with output_file(path, privacy, receipt=False) as file:
        if path.suffix.lower() == ".csv":
            file.write(_csv(table))
        else:
            _write_workbook(table, classes, file)


def _csv(table: pa.Table) -> bytes:
    names = without_formulas(pa.table({"names": table.column_names}))["names"].to_pylist()
    pyarrow.csv.write_csv(
        without_formulas(table).rename_columns(names), sink := pa.BufferOutputStream()
    )
    content = bytes(sink.getvalue())
    # Without the mark, Excel reads the bytes in the system's own encoding.
    return content if content.isascii() else codecs.BOM_UTF8 + content


def _write_workbook(table: pa.Table, classes: Sequence[object], file: BinaryIO) -> None:
    """Each cell of the column `label` offers the `classes`, which a hidden sheet lists."""
    import openpyxl  # slow to import
    from openpyxl.worksheet.datavalidation import DataValidation

    book = openpyxl.Workbook()
    page, listing = book.active, book.create_sheet("classes")
    page.title, page.freeze_panes, listing.sheet_state = "to label", "C2", "hidden"
    shown = [column.to_pylist() for column in table.columns[:_MOST_XLSX_COLUMNS]]
    for row, values in enumerate([table.column_names[: len(shown)], *zip(*shown, strict=True)], 1):
        for column, value in enumerate(values, 1):
            _fill(page.cell(row, column), value)
    if not classes:
        book.remove(listing)
        book.save(file)
        return
    for row, label in enumerate(classes, 1):
        _fill(listing.cell(row, 1), label)
    # A cell that is formatted as text keeps 007, 1.10 and 3-4 as they are typed.
    if any(cell.data_type == "s" for cell in listing["A"]):
        for cell in page["B"]:
            cell.number_format = "@"
    choice = DataValidation(
        type="list", formula1=f"classes!$A$1:$A${len(classes)}", allow_blank=True
    )
    choice.showErrorMessage, choice.errorStyle = True, "warning"
    choice.errorTitle, choice.error = "Not a known class", "Keep it only if it is a new class."
    choice.add(f"B2:B{len(table) + 1}")
    page.add_data_validation(choice)
    book.save(file)


def _fill(cell: Any, value: object) -> None:
    """Write a number or a date that a spreadsheet can hold as it is, and all else as text."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    timed = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    exact = isinstance(value, int) and abs(value) < 10**_EXACT_DIGITS
    if exact or (timed and not getattr(value, "tzinfo", None)) or isinstance(value, float | None):
        cell.value = value
    else:
        cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", str(value))
        cell.data_type, cell.number_format = "s", "@"
