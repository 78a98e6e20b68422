"""A model's scores and decisions, from the columns of its log or from the fitted model itself."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raydal import stats
from raydal.assessment.tables import by_class
from raydal.data.columns import Column
from raydal.data.frames import features_frame, frame_sheet
from raydal.data.labels import codes, labels_of
from raydal.data.readers import read_sheet
from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.errors import InputError, listed
from raydal.metrics import Goal

_SUM_WITHIN, _REVERSED_BELOW = 0.02, 0.4
_PROBABILITIES_FROM, _MOST_CODES, _FEWEST_VALUES = 0.9, 3, 20
"""Scores are probabilities if this share of them lies between 0 and 1. A few distinct values
outside, beside many inside, are codes such as −1 for a failure."""


class Scores(NamedTuple):
    """What one model said of every row."""

    values: np.ndarray
    """(rows, classes), or (rows, 1) predicted numbers."""
    decisions: np.ndarray
    threshold: float | None = None
    """The score from which a row is positive, if that is how the decisions were made."""


def are_probabilities(values: np.ndarray) -> bool:
    return bool(np.abs(values.sum(1) - 1).max() <= _SUM_WITHIN and values.min() >= 0)


def named_columns(columns: Mapping[str, Column], classes: pa.Array) -> dict[str, np.ndarray]:
    """Each model's (rows, classes) scores, or its (rows,) scores for one of two classes.

    Columns that are named for all classes are one model. Any other column is one by itself.
    """
    if not len(classes):
        return {name: _numbers(column)[:, None] for name, column in columns.items()}
    for start, group in by_class([*columns], classes).items():
        if len(group) == len(columns):
            values = np.column_stack([_numbers(columns[name]) for name in group])
            # Two models called m0 and m1 rise together, where two classes' probabilities do not.
            shares = len(group) == 2 and 0 <= values.min() <= values.max() <= 1
            if not (shares and np.cov(values.T)[0, 1] > 0):
                return {start or "the model": values}
    return {name: _one_column(column, classes) for name, column in columns.items()}


def _one_column(column: Column, classes: pa.Array) -> np.ndarray:
    labels = labels_of(column)
    few = len(labels.unique()) <= len(classes) + 1
    if few and ((places := codes(labels, classes)) < len(classes)).all():
        if (places < 0).any():
            cause = "the prediction is missing: fill it in, or remove the row"
            raise column.refusal(int(places.argmin()), cause)
        return np.asarray(np.eye(len(classes))[places])
    if len(classes) > 2:
        raise InputError(
            f"the labels have {len(classes)} classes ({listed(classes.to_pylist())}), so --score "
            f"needs the predicted labels, or a column for each class, named like p_{classes[0]}. "
            "A label that has not arrived must be an empty cell. For numbers, pass --task "
            "regression"
        )
    values = _numbers(column)
    outside = (values < 0) | (values > 1)
    if 0 < len(np.unique(values[outside])) <= _MOST_CODES < _FEWEST_VALUES < len(np.unique(values)):
        row = int(outside.argmax())
        cause = f"{values[row]:g} is not a probability, unlike the other scores"
        raise column.refusal(row, f"{cause}: correct it, or remove the row")
    return values


def _numbers(column: Column) -> np.ndarray:
    values = column.numbers()
    if not np.isfinite(values).all():
        cell = column.cells[row := int(np.isfinite(values).argmin())].as_py()
        written = isinstance(cell, str) and cell.strip()
        cause = f'"{cell}" is not a score' if written else "the score is missing"
        raise column.refusal(row, f"{cause}: correct it, or remove the row")
    return values


def by_every_class(values: np.ndarray, goal: Goal) -> Scores:
    """The highest score decides, unless a threshold does."""
    if goal.of_numbers:
        return Scores(values, values[:, 0])
    if values.shape[1] > 2:
        return Scores(values, values.argmax(1))
    positive, threshold = goal.positive or 0, goal.threshold
    if threshold is None and not are_probabilities(values):
        # Only the difference between two logits ranks the rows.
        return Scores(values - values.mean(1, keepdims=True), values.argmax(1))
    threshold = 0.5 if threshold is None else threshold
    return Scores(
        values, np.where(values[:, positive] >= threshold, positive, 1 - positive), threshold
    )


def by_one_class(
    name: str, own: np.ndarray, truth: np.ndarray, goal: Goal, *, positive_named: bool
) -> Scores:
    """The scores of one of two classes: the positive one, unless the labels show otherwise."""
    number, threshold = goal.positive or 0, goal.threshold
    if stats.auc(own, truth == number, truth == 1 - number) < _REVERSED_BELOW:
        if not positive_named:
            raise InputError(
                f'higher scores of "{name}" go with the other class than the positive one: name '
                "the class that they are for with --positive"
            )
        number = 1 - number
    if threshold is not None:
        pass
    elif ((own >= 0) & (own <= 1)).mean() >= _PROBABILITIES_FROM:
        threshold = 0.5
    elif own.min() < 0 < own.max():
        threshold = 0.0
    elif goal.name in ("auc", "log-loss"):
        threshold = float(np.quantile(own[truth >= 0], (truth[truth >= 0] != number).mean()))
    else:
        raise InputError(
            f'the scores of "{name}" are not probabilities: give the lowest score that counts as '
            "positive with --threshold, or pass --metric auc"
        )
    return Scores(
        np.column_stack([1 - own, own] if number else [own, 1 - own]),
        np.where(own >= threshold, number, 1 - number),
        threshold if number == goal.positive else None,
    )


def of_model(
    model: Any, given: object, rows: Rows, classes: pa.Array, goal: Goal, request: Request
) -> Scores:
    """A fitted estimator's scores. It gets a table's features as a data frame."""
    x = given[0] if isinstance(given, tuple) else given
    if isinstance(x, str | os.PathLike) or frame_sheet(rows.name, x, request):
        table = x if hasattr(x, "columns") else read_sheet(x, rows.name, request)
        x = features_frame(table, rows, getattr(model, "feature_names_in_", None))

    def called(*methods: str) -> np.ndarray | None:
        """The result of the first of these methods that the model has."""
        try:
            found = (np.asarray(getattr(model, m)(x)) for m in methods if hasattr(model, m))
            return next(found, None)
        except Exception as error:
            raise InputError(
                f"the model cannot score {rows.name}: {type(error).__name__}: {error}"
            ) from error

    def numbered(labels: Any) -> np.ndarray:
        places = codes(pa.array(map(str, labels), pa.string()), classes)
        if (unknown := places == len(classes)).any():
            raise InputError(
                f'the model predicts "{labels[unknown.argmax()]}", which is none of the labels '
                f"{listed(classes.to_pylist())}"
            )
        return places

    predicted = called("predict")
    if goal.of_numbers:
        if predicted is None or predicted.size != len(rows) or predicted.dtype.kind not in "fiu":
            raise InputError("the labels are numbers, so the model must predict one for each row")
        if not (finite := np.isfinite(predicted)).all():
            raise InputError(f"{rows.name}, row {finite.argmin()}: the model predicts no number")
        return by_every_class(predicted.astype(float).reshape(-1, 1), goal)
    if (found := called("predict_proba", "decision_function")) is None:
        if predicted is None:
            raise InputError(
                f"the model {type(model).__name__} has no predict_proba, decision_function or "
                "predict"
            )
        return by_every_class(np.eye(len(classes))[numbered(predicted)], goal)
    if found.ndim == 1:
        other = 1 - found if hasattr(model, "predict_proba") else -found
        found = np.column_stack([other, found])
    values = np.full((len(found), len(classes)), min(0.0, found.min()))
    values[:, numbered(getattr(model, "classes_", classes.to_pylist()))] = found
    if predicted is None or goal.threshold is not None:
        return by_every_class(values, goal)
    # The model may have a threshold of its own.
    return Scores(values, numbered(predicted))
