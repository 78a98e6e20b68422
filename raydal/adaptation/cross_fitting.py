"""Learn from labelled target rows, and predict each of them by models that did not see it."""

from dataclasses import replace
from functools import partial

import numpy as np

from raydal.arrays import Arrays, softmax
from raydal.cluster.runner import Runner
from raydal.evaluate.labels import Labelled
from raydal.models.predictor import REFINEMENTS
from raydal.models.recalibration import Recalibration
from raydal.models.refinement import Inputs, Refinement
from raydal.tasks.contract import Task
from raydal.units import Unit

_Kind = type[Refinement | Recalibration]
_TEMPERING, _PRIOR_OF_UNCHANGED = 0.3, 2
"""Held-out likelihoods are noisy: it takes a lead of 10 nats to get 20 times the weight."""


def cross_fit(
    inputs: Inputs, labelled: Labelled, task: Task, seed: int, runner: Runner
) -> tuple[Refinement | Recalibration, np.ndarray]:
    """The refinement, and the labelled rows' probabilities from models fitted to the other folds.

    `inputs` are those of all target rows that the members predicted.
    """
    own, truth, folds = inputs.take(labelled.places), labelled.truth, labelled.folds()
    kind = REFINEMENTS[task.name]
    calls = [partial(_fit, kind, own, truth, seed)]
    calls += [
        partial(_hold_out, kind, own, truth, folds == fold, seed) for fold in np.unique(folds)
    ]
    units = [Unit("learning from the labels", c, threadable=True, uses_torch=False) for c in calls]
    state, *by_fold = runner.run(units)

    in_fold_order = np.concatenate([each["candidates"] for each in by_fold], 1)
    candidates = in_fold_order[:, folds.argsort(kind="stable").argsort()]
    logs = task.log_likelihoods(candidates, truth)
    # A row's own fold has no say in the weights by which it is predicted.
    weights_by_row = _posterior((logs @ (folds[:, None] != folds)).T).astype(task.dtype)
    held_out = np.einsum("rk,krc->rc", weights_by_row, candidates)
    weights = _posterior(logs.sum(1)).astype(task.dtype)
    return replace(kind.from_state(state), weights=weights), held_out


def _fit(kind: _Kind, inputs: Inputs, truth: np.ndarray, seed: int) -> Arrays:
    return kind.fit(inputs, truth, seed).state()


def _hold_out(
    kind: _Kind, inputs: Inputs, truth: np.ndarray, held: np.ndarray, seed: int
) -> Arrays:
    fitted = kind.fit(inputs.take(~held), truth[~held], seed)
    return {"candidates": fitted.candidates(inputs.take(held))}


def _posterior(log_likelihoods: np.ndarray) -> np.ndarray:
    """The tempered posterior of the candidates: the last axis, with `unchanged` first."""
    prior = np.where(np.arange(log_likelihoods.shape[-1]) == 0, _PRIOR_OF_UNCHANGED, 1)
    return softmax(np.log(prior) + _TEMPERING * log_likelihoods)
