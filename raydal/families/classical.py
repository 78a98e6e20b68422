"""The default families for tables: trees and logistic regression, which are stored as they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from raydal.arrays import Arrays, normalised, one_hot, softmax
from raydal.families import pseudo_labels
from raydal.families.contract import Domain, Family, Group, Plan, RunUnits, TrainingData
from raydal.families.problem import Problem, View
from raydal.models.classifier import Classifier, Logistic
from raydal.models.regressor import Kind, Regressor
from raydal.models.trees import MOST_CLASSES, Boosted, Forest
from raydal.runs.predictor import Part
from raydal.tasks.contract import Task
from raydal.tasks.regression import Regression

Learn = Callable[[TrainingData, int], Classifier | Regressor]
"""From the rows of a fold and a seed to a model."""
REGRESSORS: dict[type[Classifier], Kind] = {Boosted: "boosted", Forest: "forest", Logistic: "ridge"}
"""The regressor that takes each classifier's place where the labels are numbers."""


class ClassicalFamily(Family):
    """One kind of `model`, by default on the table with the corrections of the diagnosis."""

    data = ("tables",)
    tasks: tuple[str, ...] = ("classification", "regression")
    classical = True
    seeds = 1
    model: type[Classifier]

    @property
    def method(self) -> str:
        return self.model.tag

    def view(self, problem: Problem) -> View:
        """What the members see of the rows."""
        return problem.corrected()

    def learner(self, problem: Problem) -> Learn:
        return partial(_supervised, self.model, False)

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        fit = partial(_fit, self.learner(problem))
        return Plan(
            self.view(problem),
            fit,
            Part(network=(self.model if problem.task.classes else Regressor).tag),
        )


class BoostedTrees(ClassicalFamily):
    name = "boosted"
    model = Boosted

    def automatic(self, problem: Problem) -> bool:
        return len(problem.task.classes) <= MOST_CLASSES


class ExtraTrees(ClassicalFamily):
    name = "forest"
    model = Forest

    def automatic(self, problem: Problem) -> bool:
        return len(problem.task.classes) <= MOST_CLASSES


class LogisticRegression(ClassicalFamily):
    name = "logistic"
    model = Logistic

    def automatic(self, problem: Problem) -> bool:
        return bool(problem.task.classes)


class Ridge(ClassicalFamily):
    """A robust linear regression, which can extrapolate where trees cannot."""

    name = "ridge"
    model = Logistic

    def automatic(self, problem: Problem) -> bool:
        return not problem.task.classes


class Reweighted(BoostedTrees):
    """Boosted trees under importance weights, on the columns in which the domains overlap."""

    name = "reweighted"

    def automatic(self, problem: Problem) -> bool:
        """On public data it does more harm than good."""
        return False

    def view(self, problem: Problem) -> View:
        return problem.corrected(without_moved=True).noted("reweighted")

    def learner(self, problem: Problem) -> Learn:
        return partial(_supervised, self.model, True)


class SelfTrainedLogistic(ClassicalFamily):
    """Logistic regression on each domain's own ranks, refitted in rounds to its pseudo-labels."""

    name = "self-trained-logistic"
    tasks = ("classification",)
    model = Logistic

    def automatic(self, problem: Problem) -> bool:
        return bool(problem.task.classes and problem.shift and problem.shift.kind == "batch")

    def weight(self, problem: Problem) -> float:
        """It learns from both domains, so it outweighs the three families that it improves on."""
        return 4

    def view(self, problem: Problem) -> View:
        return problem.usual(ranks=True).noted("self-trained")

    def learner(self, problem: Problem) -> Learn:
        # After five rounds, a linear model's pseudo-labels hardly change.
        return partial(_self_trained, problem.settings.rounds or 5)


class Unscaled(ClassicalFamily):
    """The twin of a default family in the source's units, for where rescaling might be wrong."""

    adapts = False

    def __init__(self, twin: ClassicalFamily) -> None:
        self.name, self.model, self._twin = f"unscaled-{twin.name}", twin.model, twin

    def automatic(self, problem: Problem) -> bool:
        in_doubt = problem.shift is not None and problem.shift.rows_closer is not None
        return in_doubt and self._twin.automatic(problem)

    def view(self, problem: Problem) -> View:
        return problem.scaled()


class Pooled(ClassicalFamily):
    """One kind of model on the weighted rows of several domains, in the units that `scales` names.

    It is a part of the candidates for `--domain` and `--time`, and has no name for `--family`.
    """

    def __init__(
        self, model: type[Classifier], scales: Literal["pooled", "own", "both"], name: str
    ) -> None:
        self.name, self.model, self._scales = name, model, scales

    def view(self, problem: Problem) -> View:
        if self._scales == "pooled":
            return problem.scaled()
        return problem.by_domain(beside_pooled=self._scales == "both")

    def learner(self, problem: Problem) -> Learn:
        return partial(_weighted, self.model)


FAMILIES: list[Family] = [
    BoostedTrees(),
    ExtraTrees(),
    LogisticRegression(),
    Ridge(),
    Reweighted(),
    SelfTrainedLogistic(),
    *map(Unscaled, (BoostedTrees(), ExtraTrees(), LogisticRegression())),
]


def fitted(
    kind: type[Classifier],
    x: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    task: Task,
    seed: int,
) -> Classifier | Regressor:
    """A classifier of this kind or, for numbers, the regressor that takes its place."""
    if isinstance(task, Regression):
        return Regressor.fit(REGRESSORS[kind], x, labels, weights, task, seed)
    return kind.fit(x, labels, weights, len(task.classes), seed)


def _supervised(
    kind: type[Classifier], reweighted: bool, data: TrainingData, seed: int
) -> Classifier | Regressor:
    # The root flattens the weights (Shimodaira 2000): it trades a little bias for much variance.
    weights = np.sqrt(data.importance) if reweighted else np.ones(len(data.source))
    model = fitted(kind, data.source, data.labels, weights, data.task, seed)
    if not isinstance(model, Classifier):
        return model
    # Other priors apply by Bayes' rule. As weights in training, they would waste a class's rows.
    class_weights = np.ones(len(data.task.classes))
    class_weights[data.labels] = data.weights
    return model.with_class_weights(class_weights)


def _weighted(kind: type[Classifier], data: TrainingData, seed: int) -> Classifier | Regressor:
    return fitted(kind, data.source, data.labels, data.weights, data.task, seed)


def _self_trained(rounds: int, data: TrainingData, seed: int) -> Classifier:
    """Each domain has half of the weight."""
    target = data.target[: pseudo_labels.MOST_ROWS]
    truth = one_hot(data.labels, len(data.task.classes))
    model = Logistic.fit_soft(data.source, truth, data.weights)
    priors, graph = softmax(model(target)).mean(0), pseudo_labels.neighbour_graph(target)
    x = np.vstack([data.source, target])
    weights = np.append(normalised(data.weights), normalised(np.ones(len(target))))
    for _ in range(rounds):
        guessed = pseudo_labels.pseudo_labels(softmax(model(target)), graph, priors)
        model = Logistic.fit_soft(x, np.vstack([truth, guessed]), weights, start=model)
    return model


def _fit(learn: Learn, data: TrainingData, seeds: Sequence[int]) -> Group:
    (seed,) = seeds
    return _ClassicalMember(learn(data, seed))


@dataclass(frozen=True)
class _ClassicalMember(Group):
    model: Classifier | Regressor

    def scores(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        return self.model(x)[None]

    def state(self) -> Arrays:
        return self.model.state()
