"""`Predictions`, which are all that is known of the models here, and the members they describe."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raydal import stats
from raydal.evaluate.own_domains import OwnDomains
from raydal.metrics import ACCURACY, Goal
from raydal.shift.evidence import Diagnosis
from raydal.tasks.contract import Task
from raydal.track_record import ImageRecord, TrackRecord

_COMPARED_ROWS = 2000
"""The rows of each domain on which a model's outputs are compared."""
_FEWEST_ERRORS = 10
"""The fewest errors that can show whether errors come in groups."""


@dataclass(frozen=True)
class FamilyTraits:
    """What is known of how a family made its members."""

    name: str
    method: str
    """Families of one method can share a mistake, so a floor needs members of two methods."""
    protocol: str = ""
    """What the members see of the rows, in words."""
    weight: float = 1.0
    """The family's prior weight in a mixture of several."""
    independent: bool = False
    """Whether each member found an alignment of its own, so that their agreement is evidence."""
    needs_same_columns: bool = True
    adapts: bool = True
    """Whether the members used the target's rows."""
    rescales: bool = False
    """Whether they give the target units of its own."""


class HeldOut(NamedTuple):
    """One model's outputs on source rows that it did not train on."""

    rows: np.ndarray
    """The numbers of those rows."""
    outputs: np.ndarray


@dataclass(frozen=True)
class Predictions:
    """The calibrated outputs of one family's models. Arrays have a first axis over the models.

    There may be more models than `names`: each member is then the mean of as many consecutive
    models, one for each fold.
    """

    family: FamilyTraits
    names: Sequence[str]
    held_out: Sequence[HeldOut]
    target: np.ndarray
    """(models, target rows, classes). A model that diverged in training has NaN there."""
    divergence: np.ndarray
    """The held-out divergence between the domains' latent features, which ranks the members."""
    score_divergence: np.ndarray
    """That between their scores: the part of the misalignment that reaches the labels."""
    extra_error: float = 0.0
    """What the target's distance from the training rows adds to the error, if it was measured."""
    chosen: np.ndarray | None = None
    """The mask of the worst-case set, if the search that found the members has chosen it."""
    doubt: str | None = None
    """Why the members' agreement gives no floor, if that search already showed it."""
    uncalibrated: np.ndarray | None = None
    """The `target` outputs as a user gave them, if it is those that are to be scored."""


