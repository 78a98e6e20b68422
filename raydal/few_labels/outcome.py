"""The final predictor's figures, from its own probabilities or from the labelled rows."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from raydal.constants import FewLabels
from raydal.ensemble.by_class import Scored
from raydal.ensemble.interval import Accuracy, prediction_powered
from raydal.ensemble.oracle import Oracle
from raydal.few_labels.labelled import Labelled
from raydal.records import Label
from raydal.runs.summaries import ClassFigures

_MOST_ROWS = 20_000


class Decided(NamedTuple):
    """Each class's chance for some rows, and the weights under which a class is chosen."""

    chances: Tensor
    class_weights: Tensor | float

    @property
    def probabilities(self) -> Tensor:
        """As the predictor gives them."""
        weighted = self.chances * self.class_weights
        return weighted / weighted.sum(1, keepdim=True)

    @property
    def expected(self) -> Tensor:
        """The chance that each row's label is right."""
        return self.chances.gather(1, self.probabilities.argmax(1, keepdim=True))[:, 0]


def measured(target: Decided, held_out: Tensor, labelled: Labelled) -> Accuracy:
    """The accuracy on the rows of the `target` that have no label."""
    own, labels = _counted(target, held_out, labelled)
    unlabelled = torch.ones(len(target.chances), dtype=torch.bool).index_fill(
        0, labelled.places, False
    )
    right = own.probabilities.argmax(1) == labels
    return prediction_powered(
        right, own.expected, target.expected[unlabelled], labelled.independent_rows
    )


def right(target: Decided, chances: Tensor, labelled: Labelled) -> int:
    """How many of the counted rows get their label from these `chances` of the labelled rows."""
    known = torch.nn.functional.pad(chances, (0, target.chances.shape[1] - chances.shape[1]))
    own, labels = _counted(target, known, labelled)
    return int((own.probabilities.argmax(1) == labels).sum())


def _counted(target: Decided, held_out: Tensor, labelled: Labelled) -> tuple[Decided, Tensor]:
    counted = slice(labelled.counted)
    return target._replace(chances=held_out[counted]), labelled.labels[counted]


def estimated(
    target: Decided, accuracy: float | None, fitted: tuple[Tensor, Labelled] | None
) -> Scored | None:
    """What stands for the truth: any labelled rows as they were held out, and the chances."""
    if accuracy is None:
        return None
    few = target._replace(chances=target.chances[:_MOST_ROWS])
    expected = Scored.by_chances(few.probabilities, few.chances, accuracy)
    if not fitted:
        return expected
    own, labels = _counted(target, *fitted)
    return Scored.by_labels(own.probabilities, labels).with_prior(expected)


def class_figures(
    classes: Sequence[Label], truth: Scored | None, oracle: Oracle, probabilities: Tensor
) -> list[ClassFigures]:
    """In the sorted order of the classes. The `oracle` judges these `probabilities`."""
    columns, known = truth.figures() if truth else {}, oracle.labels >= 0
    if known.any():
        checked = Scored.by_labels(probabilities[known], oracle.labels[known]).figures()
        columns |= {f"oracle_{name}": values for name, values in checked.items()}
    return [
        ClassFigures(label=label, **{name: values[n] for name, values in columns.items()})
        for label, n in sorted(zip(classes, range(len(classes)), strict=True))
    ]


def balanced_accuracy(recalls: Sequence[float | None]) -> float:
    """The mean recall of the classes that have rows."""
    known = [recall for recall in recalls if recall is not None]
    return statistics.fmean(known) if known else math.nan


def estimated_balanced_accuracy(
    by_class: Sequence[ClassFigures], labelled: Labelled | None
) -> float:
    """Of three classes or more, those that no labelled row has are taken to be absent."""
    rows = labelled.counted + FewLabels.PRIOR_ROWS if labelled and len(by_class) > 2 else math.inf
    return balanced_accuracy([each.recall for each in by_class if (each.share or 0) * rows >= 1])
