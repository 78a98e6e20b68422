"""`predict`: a finished run's labels for new rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa

from raydal.align.mapping import MapJob
from raydal.api import options as shared
from raydal.api.options import AnyPath, Columns, Options
from raydal.api.results import Adaptation, Alignment, Invariance, Prediction, Tuning, opened
from raydal.data.named import data_folder
from raydal.data.roles import Request
from raydal.errors import InputError
from raydal.jobs.predict import PredictJob
from raydal.jobs.user_code import find_function, split_function
from raydal.records import notices
from raydal.runs.export import check_export, export, export_rows
from raydal.runs.paths import to_write
from raydal.runs.privacy import Privacy

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder


def predict(
    run: Adaptation | Invariance | Alignment | Tuning | AnyPath,
    data: object,
    *,
    out: AnyPath | None = None,
    id: str | None = None,
    encoder: "str | MakeEncoder | None" = None,
    with_features: bool = False,
    mark_unfamiliar: bool = False,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    data_dir: AnyPath | None = None,
    categorical: Columns | None = None,
    keep: Columns | None = None,
    drop: Columns | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    features: str | None = None,
) -> Prediction:
    """Predict new rows of a run's domains, a batch at a time and without Ray.

    Args:
        run: The result of `adapt` or `invariant`, or its folder. A sweep stands for its best run.
            That of `align` maps the rows into its second space.
        data: Rows like those of the target of `adapt`, or of any domain of `invariant`. One
            row may be a dict, and several a list of dicts.
        out: A .csv or .parquet file to stream the predictions to, in place of keeping them.
            For `align`, an .npy file. One that exists is replaced only if `predict` wrote it, and
            it has not changed since.
        id: The column of row names. By default, that of the target's table.
        encoder: The run's own `encoder`, if it had one. A run never imports code by itself.
        with_features: Add the features of `invariant`, as the columns z_0, z_1 and so on.
        mark_unfamiliar: Add the column `unfamiliar`, for rows unlike the target's of `adapt`.
        device: Where networks for images, pretrained models and `invariant`'s models run. By
            default a GPU, if there is one.
        data_dir: Where named data sets are kept.
        categorical: Columns that the run took for categories. The run's types hold.
        keep: Columns that the run learnt from.
        drop: Columns that the run did not learn from.
        encoding: The encoding of a text file.
        separator: The separator of a text file, if it is not found by itself.
        features: The folder of the run's sentence model, if it is not where it was.

    Returns:
        The number of `rows`, whether they `drifted`, the `warnings`, and the `predictions` unless
        they went to `out`.

    Examples:
        >>> raydal.predict("run", X_target[:3]).rows
        3
    """
    result = opened(run)
    columns = Options(id=id, categorical=categorical, keep=keep, drop=drop)
    request = shared.request(columns | Options(encoding=encoding, separator=separator))
    privacy = partial(result._run.privacy_with, request.inputs.paths)
    if isinstance(result, Alignment):
        flags = {
            "encoder": encoder,
            "features": features,
            "with-features": with_features,
            "mark-unfamiliar": mark_unfamiliar,
        }
        for name in filter(flags.get, flags):
            raise InputError(f"a run of align only maps rows: leave out --{name}")
        return _mapped(result, data, out, request, data_folder(data_dir), privacy)
    if not isinstance(result, Adaptation | Invariance):
        raise InputError("only a run of adapt, invariant or align can predict")
    if with_features and not isinstance(result, Invariance):
        raise InputError("only a run of invariant has features: one of adapt mixes many networks")
    path = None if out is None else check_export(to_write(out), data)
    own, named = split_function(encoder, "encoder")
    own = own or (find_function(named, "encoder") if named else None)
    job = PredictJob(result._run, own, device, features)
    tables = job.tables(data, request, data_folder(data_dir), with_features, mark_unfamiliar)
    if path:
        export(tables, path, privacy)
    kept = None if path else pa.concat_tables(tables)
    found = Prediction(job.rows, job.notices(), kept, job.drifted, job.unfamiliar)
    if isinstance(result, Adaptation):
        return replace(found, trust=_trust(result), accuracy_interval=result.accuracy_interval)
    return found


def _trust(result: Adaptation) -> str:
    if not result.target_labels:
        return result.trust
    return "unknown" if result.target_labels.sampling == "not-random" else "measured"


def _mapped(
    result: Alignment,
    data: object,
    out: AnyPath | None,
    request: Request,
    folder: Path,
    privacy: Callable[[], Privacy],
) -> Prediction:
    job, mapped = MapJob(result._run), None
    parts = job.batches(data, request, folder)
    if out is None:
        mapped = np.concatenate([*parts])
    else:
        export_rows(parts, check_export(to_write(out), data, [".npy"]), privacy)
    doubt = f'the verdict on this map is "{result.verdict}". {result.reason.removesuffix(".")}'
    warnings = job.notices() + notices({"not-aligned": result.verdict != "aligned" and doubt})
    return Prediction(job.rows, warnings, None, job.drifted, mapped=mapped)
