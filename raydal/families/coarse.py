"""A family of classifiers predicts numbers too, by learning which decile a label is in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from raydal.arrays import TINY, softmax
from raydal.families.contract import Domain, Family, Fit, Group, Plan, RunUnits, TrainingData
from raydal.families.problem import Problem
from raydal.metrics import MetricSettings


def plan_of(family: Family, problem: Problem, run: RunUnits) -> Plan:
    """The family's plan for the problem's task, or else for the `coarse` one."""
    if problem.task.name in family.tasks:
        return family.plan(problem, run)
    plan = family.plan(coarse(problem), run)
    return plan._replace(fit=partial(_fit, plan.fit), stored_form=None)


def coarse(problem: Problem) -> Problem:
    """The problem with the labels' strata as its classes."""
    if problem.task.classes:
        return problem
    settings = problem.settings.changed(MetricSettings().model_dump())
    return replace(
        problem,
        task=problem.task.coarse,
        labels=problem.task.strata(problem.labels),
        settings=settings,
    )


def _fit(fit: Fit, data: TrainingData, seeds: Sequence[int]) -> Group:
    strata, task = data.task.strata(data.labels), data.task.coarse
    within = [data.labels[strata == n] if n in strata else data.labels for n in task.classes]
    means = np.array([each.mean() for each in within])
    spreads = np.array([np.abs(each - each.mean()).mean() for each in within])
    return _Numbers(fit(data._replace(task=task, labels=strata), seeds), means, spreads)


@dataclass(frozen=True)
class _Numbers(Group):
    """Classifiers of the strata, whose probabilities give a mean and its expected error."""

    classifiers: Group
    means: np.ndarray
    spreads: np.ndarray

    def scores(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        probabilities = softmax(self.classifiers.scores(x, domain).astype(float))
        values = probabilities @ self.means
        errors = np.hypot(values[..., None] - self.means, self.spreads)
        return np.stack([values, (probabilities * errors).sum(-1) + TINY], -1)

    def latents(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        return self.classifiers.latents(x, domain)
