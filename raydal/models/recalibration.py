"""Correct predicted numbers by target labels: their offset first, and more as labels allow."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from raydal.model import Model
from raydal.models.refinement import Inputs
from raydal.models.regressor import ridge
from raydal.models.trees import SumOfTrees

_FIXED = 1e9
_PENALTIES = {"offset": (_FIXED, _FIXED), "slope": (1.0, _FIXED), "linear": (1.0, 1.0)}
"""The ridge penalties of the slope and of the columns, whose total variance is about 1."""


@dataclass(frozen=True, eq=False)
class Recalibration(Model):
    """A weighted mean of the `CANDIDATES`, each of which adds something to the predictions."""

    tag = "recalibration"
    CANDIDATES: ClassVar = ("unchanged", *_PENALTIES, "forest")

    centre: float
    unit: float
    """The predictions are standardised by these two."""
    coefficients: np.ndarray
    """(linear candidates, covariates)."""
    forest: SumOfTrees
    """It is fitted to what the candidate `slope` leaves."""
    weights: np.ndarray

    @classmethod
    def fit(cls, inputs: Inputs, labels: np.ndarray, seed: int) -> Self:
        """Fit all candidates. Their weights are equal until cross-validation has chosen them."""
        values, ones = inputs.probabilities[:, 0], np.ones(len(labels))
        centre, unit = float(values.mean()), float(values.std() or labels.std() or 1.0)
        x, errors = _covariates(inputs, centre, unit), (labels - values) / unit
        # Each target domain has an offset of its own, and these are the first covariates.
        offsets, columns = inputs.by_family.shape[1], inputs.features.shape[1]
        coefficients = np.stack(
            [
                ridge(x, errors, ones, np.r_[0, [3.0] * offsets, slope, [column] * columns])
                for slope, column in _PENALTIES.values()
            ]
        )
        forest = SumOfTrees.forest(x.astype(np.float32), errors - x @ coefficients[1], ones, seed)
        return cls(
            centre,
            unit,
            coefficients,
            forest,
            np.full(len(cls.CANDIDATES), 1 / len(cls.CANDIDATES)),
        )

    def candidates(self, inputs: Inputs) -> np.ndarray:
        """(candidates, rows, 3) outputs. Each keeps the models' expected error and disagreement."""
        values, errors, squares = inputs.probabilities.T
        x = _covariates(inputs, self.centre, self.unit)
        changes = self.coefficients @ x.T
        changes = np.vstack(
            [0 * values, changes, changes[1] + self.forest(x.astype(np.float32))[:, 0]]
        )
        moved = values + self.unit * changes
        return np.stack(np.broadcast_arrays(moved, errors, squares - values**2 + moved**2), -1)

    def __call__(self, x: Inputs) -> np.ndarray:
        return np.tensordot(self.weights / self.weights.sum(dtype=float), self.candidates(x), 1)


def _covariates(inputs: Inputs, centre: float, unit: float) -> np.ndarray:
    values, present = inputs.probabilities[:, 0], inputs.by_family[:, :, 1] > 0
    return np.column_stack(
        [np.ones(len(values)), present, (values - centre) / unit, inputs.features]
    )
