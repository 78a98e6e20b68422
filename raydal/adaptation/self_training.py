"""Self-training in rounds: a fresh network learns from the source and its forerunner's guesses.

Training one network on its own guesses lets a class swallow the others. Fresh starts, guesses that
neighbours agree on, and a pull towards the first round's class shares prevent that.
"""

from collections.abc import Callable

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.adaptation.familiarity import places
from raydal.adaptation.network import Labelled, NetworkSettings, train_network
from raydal.nn.neighbours import neighbour_graph
from raydal.nn.networks import Network
from raydal.nn.pacing import Tick, no_tick

_MOST_ROWS = 10_000
_NEIGHBOURS = 8
_NEIGHBOURS_SAY = 0.6
_SPREADING_STEPS = 8
_SHARPENING = 2
_PULL = 0.5
_SCALING_STEPS = 30


def guesses(probabilities: Tensor, graph: Tensor, shares: Tensor) -> Tensor:
    """Spread over the `graph` (Zhou et al. 2004), sharpened, and pulled towards the `shares`."""
    spread = probabilities
    for _ in range(_SPREADING_STEPS):
        spread = probabilities.lerp(graph @ spread, _NEIGHBOURS_SAY)
    sharp = spread**_SHARPENING + 1e-9
    factors = torch.ones_like(shares)
    for _ in range(_SCALING_STEPS):
        factors *= shares / F.normalize(sharp * factors, p=1).mean(0).clamp(min=1e-9)
    return F.normalize(sharp * factors**_PULL, p=1)


def self_train(
    fresh: Callable[[], Network],
    source: Labelled,
    target: Tensor,
    rounds: int,
    settings: NetworkSettings,
    generator: Generator,
    tick: Tick = no_tick,
) -> Network:
    """`target` is in random order. Each domain fills half of a batch."""
    settings, target = settings.fitting(source.x), target[:_MOST_ROWS]
    network = train_network(fresh(), source, settings, generator, tick)
    shares = network.logits(target).softmax(1).mean(0)
    x = torch.cat([source.x, target])
    even = target.new_full((len(target),), 1 / len(target))
    weights = torch.cat([source.weights / source.weights.sum(), even])
    for _ in range(rounds):
        probabilities = network.logits(target).softmax(1)
        labels = guesses(
            probabilities, neighbour_graph(places(network, target), _NEIGHBOURS), shares
        )
        both = Labelled(x, torch.cat([source.labels, labels]), weights)
        network = train_network(fresh(), both, settings, generator, tick)
    return network
