"""The tables by which a report compares the models of `adapt` and `assess`."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import torch
from torch import Tensor

from raydal.ensemble.calibration import bins_of
from raydal.ensemble.ensemble import Ensemble
from raydal.ensemble.oracle import Oracle
from raydal.runs.summaries import CALIBRATION_BINS

_MOST_ROWS_COMPARED = 20_000


def comparison_tables(ensembles: Sequence[Ensemble], oracle: Oracle) -> dict[str, pa.Table]:
    models = {name: p for each in ensembles for name, p in each.probabilities().items()}
    calibration = [_calibration(name, p, oracle.labels) for name, p in models.items()]
    return {"calibration": pa.concat_tables(calibration), "disagreement": _disagreement(models)}


def _calibration(model: str, probabilities: Tensor, labels: Tensor) -> pa.Table:
    confidence, predicted = probabilities.double().max(1)
    bins, known = bins_of(confidence, CALIBRATION_BINS), labels >= 0
    rows, labelled = (each.bincount(minlength=CALIBRATION_BINS) for each in (bins, bins[known]))

    def mean(values: Tensor) -> pa.Array:
        sums = bins[known].bincount(values[known].double(), CALIBRATION_BINS)
        return pa.array((sums.double() / labelled).numpy(), mask=(labelled == 0).numpy())

    return pa.table(
        {
            "model": [model] * CALIBRATION_BINS,
            "bin": range(CALIBRATION_BINS),
            "rows": rows.numpy(),
            "oracle_rows": labelled.numpy(),
            "oracle_confidence": mean(confidence),
            "oracle_accuracy": mean(predicted == labels),
        }
    )


def _disagreement(models: Mapping[str, Tensor]) -> pa.Table:
    spaced = (p[:: 1 + (len(p) - 1) // _MOST_ROWS_COMPARED] for p in models.values())
    labels = torch.stack([p.argmax(1) for p in spaced])
    shares = torch.cat([(labels != own).double().mean(1) for own in labels])
    pairs = {"model": [a for a in models for _ in models], "other": [*models] * len(models)}
    return pa.table(pairs | {"share": shares.numpy()})
