"""The checks of a family that its author can run, on a small planted problem."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from raydal.adaptation.preparation import prepare
from raydal.data.rows import make_rows
from raydal.families.coarse import plan_of
from raydal.families.contract import Domain, Family, Group
from raydal.families.settings import AdaptSettings
from raydal.families.training import folds
from raydal.families.user import ArrayFamily, ContractError
from raydal.nn.networks import seeded

_ROWS, _COLUMNS, _CLASSES = 300, 4, 3
_ALIKE_WITHIN = 1e-4
_LEAST_ACCURACY = 0.6
"""Guessing gets a third, and any classifier that learns at all gets nearly every row."""
_FAILURES = {
    "classification": "it fails on separate classes: column k of predict_proba must be class k",
    "regression": "it fails on a plain relation: predict must give the labels in their own units",
}


def violation(
    family: Family, settings: AdaptSettings | None = None, task: str | None = None
) -> str | None:
    """The first way in which the family breaks the contract. Its own errors are raised."""
    try:
        return _wrong_behaviour(family, settings or AdaptSettings(), task or family.tasks[0])
    except ContractError as error:
        return str(error)


def _planted(rng: np.random.Generator, images: bool) -> tuple[np.ndarray, np.ndarray]:
    labels = rng.permutation(np.arange(_ROWS) % _CLASSES)
    x = rng.exponential(size=(_ROWS, _COLUMNS)) + 6 * np.eye(_COLUMNS)[labels]
    return np.kron(x.reshape(-1, 1, 2, 2), np.ones((4, 4))) if images else x, labels


def _wrong_behaviour(family: Family, settings: AdaptSettings, task: str) -> str | None:
    rng, images = np.random.default_rng(0), "tables" not in family.data
    source, target = (make_rows(name, *_planted(rng, images)) for name in ("source", "target"))
    if task == "regression":
        source = replace(source, labels=pa.array(np.asarray(source.labels, float)))
    problem = prepare(source, target, settings).problem
    if isinstance(family, ArrayFamily) and (reason := family.unsuitable(problem)):
        return f"it {reason}"
    plan = plan_of(family, problem, lambda units: [unit.call() for unit in units])
    fold = folds(family.traits(problem, plan.view), problem, plan.view)[0]

    def fitted() -> Group:
        with seeded(0):
            return plan.fit(fold.training_data(), [0])

    def outputs(group: Group, x: np.ndarray, domain: Domain = "target") -> np.ndarray:
        return np.asarray(problem.task.outputs(group.scores(x, domain), np.ones(1))[0])

    group = fitted()
    decisions = problem.task.decide(outputs(group, fold.source[fold.held_out], "source")).round()
    if (decisions == fold.labels[fold.held_out]).mean() < _LEAST_ACCURACY:
        return _FAILURES[task]
    whole = outputs(group, fold.target)
    alone = np.vstack([outputs(group, row[None]) for row in fold.target[:5]])
    if not np.allclose(alone, whole[:5], atol=_ALIKE_WITHIN):
        return "a row's predictions depend on the other rows: learn from the target in fit"
    if not np.allclose(outputs(fitted(), fold.target), whole, atol=_ALIKE_WITHIN):
        return "two fits with one seed differ: draw all random numbers from the seed"
    return None
