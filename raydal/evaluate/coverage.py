"""Conformal prediction: the limit under which rows' intervals or sets hold their labels."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydal.arrays import normalised
from raydal.evaluate.observing import HeldOutRows
from raydal.evaluate.own_domains import Public
from raydal.evaluate.scores import Oracle
from raydal.evaluate.summary import Automation, Basis, Coverage
from raydal.tasks.contract import Task

_ERROR_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
_FEWEST_IN_A_BIN = 20


def _weights(samples: Sequence[HeldOutRows]) -> np.ndarray:
    each = (np.ones(len(s.truth)) if s.weights is None else s.weights for s in samples)
    return np.hstack([*map(normalised, each)])


def limit(task: Task, samples: Sequence[HeldOutRows], level: float) -> float:
    """The nonconformity that a share `level` of new rows stays within. Each sample counts alike.

    The new row counts as one more, with the largest (Vovk et al. 2005).
    """
    scores = np.hstack([task.nonconformity(each.outputs, each.truth) for each in samples])
    weights = _weights(samples)
    level = min(1.0, level * (1 + weights @ weights / weights.sum() ** 2))
    return float(np.quantile(scores, level, weights=weights, method="inverted_cdf"))


def reached(task: Task, rows: HeldOutRows, up_to: float) -> float:
    """The share of the rows whose interval or set holds their label."""
    return float((task.nonconformity(rows.outputs, rows.truth) <= up_to).mean())


class Calibration(NamedTuple):
    """Rows with labels that stand for the target's."""

    samples: Sequence[HeldOutRows]
    basis: Basis | None
    public: Public | None = None
    """Set if the rows are the source's, which the public record distrusts."""

    def limit(self, task: Task, level: float) -> float:
        widening = self.public.widening if self.public else 1.0
        return task.widened_limit(partial(limit, task, self.samples), level, widening)

    def record(self, level: float, predictions: pa.Table, oracle: Oracle | None = None) -> Coverage:
        """The summary of the predictions' intervals or sets."""
        if "set" in predictions.column_names:
            sizes = pc.list_value_length(predictions["set"]).to_numpy()
        else:
            sizes = predictions["high"].to_numpy() - predictions["low"].to_numpy()
        return Coverage(
            level=level,
            basis=self.basis,
            mean_size=sizes.mean(),
            oracle_reached=oracle and _held(predictions, oracle),
        )

    def decided_alone(self, task: Task, outputs: np.ndarray) -> list[Automation]:
        """For some rates of error, which of the target's `outputs` kept to it on these rows."""
        if not (task.has_accuracy and self.basis in ("labels", "own-domains")):
            return []
        confidences = outputs.max(1)
        sure = np.hstack([each.outputs.max(1) for each in self.samples])
        wrong = np.hstack([each.outputs.argmax(1) != each.truth for each in self.samples])
        order, weights = np.argsort(-sure, kind="stable"), _weights(self.samples)
        # One more error keeps a few lucky rows from passing for a low rate.
        errors, rows = ((weights * each)[order].cumsum() + weights.mean() for each in (wrong, 1))
        ends, found = np.append(np.diff(sure[order]) < 0, True), []
        for rate in _ERROR_RATES:
            least = sure[order][ends & (errors <= rate * rows)].min(initial=np.inf)
            share = (confidences >= least).mean()
            found.append(Automation(error=rate, confidence=least if share else None, share=share))
        return found

    def tables(self, task: Task) -> dict[str, pa.Table]:
        """For numbers, `fit.parquet`: the labels' quantiles in bins of like predictions."""
        if task.has_accuracy:
            return {}
        values = np.hstack([task.decide(each.outputs) for each in self.samples])
        truth = np.hstack([each.truth for each in self.samples])
        count = int(np.clip(len(values) // _FEWEST_IN_A_BIN, 1, 20))
        bins = np.array_split(values.argsort(kind="stable"), count)
        quantiles = np.array([np.quantile(truth[rows], [0.05, 0.5, 0.95]) for rows in bins]).T
        columns = dict(zip(("low", "median", "high"), quantiles, strict=True))
        return {"fit": pa.table({"prediction": [values[rows].mean() for rows in bins], **columns})}


def _held(predictions: pa.Table, oracle: Oracle) -> float | None:
    """The share of the target's own labels that lie in their rows' intervals or sets."""
    truth, known = oracle.truth, oracle.task.is_labelled(oracle.truth)
    if "set" in predictions.column_names:
        sets = predictions["set"].combine_chunks()
        rows = pc.list_parent_indices(sets).to_numpy()
        held = np.bincount(rows, oracle.task.encode(sets.flatten(), len(rows)) == truth[rows]) > 0
    else:
        held = (predictions["low"].to_numpy() <= truth) & (truth <= predictions["high"].to_numpy())
    return float(held[known].mean()) if known.any() else None
