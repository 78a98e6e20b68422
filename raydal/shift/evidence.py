"""Measure how two tables with the same columns differ. Nothing is decided here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from raydal import stats
from raydal.arrays import Arrays
from raydal.features.scaling import FeatureOrigins, each_by_itself, varying_features
from raydal.shift import rules
from raydal.shift.columns import leaking_columns
from raydal.shift.domains import DomainClassifier, Halves, Remoteness
from raydal.shift.priors import PriorEstimator, Reference
from raydal.shift.rules import Overlap, PriorFit, Shift, ShiftEvidence, UnitFit
from raydal.shift.units import unit_changes
from raydal.tasks.classification import Classification
from raydal.track_record import TrackRecord

MOST_ROWS = 10_000
"""The most rows of a domain that the evidence is measured on."""
_MOST_MOVED = 6
"""If more columns must go before the rest overlap, the shift is not confined to a few."""


class Measurement(NamedTuple):
    evidence: ShiftEvidence
    importance_weights: Arrays
    """The (source rows,) weights of each classifier of the domains, by the columns it lacked."""


def measure(
    source: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    target: np.ndarray,
    origins: FeatureOrigins,
    new_categories: dict[int, float],
    task: Classification,
    seed: int,
    halves: Halves | None = None,
) -> Measurement:
    """Gather the figures that `rules.decide` reads.

    Args:
        source: Coded, unscaled (rows, features) in random order.
        labels: The source's class numbers.
        folds: The source's folds, which keep related rows together.
        target: Rows like the source's, in random order.
        origins: The columns that the features come from.
        new_categories: For each column of categories, the share of the target with a new value.
        task: The source's classes.
        seed: The seed of the trees.
        halves: Halves of both domains that keep related rows together, if there are such.
    """
    columns, remoteness = int(origins.column.max()) + 1, Remoteness.of(source, target)
    common, origins = origins.without_rare(source)
    if not common.all():
        source, target = source[:, common], target[:, common]
    new = [column for column, share in new_categories.items() if share > rules.MOST_OUTSIDE]
    pair = _Pair(source, target, origins, new, seed, halves)

    few_rows, few_labels = source[:MOST_ROWS], labels[:MOST_ROWS]
    reference = Reference.fit(pair.source[:MOST_ROWS], few_labels, folds[:MOST_ROWS], task, seed)
    estimator = PriorEstimator(few_rows, few_labels, target, pair.scaling, reference)
    accuracy = 1 - float(task.loss(task.decide(reference.held_out), few_labels).mean())
    shapes = estimator.energy_in_own_units(estimator.source_priors)
    priors = estimator.priors_in_same_units()
    reweighted = rules.class_weights(priors, estimator.source_priors)[labels]

    numbers = origins.column[origins.has_units]
    changed, gross, other_spreads = [], [], []
    if len(numbers):
        masks = unit_changes(source[:, origins.has_units], target[:, origins.has_units])
        changed, gross, other_spreads = (numbers[mask].tolist() for mask in masks)
    separate = accuracy >= rules.SEPARATE_CLASSES
    elsewhere = not remoteness.among_source
    both_may_differ = len(numbers) and separate and shapes.significant and elsewhere

    varying = pair.source[:, varying_features(pair.source)]
    ours, theirs = each_by_itself(source, np.ones(len(source)), target)
    evidence = ShiftEvidence(
        rows=min(len(source), len(target)),
        columns=columns,
        number_columns=numbers.tolist(),
        varying_features=varying.shape[1],
        measured_features=((varying > varying.min(0)) & (varying < varying.max(0))).any(0).sum(),
        new_categories=new_categories,
        leaking=leaking_columns(few_rows, few_labels, target, origins),
        source_priors=estimator.source_priors.tolist(),
        source_accuracy=accuracy,
        prediction_gap=estimator.prediction_gap(),
        remoteness=remoteness,
        energy=estimator.energy(estimator.source_priors),
        energy_standardised=stats.energy_distance(
            ours(source[: stats.ENERGY_ROWS]), theirs(target[: stats.ENERGY_ROWS])
        ),
        energy_of_shapes=shapes,
        overlap=pair.overlap([]),
        priors=PriorFit(
            priors=priors.tolist(),
            energy=estimator.energy(priors),
            sensitivity=estimator.sensitivity(priors),
            separation=pair.classifier([], []).separation(reweighted),
        ),
        priors_and_units=_fit_priors_and_units(estimator) if both_may_differ else None,
        units=pair.unit_fit(changed) if changed else None,
        gross_units=pair.unit_fit(gross) if gross else None,
        other_spreads=other_spreads,
    )
    weights = {key: each.importance_weights for key, each in pair.classifiers.items()}
    return Measurement(evidence, weights)


def _fit_priors_and_units(estimator: PriorEstimator) -> PriorFit:
    estimator = replace(estimator, target=estimator.target[: 2 * stats.ENERGY_ROWS])
    priors = estimator.priors_in_own_units()
    return PriorFit(
        priors=priors.tolist(),
        energy=estimator.energy_in_own_units(priors),
        confidence_drop=estimator.confidence_drop(priors),
    )


def _key(rescaled: Sequence[int], moved: Sequence[int]) -> str:
    """The name of the classifier of the domains that does without these columns."""
    return f"{list(rescaled)} {list(moved)}"


class _Pair:
    """Both domains in the source's units, and the classifiers that are fitted to them."""

    def __init__(
        self,
        source: np.ndarray,
        target: np.ndarray,
        origins: FeatureOrigins,
        new: list[int],
        seed: int,
        halves: Halves | None,
    ) -> None:
        """`new` are the columns in which many of the target's categories are not the source's."""
        self._origins, self._new, self._seed, self._halves = origins, new, seed, halves
        self._unscaled = source, target
        self.scaling = origins.scaling(source)
        self.source, self.target = self.scaling(source), self.scaling(target)
        self.classifiers: dict[str, DomainClassifier] = {}

    def classifier(self, rescaled: list[int], moved: list[int]) -> DomainClassifier:
        """The classifier of the domains, without the `moved` columns and the `rescaled` values."""
        if (key := _key(rescaled, moved)) not in self.classifiers:
            origins = self._origins
            used = ~(origins.features(rescaled) & origins.has_units) & ~origins.features(moved)
            self.classifiers[key] = DomainClassifier.fit(
                self.source, self.target, used, self._seed, self._halves
            )
        return self.classifiers[key]

    def overlap(self, rescaled: list[int]) -> Overlap:
        """How the domains overlap in the columns that are not `rescaled`."""
        whole, moved = self.classifier(rescaled, []), self._moved_columns(rescaled)
        return Overlap(
            separation=whole.separation(),
            outside=whole.outside,
            partly_outside=whole.partly_outside,
            moved=moved,
        )

    def unit_fit(self, columns: list[int]) -> UnitFit:
        """How the domains differ if these columns are in other units."""
        remoteness = Remoteness.of(*self._unscaled, self._origins.features(columns))
        return UnitFit(columns=columns, rest=self.overlap(columns), remoteness=remoteness)

    def _moved_columns(self, rescaled: list[int]) -> list[int] | None:
        """A few columns without which the domains overlap, if there are such.

        Each round leaves out the columns that do half of the separating.
        """
        moved, most = list(self._new), min(_MOST_MOVED, len(set(self._origins.column)) - 1)
        while len(moved) <= most:
            found = self.classifier(rescaled, moved)
            if found.outside <= rules.MOST_OUTSIDE:
                return moved
            gains = np.bincount(self._origins.column, found.gains)
            order = np.argsort(-gains, kind="stable")
            moved = moved + order[: (gains[order].cumsum() < gains.sum() / 2).sum() + 1].tolist()
        return None


