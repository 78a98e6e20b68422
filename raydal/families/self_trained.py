"""Self-training in rounds: a fresh network learns from the source and the last one's pseudo-labels.

A network that trains on its own pseudo-labels lets one class take over the others. Fresh starts,
labels that neighbours agree on, and a pull towards the first round's class priors prevent that.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.adaptation import views
from raydal.adaptation.network import Labelled, NetworkSettings, train_network
from raydal.adaptation.problem import Problem
from raydal.constants import SelfTraining
from raydal.ensemble.extra_error import coordinates
from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.one_network import network_plan
from raydal.nn.neighbours import neighbour_graph
from raydal.nn.networks import Network

_MOST_ROWS = 10_000
_SPREADING_STEPS, _SCALING_STEPS = 8, 30


class SelfTrained(Family):
    name = "self-trained"
    automatic = True

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        rounds = problem.settings.rounds or (2 if problem.images else 3)
        view, train = views.default(problem, ranks=True), partial(self_train, rounds)
        return network_plan(problem, view, ", self-trained", train=train, networks=1 + rounds)


def pseudo_labels(probabilities: Tensor, graph: Tensor, priors: Tensor) -> Tensor:
    """Soft labels: spread over the `graph` (Zhou et al. 2004), sharpened, and nearer `priors`."""
    spread = probabilities
    for _ in range(_SPREADING_STEPS):
        spread = probabilities.lerp(graph @ spread, SelfTraining.NEIGHBOUR_WEIGHT)
    sharp = spread**SelfTraining.SHARPENING + 1e-9
    factors = torch.ones_like(priors)
    for _ in range(_SCALING_STEPS):
        factors *= priors / F.normalize(sharp * factors, p=1).mean(0).clamp(min=1e-9)
    return F.normalize(sharp * factors**SelfTraining.PULL, p=1)


def self_train(
    rounds: int,
    fresh: Callable[[], Network],
    source: Labelled,
    target: Tensor,
    settings: NetworkSettings,
    generator: Generator,
) -> Network:
    """The last round's network. `target` is in random order. Each domain fills half of a batch."""
    target = target[:_MOST_ROWS]
    network = train_network(fresh(), source, settings, generator)
    priors = network.logits(target).softmax(1).mean(0)
    x = torch.cat([source.x, target])
    even = target.new_full((len(target),), 1 / len(target))
    weights = torch.cat([source.weights / source.weights.sum(), even])
    for _ in range(rounds):
        graph = neighbour_graph(coordinates(network.features(target)), SelfTraining.NEIGHBOURS)
        labels = pseudo_labels(network.logits(target).softmax(1), graph, priors)
        both = Labelled(x, torch.cat([source.labels, labels]), weights)
        network = train_network(fresh(), both, settings, generator)
    return network
