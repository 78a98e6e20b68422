"""Train one network for both domains, which keeps the correspondence between their columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.arrays import Arrays, one_hot
from raydal.families import pseudo_labels
from raydal.families.contract import Domain, Group, Plan, TrainingData
from raydal.families.problem import Problem, View
from raydal.families.settings import NetworkSettings
from raydal.families.transport import SOURCE_MAPS, RowMap
from raydal.nn.adam import Adam, ParameterGroup, one_cycle
from raydal.nn.checkpoints import State
from raydal.nn.devices import as_arrays, on_device
from raydal.nn.discriminator import Discriminator, reverse_gradient
from raydal.nn.networks import MakeEncoder, Network, built_in, global_generators
from raydal.nn.perturb import perturb
from raydal.nn.training import minimise, stream, stream_on
from raydal.runs.predictor import Part

_EPOCHS = 15
"""Small networks under one learning-rate cycle have converged by then."""
_TABLE_STEPS, _IMAGE_STEPS = (400, 3000), (500, 1000)
"""The fewest steps let a small source converge, and the most bound a job's time."""
_MOST_DECAY, _MOST_NOISE = 0.02, 1.5
"""These are reached with as many columns as rows, which a network would otherwise memorise."""
WARM_UP = 0.3
"""The share of steps before ADDA starts: aligning untrained features mixes the classes."""
_MANY_IMAGES, _FEWER_MEMBERS = 20_000, 3
"""Three folds of so many images measure the error well, and members differ mostly by family."""
SHORTEST_CYCLE = 20
_DISCRIMINATOR_WIDTH = 64


class Examples(NamedTuple):
    """Rows to learn from."""

    x: Tensor
    labels: Tensor
    """(rows, classes) probabilities."""
    weights: Tensor
    """How often each row is drawn, relative to the others."""


