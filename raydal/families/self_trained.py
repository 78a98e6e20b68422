"""Self-training in rounds: a fresh network learns from the source and the last one's labels."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Generator, Tensor

from raydal.adaptation import views
from raydal.adaptation.network import Labelled, NetworkSettings, train_network
from raydal.adaptation.problem import Problem
from raydal.adaptation.pseudo_labels import MOST_ROWS, pseudo_labels, target_graph
from raydal.constants import Networks
from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.one_network import network_plan
from raydal.nn.networks import Network


class SelfTrained(Family):
    name = "self-trained"

    def automatic(self, problem: Problem) -> bool:
        return problem.images or (problem.wants_networks and not problem.same_units)

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        rounds = problem.settings.rounds or (2 if problem.images else 3)
        view, train = views.default(problem, ranks=True), partial(self_train, rounds)
        plan = network_plan(problem, view, ", self-trained", train=train)
        return plan._replace(steps=plan.steps + rounds * _brief_steps(plan.steps, view.source.x))


def self_train(
    rounds: int,
    fresh: Callable[[], Network],
    source: Labelled,
    target: Tensor,
    settings: NetworkSettings,
    generator: Generator,
) -> Network:
    """The last round's network. `target` is in random order. Each domain fills half of a batch."""
    target = target[:MOST_ROWS]
    brief = settings.changed({"steps": _brief_steps(settings.steps or 0, source.x)})
    network = train_network(fresh(), source, brief, generator)
    priors = network.logits(target).softmax(1).mean(0)
    x = torch.cat([source.x, target])
    even = target.new_full((len(target),), 1 / len(target))
    weights = torch.cat([source.weights / source.weights.sum(), even])
    for each in [*[brief] * (rounds - 1), settings]:
        graph = target_graph(network.features(target))
        labels = pseudo_labels(network.logits(target).softmax(1), graph, priors)
        both = Labelled(x, torch.cat([source.labels, labels]), weights)
        network = train_network(fresh(), both, each, generator)
    return network


def _brief_steps(steps: int, x: Tensor) -> int:
    """Of a network that only gives pseudo-labels, most of whose mistakes neighbours mend."""
    return min(steps, Networks.IMAGE_STEPS[0]) if x.ndim > 2 else steps
