"""The target's class priors, where a shift in them explains how the two domains differ.

Standardising each domain by itself mistakes other class priors for a change of units, and then
mislabels the commonest class. But priors and units cannot in general be told apart, so other
priors are accepted only on clear evidence.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize
import scipy.stats
import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.adaptation.energy import MOST_ROWS, Energy, energy
from raydal.constants import ClassPriors
from raydal.nn.scaling import Scaling, each_by_itself, moments, winsorised

_ITERATIONS, _COMPARED_EVERY, _STARTS, _CONVERGED = 30, 8, 10, 1e-3


def row_weights(labels: Tensor, priors: Tensor) -> Tensor:
    """Weights under which rows with these `labels` have these class `priors`."""
    return (priors / labels.bincount(minlength=len(priors)))[labels]


@dataclass(frozen=True)
class Evidence:
    """The two domains, and classifiers of the source with their held-out predictions."""

    source: Tensor
    labels: Tensor
    held_out: Tensor
    """(rows, classes): each source row's probabilities from a model that did not train on it."""
    target: Tensor
    scaling: Callable[[Tensor], Tensor]
    """The source's scaling, in which the models read rows."""
    predict: Callable[[Tensor], Tensor]
    """Those models' mean probabilities."""

    @property
    def separate(self) -> bool:
        """Whether the source's classes barely overlap."""
        accuracy = (self.held_out.argmax(1) == self.labels).float().mean()
        return bool(accuracy >= ClassPriors.SEPARATE_CLASSES)

    @functools.cached_property
    def priors(self) -> Tensor:
        """The source's."""
        return self.labels.bincount(minlength=self.held_out.shape[1]) / len(self.labels)

    def class_weights(self, priors: Tensor | None) -> Tensor:
        """These `priors` over the source's. No class becomes too rare to be predicted."""
        if priors is None:
            return torch.ones_like(self.priors)
        priors = F.normalize(priors.maximum(ClassPriors.RAREST * self.priors), p=1, dim=0)
        return (priors / self.priors).where(self.priors > 0, 1.0)

    @functools.cached_property
    def predicted(self) -> Tensor:
        """The target's probabilities."""
        return self.predict(self.scaling(self.target))

    @property
    def predictions_differ(self) -> bool:
        """The most powerful test for other priors: that of the classes' mean probabilities."""
        ours, theirs = self.held_out, self.predicted
        noise = (torch.cat([ours, theirs]).var(0) * (1 / len(ours) + 1 / len(theirs))).sqrt()
        gaps = (ours.mean(0) - theirs.mean(0)).abs()
        errors = scipy.stats.norm.isf(ClassPriors.FALSE_ALARMS / 2 / (len(gaps) - 1))
        return bool((gaps > errors * noise + ClassPriors.UNRESOLVED).any())

    @functools.cached_property
    def confusion(self) -> Tensor:
        """(predicted, true) mean probabilities."""
        truth = F.one_hot(self.labels, self.held_out.shape[1]).float()
        return self.held_out.T @ truth / truth.sum(0).clamp(min=1)

    @functools.cached_property
    def gap(self) -> Energy:
        """Between the domains as they are."""
        return self.distance(self.priors, own_units=False)

    def distance(self, priors: Tensor, *, own_units: bool) -> Energy:
        """From a source with these priors to the target, in its units or each in its own.

        Own units leave only the shapes to differ, so there the columns that show the classes count.
        """
        weights, source, target = row_weights(self.labels, priors), self.source, self.target
        if not own_units:
            few = (self.scaling(x[:MOST_ROWS]) for x in (source, target))
            return energy(next(few), weights, next(few))
        a, b = each_by_itself(source, weights, target, ranks=False)
        source, target = a(source[:MOST_ROWS]), b(target[:MOST_ROWS])
        return energy(source * self._separation, weights, target * self._separation)

    @functools.cached_property
    def _separation(self) -> Tensor:
        """Each column's correlation ratio: the spread of its class means, in standard units."""
        x, truth = self.scaling(self.source), F.one_hot(self.labels).float()
        means = truth.T @ x / truth.sum(0).clamp(min=1)[:, None]
        return means[self.labels].std(0)

    def in_units_of(self, priors: Tensor) -> Tensor:
        """The scaled target, given the means and deviations of a source with these priors."""
        mean, deviation = moments(self._winsorised, row_weights(self.labels, priors))
        own = self._target_scaling
        return self.scaling((self.target - own.mean) / own.deviation * deviation + mean)

    @functools.cached_property
    def _winsorised(self) -> Tensor:
        return winsorised(self.source)

    @functools.cached_property
    def _target_scaling(self) -> Scaling:
        return Scaling.of(self.target)


