"""Read a log of one model's scores, with the labels that have arrived, for `assess`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raydal import stats
from raydal.assessment.tables import by_class, features_among, find_models
from raydal.data.columns import Column
from raydal.data.frames import features_frame, frame_sheet
from raydal.data.labels import codes, labels_of
from raydal.data.readers import check_options, read_labelled, read_pair, read_sheet
from raydal.data.roles import ROLES, Request, find
from raydal.data.rows import Rows
from raydal.data.sheets import Sheet
from raydal.data.target_labels import TargetLabels, labels_by_row
from raydal.errors import InputError, listed, no_such
from raydal.metrics import Goal, MetricSettings, Scored
from raydal.tasks import Classification

_SUM_WITHIN, _REVERSED_BELOW = 0.02, 0.4


class Log(NamedTuple):
    """The rows of one table or two, one after the other."""

    tables: list[Rows]
    task: Classification
    goal: Goal
    model: str
    score_columns: list[str]
    scores: np.ndarray
    """(rows, classes), as the model gave them."""
    decisions: np.ndarray
    truth: np.ndarray
    """Each row's class number, or −1."""
    given: TargetLabels | None
    """The labels that came in another file, by the rows of the last table."""
    notes: list[str]


def read_log(
    given: Sequence[object],
    names: Sequence[str],
    model: Any,
    late_labels: object,
    settings: MetricSettings,
    request: Request,
    folder: Path,
) -> Log:
    """Read the tables `given`, with the scores in the columns of these `names`, or a `model`'s."""
    if names and model is not None:
        raise InputError("give either the model or the column of its scores, and not both")
    # A file is opened once, for both its typed rows and its scores.
    opened = [_opened(each, request) if model is None else each for each in given]
    request = replace(request, keep=(*request.keep, *names))
    reading = request if model is not None else replace(request, encoding=None, separator=None)
    if len(given) == 1:
        tables = [read_labelled(opened[0], reading, folder)]
    else:
        tables = list(read_pair(opened[0], opened[1], reading, folder))
    check_options(request, tables, given)
    labels = [rows.labels.drop_null().unique() for rows in tables if rows.labels]
    classes, notes = tables[0].classes().sort(), list[str]()
    if model is not None and hasattr(model, "classes_"):
        known = pa.array(map(str, model.classes_), pa.string())
        classes = _joined(classes, known)
    for each in labels[1:]:
        classes = _joined(classes, each)
    task, late = Classification.of(classes), None
    if len(classes) < 2:
        raise InputError(
            f'{tables[0].name} has one class only, "{classes[0]}": it needs two or more'
        )
    truths = [task.encode(rows.labels, len(rows)) for rows in tables]
    if late_labels is not None and (
        found := labels_by_row(late_labels, tables[-1], [*map(str, task.classes)], request)
    ):
        late = TargetLabels(np.array(sorted(found)), [found[row] for row in sorted(found)])
        truths[-1] = truths[-1].copy()
        truths[-1][late.rows] = late.coded(classes)[0].clip(max=len(classes))
    truth = np.hstack(truths)
    goal = settings.goal(
        task.classes, np.bincount(truths[0][truths[0] >= 0], minlength=len(classes))
    )

    if model is not None:
        columns = list[str]()
        models = {
            type(model).__name__: np.vstack(
                [
                    _model_scores(model, *each, classes, request)
                    for each in zip(given, tables, strict=True)
                ]
            )
        }
    else:
        columns, models = _column_scores(opened, tables, names, classes, goal, truths[0], notes)
    choices = {name: _decided(name, scores, truth, goal) for name, scores in models.items()}

    def value(name: str) -> float:
        own, decisions = choices[name]
        return goal.sign * own(Scored.by_labels(models[name], truth, decisions))

    best = max(choices, key=value) if len(choices) > 1 else next(iter(choices))
    if len(choices) > 1:
        notes.append(
            f'"{best}" is assessed, as the best of {listed([*choices])} on the labelled rows'
        )
    goal, decisions = choices[best]
    return Log(tables, task, goal, best, columns, models[best], decisions, truth, late, notes)


def _opened(given: object, request: Request) -> Sheet:
    sheet, table = read_sheet(given, "the log", request)
    return replace(sheet, parts=lambda: [table])


def _joined(classes: pa.Array, others: pa.Array) -> pa.Array:
    """The `classes`, and after them any of the `others` that they lack."""
    lacking = others.filter(codes(others, classes) == len(classes))
    try:
        return pa.concat_arrays([classes, lacking.cast(classes.type)])
    except pa.ArrowException:
        raise InputError(
            f"the classes {listed(lacking.to_pylist())} are not like the labels "
            f"{listed(classes.to_pylist())}"
        ) from None


