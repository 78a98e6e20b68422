"""The functions that use a finished run: `predict`, `sample` and `report`."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Unpack

import raydal
from raydal.api.options import AnyPath, Data, Device, FileOptions, Flag, Folder, Function, check
from raydal.errors import InputError, listed
from raydal.packages import REPORTS, needs, require
from raydal.user_code import find_function, split_function

_Run = Annotated[object, Flag(str)]
_Out = Annotated[AnyPath | None, Flag(str, required=True)]


@needs()
def predict(
    run: _Run,
    data: Data,
    *,
    out: _Out = None,
    id: str | None = None,
    encoder: Function = None,
    features: str | None = None,
    with_features: bool = False,
    device: Device = "auto",
    **options: Unpack[FileOptions],
) -> "raydal.Prediction":
    """Predict new rows with a finished run, a batch at a time and without Ray.

    Args:
        run: The folder of a run of `adapt` or `invariant`, or of `tune`, whose best trial is used.
            A run of `align` maps the rows into its second space instead. In Python, also the
            result.
        data: Rows like those of the target of `adapt`, or of any domain of `invariant`. In Python,
            one row may be a dict, and several a list of dicts.
        out: The file to write: .csv or .parquet, or .npy for `align`. An existing file is replaced
            only if `predict` wrote it and it has not changed since. In Python, the default is to
            keep the predictions in memory.
        id: The column that identifies each row. By default, the same as in the run's target.
        encoder: The encoder of your own that the run was trained with, as `module:function`. You
            must name it again, because opening a run never imports code.
        features: The folder of the run's sentence model, if it has moved.
        with_features: For a run of `invariant`, also write the learnt features, as the columns
            `z_0`, `z_1` and so on.
        device: Where networks for images, pretrained models and `invariant`'s models run. By
            default a GPU, if there is one.
        options: Those for reading files, as `FileOptions` lists them.

    Returns:
        The number of `rows`, whether they `drifted`, the `warnings`, and the `predictions` unless
        they went to `out`. A run of `adapt` adds their `trust`, any `drifted_columns`, and the
        column `unfamiliar`, for rows that are unlike its target's.

    Examples:
        >>> raydal.predict("run", X_target[:3]).rows
        3
    """
    import numpy as np
    import pyarrow as pa

    from raydal.alignment.mapping import MapJob
    from raydal.api.results import Adaptation, Alignment, Invariance, Prediction, opened
    from raydal.api.running import request
    from raydal.machine import data_folder
    from raydal.models.new_rows import PredictJob
    from raydal.records import notices
    from raydal.runs.export import check_export, export, export_rows
    from raydal.runs.locations import to_write

    check(options, FileOptions)
    result = opened(run)
    asked = request(options, id=id)
    folder = data_folder(options.get("data_dir"))
    privacy = partial(result._run.privacy_with, asked.inputs.paths)
    if isinstance(result, Alignment):
        unusable = {"encoder": encoder, "features": features, "with-features": with_features}
        for name in filter(unusable.get, unusable):
            raise InputError(f"a run of align only maps rows: leave out --{name}")
        mapping, mapped = MapJob(result._run), None
        parts = mapping.batches(data, asked, folder)
        if out is None:
            mapped = np.concatenate([*parts])
        else:
            export_rows(parts, check_export(to_write(out), data, [".npy"]), privacy)
        doubt = f'the verdict on this map is "{result.verdict}". {result.reason.removesuffix(".")}'
        warnings = mapping.notices() + notices(
            {"not-aligned": result.verdict != "aligned" and doubt}
        )
        return Prediction(mapping.rows, warnings, None, mapping.drifted, mapped=mapped)

    if not isinstance(result, Adaptation | Invariance):
        raise InputError("only a run of adapt, invariant or align can predict")
    if with_features and not isinstance(result, Invariance):
        raise InputError("only a run of invariant has features: one of adapt mixes many networks")
    path = None if out is None else check_export(to_write(out), data)
    own, named = split_function(encoder, "encoder")
    job = PredictJob(
        result._run, own or (find_function(named, "encoder") if named else None), device, features
    )
    tables = job.tables(data, asked, folder, with_features)
    if path:
        export(tables, path, privacy)
    kept = None if path else pa.concat_tables(tables)
    found = Prediction(
        rows=job.rows,
        warnings=job.notices(),
        predictions=kept,
        drifted=job.drifted,
        unfamiliar=job.unfamiliar,
        drifted_columns=job.drifted_columns,
        other_domains=job.other_domains,
    )
    if not isinstance(result, Adaptation):
        return found
    found = replace(found, task=result.task)
    if found.drifted:
        return replace(found, trust="doubtful")
    if found.other_domains:
        return replace(found, trust="unknown")
    if (
        result.basis == "labels"
        and result.target_labels
        and result.target_labels.sampling != "not-random"
    ):
        return replace(found, trust="measured", accuracy_interval=result.accuracy_interval)
    return replace(found, trust=result.trust)


@needs("scipy")
def sample(
    run: _Run, target: Data, *, rows: int, out: _Out = None, **options: Unpack[FileOptions]
) -> "raydal.Sample":
    """Draw random target rows for a person to label, in order to measure and improve a run.

    Give the filled-in file to the run's command as its target labels. The run remembers which rows
    were drawn, so a second round draws new ones.

    Args:
        run: The folder of a run of `adapt` or `assess`, or of `tune`, whose best trial is used. In
            Python, also the result.
        target: The run's target table. If the run had only one table, give that one.
        rows: How many rows to draw.
        out: A new .xlsx or .csv file to write the rows to. An .xlsx file offers the classes in a
            drop-down list.
        options: Those for reading files, as `FileOptions` lists them.

    Returns:
        The `rows` to fill in, and the `interval_width` that their labels will buy.

    Examples:
        >>> raydal.sample("run", X_target, rows=50).rows.column_names[:2]
        ['id', 'label']
    """
    import pyarrow.compute as pc

    from raydal.adaptation import labelling
    from raydal.api.results import Adaptation, Assessment, Sample, opened
    from raydal.api.running import request
    from raydal.evaluate.labels import drawn_rows, drawn_weights
    from raydal.evaluate.measured import accuracy_interval
    from raydal.machine import data_folder
    from raydal.runs import folder as folders
    from raydal.runs.files import locked
    from raydal.runs.locations import to_write

    check(options, FileOptions)
    if not isinstance(result := opened(run), Adaptation | Assessment):
        raise InputError("rows to label are drawn for a run of adapt or assess")
    path = None if out is None else labelling.check_path(to_write(out))
    held, folder, asked = result._run, result.folder, request(options)
    with locked(folder) if folder else contextlib.nullcontext():
        if folder and (stored := folders.labelling_tables(folder, held.record).get("sample")):
            held = replace(held, tables={**held.tables, "sample": stored})
        table, order = labelling.draw(
            held, target, rows, asked, data_folder(options.get("data_dir"))
        )
        if path:
            labelling.write_file(table, result.classes, path, held.privacy_with(asked.inputs.paths))
        if folder:
            folders.replace_table(folder, "sample", order)
    result._run = replace(held, tables={**held.tables, "sample": order})
    drawn = len(order) - order["round"].null_count
    copies = result.source_copies if isinstance(result, Adaptation) else 0
    others = len(result.predictions) - copies - drawn or drawn
    weights = drawn_weights(order, drawn_rows(order))
    worth = drawn if weights is None else weights.sum() ** 2 / (weights @ weights)
    low, high = accuracy_interval(result.accuracy_estimate or 0.5, worth, others)
    return Sample(
        rows=table,
        round=pc.max(order["round"]).as_py(),
        drawn=drawn,
        interval_width=high - low if result.classes else None,
        classes=result.classes,
        warnings=labelling.id_notices(table, path) if path else [],
    )


@needs()
def report(
    run: Annotated[AnyPath, Flag(str)],
    *others: Annotated[AnyPath, Flag(str)],
    figures: Folder = None,
    format: Literal["pdf", "svg", "png"] = "pdf",
) -> "raydal.runs.locations.Location | raydal.Comparison":
    """Rebuild a finished run's `report.html`, or compare several runs in one table.

    It never overwrites a page or a figure that raydal did not write, or that has been edited.

    Args:
        run: The run's folder.
        others: Further runs. The table then shows what differs between them, and their main
            figures. Nothing is written.
        figures: A folder in which to save each figure as a separate file.
        format: The format of those files; `pdf` by default.

    Returns:
        The path of the page, or for several runs their `table`.

    Examples:
        >>> raydal.report("run").name
        'report.html'
    """
    if others:
        from raydal.reports.comparison import compared

        if figures is not None:
            raise InputError("--figures is for one run: name only that one")
        return raydal.Comparison(compared({str(r): raydal.load(r)._run for r in (run, *others)}))

    require("report", *REPORTS)
    from raydal.reports import page
    from raydal.reports.figures import FORMATS
    from raydal.runs import folder as folders
    from raydal.runs.files import check_output, output_file
    from raydal.runs.locations import to_read, to_write

    loaded = raydal.load(folder := to_read(run))._run
    if format not in FORMATS:
        raise InputError(f'there is no format "{format}": use {listed(FORMATS)}')
    # The figures come first, since a shared run's own folder may be read-only.
    if figures is not None:
        files = {to_write(figures) / name: x for name, x in page.figures(loaded, format).items()}
        for path in files:
            check_output(path)
        for path, content in files.items():
            with output_file(path, loaded.privacy) as file:
                file.write(content)
    folders.replace_report(folder, page.page(loaded))
    return folder / folders.REPORT
