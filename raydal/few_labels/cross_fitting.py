"""Learn from the labelled rows, and predict each of them by models that did not see it."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from raydal.constants import FewLabels
from raydal.few_labels.labelled import Labelled
from raydal.fitted.refinement import CANDIDATES, Inputs, Refinement
from raydal.learners.refinement import fit_candidates
from raydal.tensors import Tensors, as_arrays, as_tensors
from raydal.units import Unit

_LEAST_LIKELIHOOD = 1e-3
"""One wrong label must not rule a model out."""


class CrossFitted(NamedTuple):
    refinement: Refinement
    held_out: Tensor
    """(labelled rows, classes), each from models and weights fitted on the other folds."""


def units(inputs: Inputs, labelled: Labelled, seed: int) -> list[Unit[Tensors]]:
    """The unit that fits all labelled rows, and then one that holds out each fold."""
    own, folds = as_tensors(inputs.take(labelled.places.numpy())._asdict()), labelled.folds()
    calls = [partial(_fit, own, labelled.labels, seed)]
    calls += [partial(_hold_out, own, labelled.labels, folds == n, seed) for n in folds.unique()]
    return [Unit("learning from the labels", call, threadable=True) for call in calls]


def _fit(inputs: Tensors, labels: Tensor, seed: int) -> Tensors:
    return as_tensors(fit_candidates(Inputs(**as_arrays(inputs)), labels.numpy(force=True), seed))


def _hold_out(inputs: Tensors, labels: Tensor, fold: Tensor, seed: int) -> Tensors:
    rows, y, held = Inputs(**as_arrays(inputs)), labels.numpy(force=True), fold.numpy(force=True)
    fitted = Refinement(fit_candidates(rows.take(~held), y[~held], seed))
    return as_tensors({"candidates": fitted.candidates(rows.take(held))})


def gathered(results: Sequence[Tensors], labelled: Labelled) -> CrossFitted:
    """From the results of the `units`."""
    (state, *by_fold), folds, labels = results, labelled.folds(), labelled.labels
    in_fold_order = torch.cat([each["candidates"] for each in by_fold], 1)
    candidates = in_fold_order[:, folds.argsort(stable=True).argsort()]
    logs = candidates[:, torch.arange(len(labels)), labels].clamp(min=_LEAST_LIKELIHOOD).log()
    without_own_fold = logs @ (folds[:, None] != folds).float()
    held_out = (_weights(without_own_fold)[:, :, None] * candidates).sum(0)
    weights = _weights(logs.sum(1, keepdim=True))[:, 0]
    return CrossFitted(Refinement(as_arrays(state | {"weights": weights})), held_out)


def _weights(log_likelihoods: Tensor) -> Tensor:
    """The tempered posterior of the candidates, which run along the first axis."""
    prior = torch.ones(len(CANDIDATES), 1)
    prior[CANDIDATES.index("unchanged")] = FewLabels.PRIOR_OF_UNCHANGED
    return (prior.log() + FewLabels.TEMPERING * log_likelihoods).softmax(0)
