"""Read a log of one model's scores, with the labels that have arrived, for `assess`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raydal.assessment import scores
from raydal.assessment.scores import Scores
from raydal.assessment.tables import by_class, features_among, find_models
from raydal.data.labels import codes
from raydal.data.readers import check_options, read_labelled, read_pair, read_sheet
from raydal.data.roles import ROLES, Request, find
from raydal.data.rows import Rows
from raydal.data.sheets import Sheet
from raydal.data.target_labels import TargetLabels, labels_by_row
from raydal.errors import InputError, listed, no_such
from raydal.metrics import Goal, MetricSettings
from raydal.scored import Scored
from raydal.tasks.classification import Classification
from raydal.tasks.contract import Task
from raydal.tasks.regression import Regression


class Log(NamedTuple):
    """The rows of one table or two, one after the other."""

    tables: list[Rows]
    task: Task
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
    known: np.ndarray
    """The mask of the rows that have a label."""

    def scored(self, rows: np.ndarray) -> Scored:
        """Some rows that have labels."""
        return self.task.scored(self.scores[rows], self.truth[rows], self.decisions[rows])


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
    task, notes = _task(tables, model), list[str]()
    truths, late = [task.encode(rows.labels, len(rows)) for rows in tables], None
    classes = pa.array(task.classes)
    if late_labels is not None and (
        found := labels_by_row(late_labels, tables[-1], [*map(str, task.classes)], request)
    ):
        late = TargetLabels(np.array(sorted(found)), [found[row] for row in sorted(found)])
        values = task.with_labels(late)[0]
        truths[-1][late.rows] = values.clip(max=len(classes)) if task.classes else values
    truth = np.hstack(truths)
    goal = settings.goal(task.classes, task.priors(truths[0][task.is_labelled(truths[0])]))

    if model is not None:
        each = (
            scores.of_model(model, *own, classes, goal, request)
            for own in zip(given, tables, strict=True)
        )
        values, decisions, thresholds = zip(*each, strict=True)
        joined = Scores(np.vstack(values), np.hstack(decisions), thresholds[0])
        columns, models = list[str](), {type(model).__name__: joined}
    else:
        columns, read = _column_scores(opened, tables, names, classes, truths[0], notes)
        named = settings.positive is not None
        models = {
            name: scores.by_every_class(x, goal)
            if x.ndim == 2
            else scores.by_one_class(name, x, truth, goal, positive_named=named)
            for name, x in read.items()
        }
    logs, known = [], task.is_labelled(truth)
    for name, (x, decided, threshold) in models.items():
        if goal.name == "log-loss" and not scores.are_probabilities(x):
            raise InputError(
                f'the log loss needs probabilities, and the scores of "{name}" are not '
                "probabilities"
            )
        own = replace(goal, threshold=threshold)
        logs.append(Log(tables, task, own, name, columns, x, decided, truth, late, notes, known))
    if len(logs) == 1:
        return logs[0]
    best = max(logs, key=lambda log: goal.sign * log.goal(log.scored(np.flatnonzero(log.known))))
    notes.append(
        f'"{best.model}" is assessed, as the best of {listed([*models])} on the labelled rows'
    )
    return best


def _task(tables: Sequence[Rows], model: Any) -> Task:
    """Classes are in sorted order, and then come any that only the model or the live rows have."""
    if tables[0].has_quantities:
        # The model is the user's own, and may well predict a negative number.
        return replace(Regression.of(np.asarray(tables[0].known_labels())), least=-np.inf)
    classes = tables[0].classes().sort()
    others = [pa.array(map(str, getattr(model, "classes_", ())), pa.string())]
    for each in others + [rows.labels.drop_null().unique() for rows in tables[1:] if rows.labels]:
        classes = _joined(classes, each)
    if len(classes) < 2:
        raise InputError(
            f"{tables[0].name} has labels of {len(classes)} classes: it needs two or more"
        )
    return Classification.of(classes)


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
    truth: np.ndarray,
    notes: list[str],
) -> tuple[list[str], dict[str, np.ndarray]]:
    """The columns that hold scores, and each model's scores in all tables."""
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
            found.append(scores.named_columns(chosen, classes))
        elif not len(classes):
            raise InputError(
                f"the labels of {rows.name} are numbers: name the column of predictions with "
                "--score"
            )
        else:
            found.append(find_models(rows.name, columns, classes, []))
            if len(found) == 1:
                for name in features_among(found[0], columns, truth, rows.name, notes):
                    del found[0][name]
        if lacking := [name for name in found[0] if name not in found[-1]]:
            raise InputError(f"{rows.name} lacks the scores of {listed(lacking)}")
    grouped = [name for group in by_class(tables[0].names, classes).values() for name in group]
    return [*names, *found[0], *grouped], {
        name: np.concatenate([each[name] for each in found]) for name in found[0]
    }
