"""The task whose labels are numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from raydal.arrays import TINY
from raydal.data.rows import deciles
from raydal.data.target_labels import TargetLabels
from raydal.records import Label
from raydal.scored import Residuals, Scored
from raydal.tasks.classification import Classification
from raydal.tasks.contract import Task


@dataclass(frozen=True)
class Regression(Task):
    """Labels are numbers, and the loss is the absolute error, which obeys the triangle inequality.

    A row's scores are a prediction and a relative size of its error. Its outputs are the
    prediction, its expected absolute error, and the prediction's square. In a weighted mean of
    several models' outputs, the last shows how far they disagree.
    """

    name = "regression"
    has_accuracy = False
    dtype = np.float64
    usual_coverage = 0.9
    edges: tuple[float, ...]
    """Where the strata end: at the source's deciles."""
    least: float = -math.inf
    """No prediction is lower. It is 0 if no label is negative."""
    squared: bool = False
    """Whether the metric squares the errors, so that models are to predict means, not medians."""
    classes: tuple[Label, ...] = ()

    @classmethod
    def of(cls, labels: np.ndarray, *, squared: bool = False) -> Self:
        least = 0.0 if np.nanmin(labels) >= 0 else -math.inf
        return cls(tuple(deciles(labels).tolist()), least, squared)

    @property
    def coarse(self) -> Classification:
        return Classification(tuple(range(len(self.edges) + 1)))

    def strata(self, truth: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(truth), -1, np.searchsorted(self.edges, truth))

    def coarsened(self, outputs: np.ndarray) -> np.ndarray:
        """Under a Laplace distribution around each prediction."""
        z = (np.array(self.edges) - outputs[:, :1]) / self._errors(outputs)[:, None]
        below = 0.5 + np.sign(z) * (1 - np.exp(-np.abs(z))) / 2
        return np.asarray(np.diff(below, prepend=0, append=1), np.float32)

    def narrowed(self, truth: np.ndarray) -> "Regression":
        return Regression.of(truth, squared=self.squared)

    def widened(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def with_labels(self, labels: TargetLabels) -> tuple[np.ndarray, "Regression"]:
        truth = np.array(labels.table()["label"].cast(pa.float64()), float)
        return truth, self if truth.min() >= self.least else replace(self, least=-math.inf)

    def encode(self, labels: pa.Array | None, rows: int) -> np.ndarray:
        """The numbers, with NaN for no label."""
        return (
            np.full(rows, np.nan) if labels is None else np.array(labels.cast(pa.float64()), float)
        )

    def is_labelled(self, truth: np.ndarray) -> np.ndarray:
        return np.asarray(~np.isnan(truth))

    def calibrate(self, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The factor under which the expected errors have the mean of the true ones."""
        return np.asarray(np.abs(scores[..., 0] - truth) @ weights / (scores[..., 1] @ weights))

    def outputs(self, scores: np.ndarray, temperature: np.ndarray) -> np.ndarray:
        values = scores[..., 0].astype(float)
        return np.stack([values, scores[..., 1] * temperature[:, None], values**2], -1)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs[..., 0].clip(min=self.least))

    def loss(self, decisions: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(decisions - truth))

    def _errors(self, outputs: np.ndarray) -> np.ndarray:
        """Each row's expected absolute error, which grows where the models disagree."""
        values, errors, squares = outputs.T
        # The rounding of the squares must not look like disagreement.
        variance = (squares - values**2 - 1e-14 * squares).clip(min=0)
        return np.asarray(
            np.sqrt(errors**2 + 2 / math.pi * variance).clip(min=1e-15 * np.abs(values) + TINY)
        )

    def expected_loss(self, decisions: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.hypot(self._errors(outputs), decisions - outputs[:, 0]))

    def believed(self, outputs: np.ndarray, calibrated: np.ndarray | None = None) -> Residuals:
        calibrated = outputs if calibrated is None else calibrated
        return Residuals.of(self.decide(outputs), self.decide(calibrated), self._errors(calibrated))

    def scored(
        self, outputs: np.ndarray, truth: np.ndarray, decisions: np.ndarray | None = None
    ) -> Scored:
        return Residuals.of(self.decide(outputs), truth)

    def shown(self, calibrated: np.ndarray, scores: np.ndarray) -> np.ndarray:
        values = scores[:, 0]
        return np.column_stack([values, self.expected_loss(values, calibrated), values**2])

    def widened_limit(
        self, limit: Callable[[float], float], level: float, widening: float
    ) -> float:
        return widening * limit(level)

    def skill(self, outputs: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
        """For errors with a Laplace distribution."""
        errors = (
            self.loss(each, truth) @ weights + TINY
            for each in (np.median(truth), self.decide(outputs))
        )
        return float(np.log(next(errors) / next(errors)))

    def relative_skill(self, skill: float, best: float) -> float:
        return max(0.1, math.exp(1.5 * (skill - best)))

    def steady_loss(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return self.loss(self.decide(outputs), truth)

    def log_likelihoods(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """For Student's t with three degrees of freedom, scaled by the best model's errors."""
        errors = self.loss(self.decide(outputs), truth)
        return np.asarray(-4 * np.log1p((errors / (errors.mean(1).min() + TINY)) ** 2 / 3))

    def nonconformity(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """The error over the expected one (Lei et al. 2018)."""
        return np.asarray(self.loss(self.decide(outputs), truth) / self._errors(outputs))

    def regions(self, outputs: np.ndarray, limit: float) -> dict[str, pa.Array]:
        values, margins = self.decide(outputs), limit * self._errors(outputs)
        return {
            "low": pa.array((values - margins).clip(min=self.least)),
            "high": pa.array(values + margins),
        }

    def table(
        self, outputs: np.ndarray, ids: pa.Array | np.ndarray, decisions: np.ndarray | None = None
    ) -> pa.Table:
        return pa.table(
            {"id": ids, "prediction": self.decide(outputs) if decisions is None else decisions}
        )
