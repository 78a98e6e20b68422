"""The task whose labels are classes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from raydal.arrays import normalised, one_hot, softmax
from raydal.data.labels import codes
from raydal.data.target_labels import TargetLabels
from raydal.records import Label
from raydal.scored import Scored
from raydal.tasks.contract import Task

_LOG_TEMPERATURES, _BISECTIONS = (-3.0, 3.0), 16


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

    def as_far_as_learnt(self, truth: np.ndarray, known: int) -> tuple[np.ndarray, Task]:
        kept = np.union1d(np.arange(known), truth)
        return kept.searchsorted(truth), Classification(tuple(self.classes[n] for n in kept))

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
