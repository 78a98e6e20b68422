"""Logistic regression on each domain's own ranks, refitted in rounds to its pseudo-labels."""

from functools import partial

import torch
from torch.nn import functional as F

from raydal.adaptation import views
from raydal.adaptation.problem import Problem
from raydal.adaptation.pseudo_labels import MOST_ROWS, pseudo_labels, target_graph
from raydal.constants import SelfTraining
from raydal.families.classical import ClassicalFamily
from raydal.families.contract import Plan, RunUnits, TrainingData
from raydal.learners.learner import Learner
from raydal.learners.logistic import Logistic


class SelfTrainedLogistic(ClassicalFamily):
    name = "self-trained-logistic"
    method = "logistic"
    learner = Logistic

    def automatic(self, problem: Problem) -> bool:
        return bool(problem.shift and problem.shift.kind == "batch")

    def weight(self, problem: Problem) -> float:
        return SelfTraining.WEIGHT

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        view = views.default(problem, ranks=True)
        learn = partial(_self_train, problem.settings.rounds or SelfTraining.LINEAR_ROUNDS)
        return self.planned(view._replace(protocol=f"{view.protocol}, self-trained"), learn)


def _self_train(rounds: int, data: TrainingData, seed: int) -> Learner:
    """Each domain has half of the weight."""
    target, known = data.target[:MOST_ROWS], F.one_hot(data.labels, len(data.sorted_classes))
    model = Logistic.fit_soft(data.source, known.float(), data.weights)
    priors, graph = model.logits(target).softmax(1).mean(0), target_graph(target)
    x = torch.cat([data.source, target])
    even = target.new_full((len(target),), 1 / len(target))
    weights = torch.cat([data.weights / data.weights.sum(), even])
    for _ in range(rounds):
        labels = pseudo_labels(model.logits(target).softmax(1), graph, priors)
        model = Logistic.fit_soft(x, torch.cat([known, labels]), weights, start=model)
    return model
