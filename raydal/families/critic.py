"""Train one network against the class-dependent Wasserstein critics of Andéol et al. (2021)."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.arrays import one_hot
from raydal.families.contract import Group, TrainingData
from raydal.families.networks import WARM_UP
from raydal.families.shared_encoder import SHORTEST_CYCLE, NetworkMember, Recipe
from raydal.nn.adam import Adam, ParameterGroup, one_cycle
from raydal.nn.checkpoints import State
from raydal.nn.critics import Critic, CriticSettings
from raydal.nn.devices import on_device
from raydal.nn.discriminator import reverse_gradient
from raydal.nn.networks import Network, global_generators
from raydal.nn.perturb import perturb
from raydal.nn.training import minimise, stream, stream_on

_CRITIC = CriticSettings(width=64, balance=True)
"""Class priors differ between real domains, where an unbalanced critic would win without limit."""
_MOST_CRITICS = 8
"""Further source domains share a critic, or each one would be trained too seldom."""


def train_against_critics(
    recipe: Recipe,
    data: TrainingData,
    seeds: Sequence[int],
) -> Group:
    """Each step sets one domain against all rows. Every second step, that domain is the target.

    The critics see the true labels of source rows, and the network's own of the target's.
    """
    (generator,), classes = map(stream, seeds), len(data.task.classes)
    settings = recipe.settings
    steps, batch, sources = settings.steps or 0, settings.batch, len(data.source)
    x = on_device(np.concatenate([data.source, data.target]))
    labels = on_device(one_hot(np.pad(data.labels, (0, len(data.target))), classes))
    numbers = np.zeros(sources, int) if data.domains is None else data.domains
    numbers = np.unique(numbers, return_inverse=True)[1] % _MOST_CRITICS + 1
    sides = np.pad(numbers, (0, len(data.target)))
    members = [on_device(np.flatnonzero(sides == side)) for side in range(sides.max() + 1)]

    network = Network(recipe.encoder, x.shape[1:], classes).to(x.device).train()
    critics = torch.nn.ModuleList(Critic(network.width, classes, _CRITIC) for _ in members)
    optimiser = Adam(
        *recipe.parameter_groups(network),
        ParameterGroup(critics.to(x.device), settings.lr),
    )
    draws = torch.multinomial(torch.tensor(data.weights), steps * batch, True, generator=generator)
    draws, generator = draws.view(steps, batch).to(x.device), stream_on(x.device, generator)
    own = torch.arange(2 * batch, device=x.device) >= batch

    def loss(step: int) -> Tensor:
        side = 0 if step % 2 or len(members) == 2 else 1 + step // 2 % (len(members) - 1)
        drawn = torch.randint(len(members[side]), (batch,), generator=generator, device=x.device)
        rows = torch.cat([draws[step], members[side][drawn]])
        z = network.encoder(perturb(x[rows], settings.perturbation or 0, generator))
        logits = network.head(z)
        error = F.cross_entropy(logits[:batch], labels[draws[step]])
        if step < WARM_UP * steps:
            return error
        y = torch.where((rows < sources)[:, None], labels[rows], logits.softmax(1))
        distance: Tensor = critics[side](reverse_gradient(z), y, own)
        return error - (_CRITIC.weight or 0) * distance

    rate = partial(one_cycle, settings.lr, steps=max(steps, SHORTEST_CYCLE))
    state: list[State] = [network, critics, generator, *global_generators(x.device)]
    minimise(loss, optimiser, steps, state=state, rate=rate)
    return NetworkMember(network.eval(), torch.nn.Identity())
