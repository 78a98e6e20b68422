"""`Task`: what kind of label is predicted, with its loss, decision and calibration."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from raydal.arrays import normalised, one_hot, softmax
from raydal.data.labels import codes
from raydal.data.limits import FEWEST_ROWS, MOST_CLASSES
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.records import Label

_LOG_TEMPERATURES, _BISECTIONS = (-3.0, 3.0), 16


class Task(ABC):
    """All that the pipeline needs to know about labels.

    A model gives raw *scores* for each row. Calibration turns them into *outputs*, and the
    *decision* is the label that is predicted from those. The *truth* is the labels as numbers.
    Rows are the second-last axis of scores and outputs, so any axes of members may come first.
    """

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
    def table(self, outputs: np.ndarray, ids: pa.Array | np.ndarray) -> pa.Table:
        """The predictions as a user gets them."""


@dataclass(frozen=True)
class Classification(Task):
    """Labels are classes, scores are logits, outputs are probabilities, and the loss is 0–1."""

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

    def priors(self, truth: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Each class's share of the weighted rows."""
        return normalised(np.bincount(truth, weights, len(self.classes)))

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


def check_pair(source: Rows, target: Rows) -> None:
    """Refuse too few rows, and source labels that are not classes."""
    classes = source.classes()
    labelled = int((source.codes(classes) >= 0).sum())
    if len(classes) == 1:
        raise InputError(f'{source.name} has one class only, "{classes[0]}": it needs two or more')
    for domain, rows, kind in [(source, labelled, "labelled rows"), (target, len(target), "rows")]:
        if rows < FEWEST_ROWS:
            raise InputError(
                f"{domain.name} has too few {kind}: {rows}, where {FEWEST_ROWS} are the fewest"
            )
    if len(classes) > min(labelled / 2, MOST_CLASSES):
        raise InputError(
            f"{source.name} has {len(classes):,} different labels in {labelled:,} rows: raydal "
            f"takes up to {MOST_CLASSES:,} classes, with two rows or more a class on average, "
            "and no continuous label"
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
