"""Turn the findings of `certify` into the summary fields, tables and pictures of its run.

Each example of a rival map is the mean of a few similar rows, so that a run never shows a single
row's cells or image.
"""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor

from raydal.certification import verdict
from raydal.certification.certificate import column_bound
from raydal.certification.features import Features
from raydal.certification.label_bound import LabelTrials, label_bound
from raydal.certification.mapping import MapUnits
from raydal.certification.rival import Evidence, Rival
from raydal.certification.splits import Split
from raydal.certification.summary import ClassSwap, LabelClassifier, RivalEvidence
from raydal.data.limits import FEWEST_ROWS_A_VALUE
from raydal.nn.devices import as_arrays
from raydal.nn.neighbours import local_means
from raydal.records import Notice, notices

_PICTURED, _PICTURE_ROW_PIXELS = 12, 84
_EXAMPLE_ROWS, _EXAMPLE_COLUMNS, _ROWS_TO_RANK_BY = 6, 5, 1000


def label_figures(found: LabelTrials | None, features: Features, delta: float) -> dict[str, Any]:
    """The summary's fields for the label bound, if there is one."""
    if not found:
        return {}
    bound, confidence = label_bound(found.changes, delta)
    classifier = LabelClassifier(
        dim=features.label_dim,
        accuracy=found.accuracy,
        commonest_share=found.commonest_share,
        confidence=confidence,
        changed=[trial.share for trial in found.changes],
    )
    return {"label_bound": bound, "label_trials": classifier}


def rival_evidence(evidence: Evidence, swaps: list[ClassSwap] | None) -> RivalEvidence:
    moments = evidence.moments
    return RivalEvidence(
        near_accuracy=evidence.near,
        far_accuracy=evidence.far,
        standard_error=evidence.standard_error,
        near_mismatch=moments and moments.near,
        far_mismatch=moments and moments.far,
        swaps=swaps,
    )


def bounds(findings: verdict.Findings) -> dict[str, Any]:
    """The summary's fields for the bounds. Dependent splits give no valid bound."""
    moved = [] if findings.dependent else findings.movements
    return {
        "bound": findings.bound,
        "column_bound": None if findings.dependent else column_bound(findings.errors, findings.dim),
        "projection_bound": 2 * max(m.rms for m in moved) if moved else None,
        "direction_bound": 2 * max(m.worst for m in moved) if moved else None,
    }


def margin_figures(margins: Tensor | None, bound: float) -> dict[str, Any]:
    """The summary's fields that compare the rows' `margins` with the `bound`."""
    if margins is None:
        return {"margin": None, "share_beyond_bound": None, "share_beyond_twice_bound": None}
    return {
        "margin": float(margins.quantile(0.5)),
        "share_beyond_bound": float((margins > bound).double().mean()),
        "share_beyond_twice_bound": float((margins > 2 * bound).double().mean()),
    }


def quantiles(margins: Tensor) -> pa.Table:
    """A table of the percentiles of the margins."""
    levels = torch.arange(101).double() / 100
    return pa.table(
        {"quantile": levels.numpy(), "margin": margins.double().quantile(levels).numpy()}
    )


def trials_table(findings: verdict.Findings, rival: Rival | None) -> pa.Table:
    """A table with a row for each trial. Figures that are missing or infinite are null."""
    columns = {
        "operator_error": [error.operator for error in findings.errors],
        "column_error": [error.column for error in findings.errors],
        "projection_error": [moved.rms for moved in findings.movements],
        "direction_error": [moved.worst for moved in findings.movements],
        "near_accuracy": rival.accuracies[:, 0].tolist() if rival else [],
        "far_accuracy": rival.accuracies[:, 1].tolist() if rival else [],
    }
    count = len(findings.errors)
    figures = {
        name: pa.array(
            [v if math.isfinite(v) else None for v in values or [math.nan] * count], "double"
        )
        for name, values in columns.items()
    }
    return pa.table({"trial": range(count), **figures})


def trial_notices(findings: verdict.Findings, mapping: MapUnits) -> list[Notice]:
    """Warnings about a mapper that failed, and about what the bounds do not cover."""
    failures = [
        Notice(code="mapper-failed", message=f"the mapper raised {error}")
        for error in dict.fromkeys(mapping.errors)
    ]
    messages = {
        "diverged": mapping.diverged
        and f"{mapping.diverged:,} of the mapper's restarts diverged, and are left out: if many "
        "did, lower adversarial.lr",
        "projection-unchecked": not (findings.lossless or findings.whiten_each)
        and "dimensions were dropped by one PCA, which can hide a symmetry of the raw data: "
        "the bounds hold for the kept features only. --whiten each checks for that",
        "projection-failed": findings.bound < 2
        and not all(moved.passes for moved in findings.movements)
        and "the dropped dimensions may hide a symmetry (the projection check failed). The bound, "
        "and the figures derived from it, hold only for the kept dimensions and not for the raw "
        "data. Rely on the verdict",
    }
    return failures + notices(messages)


def rival_weights(rival: Rival, features: Features) -> dict[str, np.ndarray]:
    """The rival map as the arrays of x ↦ offset + (x − mean) · read · write, on flattened rows."""
    parts = {
        "mean": rival.read.mean,
        "read": rival.read.matrix,
        "write": features.kept.colouring().T,
        "offset": features.kept.mean,
    }
    return as_arrays(parts)


def _before_and_after(rival: Rival, features: Features, x: Tensor) -> list[Tensor]:
    """The rows `x` as the kept features reconstruct them, without and with the rival map."""
    kept = features.kept
    reads = kept.whitening(), rival.read
    return [(kept.mean + read(x) @ kept.colouring().T).view_as(x) for read in reads]


def rival_examples(
    rival: Rival, features: Features, split: Split, names: Sequence[str] | None
) -> pa.Table:
    """A few examples before and after the rival map, in the columns that it moves most."""
    x = split.x[:_ROWS_TO_RANK_BY].double()
    before, after = _before_and_after(rival, features, x)
    moved = ((after - before).std(0) / before.std(0)).nan_to_num(0, 0)
    columns = moved.argsort(descending=True, stable=True)[:_EXAMPLE_COLUMNS].tolist()
    before, after = _before_and_after(
        rival, features, local_means(x, _EXAMPLE_ROWS, FEWEST_ROWS_A_VALUE)
    )
    cells = [
        {
            "row": row,
            "column": names[column] if names else str(column),
            "before": float(before[row, column]),
            "after": float(after[row, column]),
        }
        for row in range(len(before))
        for column in columns
    ]
    return pa.Table.from_pylist(cells)


def rival_picture(rival: Rival, features: Features, images: Tensor) -> bytes:
    """A PNG with three rows: example images, their reconstructions, and the rival map's output."""
    images = local_means(images[:_ROWS_TO_RANK_BY].double(), _PICTURED, FEWEST_ROWS_A_VALUE)
    rebuilt = _before_and_after(rival, features, images)
    grid = (torch.stack([images, *rebuilt]) - images.min()) / (images.max() - images.min())
    grid = torch.nn.functional.pad(grid.clamp(0, 1), (1, 1, 1, 1), value=0.5)
    if grid.shape[2] != 3:
        grid = grid.amax(2, keepdim=True).expand(-1, -1, 3, -1, -1)
    pixels = (grid.permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2) * 255).byte()
    image = Image.fromarray(pixels.contiguous().numpy())
    zoom = max(1, _PICTURE_ROW_PIXELS // images.shape[2])
    file = io.BytesIO()
    image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST).save(
        file, "PNG"
    )
    return file.getvalue()
