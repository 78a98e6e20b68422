"""Scores of a model's probabilities beside WOMP, and the `Oracle` that may use target labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import scipy.special

from raydal import stats
from raydal.data.labels import named_if_common
from raydal.data.rows import Rows
from raydal.evaluate.label_checks import selection_bias
from raydal.evaluate.summary import CALIBRATION_BINS
from raydal.metrics import Goal
from raydal.records import Notice, notices
from raydal.scored import Scored
from raydal.tasks.contract import Task

_MOST_ROWS_COMPARED = 20_000


def entropy(probabilities: np.ndarray) -> float:
    """The mean entropy of the rows, in nats."""
    return float(scipy.special.entr(probabilities.astype(float)).sum(-1).mean())


def infomax(probabilities: np.ndarray) -> float:
    """The entropy of the mean probabilities, less the mean entropy."""
    return entropy(probabilities.mean(0, dtype=float)) - entropy(probabilities)


@dataclass(frozen=True)
class Oracle:
    """The target's own labels. They only evaluate, and reach a summary by no other way."""

    task: Task
    truth: np.ndarray
    """For all of the target's rows. Those that were learnt from count as unlabelled."""
    sample: np.ndarray
    """The numbers of the rows that the members predicted."""
    unlearnt: np.ndarray
    """The mask of the rows that were not learnt from."""
    groups: np.ndarray | None = None
    warning: str | None = None
    """What is wrong with the labels, if anything."""

    @classmethod
    def of(
        cls,
        target: Rows,
        task: Task,
        sample: np.ndarray | None = None,
        learnt: np.ndarray | None = None,
    ) -> Self:
        """`sample` and `learnt` are row numbers: by default all rows, and none."""
        rows, truth, warning = np.arange(len(target)), task.encode(target.labels, len(target)), None
        if task.classes and (unknown := truth == len(task.classes)).any():
            assert target.labels is not None
            outcome = "and count as errors. If it is a misspelling, correct it"
            if not (task.is_labelled(truth) & ~unknown).any():
                outcome = "so there is no true accuracy: spell the labels as the source does"
                truth = task.encode(None, len(target))
            names = named_if_common(target.labels.filter(unknown))
            lacked = f"{unknown.sum():,} target rows have a label that the source lacks{names}"
            warning = f"{lacked}, {outcome}"
        unlearnt = ~np.isin(rows, () if learnt is None else learnt)
        return cls(
            task=task,
            truth=np.where(unlearnt, truth, task.encode(None, len(target))),
            sample=rows if sample is None else sample,
            unlearnt=unlearnt,
            groups=None if target.groups is None else target.independent_units(),
            warning=warning,
        )

    def _labelled(self, outputs: np.ndarray, *, sampled: bool) -> tuple[np.ndarray, np.ndarray]:
        truth = self.truth[self.sample] if sampled else self.truth
        known = self.task.is_labelled(truth)
        return outputs[known], truth[known]

    def accuracy(self, outputs: np.ndarray, *, sampled: bool = True) -> float | None:
        """The accuracy of outputs for the `sample`, or else for all rows."""
        outputs, truth = self._labelled(outputs, sampled=sampled)
        losses = self.task.loss(self.task.decide(outputs), truth)
        return float((1 - losses).mean()) if len(truth) else None

    def calibration_error(self, outputs: np.ndarray, *, sampled: bool = True) -> float | None:
        """The expected calibration error: the mean gap between confidence and accuracy by bin."""
        rows, confidence, right = _calibration_sums(*self._labelled(outputs, sampled=sampled))
        return float(np.abs(confidence - right).sum() / rows.sum()) if rows.any() else None

    def scored(self, outputs: np.ndarray) -> Scored | None:
        """The outputs for all rows beside their labels, if any row has one."""
        return self.task.scored(*self._labelled(outputs, sampled=False)) if self.rows else None

    def metric(self, goal: Goal, outputs: np.ndarray) -> float | None:
        """A metric of outputs for the `sample`."""
        outputs, truth = self._labelled(outputs, sampled=True)
        return goal(self.task.scored(outputs, truth)) if len(truth) else None

    @property
    def rows(self) -> int:
        """How many rows have a label."""
        return int(self.task.is_labelled(self.truth).sum())

    def interval(self, outputs: np.ndarray) -> tuple[float, float] | None:
        """The interval of the accuracy on all rows, if only some of them have labels."""
        accuracy = self.accuracy(outputs, sampled=False)
        if accuracy is None or self.rows == self.unlearnt.sum():
            return None
        groups = np.arange(len(self.truth)) if self.groups is None else self.groups
        return stats.interval(
            accuracy, stats.effective_rows(groups[self.task.is_labelled(self.truth)])
        )

    def notices(self, outputs: np.ndarray) -> list[Notice]:
        """Any doubt of the labels, or of their being on a random part of all rows."""
        labelled = np.flatnonzero(self.task.is_labelled(self.truth[self.unlearnt]))
        partly = 0 < self.rows < self.unlearnt.sum()
        doubt = partly and selection_bias(labelled, self.task.coarsened(outputs[self.unlearnt]))
        message = doubt and (
            f"the target rows that have labels are not a random sample: {doubt}. So the true "
            "(oracle) accuracy and its interval do not hold for the other rows: label randomly "
            "chosen rows instead"
        )
        return notices({"oracle-unknown-labels": self.warning, "oracle-not-random": message})

    def calibration_table(self, models: Mapping[str, np.ndarray]) -> pa.Table:
        """`calibration.parquet`, from each model's outputs for the `sample`."""

        def table(name: str, outputs: np.ndarray) -> pa.Table:
            rows, confidence, right = _calibration_sums(*self._labelled(outputs, sampled=True))
            return pa.table(
                {
                    "model": [name] * CALIBRATION_BINS,
                    "bin": range(CALIBRATION_BINS),
                    "rows": np.bincount(_confidence_bins(outputs), minlength=CALIBRATION_BINS),
                    "oracle_rows": rows,
                    "oracle_confidence": pa.array(confidence / rows.clip(min=1), mask=rows == 0),
                    "oracle_accuracy": pa.array(right / rows.clip(min=1), mask=rows == 0),
                }
            )

        return pa.concat_tables(table(name, outputs) for name, outputs in models.items())


def _confidence_bins(probabilities: np.ndarray) -> np.ndarray:
    """Each row's bin of confidence, among equal bins that include their upper edges."""
    bins = np.ceil(probabilities.max(1).astype(float) * CALIBRATION_BINS).astype(int) - 1
    return np.asarray(bins.clip(0, CALIBRATION_BINS - 1))


def _calibration_sums(probabilities: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """For each bin of confidence: its rows, their summed confidence, and the right ones."""
    bins = _confidence_bins(probabilities)
    summed = None, probabilities.max(1), probabilities.argmax(1) == labels
    return [np.bincount(bins, each, CALIBRATION_BINS) for each in summed]


def disagreement_table(models: Mapping[str, np.ndarray], task: Task) -> pa.Table:
    """`disagreement.parquet`: the mean loss between each two models' decisions."""
    spaced = (each[:: 1 + (len(each) - 1) // _MOST_ROWS_COMPARED] for each in models.values())
    decisions = np.stack([task.decide(each) for each in spaced])
    shares = np.hstack([task.loss(decisions, own).mean(1) for own in decisions])
    pairs = {"model": [a for a in models for _ in models], "other": [*models] * len(models)}
    return pa.table(pairs | {"share": shares})
