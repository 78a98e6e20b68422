"""The stored regressor that learns the predictions of members which cannot be stored."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from raydal.adaptation.mixing import Component
from raydal.arrays import Arrays
from raydal.evaluate.worst_case import WorstCaseSet
from raydal.families.contract import Family
from raydal.families.problem import Problem, View
from raydal.features.scaling import Scaling
from raydal.models.predictor import stored_part
from raydal.models.regressor import Regressor
from raydal.runs.predictor import Part
from raydal.sampling import derive
from raydal.tasks.contract import Task
from raydal.tasks.regression import Regression
from raydal.units import Unit

FORM = Part(network=Regressor.tag)


class Learnt(NamedTuple):
    outputs: np.ndarray
    state: Arrays
    temperature: float


def learn_from_outputs(x: np.ndarray, outputs: np.ndarray, task: Task, seed: int) -> Learnt:
    """Learn the (rows, 3) outputs that members gave to the target's rows `x`."""
    assert isinstance(task, Regression)
    values, errors = task.decide(outputs), task.expected_loss(task.decide(outputs), outputs)
    model = Regressor.fit("stand-in", x, values, np.ones(len(x)), task, seed, errors)
    temperature = errors.mean() / (scores := model(x))[:, 1].mean()
    return Learnt(
        task.outputs(scores[None], np.array([temperature]))[0], model.state(), float(temperature)
    )


class StandIn:
    """The `units` that train one family's stand-in, and the `components` that follow from them."""

    def __init__(self, family: Family, view: View, worst: WorstCaseSet, problem: Problem) -> None:
        self._name, self._step = family.name, view.step or Scaling.fit(problem.target.x)
        self._members = [each for each in worst.members if each.family.name == family.name]
        voters = (
            worst.kept if worst.independent else [each for each in self._members if each.finite]
        )
        self.units: list[Unit[Learnt]] = []
        if voters:
            outputs = np.mean([each.outputs for each in voters], 0)
            seed = derive(problem.settings.seed, family.name)
            call = partial(
                learn_from_outputs, self._step(problem.target.x), outputs, problem.task, seed
            )
            self.units.append(Unit("stand-ins", call, threadable=True, uses_torch=False))

    def components(self, results: Sequence[Learnt]) -> dict[str, Component]:
        """The stand-in as the component of every member, by the members' names."""
        components = [
            Component(
                [
                    stored_part(
                        FORM, f"{self._name}-womp", self._name, self._step, state, temperature
                    )
                ],
                outputs,
            )
            for outputs, state, temperature in results
        ]
        return {each.name: component for component in components for each in self._members}
