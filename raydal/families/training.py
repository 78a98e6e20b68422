"""The unit that every family goes through: train members on a fold, calibrate and probe them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raydal.arrays import TINY, Arrays
from raydal.evaluate.predictions import FamilyTraits, HeldOut, Predictions
from raydal.families.contract import Domain, Fit, Group, Plan, TrainingData
from raydal.families.problem import Problem, View
from raydal.nn.settings import DivergenceSettings
from raydal.sampling import FOLDS, derive, generator
from raydal.shift.domains import tree_divergence
from raydal.tasks.classification import tempered
from raydal.tasks.contract import Task

_MOST_NEIGHBOURS = 10_000
"""At least the rows that a fold holds out, which all need their neighbour."""
_FEWEST_TO_PROBE = 4
_MOST_SOFTENING, _ROWS_TO_SOFTEN_BY = 4.0, 2000
"""The extra error lowers the confidence, but must not flatten the probabilities altogether."""


class Fold(NamedTuple):
    """Both domains in a family's view, and which of their rows train and which measure."""

    task: Task
    source: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    importance: np.ndarray
    train: np.ndarray
    held_out: np.ndarray
    target: np.ndarray
    target_train: np.ndarray
    target_probe: np.ndarray
    """The rows on which alignment is measured. Only independent members do not train on them."""
    domains: np.ndarray | None = None

    def training_data(self) -> TrainingData:
        return TrainingData(
            task=self.task,
            source=self.source[self.train],
            labels=self.labels[self.train],
            weights=self.weights[self.train],
            importance=self.importance[self.train],
            target=self.target_train,
            whole_source=self.source,
            whole_weights=self.weights,
            domains=None if self.domains is None else self.domains[self.train],
        )


class Trained(NamedTuple):
    """A group's calibrated outputs and figures. All but the `state` have an axis over members."""

    held_out_rows: np.ndarray
    held_out: np.ndarray
    target: np.ndarray
    temperature: np.ndarray
    divergence: np.ndarray
    score_divergence: np.ndarray
    extra_error: np.ndarray
    state: Arrays


def folds(family: FamilyTraits, problem: Problem, view: View) -> list[Fold]:
    """The folds that a family's members take in turn.

    Independently aligned members are ranked against each other, so they all hold out the same
    rows, of both domains.
    """
    source, target, weights = problem.source, problem.target, problem.context.row_weights(family)
    importance = problem.diagnosis.importance if problem.diagnosis else np.ones_like(weights)
    usable, probed = view.target[target.usable], problem.settings.divergence.rows or 0
    seen = view.target[target.train()] if family.independent else usable[: target.row_limit]

    def fold(number: int) -> Fold:
        held_out = source.held_out(number)
        return Fold(
            task=problem.task,
            source=view.source,
            labels=problem.labels,
            weights=weights,
            importance=importance,
            train=source.train(number),
            held_out=held_out,
            target=view.target,
            target_train=seen,
            target_probe=(
                view.target[target.held_out()]
                if family.independent
                else usable[: max(len(held_out), probed)]
            ),
            domains=source.domains,
        )

    return [fold(number) for number in range(1 if family.independent else FOLDS)]


def train_unprobed(fit: Fit, fold: Fold, seed: int) -> Trained:
    """Train and calibrate one model. Its divergences are not measured, and are NaN."""
    group, unknown = fit(fold.training_data(), [seed]), np.full(1, np.nan)
    source = group.scores(fold.source[fold.held_out], "source")
    target = group.scores(fold.target, "target")
    return _calibrated(group, fold, source, target, (unknown, unknown), np.zeros(1))


def train_classical(fit: Fit, fold: Fold, seeds: Sequence[int]) -> Trained:
    """Train a model for each seed without PyTorch, and probe its scores with trees."""
    group = fit(fold.training_data(), seeds)
    source = group.scores(fold.source[fold.held_out], "source")
    target = group.scores(fold.target, "target")
    probed = source[:, _thinned(fold.weights[fold.held_out], seeds[0])]
    centred = (x - x.mean(2, keepdims=True) for x in (probed, target))
    divergence = np.array([*map(tree_divergence, *centred)])
    return _calibrated(group, fold, source, target, (divergence, divergence), np.zeros(len(seeds)))


