"""Estimate the target's class priors, in the source's units or in units of its own.

Standardising each domain by itself mistakes other class priors for a change of units, and then
mislabels the commonest class. But priors and units cannot in general be told apart, so this module
only measures how well each explanation fits.
"""

import functools
import statistics
from dataclasses import dataclass
from typing import Self

import numpy as np

from raydal import stats
from raydal.arrays import normalised, one_hot, softmax
from raydal.features.scaling import Scaling, each_by_itself, moments, winsorised
from raydal.models.classifier import Classifier, Logistic
from raydal.models.trees import MOST_CLASSES, Boosted
from raydal.tasks.classification import Classification

_FALSE_ALARMS = 0.002
"""The level of the test of the classes' mean probabilities."""
_ITERATIONS, _COMPARED_EVERY, _STARTS, _CONVERGED = 30, 8, 10, 1e-3


@dataclass(frozen=True)
class Reference:
    """A quick classifier of the source: logistic regression and boosted trees, cross-fitted."""

    models: list[tuple[Classifier, float]]
    """Each model with its temperature."""
    held_out: np.ndarray
    """(rows, classes): each row's probabilities from the models that did not train on it."""

    @classmethod
    def fit(
        cls, x: np.ndarray, labels: np.ndarray, folds: np.ndarray, task: Classification, seed: int
    ) -> Self:
        """Train on the even `folds` and on the odd ones in turn."""
        classes, ones = len(task.classes), np.ones(len(x))
        kinds: list[type[Classifier]] = (
            [Logistic, Boosted] if classes <= MOST_CLASSES else [Logistic]
        )
        models, held_out = [], np.zeros((len(x), classes), np.float32)
        halves = folds % 2 == 0, folds % 2 == 1
        for kind in kinds:
            fitted = [kind.fit(x[~h], labels[~h], ones[~h], classes, seed) for h in halves]
            logits = np.empty_like(held_out)
            for model, half in zip(fitted, halves, strict=True):
                logits[half] = model(x[half])
            temperature = float(task.calibrate(logits[None], labels, ones)[0])
            models += [(model, temperature) for model in fitted]
            held_out += softmax(logits / temperature) / len(kinds)
        return cls(models, held_out)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The (rows, classes) probabilities of scaled rows."""
        return np.asarray(np.mean([softmax(model(x) / t) for model, t in self.models], axis=0))


@dataclass(frozen=True)
class PriorEstimator:
    """Two unscaled domains in random order, and a classifier of the source."""

    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    scaling: Scaling
    """The source's scaling, in which the `reference` reads rows."""
    reference: Reference

    @functools.cached_property
    def source_priors(self) -> np.ndarray:
        return np.asarray(self._truth.mean(0, dtype=float))

    @functools.cached_property
    def _truth(self) -> np.ndarray:
        return one_hot(self.labels, self.reference.held_out.shape[1])

    @functools.cached_property
    def _predicted(self) -> np.ndarray:
        return self.reference(self.scaling(self.target))

    @functools.cached_property
    def _confusion(self) -> np.ndarray:
        """(predicted, true): the mean probabilities of each class's held-out rows."""
        return np.asarray(self.reference.held_out.T @ self._truth / self._truth.sum(0).clip(min=1))

    def _row_weights(self, priors: np.ndarray) -> np.ndarray:
        """The weights, with sum 1, under which the source has these class `priors`."""
        return np.asarray(priors[self.labels] / self._truth.sum(0)[self.labels])

    def prediction_gap(self) -> float:
        """The largest change in a class's mean probability, beyond what chance explains.

        This is the most powerful test for other priors.
        """
        ours, theirs = self.reference.held_out, self._predicted
        variances = np.vstack([ours, theirs]).var(0, ddof=1) * (1 / len(ours) + 1 / len(theirs))
        errors = -statistics.NormalDist().inv_cdf(_FALSE_ALARMS / 2 / (ours.shape[1] - 1))
        return float((np.abs(ours.mean(0) - theirs.mean(0)) - errors * np.sqrt(variances)).max())

    def energy(self, priors: np.ndarray) -> stats.Distance:
        """The energy distance from a source with these `priors` to the target as it is."""
        source, target = (self.scaling(x[: stats.ENERGY_ROWS]) for x in (self.source, self.target))
        return stats.energy_distance(source, target, self._row_weights(priors))

    def energy_in_own_units(self, priors: np.ndarray) -> stats.Distance:
        """The energy distance once each domain is standardised by itself.

        Only the shapes are then left to differ, so features count by how well they show the class.
        """
        weights = self._row_weights(priors)
        ours, theirs = each_by_itself(self.source, weights, self.target)
        source = ours(self.source[: stats.ENERGY_ROWS])
        target = theirs(self.target[: stats.ENERGY_ROWS])
        return stats.energy_distance(source * self._relevance, target * self._relevance, weights)

    @functools.cached_property
    def _relevance(self) -> np.ndarray:
        """Each feature's correlation ratio: the spread of its class means, in standard units."""
        means = self._truth.T @ self.scaling(self.source) / self._truth.sum(0).clip(min=1)[:, None]
        return moments(means, self.source_priors)[1].astype(np.float32)

    def priors_in_same_units(self) -> np.ndarray:
        """Black-box shift estimation (Lipton et al. 2018)."""
        import scipy.optimize  # slow to import

        # A heavy last equation makes the priors sum to 1.
        equations = np.vstack([self._confusion, np.full(len(self._confusion), 100.0)])
        solution, _ = scipy.optimize.nnls(equations, np.append(self._predicted.mean(0), 100.0))
        return normalised(solution)

    def sensitivity(self, priors: np.ndarray) -> float:
        """How far the mean probabilities move, per unit by which the priors move towards these."""
        change = priors - self.source_priors
        size = np.linalg.norm(change)
        return float(np.linalg.norm(self._confusion @ change) / size) if size else 1.0

    def priors_in_own_units(self) -> np.ndarray:
        """The priors that are predicted when the target is rescaled on the assumption of them.

        Among the iterates towards such a fixed point, the best is that with the least energy
        distance in each domain's own units. Priors that lack a class are always a fixed point: they
        squeeze the target onto the other classes, which in the source's units would hide its shape.
        """

        def iterates(priors: np.ndarray) -> list[np.ndarray]:
            # Some on the way count too, since the true priors can be an unstable fixed point.
            path = [priors]
            while len(path) <= _ITERATIONS:
                predicted = self._predicted_if_rescaled(last := path[-1]).mean(0)
                path.append(normalised((last + predicted - self._confusion @ last).clip(min=0)))
                if np.abs(path[-1] - last).max() < _CONVERGED:
                    break
            return [*path[1:-1:_COMPARED_EVERY], path[-1]]

        def distance(priors: np.ndarray) -> float:
            return self.energy_in_own_units(priors).value

        # The loss of a large class moves the units so far that the source's priors start badly.
        priors, numbers = self.source_priors, np.arange(len(self.source_priors))
        without = [normalised(priors * (numbers != n)) for n in np.argsort(-priors)[:_STARTS]]
        return min([*iterates(priors), *iterates(min(without, key=distance))], key=distance)

    def confidence_drop(self, priors: np.ndarray) -> float:
        """How much less confident the classifier is of the rescaled target than of the source."""
        expected = self._row_weights(priors) @ self.reference.held_out.max(1)
        return float(expected - self._predicted_if_rescaled(priors).max(1).mean())

    def _predicted_if_rescaled(self, priors: np.ndarray) -> np.ndarray:
        """The target's probabilities, given the moments of a source with these `priors`."""
        source, standard_target = self._for_rescaling
        mean, deviation = moments(source, self._row_weights(priors))
        return self.reference(self.scaling(standard_target * deviation + mean))

    @functools.cached_property
    def _for_rescaling(self) -> tuple[np.ndarray, np.ndarray]:
        own = Scaling.fit(self.target)
        return winsorised(self.source), (self.target - own.mean) / own.deviation