def with_defaults(settings: NetworkSettings, rows: int, shape: Sequence[int]) -> NetworkSettings:
    """The settings, with values for the unset ones that suit so many rows of this shape."""
    (fewest, most), decay, spread = _IMAGE_STEPS, 2e-4, 1.0
    if len(shape) == 1:
        # Many columns are redundant, and few rows are soon memorised.
        crowding = math.sqrt(min(1.0, shape[0] / rows))
        spread = min(math.sqrt(shape[0] / 400), 2 * crowding, _MOST_NOISE)
        (fewest, most), decay = _TABLE_STEPS, _MOST_DECAY * crowding
    steps = min(max(_EPOCHS * rows // settings.batch, fewest), most)
    suited = {"steps": steps, "decay": decay, "perturbation": spread}
    return settings.changed({k: v for k, v in suited.items() if getattr(settings, k) is None})


def network_plan(
    problem: Problem,
    view: View,
    *,
    training: str,
    source_map: str | None,
    encoder: MakeEncoder | None,
    perturbed: bool,
) -> Plan:
    """The plan of a `NetworkFamily` with these attributes. Each member is one network."""
    shape, rounds = problem.source.x.shape[1:], 0
    settings = with_defaults(problem.settings.network, len(problem.source.train()), shape)
    settings = settings if perturbed else settings.changed({"perturbation": 0.0})
    if training == "self-trained":
        rounds = problem.settings.rounds or (2 if problem.images else 3)
    tag = "own" if encoder else "small-cnn" if problem.images else "perceptron"
    make = encoder or partial(built_in, width=settings.width)
    many = problem.images and len(problem.source.x) >= _MANY_IMAGES
    return Plan(
        view,
        partial(_fit, make, settings, source_map, training == "adversarial", rounds),
        stored_form=Part(network=tag, width=settings.width),
        steps=(settings.steps or 0) + rounds * _brief_steps(settings, problem.images),
        members=_FEWER_MEMBERS if many else None,
    )


def _fit(
    encoder: MakeEncoder,
    settings: NetworkSettings,
    source_map: str | None,
    adversarial: bool,
    rounds: int,
    data: TrainingData,
    seeds: Sequence[int],
) -> Group:
    (generator,) = map(stream, seeds)
    classes = len(data.task.classes)
    target = on_device(data.target)
    moved: RowMap = torch.nn.Identity()
    if source_map:
        source, weights = on_device(data.whole_source), on_device(data.whole_weights)
        moved = SOURCE_MAPS[source_map](source, weights, target, generator)
    labels, weights = on_device(one_hot(data.labels, classes)), on_device(data.weights)
    examples = Examples(moved(on_device(data.source)), labels, weights)
    fresh = partial(Network, encoder, examples.x.shape[1:], classes)
    if rounds:
        network = self_train(rounds, fresh, examples, target, settings, generator)
    else:
        network = train_network(
            fresh(), examples, settings, generator, target if adversarial else None
        )
    return NetworkMember(network, moved)


def train_network(
    network: Network,
    examples: Examples,
    settings: NetworkSettings,
    generator: Generator,
    target: Tensor | None = None,
) -> Network:
    """Fit perturbed `examples`. With a `target`, go on to align it by ADDA with a shared encoder.

    Both domains pass in one batch, so that batch norm cannot hide the shift between them.
    """
    settings = with_defaults(settings, len(examples.x), examples.x.shape[1:])
    steps, batch, device = settings.steps or 0, settings.batch, examples.x.device
    discriminator = Discriminator(network.width, _DISCRIMINATOR_WIDTH, [generator])
    optimiser = Adam(
        ParameterGroup(network.to(device).train(), settings.lr, settings.decay or 0),
        ParameterGroup(discriminator.to(device), settings.lr),
    )
    rate = partial(one_cycle, settings.lr, steps=max(steps, SHORTEST_CYCLE))
    draws = torch.multinomial(examples.weights.cpu(), steps * batch, True, generator=generator)
    draws = draws.view(steps, batch).to(device)
    generator = stream_on(device, generator)
    # Images are dear, and the target's serve the discriminator alone.
    unlabelled = batch if examples.x.ndim == 2 else batch // 2

    def loss(step: int) -> Tensor:
        x = examples.x[drawn := draws[step]]
        if target is not None and step >= WARM_UP * steps:
            more = torch.randint(len(target), (unlabelled,), generator=generator, device=device)
            x = torch.cat([x, target[more]])
        z = network.encoder(perturb(x, settings.perturbation or 0, generator))
        error = F.cross_entropy(network.head(z[:batch]), examples.labels[drawn])
        if len(z) == batch:
            return error
        latents = reverse_gradient(z)[None].split(batch, dim=1)
        adversarial: Tensor = discriminator(*latents, penalty_weight=1.0)
        return error + settings.adversary * adversarial

    state: list[State] = [network, discriminator, generator, *global_generators(device)]
    minimise(loss, optimiser, steps, state=state, rate=rate)
    return network.eval()


def self_train(
    rounds: int,
    fresh: Callable[[], Network],
    source: Examples,
    target: Tensor,
    settings: NetworkSettings,
    generator: Generator,
) -> Network:
    """The last round's network. `target` is in random order. Each domain fills half of a batch."""
    target = target[: pseudo_labels.MOST_ROWS]
    brief = settings.changed({"steps": _brief_steps(settings, target.ndim > 2)})
    network = train_network(fresh(), source, brief, generator)
    priors = network.logits(target).softmax(1).mean(0).numpy(force=True)
    x, even = torch.cat([source.x, target]), source.weights.new_full([len(target)], 1 / len(target))
    weights = torch.cat([source.weights / source.weights.sum(), even])
    for each in [*[brief] * (rounds - 1), settings]:
        graph = pseudo_labels.neighbour_graph(network.features(target).numpy(force=True))
        probabilities = network.logits(target).softmax(1).numpy(force=True)
        guessed = on_device(pseudo_labels.pseudo_labels(probabilities, graph, priors))
        both = Examples(x, torch.cat([source.labels, guessed]), weights)
        network = train_network(fresh(), both, each, generator)
    return network


def _brief_steps(settings: NetworkSettings, images: bool) -> int:
    """The steps of a network that only gives pseudo-labels, whose mistakes neighbours mend."""
    return min(settings.steps or 0, _IMAGE_STEPS[0]) if images else settings.steps or 0


@dataclass(frozen=True)
class NetworkMember(Group):
    network: Network
    source_map: RowMap

    def _applied(self, function: RowMap, x: np.ndarray, domain: Domain) -> np.ndarray:
        rows = self.source_map(on_device(x)) if domain == "source" else on_device(x)
        return function(rows)[None].numpy(force=True)

    def scores(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        return self._applied(self.network.logits, x, domain)

    def latents(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        return self._applied(self.network.latents, x, domain)

    def features(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        return self._applied(self.network.features, x, domain)

    def state(self) -> Arrays:
        return as_arrays(self.network.state_dict())