def train_networks(
    fit: Fit, fold: Fold, probe: DivergenceSettings, independent: bool, seeds: Sequence[int]
) -> Trained:
    """Train a model for each seed, and probe its latent features and its scores with networks.

    Members that are not `independent` also get their extra error.
    """
    from raydal.evaluate.probes import extra_error, network_divergences
    from raydal.nn.networks import seeded

    data, x, weights = fold.training_data(), fold.source[fold.held_out], fold.weights[fold.held_out]
    with seeded(derive(seeds[0], "layers")):
        group = fit(data, seeds)
        source, target = group.scores(x, "source"), group.scores(fold.target, "target")
        drawn = _thinned(weights, seeds[0])
        latents = [
            group.latents(x[drawn[: probe.rows]], "source"),
            group.latents(fold.target_probe[: probe.rows], "target"),
        ]
        scores = [source[:, drawn], group.scores(fold.target_probe, "target")]
        if not fold.task.classes:
            # A probe needs its inputs in standard units, which logits are.
            unit = source[..., :1].std(1, keepdims=True) + TINY
            centre = source.mean(1, keepdims=True)
            scores = [((x - centre) / unit).astype(np.float32) for x in scores]
            latents = [x.astype(np.float32) for x in latents]
        divergences = network_divergences(latents, scores, probe, seeds)

        def features(rows: np.ndarray, domain: Domain) -> np.ndarray:
            return group.features(rows[:_MOST_NEIGHBOURS], domain)

        extra = np.zeros(len(seeds))
        if fold.task.has_accuracy and not independent:
            losses = fold.task.loss(fold.task.decide(source), fold.labels[fold.held_out])
            each = (
                features(data.source, "source"),
                features(x, "source"),
                features(fold.target, "target"),
            )
            for number, (training, held_out, unlabelled) in enumerate(zip(*each, strict=True)):
                extra[number] = extra_error(training, held_out, losses[number], weights, unlabelled)
    return _calibrated(group, fold, source, target, divergences, extra)


def _thinned(weights: np.ndarray, seed: int) -> np.ndarray:
    """The numbers of rows drawn by their weights, none twice: a probe would memorise copies."""
    keys = generator(seed, "thinning").random(len(weights)) * weights.max() / weights
    return np.flatnonzero(keys <= max(1, np.sort(keys)[:_FEWEST_TO_PROBE][-1]))


def _calibrated(
    group: Group,
    fold: Fold,
    source: np.ndarray,
    target: np.ndarray,
    divergences: tuple[np.ndarray, np.ndarray],
    extra_error: np.ndarray,
) -> Trained:
    """The group's result, from its scores on the held-out source rows and on the target."""
    temperature = fold.task.calibrate(
        source, fold.labels[fold.held_out], fold.weights[fold.held_out]
    )
    return Trained(
        held_out_rows=np.tile(fold.held_out, (len(source), 1)),
        held_out=fold.task.outputs(source, temperature),
        target=fold.task.outputs(target, temperature),
        temperature=temperature,
        divergence=divergences[0],
        score_divergence=divergences[1],
        extra_error=extra_error,
        state=group.state(),
    )


def gathered(
    family: FamilyTraits, plan: Plan, results: Sequence[Trained], models_a_member: int
) -> tuple[Predictions, np.ndarray]:
    """A family's predictions from its units' results, and each model's temperature.

    The models' confidence on the target falls by their mean extra error.
    """

    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(each, field) for each in results])

    target, divergence = joined("target"), joined("divergence")
    held_out = [
        HeldOut(*pair) for r in results for pair in zip(r.held_out_rows, r.held_out, strict=True)
    ]
    finite = np.isfinite(target).all((1, 2)) & np.isfinite(divergence)
    extra = max(0.0, float(joined("extra_error")[finite].mean())) if finite.any() else 0
    softening = 1.0
    if extra:
        softening = _temperature_for_drop(target[finite, :_ROWS_TO_SOFTEN_BY], extra)
        target = tempered(target, softening)
        held_out = [HeldOut(rows, tempered(outputs, softening)) for rows, outputs in held_out]
    predictions = Predictions(
        family=family,
        names=[f"{family.name}-{number}" for number in range(len(target) // models_a_member)],
        held_out=held_out,
        target=target,
        divergence=divergence,
        score_divergence=joined("score_divergence"),
        extra_error=extra,
        chosen=plan.chosen,
        doubt=plan.doubt,
    )
    return predictions, joined("temperature") * softening


def _temperature_for_drop(probabilities: np.ndarray, drop: float) -> float:
    """The temperature from 1 to 4 that lowers the mean confidence by this much, by bisection."""
    wanted, low, high = probabilities.max(-1).mean() - drop, 1.0, _MOST_SOFTENING
    while high - low > 1e-4:
        middle = (low + high) / 2
        overconfident = tempered(probabilities, middle).max(-1).mean() > wanted
        low, high = (middle, high) if overconfident else (low, middle)
    return low
