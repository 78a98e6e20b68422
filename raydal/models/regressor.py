"""The stored model of a number: a line, trees or both, with the size of each row's error."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from raydal.arrays import RowFunction
from raydal.features.scaling import COMPRESS_FROM
from raydal.model import Model
from raydal.models.trees import SumOfTrees
from raydal.tasks.regression import Regression

Kind = Literal["boosted", "forest", "ridge", "stand-in"]
"""A stand-in learns another model's predictions, by a line and then by trees."""

_SKEWED_FROM = 0.7
"""The skewness from which labels that are never negative are learnt on a logarithmic scale."""
_ROUNDS, _ERROR_ROUNDS, _HUBER_STEPS, _MOST_ERROR_ROWS, _TRIAL_VALUES = 120, 25, 15, 10_000, 500_000
_STRAIGHT_UP_TO = 7.0
"""This compressed value stands for 11 standard deviations."""


def _straightened(x: np.ndarray, up_to: float, compressed_from: float) -> np.ndarray:
    if not up_to:
        return x.astype(float)
    inner = x.astype(float).clip(-up_to, up_to)
    return np.asarray(x - inner + compressed_from * np.sinh(inner / compressed_from))


def ridge(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, penalties: np.ndarray, *, robust: bool = True
) -> np.ndarray:
    """The coefficients of (rows, features) `x`, each with its penalty.

    If `robust`, the loss is Huber's from the median error on, so that no few rows decide.
    """
    import scipy.linalg  # slow to import

    roots, penalties = np.sqrt(weights / weights.mean()), penalties + 1e-6
    weighted = x * roots[:, None]
    factors = scipy.linalg.lu_factor(weighted.T @ weighted + np.diag(penalties))
    found = scipy.linalg.lu_solve(factors, (roots * y) @ weighted)
    # Steps by the clipped errors (Huber 1981, 7.8) need no new factors.
    for _ in range(_HUBER_STEPS if robust else 0):
        errors = y - weighted @ found / roots
        limit = np.median(np.abs(errors))
        slope = (roots * errors.clip(-limit, limit)) @ weighted - penalties * found
        found += 1.5 * scipy.linalg.lu_solve(factors, slope)
    return np.asarray(found)


@dataclass(frozen=True, eq=False)
class Regressor(Model):
    """From (rows, features) to (rows, 2): the prediction, and the relative size of its error."""

    tag = "regressor"

    knee: float
    """If it is positive, the model learns log(1 + label / knee), and otherwise the label."""
    centre: float
    unit: float
    """What it learns is standardised by these two."""
    limits: np.ndarray
    """How far the standardised prediction may go past the labels, which a line soon would."""
    least: float
    linear: np.ndarray
    """(features + 1,), with the bias last."""
    straight_up_to: float
    """The features come with their outliers compressed. The line undoes that, up to this size."""
    compressed_from: float
    trees: SumOfTrees
    log_errors: SumOfTrees

    @classmethod
    def fit(
        cls,
        kind: Kind,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        task: Regression,
        seed: int,
        errors: np.ndarray | None = None,
    ) -> Self:
        """Learn from weighted rows. The errors' sizes are learnt from its own, or from `errors`."""
        skewness = ((y - y.mean()) ** 3).mean() / max(y.std(), 1e-100) ** 3
        skewed = y.min() >= 0 and np.median(y) > 0 and skewness > _SKEWED_FROM and not task.squared
        knee = float(np.median(y[y > 0])) / 3 if skewed else 0.0
        form, few = (knee, _STRAIGHT_UP_TO if kind == "stand-in" else 0.0), slice(_MOST_ERROR_ROWS)
        if kind == "ridge":
            # A line may suit any of these scales, and is quick to try on all.
            some = [each[: max(500, _TRIAL_VALUES // x.shape[1])] for each in (x, y, weights)]

            def error(form: tuple[float, float]) -> float:
                line = cls._located(kind, some[0], some[1], some[2], task, *form, seed)
                return float(np.abs(line(some[0])[:, 0] - some[1]) @ some[2])

            knees = sorted({0.0, knee / 30, knee})
            form = min(itertools.product(knees, (_STRAIGHT_UP_TO, 0.0)), key=error)
        model = cls._located(kind, x, y, weights, task, *form, seed)
        values, slopes = model(x[few]).T
        sizes = (np.abs(values - y[few]) if errors is None else errors[few]) / slopes
        log_errors = SumOfTrees.boosted(
            x[few],
            sizes / (sizes.mean() or 1) + 0.1,
            weights[few],
            _ERROR_ROUNDS,
            objective="poisson",
            learning_rate=0.2,
            num_leaves=6,
            min_data_in_leaf=max(30, len(sizes) // 50),
        )
        return replace(model, log_errors=log_errors)

    @classmethod
    def _located(
        cls,
        kind: Kind,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        task: Regression,
        knee: float,
        straight: float,
        seed: int,
    ) -> Self:
        z = np.log1p(y / knee) if knee else y
        centre = float(np.median(z))
        # Where most labels are 0, it is the others that a model must reach.
        unit = float(np.abs(z - centre).sum() / max(1, (z != centre).sum())) or 1.0
        z, linear, trees = (z - centre) / unit, np.zeros(x.shape[1] + 1), SumOfTrees.none()
        limits = np.array([z.min(), z.max()]) + np.ptp(z) * np.array([-1, 1]) * (
            0.25 if knee else 2
        )
        if kind in ("ridge", "stand-in"):
            rows = np.column_stack([_straightened(x, straight, COMPRESS_FROM), np.ones(len(x))])
            penalties = np.append(np.full(x.shape[1], max(1, x.shape[1] / 3)), 0)
            linear = ridge(rows, z, weights, penalties, robust=not task.squared)
            z = z - rows @ linear
        if kind == "forest":
            trees = SumOfTrees.forest(x, z, weights, seed)
        elif kind != "ridge":
            exact = kind == "stand-in"
            trees = SumOfTrees.boosted(
                x,
                z,
                weights,
                _ROUNDS,
                objective="l2" if task.squared or exact else "huber",
                alpha=0.5,
                learning_rate=0.12,
                num_leaves=31 if exact else max(6, math.isqrt(min(len(x), 30_000)) // 4),
                min_data_in_leaf=2 if exact else int(np.clip(len(x) // 20, 2, 20)),
                feature_fraction=min(1, 100 / x.shape[1]),
                feature_fraction_bynode=0.5 if x.shape[1] > 2 else 1,
                lambda_l2=1,
                max_bin=127,
                seed=seed % 2**31,
            )
        return cls(
            knee,
            centre,
            unit,
            limits,
            task.least,
            linear,
            straight,
            COMPRESS_FROM,
            trees,
            SumOfTrees.none(),
        )

    @classmethod
    def together(cls, models: Sequence[Self]) -> RowFunction:
        """A function to the (models, rows, 2) scores of several models."""
        return lambda x: np.stack([model(x) for model in models])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        rows = _straightened(x, self.straight_up_to, self.compressed_from)
        z = rows @ self.linear[:-1] + self.linear[-1] + self.trees(x)[:, 0]
        values = z.clip(*self.limits) * self.unit + self.centre
        values = (self.knee * np.expm1(values) if self.knee else values).clip(min=self.least)
        # An error on the logarithmic scale is the larger, the larger the prediction is.
        slopes = values + self.knee if self.knee else 1.0
        return np.column_stack([values, self.unit * slopes * np.exp(self.log_errors(x)[:, 0])])
