"""`sample`: the rows that are worth labelling."""

import contextlib
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from raydal.api.options import AnyPath
from raydal.api.results import Adaptation, Tuning, opened
from raydal.data.named import data_folder
from raydal.data.roles import Request
from raydal.errors import InputError
from raydal.records import Label, Notice, notices
from raydal.runs import folder as folders
from raydal.runs import labelling_file
from raydal.runs.files import locked
from raydal.runs.paths import to_write

_KEPT_BY_SPREADSHEETS = r"^(0|[1-9]\d{0,10}|\pL.*)$"


@dataclass(frozen=True)
class Sample:
    """The result of `sample`."""

    rows: pa.Table
    """`id`, an empty `label`, and the rows' own columns."""
    round: int
    drawn: int
    """The rows of this round and of all before it."""
    interval_width: float
    """About that of `accuracy_interval` once they all have labels, at the estimated accuracy."""
    classes: list[Label]
    warnings: list[Notice]

    def _repr_html_(self) -> str:
        from raydal.reports.words.new_rows import drawn

        step = 'Fill in the column "label" of .rows, and pass it to adapt as target_labels.'
        found = drawn(len(self.rows), self.drawn, self.interval_width)._replace(next=step)
        return found.as_html([each.message for each in self.warnings])


def sample(
    run: Adaptation | Tuning | AnyPath,
    target: object,
    *,
    rows: int,
    out: AnyPath | None = None,
    data_dir: AnyPath | None = None,
    encoding: str | None = None,
    separator: str | None = None,
) -> Sample:
    """Draw target rows for a person to label, to give back to `adapt` as `target_labels`.

    The run remembers them, so a further call draws other rows, which add to these.

    Args:
        run: The result of `adapt`, or its folder. A sweep stands for its best run.
        target: The run's target.
        rows: How many to draw.
        out: A new .xlsx or .csv file to write them to. A workbook offers the classes as a list.
        data_dir: Where named data sets are kept.
        encoding: The encoding of a text file.
        separator: The separator of a text file, if it is not found by itself.

    Returns:
        The `rows` to fill in, and the `interval_width` that their labels will buy.

    Examples:
        >>> raydal.sample("run", X_target, rows=50).rows.column_names[:2]
        ['id', 'label']
    """
    result = opened(run)
    if not isinstance(result, Adaptation):
        raise InputError("rows to label are drawn for a run of adapt")
    path = None if out is None else labelling_file.check_path(to_write(out))
    held, folder = result._run, result.folder

    from raydal.ensemble.interval import binomial_interval
    from raydal.jobs.sample import draw

    request = Request(encoding=encoding, separator=separator)
    with locked(folder) if folder else contextlib.nullcontext():
        if folder and (stored := folders.labelling_tables(folder, held.record).get("sample")):
            held = replace(held, tables={**held.tables, "sample": stored})
        table, order = draw(held, target, rows, request, data_folder(data_dir))
        if path:
            privacy = held.privacy_with(request.inputs.paths)
            labelling_file.write(table, result.classes, path, privacy)
        if folder:
            folders.replace_table(folder, "sample", order)
    result._run = replace(held, tables={**held.tables, "sample": order})

    drawn = len(order) - order["round"].null_count
    others = len(result.predictions) - drawn or drawn
    low, high = binomial_interval(result.accuracy_estimate or 0.5, drawn, others)
    kept = pc.match_substring_regex(table["id"].cast(pa.string()), _KEPT_BY_SPREADSHEETS)
    at_risk = path and path.suffix.lower() == ".csv" and not pc.all(kept).as_py()
    warning = "a spreadsheet may rewrite such ids when it opens a CSV: an .xlsx file keeps them"
    found = notices({"ids-as-text": at_risk and warning})
    return Sample(table, pc.max(order["round"]).as_py(), drawn, high - low, result.classes, found)