@dataclass(frozen=True)
class Diagnosis:
    """The evidence, what was decided from it, and the weights that follow."""

    evidence: ShiftEvidence
    shift: Shift
    column_names: Sequence[str]
    class_weights: np.ndarray
    """(classes,): each class's prior in the target over that in the source."""
    importance: np.ndarray
    """(source rows,): weights under which the source is like the target but for `shift.moved`."""
    full_importance: np.ndarray
    """The same with those columns too, as far as the source has rows to weigh."""

    @classmethod
    def of(cls, measurement: Measurement, column_names: Sequence[str], record: TrackRecord) -> Self:
        """Decide the shift. Estimated priors are believed as far as the `record` says."""
        evidence, weights = measurement
        shift, source_priors = rules.decide(evidence), np.array(evidence.source_priors)
        class_weights = np.ones_like(source_priors)
        if shift.priors:
            sensitivity = evidence.priors.sensitivity if shift.kind == "label" else math.inf
            change = record.belief_in_priors(sensitivity) * (np.array(shift.priors) - source_priors)
            class_weights = rules.class_weights(source_priors + change, source_priors)
        importance = full_importance = np.ones_like(weights[_key([], [])])
        if shift.remainder == "covariate":
            importance = weights[_key(shift.rescaled, shift.moved)]
        if shift.remainder != "none":
            full_importance = weights[_key(shift.rescaled, [])]
        return cls(evidence, shift, column_names, class_weights, importance, full_importance)

    @property
    def possible_class_weights(self) -> np.ndarray:
        """The class weights of the estimated priors in full, unless the rows rule those out."""
        fit = self.evidence.priors
        if self.shift.kind != "label" and (fit.energy.significant or self.shift.rescaled):
            return self.class_weights
        return rules.class_weights(np.array(fit.priors), np.array(self.evidence.source_priors))

    def names(self, columns: Sequence[int]) -> list[str]:
        """The source's names of the columns with these numbers."""
        return [self.column_names[number] for number in columns]
