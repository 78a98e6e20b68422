"""`Task`: what kind of label is predicted, with its loss, decision and calibration."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa

from raydal.arrays import normalised
from raydal.data.target_labels import TargetLabels
from raydal.records import Label
from raydal.scored import Scored

if TYPE_CHECKING:
    from raydal.tasks.classification import Classification


class Task(ABC):
    """All that the pipeline needs to know about labels.

    A model gives raw *scores* for each row. Calibration turns them into *outputs*, and the
    *decision* is the label that is predicted from those. The *truth* is the labels as numbers.
    Rows are the second-last axis of scores and outputs, so any axes of members may come first.
    """

    name: ClassVar[str]
    classes: tuple[Label, ...]
    """Empty if the labels are numbers."""
    has_accuracy: ClassVar[bool] = True
    """Whether a decision is either right or wrong. Errors can then be counted, which the floor and
    the binomial limits rest on."""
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

    def as_far_as_learnt(self, truth: np.ndarray, known: int) -> tuple[np.ndarray, "Task"]:
        """The same, without any class after the `known` ones whose labels were all set aside."""
        return truth, self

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
