"""A model's outputs beside the truth, as every metric reads them.

The truth may be labels, or what calibrated outputs expect. So one function gives a metric's true
value, its expected value, and any mixture of both.
"""

from typing import NamedTuple, Self

import numpy as np

from raydal import stats
from raydal.arrays import normalised, one_hot


class Confusion(NamedTuple):
    """How the decisions relate to the truth. The arrays run over the classes."""

    accuracy: float
    recall: np.ndarray
    """NaN for a class that the rows do not have."""
    precision: np.ndarray
    """NaN for a class that is never predicted."""
    priors: np.ndarray
    """Each class's share of the rows."""


class Scored(NamedTuple):
    """A model's outputs beside the truth, real or expected."""

    probabilities: np.ndarray
    """(rows, classes). Only the log loss needs more of them than their order."""
    truth: np.ndarray
    """(rows, classes + 1): how much each row counts for each class, and last for any other."""
    decisions: np.ndarray

    @classmethod
    def by_labels(
        cls, probabilities: np.ndarray, labels: np.ndarray, decisions: np.ndarray | None = None
    ) -> Self:
        """Without `decisions`, each row gets its likeliest class."""
        truth = one_hot(labels, probabilities.shape[1] + 1).astype(float)
        return cls(
            probabilities, truth, probabilities.argmax(1) if decisions is None else decisions
        )

    @classmethod
    def by_belief(
        cls, probabilities: np.ndarray, belief: np.ndarray, accuracy: float = 1.0
    ) -> Self:
        """With calibrated probabilities as the truth, flattened to give at most this `accuracy`."""
        flat, decisions = 1 / belief.shape[1], probabilities.argmax(1)
        expected = float(belief[np.arange(len(belief)), decisions].sum()) / max(1, len(belief))
        kept = min(1, max(0, (accuracy - flat) / (expected - flat))) if expected > flat else 1
        truth = kept * belief.astype(float) + (1 - kept) * flat
        return cls(probabilities, np.pad(truth, ((0, 0), (0, 1))), decisions)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(each[rows] for each in self))

    @property
    def calibrated(self) -> np.ndarray:
        """The outputs that the truth stands for, if it is a model's belief."""
        return self.truth[:, :-1]

    def labelled(self, labels: np.ndarray) -> "Scored":
        """The same outputs beside these labels."""
        return Scored.by_labels(self.probabilities, labels, self.decisions)

    def drawn(self, rng: np.random.Generator) -> "Scored":
        """The same outputs beside labels that are drawn from the belief."""
        return self.labelled(
            (normalised(self.truth).cumsum(1) < rng.random((len(self.truth), 1))).sum(1)
        )

    def constants(self, positive: int | None) -> list["Scored"]:
        """The truth beside each constant prediction that may be the best."""
        truth = self.truth.sum(0, keepdims=True)
        priors = normalised(truth)[:, :-1]
        numbers = {int(priors.argmax()), positive or 0, *([0, 1] if priors.size == 2 else [])}
        return [Scored(priors, truth, np.array([each])) for each in numbers]

    def extremes(self, sample: "Scored", positive: int | None) -> list[tuple["Scored", int]]:
        """The worst and the best rows that these could hold, each with its like in a `sample`."""
        # The rarest class is where a sample most easily lacks a row that matters.
        rarest = int(sample.truth.sum(0)[:-1].argmin()) if positive is None else positive
        scores, found = self.probabilities[:, rarest], []
        for row in (scores.argmin(), scores.argmax()):
            nearest = int(np.abs(sample.probabilities[:, rarest] - scores[row]).argmin())
            others = np.where(
                np.arange(self.probabilities.shape[1]) == rarest, -np.inf, self.probabilities[row]
            )
            found += [
                (self.take(np.array([row])).labelled(np.array([n])), nearest)
                for n in (rarest, others.argmax())
            ]
        return found

    def weighted(self, weights: np.ndarray | float) -> "Scored":
        """The rows, each counted by its weight."""
        return self._replace(truth=self.truth * np.reshape(weights, (-1, 1)))

    def joined(self, other: "Scored") -> Self:
        return type(self)(*map(np.concatenate, zip(self, other, strict=True)))

    def without_absent(self) -> "Scored":
        """Of three classes or more, one with less than a row in all is taken to be absent."""
        present = (self.truth.sum(0) >= 1) | (self.probabilities.shape[1] == 2)
        return self._replace(truth=self.truth * present) if present.any() else self

    def confusion(self) -> Confusion:
        classes, weights = self.probabilities.shape[1], self.truth.sum(1)
        predicted, totals = self.decisions, self.truth.sum(0)[:classes]
        hits = np.bincount(predicted, self.truth[np.arange(len(predicted)), predicted], classes)
        with np.errstate(invalid="ignore"):
            return Confusion(
                accuracy=hits.sum() / weights.sum(),
                recall=hits / totals,
                precision=hits / np.bincount(predicted, weights, classes),
                priors=totals / weights.sum(),
            )

    def auc(self, number: int) -> float:
        """The AUC of one class against the rest."""
        own = self.truth[:, number]
        return stats.auc(self.probabilities[:, number], own, self.truth.sum(1) - own)

    def by_class(self) -> dict[str, list[float]]:
        """Each class's share, recall, precision and AUC, with NaN where one is undefined."""
        confusion = self.confusion()
        return {
            "share": confusion.priors.tolist(),
            "recall": confusion.recall.tolist(),
            "precision": confusion.precision.tolist(),
            "auc": [self.auc(number) for number in range(len(confusion.priors))],
        }


class Residuals(Scored):
    """Predicted numbers beside the truth, whose columns are its value, its noise and its weight.

    The noise is 0 for a label. For a model's belief, it is the mean absolute error of a Laplace
    distribution around the value.
    """

    @classmethod
    def of(cls, decisions: np.ndarray, values: np.ndarray, noise: np.ndarray | float = 0.0) -> Self:
        truth = np.column_stack(np.broadcast_arrays(values, noise, 1.0))
        return cls(decisions[:, None], truth, decisions)

    @property
    def calibrated(self) -> np.ndarray:
        return np.column_stack([self.truth[:, :2], self.truth[:, 0] ** 2])

    def labelled(self, labels: np.ndarray) -> "Residuals":
        return Residuals.of(self.decisions, labels)

    def drawn(self, rng: np.random.Generator) -> "Residuals":
        return self.labelled(rng.laplace(*self.truth[:, :2].T))

    def weighted(self, weights: np.ndarray | float) -> "Residuals":
        return self._replace(truth=np.column_stack([self.truth[:, :2], self.truth[:, 2] * weights]))

    def without_absent(self) -> "Residuals":
        return self

    def constants(self, positive: int | None) -> list[Scored]:
        values, _, weights = self.truth.T
        middle = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
        each = (middle, np.average(values, weights=weights))
        return [self._replace(decisions=np.full(len(values), value)) for value in each]

    def extremes(self, sample: Scored, positive: int | None) -> list[tuple[Scored, int]]:
        """An error has no limit. Twice the largest that was seen stands for the worst."""
        errors = sample.truth[:, 0] - sample.decisions
        worst = sample.take(np.array([np.abs(errors).argmax()]))
        return [
            (worst.labelled(worst.decisions + k * errors[np.abs(errors).argmax()]), 0)
            for k in (0, 2)
        ]

    def mean_error(self, power: int) -> float:
        """The mean of the absolute or of the squared error."""
        values, noise, weights = self.truth.T
        squares = (self.decisions - values) ** 2 + power * noise**2
        return float(np.average(squares ** (power / 2), weights=weights))
