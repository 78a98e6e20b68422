"""`Task`: what kind of label is predicted, with its loss, decision and calibration."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from raydal.arrays import TINY, normalised, one_hot, softmax
from raydal.data.labels import codes
from raydal.data.limits import FEWEST_ROWS, MOST_CLASSES
from raydal.data.rows import Rows, deciles
from raydal.data.target_labels import TargetLabels
from raydal.errors import InputError
from raydal.metrics import Residuals, Scored
from raydal.records import Label

_LOG_TEMPERATURES, _BISECTIONS = (-3.0, 3.0), 16


class Task(ABC):
    """All that the pipeline needs to know about labels.

    A model gives raw *scores* for each row. Calibration turns them into *outputs*, and the
    *decision* is the label that is predicted from those. The *truth* is the labels as numbers.
    Rows are the second-last axis of scores and outputs, so any axes of members may come first.
    """

    name: ClassVar[str]
    classes: tuple[Label, ...]
    """Empty if the labels are numbers."""
    dtype: ClassVar[type[np.floating]] = np.float32
    """That of the outputs, and of the weights that mix them."""
    usual_coverage: ClassVar[float | None] = None
    """The level of the rows' intervals or sets where none is asked for. None if they get none."""

    @property
    @abstractmethod
    def coarse(self) -> "Classification":
        """The task of predicting a label's stratum, by which methods for classes serve any task."""

    @abstractmethod
    def strata(self, truth: np.ndarray) -> np.ndarray:
        """Each row's class in the `coarse` task, or −1 if it has no label."""

    @abstractmethod
    def coarsened(self, outputs: np.ndarray) -> np.ndarray:
        """The (rows, strata) probabilities that (rows, ...) outputs imply."""

    def priors(self, truth: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Each stratum's share of the weighted rows."""
        return normalised(np.bincount(self.strata(truth), weights, len(self.coarse.classes)))

    @abstractmethod
    def narrowed(self, truth: np.ndarray) -> "Task":
        """The task as far as some training rows show it, so that no other row bears on a model."""

    @abstractmethod
    def widened(self, outputs: np.ndarray) -> np.ndarray:
        """The outputs of a `narrowed` task as this one's."""

    @abstractmethod
    def with_labels(self, labels: TargetLabels) -> tuple[np.ndarray, "Task"]:
        """The truth of some target labels, and the task with any class that only they have."""

    @abstractmethod
    def believed(self, outputs: np.ndarray, calibrated: np.ndarray | None = None) -> Scored:
        """The outputs beside the truth that they, or else the `calibrated` ones, expect."""

    @abstractmethod
    def scored(
        self, outputs: np.ndarray, truth: np.ndarray, decisions: np.ndarray | None = None
    ) -> Scored:
        """The outputs beside their labels."""

    @abstractmethod
    def shown(self, calibrated: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The outputs to show for a user's model with these scores. Its numbers stay its own."""

    @abstractmethod
    def widened_limit(
        self, limit: Callable[[float], float], level: float, widening: float
    ) -> float:
        """The `limit` of a level on the source, for a target that is distrusted by this factor."""

    @abstractmethod
    def relative_skill(self, skill: float, best: float) -> float:
        """How good a model is beside the best one, from 0.1 to 1, given the `skill` of both."""

    @abstractmethod
    def steady_loss(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Each row's loss in a form with little noise, by which candidates are compared too."""

    @abstractmethod
    def log_likelihoods(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """(models, rows), up to a constant. No single row may rule a model out."""

    @abstractmethod
    def nonconformity(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """For each row, the least `limit` under which its `regions` hold its label."""

    @abstractmethod
    def regions(self, outputs: np.ndarray, limit: float) -> dict[str, pa.Array]:
        """The predictions' columns for the labels whose nonconformity is within the `limit`."""

    @abstractmethod
    def encode(self, labels: pa.Array | None, rows: int) -> np.ndarray:
        """The (rows,) truth of a column of labels, which may be absent or have missing values."""

    @abstractmethod
    def is_labelled(self, truth: np.ndarray) -> np.ndarray:
        """Which rows of an encoded column have a label."""

    @abstractmethod
    def calibrate(self, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The temperature that suits each member's scores on weighted, held-out rows."""

    @abstractmethod
    def outputs(self, scores: np.ndarray, temperature: np.ndarray) -> np.ndarray:
        """The outputs of (members, rows, ...) scores at each member's temperature."""

    @abstractmethod
    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """The decision for each row."""

    @abstractmethod
    def loss(self, decisions: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Each row's loss. WOMP needs it to be a metric, and uses it between two models too."""

    @abstractmethod
    def expected_loss(self, decisions: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Each row's loss if the truth is distributed as these calibrated `outputs` say."""

    @abstractmethod
    def skill(self, outputs: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
        """By how many nats a row one model's log loss is below that of the best constant."""

    @abstractmethod
    def table(
        self, outputs: np.ndarray, ids: pa.Array | np.ndarray, decisions: np.ndarray | None = None
    ) -> pa.Table:
        """The predictions as a user gets them."""


@dataclass(frozen=True)
class Classification(Task):
    """Labels are classes, scores are logits, outputs are probabilities, and the loss is 0–1."""

    name = "classification"
    classes: tuple[Label, ...]
    """In the order of the outputs. That is the order in which the source first has them, so that
    renaming a class changes no result."""

    @classmethod
    def of(cls, classes: pa.Array) -> Self:
        return cls(tuple(classes.to_pylist()))

    @property
    def sorted_numbers(self) -> np.ndarray:
        """The classes' numbers, in the sorted order of their labels."""
        return np.array(sorted(range(len(self.classes)), key=self.classes.__getitem__))

    def encode(self, labels: pa.Array | None, rows: int) -> np.ndarray:
        """Class numbers: −1 for no label, and one past the classes for any other label."""
        return np.full(rows, -1) if labels is None else codes(labels, pa.array(self.classes))

    def is_labelled(self, truth: np.ndarray) -> np.ndarray:
        return truth >= 0

    @property
    def coarse(self) -> "Classification":
        return self

    def strata(self, truth: np.ndarray) -> np.ndarray:
        return truth

    def coarsened(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def narrowed(self, truth: np.ndarray) -> "Classification":
        return Classification(self.classes[: max(2, truth.max() + 1)])

    def widened(self, outputs: np.ndarray) -> np.ndarray:
        return np.pad(
            outputs, [*[(0, 0)] * (outputs.ndim - 1), (0, len(self.classes) - outputs.shape[-1])]
        )

    def with_labels(self, labels: TargetLabels) -> tuple[np.ndarray, "Classification"]:
        truth, classes = labels.coded(pa.array(self.classes))
        return truth, Classification.of(classes)

    def believed(self, outputs: np.ndarray, calibrated: np.ndarray | None = None) -> Scored:
        return Scored.by_belief(outputs, outputs if calibrated is None else calibrated)

    def scored(
        self, outputs: np.ndarray, truth: np.ndarray, decisions: np.ndarray | None = None
    ) -> Scored:
        return Scored.by_labels(outputs, truth, decisions)

    def shown(self, calibrated: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return calibrated

    def widened_limit(
        self, limit: Callable[[float], float], level: float, widening: float
    ) -> float:
        return limit(1 - (1 - level) / widening)

    def relative_skill(self, skill: float, best: float) -> float:
        return max(0.1, skill / max(1e-9, best))

    def steady_loss(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Half the Brier score, which runs from 0 to 1."""
        return np.asarray(np.square(outputs - one_hot(truth, outputs.shape[1])).sum(1) / 2)

    def log_likelihoods(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(outputs[:, np.arange(len(truth)), truth].clip(min=1e-3)))

    def nonconformity(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """As in Sadinle et al. (2019), but a set always holds the likeliest class."""
        own = (outputs * one_hot(truth, outputs.shape[1])).sum(1)
        return np.where(outputs.argmax(1) == truth, 0.0, 1 - own)

    def regions(self, outputs: np.ndarray, limit: float) -> dict[str, pa.Array]:
        held = (1 - outputs <= limit) | one_hot(outputs.argmax(1), outputs.shape[1]).astype(bool)
        order = np.argsort(-outputs, 1, kind="stable")
        members = pa.array(self.classes).take(order[np.take_along_axis(held, order, 1)])
        return {"set": pa.ListArray.from_arrays(np.append(0, held.sum(1).cumsum()), members)}

    def calibrate(self, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
        # One row's worth of doubt (Platt 1999) keeps a flawless model's temperature from 0.
        classes, doubt = len(self.classes), 1 / len(truth)
        smoothed = one_hot(truth, classes) * (1 - doubt) + doubt / classes
        return fit_temperature(scores, smoothed, weights)

    def outputs(self, scores: np.ndarray, temperature: np.ndarray) -> np.ndarray:
        return softmax(scores / temperature[:, None, None])

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs.argmax(-1))

    def loss(self, decisions: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.asarray(decisions != truth, float)

    def expected_loss(self, decisions: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        # Target labels can add a class, to which the source's models give no probability.
        known = decisions < outputs.shape[1]
        chosen = outputs[np.arange(len(outputs)), np.where(known, decisions, 0)]
        return 1 - np.where(known, chosen, 0).astype(float)

    def skill(self, outputs: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
        of_truth = outputs[np.arange(len(truth)), truth].astype(float).clip(min=1e-12)
        of_priors = self.priors(truth, weights)[truth].clip(min=1e-12)
        return float(np.average(np.log(of_truth / of_priors), weights=weights))

    def table(
        self, outputs: np.ndarray, ids: pa.Array | np.ndarray, decisions: np.ndarray | None = None
    ) -> pa.Table:
        """Each row's id, label, that label's probability, and the classes' in sorted order."""
        decisions = self.decide(outputs) if decisions is None else decisions
        by_class = np.ascontiguousarray(outputs.T)
        return pa.table(
            {
                "id": ids,
                "label": pa.array(self.classes).take(decisions),
                "confidence": outputs[np.arange(len(outputs)), decisions],
                **{f"p_{self.classes[n]}": by_class[n] for n in self.sorted_numbers},
            }
        )


@dataclass(frozen=True)
class Regression(Task):
    """Labels are numbers, and the loss is the absolute error, which obeys the triangle inequality.

    A row's scores are a prediction and a relative size of its error. Its outputs are the
    prediction, its expected absolute error, and the prediction's square. In a weighted mean of
    several models' outputs, the last shows how far they disagree.
    """

    name = "regression"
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


def task_of(source: Rows, metric: str = "") -> Task:
    """The task that a source's labels set."""
    if source.has_quantities:
        return Regression.of(np.asarray(source.known_labels()), squared=metric in ("rmse", "r2"))
    return Classification.of(source.classes())


def check_pair(source: Rows, target: Rows) -> None:
    """Refuse too few rows, and source labels from which nothing can be learnt."""
    classes, labelled = source.known_labels().unique(), len(source.known_labels())
    if source.has_quantities and source.images:
        raise InputError(
            "regression needs tables, or vectors that a pretrained model has made of images"
        )
    if len(classes) == 1 and source.has_quantities:
        raise InputError(f"all labels of {source.name} are {classes[0]}: there is nothing to learn")
    if len(classes) == 1:
        raise InputError(f'{source.name} has one class only, "{classes[0]}": it needs two or more')
    for domain, rows, kind in [(source, labelled, "labelled rows"), (target, len(target), "rows")]:
        if rows < FEWEST_ROWS:
            raise InputError(
                f"{domain.name} has too few {kind}: {rows}, where {FEWEST_ROWS} are the fewest"
            )
    if len(classes) > min(labelled / 2, MOST_CLASSES) and not source.has_quantities:
        raise InputError(
            f"{source.name} has {len(classes):,} different labels in {labelled:,} rows: raydal "
            f"takes up to {MOST_CLASSES:,} classes, with two rows or more a class on average. "
            "For numbers, pass --task regression"
        )


def fit_temperature(
    logits: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Temperature scaling (Guo et al. 2017): each member's maximum-likelihood temperature.

    `logits` are (members, rows, classes), `truth` is (rows, classes) probabilities, and the result
    is (members,). The loss is convex in 1 / temperature, so bisection on its slope finds it.
    """
    # NumPy reduces over a short last axis slowly, so the classes go first.
    logits = np.ascontiguousarray(logits.swapaxes(1, 2), float)
    logits = logits - logits.max(1, keepdims=True)
    of_truth = (logits * truth.T).sum(1)
    low, high = (np.full(len(logits), end) for end in _LOG_TEMPERATURES)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        odds = np.exp(logits / np.exp(middle)[:, None, None])
        expected = (odds * logits).sum(1) / odds.sum(1)
        overconfident = np.average(expected - of_truth, 1, weights) > 0
        low, high = np.where(overconfident, middle, low), np.where(overconfident, high, middle)
    return np.exp(middle).astype(np.float32)


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """The probabilities whose logits are divided by the `temperature`."""
    return normalised(probabilities ** (1 / temperature))