def in_the_same_units(evidence: Evidence) -> Tensor | None:
    """Black-box shift estimation (Lipton et al. 2018), if it closes most of the domains' gap."""
    if not evidence.predictions_differ:
        return None
    # A heavy last equation makes the priors sum to 1.
    equations = np.vstack([evidence.confusion.cpu().numpy(), np.full(len(evidence.priors), 100.0)])
    predicted = evidence.predicted.mean(0).cpu().numpy()
    solution, _ = scipy.optimize.nnls(equations, np.append(predicted, 100.0))
    priors = torch.from_numpy(solution / solution.sum()).to(evidence.priors)
    after = evidence.distance(priors, own_units=False)
    if not after.differs:
        return priors
    units_explain_more = not evidence.distance(evidence.priors, own_units=True).differs
    return priors if _explains(evidence.gap, after) and not units_explain_more else None


def _explains(before: Energy, after: Energy) -> bool:
    """Whether there was a gap, and little of it is left."""
    return before.differs and after.distance < ClassPriors.LEFT_UNEXPLAINED * before.distance


def in_other_units(evidence: Evidence) -> Tensor | None:
    """The priors that are predicted when the target is rescaled on the assumption of them.

    Overlapping classes fit almost any priors in some units. So the classes must be separate, and
    the rescaled target must look like the source, to a two-sample test and to the classifier.
    The test is in each domain's own units. Priors that lack a class are always a fixed point, since
    they squeeze the target onto the other classes, and in the source's units that hides its shape.
    """
    source_priors, confusion = evidence.priors, evidence.confusion
    if not evidence.separate:
        return None
    if not (before := evidence.distance(source_priors, own_units=True)).differs:
        return None
    evidence = replace(evidence, target=evidence.target[: 2 * MOST_ROWS])

    def iterates(priors: Tensor) -> list[Tensor]:
        """Some on the way count too, since the true priors can be an unstable fixed point."""
        path = [priors]
        while len(path) <= _ITERATIONS:
            predicted = evidence.predict(evidence.in_units_of(last := path[-1])).mean(0)
            path.append(F.normalize((last + predicted - confusion @ last).clamp(min=0), p=1, dim=0))
            if (path[-1] - last).abs().max() < _CONVERGED:
                break
        return [*path[1:-1:_COMPARED_EVERY], path[-1]]

    def distance(priors: Tensor) -> float:
        return evidence.distance(priors, own_units=True).distance

    # The loss of a large class moves the units so far that the source's priors are a poor start.
    largest = source_priors.topk(min(len(source_priors), _STARTS)).indices
    without = [F.normalize(source_priors.index_fill(0, k, 0), p=1, dim=0) for k in largest]
    priors = min([*iterates(source_priors), *iterates(min(without, key=distance))], key=distance)
    expected = row_weights(evidence.labels, priors) @ evidence.held_out.amax(1)
    confidence = evidence.predict(evidence.in_units_of(priors)).amax(1).mean()
    after = evidence.distance(priors, own_units=True)
    sure = confidence > expected - ClassPriors.AS_CONFIDENT_WITHIN
    return priors if sure and _explains(before, after) and not after.differs else None
