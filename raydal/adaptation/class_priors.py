"""The target's class priors, where a shift in them explains how the two domains differ.

Standardising each domain by itself mistakes other class priors for a change of units, and then
mislabels the commonest class. But priors and units cannot in general be told apart, so other
priors are accepted only on clear evidence.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.optimize
import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.adaptation.energy import MOST_ROWS, Energy, energy
from raydal.adaptation.network import Labelled, NetworkSettings, train_network
from raydal.adaptation.problem import Problem
from raydal.constants import ClassPriors
from raydal.ensemble.calibration import fit_temperature
from raydal.nn.networks import Network, built_in, seeded
from raydal.nn.scaling import Scaling, each_by_itself, moments, winsorised
from raydal.nn.training import stream
from raydal.seeds import derive
from raydal.units import Unit

_ITERATIONS, _STARTS = 30, 10
_MOST_ROWS = 10_000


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
    scaling: Scaling
    """The source's scaling, in which the models read rows."""
    predict: Callable[[Tensor], Tensor]
    """Those models' mean probabilities."""

    @property
    def separate(self) -> bool:
        """Whether the source's classes barely overlap."""
        accuracy = (self.held_out.argmax(1) == self.labels).float().mean()
        return bool(accuracy >= ClassPriors.SEPARATE_CLASSES)

    def confusion(self) -> Tensor:
        """(predicted, true) mean probabilities."""
        truth = F.one_hot(self.labels, self.held_out.shape[1]).float()
        return self.held_out.T @ truth / truth.sum(0).clamp(min=1)

    def distance(self, priors: Tensor, *, own_units: bool) -> Energy:
        """From a source with these priors to the target, in its units or each in its own.

        Own units leave only the shapes to differ, so there the columns that show the classes count.
        """
        weights = row_weights(self.labels, priors)
        if not own_units:
            return energy(self.scaling(self.source), weights, self.scaling(self.target))
        a, b = each_by_itself(self.source, weights, self.target, ranks=False)
        return energy(a(self.source) * self._separation, weights, b(self.target) * self._separation)

    @functools.cached_property
    def _separation(self) -> Tensor:
        """Each column's correlation ratio: the spread of its class means, in standard units."""
        x, truth = self.scaling(self.source), F.one_hot(self.labels).float()
        means = truth.T @ x / truth.sum(0).clamp(min=1)[:, None]
        return means[self.labels].std(0)

    def in_units_of(self, priors: Tensor) -> Tensor:
        """The scaled target, given the means and deviations of a source with these priors."""
        mean, deviation = moments(winsorised(self.source), row_weights(self.labels, priors))
        own = self._target_scaling
        return self.scaling((self.target - own.mean) / own.deviation * deviation + mean)

    @functools.cached_property
    def _target_scaling(self) -> Scaling:
        return Scaling.of(self.target)


def target_priors(evidence: Evidence) -> Tensor:
    """The source's own priors, unless other ones account for the target."""
    counts = evidence.labels.bincount(minlength=evidence.held_out.shape[1])
    source_priors = counts / counts.sum()
    for explain in (_in_the_same_units, _in_other_units):
        if (priors := explain(evidence, source_priors)) is not None:
            return F.normalize(priors.maximum(ClassPriors.RAREST * source_priors), p=1, dim=0)
    return source_priors


def _in_the_same_units(evidence: Evidence, source_priors: Tensor) -> Tensor | None:
    """Black-box shift estimation (Lipton et al. 2018), if it closes most of the domains' gap."""
    target = evidence.scaling(evidence.target)
    predicted, confusion = evidence.predict(target).mean(0), evidence.confusion()
    # A heavy last equation makes the priors sum to 1.
    equations = np.vstack([confusion.cpu().numpy(), np.full(len(source_priors), 100.0)])
    solution, _ = scipy.optimize.nnls(equations, np.append(predicted.cpu().numpy(), 100.0))
    priors = torch.from_numpy(solution / solution.sum()).to(source_priors)
    before, after = (evidence.distance(p, own_units=False) for p in (source_priors, priors))
    # Separate classes can be counted, and rescaling needs this sample's priors, chance or not.
    if evidence.separate and not (before.differs or after.differs):
        return priors if (priors - source_priors).abs().sum() / 2 > ClassPriors.NEGLIGIBLE else None
    units_explain_more = (
        after.differs and not evidence.distance(source_priors, own_units=True).differs
    )
    return priors if _explains(before, after) and not units_explain_more else None


