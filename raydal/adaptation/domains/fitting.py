"""The unit of a run with domains: code a split, train one recipe on it, and predict its targets."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from raydal.adaptation import stand_in
from raydal.adaptation.domains.candidates import POOLED, Recipe
from raydal.adaptation.domains.levels import levelled
from raydal.adaptation.domains.splits import Split
from raydal.arrays import Arrays
from raydal.errors import DivergedError
from raydal.families.coarse import plan_of
from raydal.families.contract import Family, Plan
from raydal.families.problem import Problem
from raydal.families.settings import AdaptSettings
from raydal.families.training import Trained, folds, train_unprobed
from raydal.features.scaling import Scaling
from raydal.metrics import MetricSettings
from raydal.models.predictor import stored_part
from raydal.runs.predictor import Part
from raydal.sampling import derive
from raydal.shift.columns import leaking_columns
from raydal.shift.domains import Moments
from raydal.units import Unit

R = TypeVar("R")
_HALVINGS_BY_AGE, _HALVINGS_BY_RANK = 8, 6
"""A domain's weight is halved this often from the latest to the first, or from the most similar to
the least. About a third of the rows then count."""


class Fitted(NamedTuple):
    """A recipe's calibrated models. The outputs are (families, rows, classes)."""

    held_out_rows: np.ndarray
    """The numbers of the training sample's rows on which the models were calibrated."""
    held_out_weights: np.ndarray
    held_out: np.ndarray
    target: np.ndarray
    distances: list[float]
    """How far each of the target's domains is from the training rows. Only pooling measures it."""
    unfilled: list[dict[str, float]]
    """Each one's columns that seem to be filled in after the outcome. Only pooling seeks them."""
    parts: list[Part]
    """The stored form of each family's model, unless the split is a fold."""
    arrays: Arrays


def unit(recipe: Recipe, split: Split, settings: AdaptSettings, number: int = 0) -> Unit[Fitted]:
    """The unit that trains on the split, and calibrates on the rows of this fold `number`."""
    stage = f"{'training' if split.codings else 'holding out domains'}: {recipe.name}"
    settings = settings.changed({"network.steps": settings.network.steps or recipe.steps})
    # Only the task says what a metric needs of the models, so another metric reuses them.
    call = partial(_fit, recipe, split, settings.changed(MetricSettings().model_dump()), number)
    stored, plain = all(each.reusable for each in recipe.families), recipe.classical
    return Unit(stage, call, stored=stored, threadable=plain, uses_torch=not plain)


def _fit(recipe: Recipe, split: Split, settings: AdaptSettings, number: int) -> Fitted:
    problem = split.problem(settings, recipe.own_scales)
    weights, results, parts, arrays = _weights(recipe, split, problem), [], [], Arrays()
    labels = problem.labels
    if recipe.levelled:
        labels = levelled(
            problem.scaled().source, labels, np.asarray(problem.source.domains), split.training.ages
        )
    for family in recipe.families:
        seed = derive(settings.seed, family.name, number)
        with _seeded(family, seed):
            plan = plan_of(family, problem, _run_here)
            fold = folds(family.traits(problem, plan.view), problem, plan.view)[number]
            trained = train_unprobed(plan.fit, fold._replace(weights=weights, labels=labels), seed)
        if not np.isfinite(trained.target).all():
            raise DivergedError("it diverged in training: lower its learning rate")
        if split.codings:
            name = f"{recipe.name}-{family.name}" if len(recipe.families) > 1 else recipe.name
            trained, part, own = _stored(name, number, plan, trained, problem)
            parts.append(part)
            arrays |= own
        results.append(trained)
    rows = results[0].held_out_rows[0]
    distances, unfilled = _measures(problem) if recipe.name == POOLED and not number else ([], [])
    return Fitted(
        held_out_rows=rows,
        held_out_weights=weights[rows],
        held_out=np.vstack([each.held_out for each in results]),
        target=np.vstack([each.target for each in results]),
        distances=distances,
        unfilled=unfilled,
        parts=parts,
        arrays=arrays,
    )


def _run_here(units: Sequence[Unit[R]]) -> list[R]:
    return [each.call() for each in units]


def _seeded(family: Family, seed: int) -> contextlib.AbstractContextManager[None]:
    if family.classical:
        return contextlib.nullcontext()
    from raydal.nn.networks import seeded

    return seeded(derive(seed, "layers"))


def _weights(recipe: Recipe, split: Split, problem: Problem) -> np.ndarray:
    """The weight of each training row."""
    if recipe.weighting == "recent":
        ages = split.training.ages
        return np.asarray(0.5 ** (ages / max(1, (ages.max() + 1) / _HALVINGS_BY_AGE)))
    if recipe.weighting == "similar":
        view = problem.scaled()
        numbers, places = np.unique(np.asarray(problem.source.domains), return_inverse=True)
        target = Moments.of(view.target)
        gaps = [
            target.gaps(Moments.of(view.source[places == n])).mean() for n in range(len(numbers))
        ]
        ranks = np.argsort(gaps, kind="stable").argsort()
        return np.asarray(0.5 ** (ranks[places] / max(0.7, len(numbers) / _HALVINGS_BY_RANK)))
    return np.ones(len(problem.labels))


def _measures(problem: Problem) -> tuple[list[float], list[dict[str, float]]]:
    assert problem.coded and problem.target.domains is not None
    view, inputs = problem.scaled(), problem.coded.codings[0].inputs
    source, distances, unfilled = Moments.of(view.source), [], []
    for number in np.unique(problem.target.domains):
        own = problem.target.domains == number
        distances.append(source.distance(Moments.of(view.target[own])))
        found = leaking_columns(
            problem.source.x,
            problem.task.strata(problem.labels),
            problem.target.x[own],
            problem.origins,
        )
        unfilled.append({inputs[column].name: share for column, share in found.items()})
    return distances, unfilled


def _stored(
    name: str, number: int, plan: Plan, trained: Trained, problem: Problem
) -> tuple[Trained, Part, Arrays]:
    """A model as a part of a predictor. One that cannot be stored gives way to a stand-in."""
    model, step = f"{name}-{number}", plan.view.step
    if plan.stored_form:
        temperature = float(trained.temperature[0])
        return trained, *stored_part(
            plan.stored_form, model, name, step, trained.state, temperature
        )
    settings, step = problem.settings, step or Scaling.fit(problem.target.x)
    x, seed = step(problem.target.x), derive(settings.seed, model, "womp")
    if not problem.task.classes:
        outputs, state, temperature = stand_in.learn_from_outputs(
            x, trained.target[0], problem.task, seed
        )
        return trained._replace(target=outputs[None]), *stored_part(
            stand_in.FORM, model, name, step, state, temperature
        )
    from raydal.adaptation.distilling import learn_from_votes

    outputs, state = learn_from_votes(x, np.arange(len(x)), trained.target, settings.womp, seed)
    form = Part(network="perceptron", width=settings.womp.width)
    return trained._replace(target=outputs[None]), *stored_part(form, model, name, step, state)