@dataclass(frozen=True)
class Context:
    """What is known of the two domains, without any target label."""

    task: Task
    truth: np.ndarray
    """The source's labels."""
    target_rows: int
    independent_target_rows: int
    """The target's effective sample size, if each group of related rows is a single draw."""
    groups: np.ndarray | None = None
    """The number of each source row's group, if rows belong together."""
    holdout_rows: int = 0
    """The number of trailing target rows that were held out from all fitting. They estimate the
    disagreement on the rows of a large target that were not sampled."""
    diagnosis: Diagnosis | None = None
    same_units: bool = False
    """Whether the target is to be taken as it is, so that members need not align it."""
    unrelated_columns: str | None = None
    """Why the columns seem not to correspond, which voids the floor of families that need them."""
    paired_by_name: bool = False
    assessed: bool = False
    """Whether the models were trained elsewhere, so that the domains' features are unknown."""
    goal: Goal = ACCURACY
    track_record: TrackRecord | None = None
    """The record of the default families for tables, if it is those that were trained."""
    image_record: ImageRecord | None = None
    """The record of the default families for a pretrained encoder, if it is those."""
    chosen_families: bool = False
    """Whether the families are others than the default ones for tables."""
    own_domains: OwnDomains | None = None
    """What the user's held-out domains say of the predictor. It takes the record's place."""
    failed_families: tuple[str, ...] = ()

    @property
    def rows(self) -> int:
        """The number of rows of the smaller domain."""
        return min(len(self.truth), self.target_rows)

    @property
    def source_priors(self) -> np.ndarray:
        return self.task.priors(self.truth)

    @property
    def class_weights(self) -> np.ndarray:
        """Each class's prior in the target over that in the source, as far as that is known."""
        return (
            self.diagnosis.class_weights
            if self.diagnosis
            else np.ones(len(self.task.coarse.classes))
        )

    @property
    def prior_weights(self) -> np.ndarray:
        """The `class_weights` of the source's rows."""
        return np.asarray(self.class_weights[self.task.strata(self.truth)])

    @property
    def target_priors(self) -> np.ndarray:
        return np.asarray(self.source_priors * self.class_weights)

    def row_weights(self, family: FamilyTraits) -> np.ndarray:
        """The weights of the source's rows in a family's training, calibration and error."""
        corrects = family.adapts and not family.independent
        return self.prior_weights if corrects else np.ones(len(self.truth))

    def stress_weights(self, family: FamilyTraits) -> list[np.ndarray]:
        """Each set of weights under which the source's errors might stand for the target's."""
        # An alignment that ignores which column is which does not meet the diagnosed shift.
        if not self.diagnosis or family.independent:
            return []
        by_class, diagnosis = self.prior_weights, self.diagnosis
        importances = (1, diagnosis.importance, diagnosis.full_importance)
        return [
            *(by_class * w for w in importances),
            diagnosis.possible_class_weights[self.task.strata(self.truth)],
        ]

    def effective_rows(
        self, rows: np.ndarray, weights: np.ndarray, correlation: float = 1.0
    ) -> float:
        """The effective sample size of some source rows, with this `correlation` within groups."""
        as_rows = stats.effective_rows(rows, weights[rows])
        if self.groups is None:
            return as_rows
        as_groups = stats.effective_rows(self.groups[rows], weights[rows])
        return stats.partly_related_rows(as_rows, as_groups, correlation)

    def effective_target_rows(self, correlation: float) -> int:
        """The target's effective sample size, with this `correlation` within groups."""
        rows = stats.partly_related_rows(
            self.target_rows, self.independent_target_rows, correlation
        )
        return max(1, round(rows))

    def error_correlation(self, held_out: Sequence[HeldOut], weights: np.ndarray) -> float:
        """How alike the errors within a group of source rows are, from 0 to 1.

        Ten hospitals of 500 patients are worth far more than ten rows, unless a model is right at
        some hospitals and wrong at others.
        """
        if self.groups is None:
            return 1.0
        rows, first = np.unique(np.hstack([each.rows for each in held_out]), return_index=True)
        outputs, truth = np.vstack([each.outputs for each in held_out])[first], self.truth[rows]
        errors = self.task.loss(self.task.decide(outputs), truth).astype(float)
        if self.task.has_accuracy and errors.sum() < _FEWEST_ERRORS:
            # The probability of an error shows what too few errors cannot.
            errors = 1 - np.nan_to_num(outputs[np.arange(len(rows)), truth]).astype(float)
        return stats.intraclass_correlation(self.groups[rows], errors, weights[rows])


@dataclass(frozen=True, eq=False)
class Member:
    """One member of an ensemble, measured without target labels."""

    name: str
    family: FamilyTraits
    task: Task
    outputs: np.ndarray
    """Calibrated, on the target."""
    reported_outputs: np.ndarray
    """The outputs that the summary scores: the same, unless a user gave them."""
    source_error: float
    """The mean loss on held-out source rows."""
    stressed_error: float
    """The highest error under any way in which the source might stand for the target."""
    source_rows: float
    """The effective sample size of those errors."""
    extra_error: float
    skill: float
    """By how many nats a row its held-out log loss is below that of guessing."""
    divergence: float
    score_divergence: float
    atc: float
    outputs_moved: float = 0.0
    """How far its probabilities on the target are from those on held-out source rows, as a
    Kolmogorov–Smirnov statistic. It is measured only if the track record applies."""
    error_correlation: float = 1.0
    """How alike its errors are within a group of related rows."""

    @functools.cached_property
    def finite(self) -> bool:
        """Whether it did not diverge in training."""
        return bool(np.isfinite(self.outputs).all() and np.isfinite(self.divergence))

    @functools.cached_property
    def decisions(self) -> np.ndarray:
        return self.task.decide(self.outputs)

    def disagreement(self, decisions: np.ndarray, rows: slice = slice(None)) -> float:
        """The mean loss of other `decisions`, if this member's were the truth."""
        return float(self.task.loss(decisions[rows], self.decisions[rows]).mean())


