"""The checks of a family that its author can run, on a small planted problem."""

import numpy as np

from raydal.adaptation.preparation import prepare
from raydal.arrays import softmax
from raydal.data.rows import make_rows
from raydal.families.contract import Family, Group
from raydal.families.settings import AdaptSettings
from raydal.families.training import folds
from raydal.families.user import ContractError
from raydal.nn.networks import seeded

_ROWS, _COLUMNS, _CLASSES = 300, 4, 3
_ALIKE_WITHIN = 1e-4
_LEAST_ACCURACY = 0.6
"""Guessing gets a third, and any classifier that learns at all gets nearly every row."""


def violation(family: Family, settings: AdaptSettings | None = None) -> str | None:
    """The first way in which the family breaks the contract. Its own errors are raised."""
    try:
        return _wrong_behaviour(family, settings or AdaptSettings())
    except ContractError as error:
        return str(error)


def _planted(rng: np.random.Generator, images: bool) -> tuple[np.ndarray, np.ndarray]:
    labels = rng.permutation(np.arange(_ROWS) % _CLASSES)
    x = rng.exponential(size=(_ROWS, _COLUMNS)) + 6 * np.eye(_COLUMNS)[labels]
    return np.kron(x.reshape(-1, 1, 2, 2), np.ones((4, 4))) if images else x, labels


def _wrong_behaviour(family: Family, settings: AdaptSettings) -> str | None:
    rng, images = np.random.default_rng(0), "tables" not in family.data
    source, target = (make_rows(name, *_planted(rng, images)) for name in ("source", "target"))
    problem = prepare(source, target, settings).problem
    plan = family.plan(problem, lambda units: [unit.call() for unit in units])
    fold = folds(family.traits(problem, plan.view), problem, plan.view)[0]

    def fitted() -> Group:
        with seeded(0):
            return plan.fit(fold.training_data(), [0])

    def probabilities(group: Group, x: np.ndarray) -> np.ndarray:
        return softmax(group.scores(x, "target")[0])

    group = fitted()
    decisions = group.scores(fold.source[fold.held_out], "source")[0].argmax(1)
    if (decisions == fold.labels[fold.held_out]).mean() < _LEAST_ACCURACY:
        return "it fails on separate classes: column k of predict_proba must be class k"
    whole = probabilities(group, fold.target)
    alone = np.vstack([probabilities(group, row[None]) for row in fold.target[:5]])
    if not np.allclose(alone, whole[:5], atol=_ALIKE_WITHIN):
        return "a row's probabilities depend on the other rows: learn from the target in fit"
    if not np.allclose(probabilities(fitted(), fold.target), whole, atol=_ALIKE_WITHIN):
        return "two fits with one seed differ: draw all random numbers from the seed"
    return None
