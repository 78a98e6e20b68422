"""Which task a source's labels set, and whether anything can be learnt from them."""

import numpy as np

from raydal.data.limits import FEWEST_ROWS, MOST_CLASSES
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.tasks.classification import Classification
from raydal.tasks.contract import Task
from raydal.tasks.regression import Regression


def task_of(source: Rows, metric: str = "") -> Task:
    """The task that a source's labels set."""
    if source.has_quantities:
        return Regression.of(np.asarray(source.known_labels()), squared=metric in ("rmse", "r2"))
    return Classification.of(source.classes())


def check_pair(source: Rows, target: Rows) -> None:
    """Refuse too few rows, and source labels from which nothing can be learnt."""
    classes, labelled = source.known_labels().unique(), len(source.known_labels())
    if source.has_quantities and source.images:
        raise InputError(
            "regression needs tables, or vectors that a pretrained model has made of images"
        )
    if len(classes) == 1 and source.has_quantities:
        raise InputError(f"all labels of {source.name} are {classes[0]}: there is nothing to learn")
    if len(classes) == 1:
        raise InputError(f'{source.name} has one class only, "{classes[0]}": it needs two or more')
    for domain, rows, kind in [(source, labelled, "labelled rows"), (target, len(target), "rows")]:
        if rows < FEWEST_ROWS:
            raise InputError(
                f"{domain.name} has too few {kind}: {rows}, and at least {FEWEST_ROWS} are needed"
            )
    if len(classes) > min(labelled / 2, MOST_CLASSES) and not source.has_quantities:
        raise InputError(
            f"{source.name} has {len(classes):,} different labels in {labelled:,} rows: raydal "
            f"takes up to {MOST_CLASSES:,} classes, with two rows or more a class on average. "
            "For numbers, pass --task regression"
        )