def members_of(predictions: Predictions, context: Context) -> list[Member]:
    """Measure a family's members on the held-out source rows.

    Independently aligned members all hold out the same rows, and each has figures of its own. All
    others take turns with the folds, and share the cross-validated figures of their family.
    """
    family, weights = predictions.family, context.row_weights(predictions.family)
    models = list(zip(predictions.held_out, predictions.target, strict=True))
    figures = np.array([_held_out_figures(*model, family, context) for model in models])
    correlations = np.array([context.error_correlation([each], weights) for each, _ in models])
    rows = np.array(
        [
            context.effective_rows(held_out.rows, weights, correlation)
            for held_out, correlation in zip(predictions.held_out, correlations, strict=True)
        ]
    )
    finite = np.isfinite(predictions.target).all((1, 2)) & np.isfinite(predictions.divergence)
    if not family.independent and finite.any():
        folds = [models[n][0] for n in np.flatnonzero(finite)]
        sizes = [stats.effective_rows(each.rows, weights[each.rows]) for each in folds]
        figures[:] = np.average(figures[finite], 0, sizes)
        covered = np.unique(np.hstack([each.rows for each in folds]))
        correlations[:] = context.error_correlation(folds, weights)
        rows[:] = context.effective_rows(covered, weights, correlations[0])
    atc = np.array([_atc(held_out, target, context) for held_out, target in models])

    members, size = [], len(models) // len(predictions.names)
    for number, name in enumerate(predictions.names):
        own, first = slice(number * size, (number + 1) * size), number * size
        outputs = predictions.target[own].mean(0) if size > 1 else predictions.target[first]
        given, (skill, error, *stressed) = predictions.uncalibrated, figures[first].tolist()
        members.append(
            Member(
                name=name,
                family=family,
                task=context.task,
                outputs=outputs,
                reported_outputs=outputs if given is None else given[number],
                source_error=error,
                stressed_error=max([error, *stressed]),
                source_rows=float(rows[first]),
                extra_error=predictions.extra_error,
                skill=skill,
                divergence=float(predictions.divergence[own].mean()),
                score_divergence=float(predictions.score_divergence[own].mean()),
                atc=float(atc[own].mean()),
                outputs_moved=_outputs_moved(models[own], context) if context.track_record else 0,
                error_correlation=float(correlations[first]),
            )
        )
    return members


def _held_out_figures(
    held_out: HeldOut, target: np.ndarray, family: FamilyTraits, context: Context
) -> list[float]:
    """One model's skill, its error, and its errors under stress.

    The last stress is the model's own: its error rises by as much as it expects it to.
    """
    task, truth = context.task, context.truth[held_out.rows]
    weights, decisions = context.row_weights(family)[held_out.rows], task.decide(held_out.outputs)
    losses = task.loss(decisions, truth)
    error = np.average(losses, weights=weights)
    stressed = [
        np.average(losses, weights=w[held_out.rows]) for w in context.stress_weights(family)
    ]
    if stressed:
        before = np.average(task.expected_loss(decisions, held_out.outputs), weights=weights)
        stressed.append(error + task.expected_loss(task.decide(target), target).mean() - before)
    return [task.skill(held_out.outputs, truth, weights), error, *stressed]


def _outputs_moved(models: Sequence[tuple[HeldOut, np.ndarray]], context: Context) -> float:
    """The mean over the classes, by their priors, of the statistic of that class's probability.

    The models take turns with the target's rows as they did with the source's, since their mean
    would vary less than any one of them.
    """
    source = np.vstack([held_out.outputs[:_COMPARED_ROWS] for held_out, _ in models])
    turns = (target[n :: len(models)][:_COMPARED_ROWS] for n, (_, target) in enumerate(models))
    distances = map(stats.ks_distance, source.T, np.vstack(list(turns)).T)
    return float(context.source_priors @ list(distances))


def _atc(held_out: HeldOut, target: np.ndarray, context: Context) -> float:
    """Average thresholded confidence (Garg et al. 2022), an estimate of the target's accuracy.

    It is the share of the target above the confidence that reproduces the source error. Rows at
    the threshold itself count by the part that does so on the source.
    """
    source, target = np.sort(held_out.outputs.max(1)), target.max(1)
    if not (context.task.has_accuracy and np.isfinite(source.sum() + target.sum())):
        return np.nan
    wrong = int((context.task.decide(held_out.outputs) != context.truth[held_out.rows]).sum())
    if not wrong:
        return float((target >= source[0]).mean())
    threshold = source[wrong - 1]
    part = ((source <= threshold).sum() - wrong) / (source == threshold).sum()
    return float((target > threshold).mean() + part * (target == threshold).mean())
