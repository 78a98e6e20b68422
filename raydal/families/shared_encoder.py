"""Train one network for both domains, which keeps the correspondence between their columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.arrays import Arrays, one_hot
from raydal.families import pseudo_labels
from raydal.families.batch import Batch
from raydal.families.contract import Domain, Group, Plan, TrainingData
from raydal.families.networks import AdaptingNetworks, NetworkFamily
from raydal.families.problem import Problem
from raydal.families.settings import NetworkSettings
from raydal.families.transport import SOURCE_MAPS, RowMap
from raydal.nn.adam import Adam, ParameterGroup, one_cycle
from raydal.nn.checkpoints import State
from raydal.nn.devices import as_arrays, on_device
from raydal.nn.discriminator import Discriminator
from raydal.nn.fine_tuning import FineTuned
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
_FINE_TUNING_EPOCHS, _FINE_TUNING_STEPS, _FINE_TUNED_MEMBERS = 4, (120, 1000), 1
"""A pretrained network needs few steps, and each member of it is large to train and to store."""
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
    return _filled(settings, {"steps": steps, "decay": decay, "perturbation": spread})


def _filled(settings: NetworkSettings, suited: Mapping[str, float]) -> NetworkSettings:
    return settings.changed({k: v for k, v in suited.items() if getattr(settings, k) is None})


class Recipe(NamedTuple):
    """How one network is made and trained."""

    encoder: MakeEncoder
    settings: NetworkSettings
    """With a value for each unset one."""
    backbone_lr_factor: float = 1.0

    def parameter_groups(self, network: Network) -> list[ParameterGroup]:
        """The new weights, and any pretrained ones, which learn more slowly and do not decay."""
        parts = [each.backbone for each in network.modules() if isinstance(each, FineTuned)]
        pretrained = [weight for part in parts for weight in part.parameters()]
        known = set(pretrained)
        new = [weight for weight in network.parameters() if weight not in known]
        return [
            ParameterGroup(new, self.settings.lr, self.settings.decay or 0),
            ParameterGroup(pretrained, self.settings.lr, factor=self.backbone_lr_factor),
        ]


def recipe(family: NetworkFamily, problem: Problem) -> Recipe:
    """The family's encoder for this problem, with the settings that suit it."""
    settings, backbone = problem.settings.network, problem.settings.backbone
    rows = len(problem.source.train())
    if problem.backbone:
        steps = int(np.clip(_FINE_TUNING_EPOCHS * rows // settings.batch, *_FINE_TUNING_STEPS))
        # Feature maps cannot be turned or zoomed as their images could.
        suited = {"steps": steps} | ({"perturbation": 0} if backbone.frozen else {})
        settings = _filled(settings, suited)
    if problem.images and not family.perturbs_images:
        settings = settings.changed({"perturbation": 0.0})
    settings = with_defaults(settings, rows, problem.source.x.shape[1:])
    encoder = family.encoder or partial(problem.backbone or built_in, width=settings.width)
    return Recipe(encoder, settings, backbone.lr_factor)


def network_plan(family: NetworkFamily, problem: Problem) -> Plan:
    """The plan of a `NetworkFamily`. Each member is one network."""
    how, rounds, members = recipe(family, problem), 0, None
    if family.self_trains:
        rounds = problem.settings.rounds or (2 if problem.images else 3)
    tag = "small-cnn" if problem.images else "perceptron"
    if problem.backbone:
        tag, members = "fine-tuned", _FINE_TUNED_MEMBERS
    elif problem.images and len(problem.source.x) >= _MANY_IMAGES:
        members = _FEWER_MEMBERS
    adapting = family if isinstance(family, AdaptingNetworks) else None
    return Plan(
        family.view(problem),
        partial(_fit, how, family.source_map, adapting, rounds),
        stored_form=Part(network="own" if family.encoder else tag, width=how.settings.width),
        steps=(how.settings.steps or 0) + rounds * _brief_steps(how.settings, problem.images),
        members=members,
    )


def _fit(
    how: Recipe,
    source_map: str | None,
    adapting: AdaptingNetworks | None,
    rounds: int,
    data: TrainingData,
    seeds: Sequence[int],
) -> Group:
    (generator,) = map(stream, seeds)
    target = on_device(data.target)
    moved: RowMap = torch.nn.Identity()
    if source_map:
        source, weights = on_device(data.whole_source), on_device(data.whole_weights)
        moved = SOURCE_MAPS[source_map](source, weights, target, generator)
    labels = on_device(one_hot(data.labels, len(data.task.classes)))
    examples = Examples(moved(on_device(data.source)), labels, on_device(data.weights))
    if rounds:
        network = self_train(rounds, how, examples, target, generator)
    else:
        network = train_network(how, examples, generator, adapting, target)
    return NetworkMember(network, moved)


def train_network(
    how: Recipe,
    examples: Examples,
    generator: Generator,
    adapting: AdaptingNetworks | None = None,
    target: Tensor | None = None,
) -> Network:
    """Fit a fresh network to perturbed `examples`, and to any `adapting` loss with the `target`.

    Both domains pass in one batch, so that batch norm cannot hide the shift between them.
    """
    settings, device = how.settings, examples.x.device
    steps, batch = settings.steps or 0, settings.batch
    network = Network(how.encoder, examples.x.shape[1:], examples.labels.shape[1]).to(device)
    inputs = network.width
    if adapting:
        inputs = adapting.discriminator_inputs(network.width, network.classes)
    discriminator = Discriminator(inputs, _DISCRIMINATOR_WIDTH, [generator]).to(device)
    optimiser = Adam(*how.parameter_groups(network), ParameterGroup(discriminator, settings.lr))
    rate = partial(one_cycle, settings.lr, steps=max(steps, SHORTEST_CYCLE))
    draws = torch.multinomial(examples.weights.cpu(), steps * batch, True, generator=generator)
    draws = draws.view(steps, batch).to(device)
    generator = stream_on(device, generator)
    # Images are dear, and the target's have no labels to teach.
    unlabelled = batch if examples.x.ndim == 2 else batch // 2

    def loss(step: int) -> Tensor:
        x = examples.x[drawn := draws[step]]
        if adapting and target is not None and step >= adapting.warm_up * steps:
            more = torch.randint(len(target), (unlabelled,), generator=generator, device=device)
            x = torch.cat([x, target[more]])
        z = network.encoder(perturb(x, settings.perturbation or 0, generator))
        logits = network.head(z)
        error = F.cross_entropy(logits[:batch], examples.labels[drawn])
        if not adapting or len(z) == batch:
            return error
        return error + adapting.loss(Batch(z, logits, batch, step / steps, settings, discriminator))

    state: list[State] = [network, discriminator, generator, *global_generators(device)]
    minimise(loss, optimiser, steps, state=state, rate=rate)
    return network.eval()


def self_train(
    rounds: int,
    how: Recipe,
    source: Examples,
    target: Tensor,
    generator: Generator,
) -> Network:
    """The last round's network. `target` is in random order. Each domain fills half of a batch."""
    target = target[: pseudo_labels.MOST_ROWS]
    steps = _brief_steps(how.settings, target.ndim > 2)
    brief = how._replace(settings=how.settings.changed({"steps": steps}))
    network = train_network(brief, source, generator)
    priors = network.logits(target).softmax(1).mean(0).numpy(force=True)
    x, even = torch.cat([source.x, target]), source.weights.new_full([len(target)], 1 / len(target))
    weights = torch.cat([source.weights / source.weights.sum(), even])
    for each in [*[brief] * (rounds - 1), how]:
        graph = pseudo_labels.neighbour_graph(network.features(target).numpy(force=True))
        probabilities = network.logits(target).softmax(1).numpy(force=True)
        guessed = on_device(pseudo_labels.pseudo_labels(probabilities, graph, priors))
        both = Examples(x, torch.cat([source.labels, guessed]), weights)
        network = train_network(each, both, generator)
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
