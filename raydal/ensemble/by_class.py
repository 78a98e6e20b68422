"""Each class's share, recall, precision and AUC, from labels or from their probabilities."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.constants import ClassPriors, FewLabels


class Scored(NamedTuple):
    """Predictions beside the truth. Both are (rows, classes)."""

    probabilities: Tensor
    truth: Tensor
    """How much each row counts for each class: one-hot for a label, or else its chances."""

    @classmethod
    def by_labels(cls, probabilities: Tensor, labels: Tensor) -> Self:
        """A label one past the classes counts against every class."""
        classes = probabilities.shape[1]
        return cls(probabilities, F.one_hot(labels, classes + 1).double())

    @classmethod
    def by_chances(cls, probabilities: Tensor, chances: Tensor, accuracy: float) -> Self:
        """With the `chances` flattened until the predictions have this `accuracy`."""
        flat = 1 / chances.shape[1]
        expected = float(chances.gather(1, probabilities.argmax(1, keepdim=True)).mean())
        kept = min(1, max(0, (accuracy - flat) / (expected - flat))) if expected > flat else 1
        return cls(probabilities, F.pad(kept * chances.double() + (1 - kept) * flat, (0, 1)))

    def with_prior(self, prior: "Scored") -> "Scored":
        """These labelled rows, and all of the `prior` worth a few more."""
        few = prior.truth * FewLabels.PRIOR_ROWS / len(prior.truth)
        return Scored(torch.cat([self[0], prior[0]]), torch.cat([self.truth, few]))

    def figures(self) -> dict[str, list[float]]:
        """A list over the classes for each measure. It has NaN where a measure is undefined."""
        classes, weights = self.probabilities.shape[1], self.truth.sum(1)
        predicted, totals = self.probabilities.argmax(1), self.truth.sum(0)[:classes]
        hits = predicted.bincount(self.truth.gather(1, predicted[:, None])[:, 0], classes)
        columns = zip(self.probabilities.T, self.truth.T, strict=False)
        return {
            "share": (totals / weights.sum()).tolist(),
            "recall": (hits / totals).tolist(),
            "precision": (hits / predicted.bincount(weights, classes)).tolist(),
            "auc": [_auc(scores, own, weights - own) for scores, own in columns],
        }


def _auc(scores: Tensor, positive: Tensor, negative: Tensor) -> float:
    """The chance that a row of the class scores above one of another. Ties count half."""
    ranks = scores.unique(return_inverse=True)[1]
    ours, theirs = ranks.bincount(positive), ranks.bincount(negative)
    return float(ours @ (theirs.cumsum(0) - theirs / 2) / (ours.sum() * theirs.sum()))


def balancing_weights(probabilities: Tensor) -> Tensor:
    """The class weights under which the likeliest class gives the best balanced accuracy."""
    shares = probabilities.mean(0)
    return 1 / shares.clamp(min=ClassPriors.RAREST / len(shares))
