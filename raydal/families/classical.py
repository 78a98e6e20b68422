"""The families whose members are classical classifiers of tables, stored as they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Generator, Tensor

from raydal.adaptation import views
from raydal.adaptation.problem import Problem
from raydal.constants import Trees
from raydal.families.contract import Family, Group, Plan, RunUnits, TrainingData
from raydal.families.rows import Domain
from raydal.learners.learner import Learner
from raydal.runs.predictor import Part
from raydal.tensors import Tensors

Learn = Callable[[TrainingData, int], Learner]
"""From the rows and a seed to a classifier."""


class ClassicalFamily(Family):
    """One kind of `learner`, which follows the corrections that the diagnosis accepted."""

    data = ("tables",)
    classical = True
    seeds = 1
    learner: type[Learner]

    def automatic(self, problem: Problem) -> bool:
        return len(problem.priors) <= Trees.MOST_CLASSES

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        return self.planned(views.corrected(problem), partial(_supervised, self.learner))

    def planned(self, view: views.View, learn: Learn) -> Plan:
        form = Part.model_validate({"network": self.learner.name})
        return Plan(view, partial(_fit, learn), stored_form=form)


def _supervised(learner: type[Learner], data: TrainingData, seed: int) -> Learner:
    ones = data.source.new_ones(len(data.source))
    fitted = learner.fit(data.source, data.labels, ones, len(data.sorted_classes), seed)
    return with_target_priors(fitted, data)


def with_target_priors(learner: Learner, data: TrainingData) -> Learner:
    """By Bayes' rule, and not by weights in training, which would waste the rows of some class."""
    weights = data.source.new_ones(len(data.sorted_classes))
    return learner.with_class_weights(weights.scatter(0, data.labels, data.weights.float()))


def _fit(learn: Learn, data: TrainingData, generators: Sequence[Generator]) -> Group:
    (generator,) = generators
    return _ClassicalMember(learn(data, generator.initial_seed()))


@dataclass(frozen=True)
class _ClassicalMember(Group):
    learner: Learner

    def logits(self, x: Tensor, domain: Domain) -> Tensor:
        return self.learner.logits(x)[None]

    def weights(self) -> Tensors:
        return self.learner.state