def _explains(before: Energy, after: Energy) -> bool:
    """Whether there was a gap, and little of it is left."""
    return before.differs and after.distance < ClassPriors.LEFT_UNEXPLAINED * before.distance


def _in_other_units(evidence: Evidence, source_priors: Tensor) -> Tensor | None:
    """The priors that are predicted when the target is rescaled on the assumption of them.

    Overlapping classes fit almost any priors in some units. So the classes must be separate, and
    the rescaled target must look like the source, to a two-sample test and to the classifier.
    The test is in each domain's own units. Priors that lack a class are always a fixed point, since
    they squeeze the target onto the other classes, and in the source's units that hides its shape.
    """
    before = evidence.distance(source_priors, own_units=True)
    if not (evidence.separate and before.differs):
        return None
    evidence = replace(evidence, target=evidence.target[: 2 * MOST_ROWS])
    confusion = evidence.confusion()

    def fixed_point(priors: Tensor) -> Tensor:
        for _ in range(_ITERATIONS):
            predicted = evidence.predict(evidence.in_units_of(priors)).mean(0)
            priors = F.normalize((priors + predicted - confusion @ priors).clamp(min=0), p=1, dim=0)
        return priors

    def distance(priors: Tensor) -> float:
        return evidence.distance(priors, own_units=True).distance

    # The loss of a large class moves the units so far that the source's priors are a poor start.
    largest = source_priors.topk(min(len(source_priors), _STARTS)).indices
    without = [F.normalize(source_priors.index_fill(0, k, 0), p=1, dim=0) for k in largest]
    priors = min(map(fixed_point, [source_priors, min(without, key=distance)]), key=distance)
    expected = row_weights(evidence.labels, priors) @ evidence.held_out.amax(1)
    confidence = evidence.predict(evidence.in_units_of(priors)).amax(1).mean()
    after = evidence.distance(priors, own_units=True)
    sure = confidence > expected - ClassPriors.AS_CONFIDENT_WITHIN
    return priors if sure and _explains(before, after) and not after.differs else None


def class_weights_unit(problem: Problem) -> Unit[Tensor]:
    """The unit that estimates the `class_weights` of a problem with matched tables."""
    source, few = problem.source, slice(_MOST_ROWS)
    settings = problem.settings.network.with_defaults_for(source.x[few])
    rows = source.x[few], problem.labels[few], source.folds[few], problem.target.x[few]
    seed = derive(problem.settings.seed, "class shares")
    call = partial(class_weights, *rows, len(problem.priors), settings, seed)
    return Unit("class priors", call, ClassPriors.FOLDS * (settings.steps or 0))


def class_weights(
    source: Tensor,
    labels: Tensor,
    folds: Tensor,
    target: Tensor,
    classes: int,
    settings: NetworkSettings,
    seed: int,
) -> Tensor:
    """Each class's prior in the target over that in the source: 1 unless the evidence is clear."""
    scaling, generator = Scaling.of(source), stream(seed)
    x, truth = scaling(source), F.one_hot(labels, classes).float()
    held_out, networks = torch.empty_like(truth), []
    for fold in range(ClassPriors.FOLDS):
        inside = folds % ClassPriors.FOLDS != fold
        with seeded(derive(seed, fold), x.device):
            network = Network(partial(built_in, width=settings.width), x.shape[1:], classes)
        rows = Labelled(x[inside], truth[inside], torch.ones(int(inside.sum())))
        networks.append(train_network(network, rows, settings, generator))
        held_out[~inside] = network.logits(x[~inside])
    if not held_out.isfinite().all():
        return torch.ones(classes)
    temperature = fit_temperature(held_out[None], labels)

    def predict(rows: Tensor) -> Tensor:
        return torch.stack([(n.logits(rows) / temperature).softmax(1) for n in networks]).mean(0)

    calibrated = (held_out / temperature).softmax(1)
    found = target_priors(Evidence(source, labels, calibrated, target, scaling, predict))
    priors = labels.bincount(minlength=classes) / len(labels)
    return (found / priors).where(priors > 0, 1.0)