def _column_scores(
    sheets: Sequence[Any],
    tables: Sequence[Rows],
    names: Sequence[str],
    classes: pa.Array,
    goal: Goal,
    truth: np.ndarray,
    notes: list[str],
) -> tuple[list[str], dict[str, np.ndarray]]:
    """The columns that hold scores, and each model's (rows, classes) scores in all tables."""
    found: list[dict[str, np.ndarray]] = []
    for sheet, rows in zip(sheets, tables, strict=True):
        assert rows.layout
        free = {each.name for each in rows.layout.columns if each.kind not in ROLES}
        columns = {c.name: c for c in sheet.columns(sheet.whole()) if c.name in free}
        if names:
            places = {name: find(name, [*columns]) for name in names}
            for name in (name for name, place in places.items() if place is None):
                raise no_such(f"--score: {rows.name} has no column", name, columns)
            chosen = {name: [*columns.values()][place or 0] for name, place in places.items()}
            found.append(_named_scores(chosen, classes, goal))
        else:
            found.append(find_models(rows.name, columns, classes, []))
            if len(found) == 1:
                for name in features_among(found[0], columns, truth, rows.name, notes):
                    del found[0][name]
        if lacking := [name for name in found[0] if name not in found[-1]]:
            raise InputError(f"{rows.name} lacks the scores of {listed(lacking)}")
    grouped = [name for group in by_class(tables[0].names, classes).values() for name in group]
    return [*names, *found[0], *grouped], {
        name: np.vstack([each[name] for each in found]) for name in found[0]
    }


def _named_scores(
    columns: dict[str, Column], classes: pa.Array, goal: Goal
) -> dict[str, np.ndarray]:
    """Columns that are named for all classes are one model. Any other column is one by itself."""
    for start, group in by_class([*columns], classes).items():
        if len(group) == len(columns):
            return {
                start or "the model": np.column_stack([_numbers(columns[name]) for name in group])
            }
    found = {}
    for name, column in columns.items():
        labels = labels_of(column)
        places = (
            codes(labels, classes)
            if len(labels.unique()) <= len(classes) + 1
            else np.full(1, len(classes))
        )
        if (places < len(classes)).all():
            if (places < 0).any():
                raise column.refusal(
                    int(places.argmin()), "the prediction is missing: fill it in, or remove the row"
                )
            found[name] = np.eye(len(classes))[places]
        elif len(classes) == 2:
            found[name] = _of_two_classes(_numbers(column), goal.positive or 0)
        else:
            raise InputError(
                f"there are {len(classes)} classes, so --score needs the predicted labels, or a "
                f"column for each class, named like p_{classes[0]}"
            )
    return found


def _numbers(column: Column) -> np.ndarray:
    values = column.numbers()
    if not np.isfinite(values).all():
        cell = column.cells[row := int(np.isfinite(values).argmin())].as_py()
        cause = (
            f'"{cell}" is not a score'
            if isinstance(cell, str) and cell.strip()
            else "the score is missing"
        )
        raise column.refusal(row, f"{cause}: correct it, or remove the row")
    return values


def _of_two_classes(scores: np.ndarray, positive: int) -> np.ndarray:
    return np.column_stack([1 - scores, scores] if positive else [scores, 1 - scores])


def _model_scores(
    model: Any, given: object, rows: Rows, classes: pa.Array, request: Request
) -> np.ndarray:
    """A fitted estimator's (rows, classes) scores. It gets a table's features as a data frame."""
    x = given[0] if isinstance(given, tuple) else given
    if isinstance(x, str | os.PathLike) or frame_sheet(rows.name, x, request):
        x = features_frame(
            x if hasattr(x, "columns") else read_sheet(x, rows.name, request),
            rows,
            getattr(model, "feature_names_in_", None),
        )
    methods = [
        name for name in ("predict_proba", "decision_function", "predict") if hasattr(model, name)
    ]
    if not methods:
        raise InputError(
            f"the model {type(model).__name__} has no predict_proba, decision_function or predict"
        )
    try:
        found = np.asarray(getattr(model, methods[0])(x))
    except Exception as error:
        raise InputError(
            f"the model cannot score {rows.name}: {type(error).__name__}: {error}"
        ) from error
    if methods[0] == "predict":
        return np.eye(len(classes) + 1)[codes(pa.array(map(str, found)), classes)][:, :-1]
    own = codes(pa.array(map(str, getattr(model, "classes_", classes.to_pylist()))), classes)
    found = _of_two_classes(found, 1) if found.ndim == 1 else found
    scores = np.full((len(found), len(classes)), min(0.0, found.min()))
    scores[:, own] = found
    return scores


def _decided(
    name: str, scores: np.ndarray, truth: np.ndarray, goal: Goal
) -> tuple[Goal, np.ndarray]:
    """The model's decisions, and the goal with the threshold that gives them."""
    sums_to_one = np.abs(scores.sum(1) - 1).max() <= _SUM_WITHIN
    if goal.name == "log-loss" and not (sums_to_one and scores.min() >= 0):
        raise InputError(f'the log loss needs probabilities, and the scores of "{name}" are none')
    if scores.shape[1] > 2 or goal.positive is None:
        return goal, scores.argmax(1)
    own, threshold = scores[:, goal.positive], goal.threshold
    if stats.auc(own, truth == goal.positive, truth == 1 - goal.positive) < _REVERSED_BELOW:
        raise InputError(
            f'higher scores of "{name}" go with the other class than the positive one: name the '
            "class that they are for with --positive"
        )
    if threshold is None:
        # A margin decides at 0, and a probability at a half. Other scores have no such point.
        threshold = 0.0 if own.min() < 0 < own.max() else 0.5
        if (own.min() >= 0 and own.max() > 1) or own.max() <= 0:
            if goal.name != "auc":
                raise InputError(
                    f'the scores of "{name}" are no probabilities: give the score from which a row '
                    "is positive with --threshold, or pass --metric auc"
                )
            share = (truth == goal.positive).sum() / (truth >= 0).sum()
            threshold = float(np.quantile(own[truth >= 0], 1 - share))
    return replace(goal, threshold=threshold), np.where(
        own >= threshold, goal.positive, 1 - goal.positive
    )
