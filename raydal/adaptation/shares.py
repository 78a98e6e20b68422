"""The target's class shares, where a shift in them explains how the two domains differ.

Standardising each domain by itself takes other class shares for a change of units, and then
mislabels the commonest class. But shares and units cannot in general be told apart, so other shares
are accepted only on clear evidence.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize
import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.adaptation.scaling import Scaling, moments

_LEFT_UNEXPLAINED = 0.25
_SEPARATE_CLASSES = 0.9
_ALIKE_WITHIN = 0.01
_AS_SURE_WITHIN = 0.03
_ITERATIONS, _STARTS = 30, 10
_RAREST = 0.02
"""No class falls below this part of its share in the source, so that it can still be predicted."""
_ENERGY_ROWS = 1500


def row_weights(labels: Tensor, shares: Tensor) -> Tensor:
    """Weights under which rows with these `labels` have these class `shares`."""
    return (shares / labels.bincount(minlength=len(shares)))[labels]


def energy_distance(a: Tensor, weights: Tensor, b: Tensor) -> float:
    """Székely's, unbiased, over the mean distance: about 0 for samples of one distribution."""
    a, weights, b = a[:_ENERGY_ROWS], weights[:_ENERGY_ROWS], b[:_ENERGY_ROWS]
    weights = weights / weights.sum()
    between = (weights @ torch.cdist(a, b)).mean()
    within_a = weights @ torch.cdist(a, a) @ weights / (1 - weights @ weights)
    within_b = torch.cdist(b, b).sum() / len(b) / (len(b) - 1)
    return float((2 * between - within_a - within_b) / between)


@dataclass(frozen=True)
class Evidence:
    source: Tensor
    labels: Tensor
    held_out: Tensor
    """(rows, classes): each source row's probabilities from a model that did not train on it."""
    target: Tensor
    scaling: Scaling
    """The source's, in which the models read rows."""
    predict: Callable[[Tensor], Tensor]
    """Those models' mean probabilities."""

    def confusion(self) -> Tensor:
        """(predicted, true) mean probabilities."""
        truth = F.one_hot(self.labels, self.held_out.shape[1]).float()
        return self.held_out.T @ truth / truth.sum(0).clamp(min=1)

    def distance(self, scaled_target: Tensor, shares: Tensor) -> float:
        weights = row_weights(self.labels, shares)
        return energy_distance(self.scaling(self.source), weights, scaled_target)

    def in_units_of(self, shares: Tensor) -> Tensor:
        """The scaled target, given the means and deviations of a source with these shares."""
        own = Scaling.of(self.target)
        mean, deviation = moments(self.source, row_weights(self.labels, shares))
        return self.scaling((self.target - own.mean) / own.deviation * deviation + mean)


def target_shares(evidence: Evidence) -> Tensor:
    """The source's own shares, unless other ones account for the target."""
    counts = evidence.labels.bincount(minlength=evidence.held_out.shape[1])
    usual = counts / counts.sum()
    for explain in (_in_the_same_units, _in_other_units):
        if (shares := explain(evidence, usual)) is not None:
            return F.normalize(shares.maximum(_RAREST * usual), p=1, dim=0)
    return usual


def _in_the_same_units(evidence: Evidence, usual: Tensor) -> Tensor | None:
    """Black-box shift estimation (Lipton et al. 2018), if it closes most of the domains' gap."""
    target = evidence.scaling(evidence.target)
    predicted, confusion = evidence.predict(target).mean(0), evidence.confusion()
    # A heavy last equation makes the shares sum to 1.
    equations = np.vstack([confusion.cpu().numpy(), np.full(len(usual), 100.0)])
    solution, _ = scipy.optimize.nnls(equations, np.append(predicted.cpu().numpy(), 100.0))
    shares = torch.from_numpy(solution / solution.sum()).to(usual)
    before, after = (evidence.distance(target, each) for each in (usual, shares))
    return shares if before > 0 and after < _LEFT_UNEXPLAINED * before else None


def _in_other_units(evidence: Evidence, usual: Tensor) -> Tensor | None:
    """The shares that are predicted when the target is rescaled on the assumption of them.

    Overlapping classes fit almost any shares in some units. So the classes must be separate, and
    the rescaled target must look like the source, to a two-sample test and to the classifier.
    """
    if (evidence.held_out.argmax(1) == evidence.labels).float().mean() < _SEPARATE_CLASSES:
        return None
    evidence = replace(evidence, target=evidence.target[: 2 * _ENERGY_ROWS])
    confusion = evidence.confusion()

    def settled(shares: Tensor) -> Tensor:
        for _ in range(_ITERATIONS):
            predicted = evidence.predict(evidence.in_units_of(shares)).mean(0)
            shares = F.normalize((shares + predicted - confusion @ shares).clamp(min=0), p=1, dim=0)
        return shares

    def distance(shares: Tensor) -> float:
        return evidence.distance(evidence.in_units_of(shares), shares)

    # The loss of a large class moves the units so far that the usual shares are no start.
    largest = usual.topk(min(len(usual), _STARTS)).indices
    without = [F.normalize(usual.index_fill(0, k, 0), p=1, dim=0) for k in largest]
    shares = min(map(settled, [usual, min(without, key=distance)]), key=distance)
    expected = row_weights(evidence.labels, shares) @ evidence.held_out.amax(1)
    sure = evidence.predict(evidence.in_units_of(shares)).amax(1).mean()
    return (
        shares if sure > expected - _AS_SURE_WITHIN and distance(shares) < _ALIKE_WITHIN else None
    )
