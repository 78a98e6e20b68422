"""Fit the candidates of a `Refinement` to a few target labels."""

import numpy as np
import scipy.special
import torch

from raydal.arrays import Arrays, prefixed
from raydal.constants import FewLabels
from raydal.fitted.refinement import Inputs, offset_logits
from raydal.learners.forest import Forest
from raydal.learners.logistic import minimised
from raydal.tensors import as_arrays


def fit_candidates(inputs: Inputs, labels: np.ndarray, seed: int) -> Arrays:
    """A refinement's state, without the candidates' weights."""
    state, scores = {}, inputs.scores()
    for name, penalties in FewLabels.PENALTIES.items():
        state[name] = _fit_offsets(scores, inputs.covariates(name), labels, *penalties)
    x, y = torch.tensor(inputs.covariates("forest")), torch.tensor(labels)
    size = FewLabels.TREES, FewLabels.SPLIT_AMONG
    forest = Forest.fit(x, y, torch.ones(len(y)), scores.shape[1], seed, *size)
    return state | prefixed("forest.", as_arrays(forest.state))


def _fit_offsets(
    scores: np.ndarray, x: np.ndarray, labels: np.ndarray, on_slopes: float, on_weights: float
) -> np.ndarray:
    """Logistic regression under a normal prior, whose centre is the predictor as it stands."""
    _, classes, count = scores.shape
    sizes, truth = [count, classes, x.shape[1] * classes], labels[:, None] == np.arange(classes)
    penalties = np.repeat([on_slopes, FewLabels.ON_BIASES, on_weights], sizes)

    def loss(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        logs = scipy.special.log_softmax(offset_logits(offsets.astype(x.dtype), scores, x), 1)
        errors = np.exp(logs) - truth
        parts = np.tensordot(errors, scores), errors.sum(0), (x.T @ errors).ravel()
        value = penalties @ offsets**2 / 2 - logs[truth].sum()
        return value, np.hstack(parts) + penalties * offsets

    return minimised(loss, np.zeros(len(penalties))).astype(np.float32)
