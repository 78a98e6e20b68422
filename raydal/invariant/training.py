"""Equation 9: one classifier for all domains, whose encoder plays against their critics."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.invariant.batches import Batch
from raydal.invariant.critics import Critics, CriticSettings
from raydal.invariant.regularisers import VATSettings, entropy, virtual_adversarial, virtual_mixup
from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.checkpoints import State
from raydal.nn.discriminator import reverse_gradient
from raydal.nn.networks import Network, global_generators
from raydal.nn.training import minimise
from raydal.settings import Settings

_WARM_UP = 0.05


class Objective(Settings):
    critic: CriticSettings = CriticSettings()
    entropy: NonNegativeFloat = 0.0
    """Weight of entropy minimisation."""
    vat: VATSettings = VATSettings()
    mixup: NonNegativeFloat = 0.0
    """Weight of virtual mixup."""
    lr: PositiveFloat = 1e-4
    """Adam's learning rate for the encoder and the classifier."""
    anneal: bool = False
    """Whether that rate rises briefly, and then falls along a cosine."""
    ramp: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of the steps over which the losses without labels grow to their weights."""
    batch: Annotated[int, Field(ge=2)] = 128
    """Rows of each domain in a step, drawn from all of its rows."""
    labelled_batch: PositiveInt = 32
    """Further rows, drawn from those that have a label."""

    def passes(self) -> int:
        """How often a step takes the rows that need no label through the network."""
        needed = self.critic.kind != "none" or self.entropy or self.vat.weight or self.mixup
        return bool(needed) + 2 * bool(self.vat.weight) + bool(self.mixup)


class Losses(NamedTuple):
    """One step's losses. All but the critics' value are weighted sums over the domains."""

    classification: Tensor
    critics: Tensor
    entropy: Tensor
    vat: Tensor
    mixup: Tensor


def losses(
    network: Network,
    critics: Critics,
    batch: Batch,
    weights: Tensor,
    objective: Objective,
    generator: Generator,
) -> Losses:
    """The losses of a batch. All domains pass together, or batch norm would hide their shift."""
    z = network.encoder(batch.x)
    logits = network.head(z)
    known = F.one_hot(batch.labels.clamp_min(0), network.classes)
    y = torch.where(batch.labels[:, None] >= 0, known, logits.softmax(1))

    def over_domains(values: Tensor, rows: slice) -> Tensor:
        return (values * weights[batch.domains[rows]] * batch.shares[rows]).sum()

    labelled, free, zero = batch.labelled, batch.free, z.new_zeros(())
    errors = F.cross_entropy(logits[labelled], batch.labels[labelled], reduction="none")
    x, logits = batch.x[free], logits[free]
    uncertainty = vat = mixup = zero
    if objective.entropy:
        uncertainty = over_domains(entropy(logits), free)
    if objective.vat.weight:
        moved = virtual_adversarial(network, x, logits, batch.radii, objective.vat.xi, generator)
        vat = over_domains(moved, free)
    if objective.mixup:
        mixup = over_domains(virtual_mixup(network, x, logits, batch.partners, generator), free)
    seen = slice(None) if objective.critic.labelled else free
    value = critics(reverse_gradient(z[seen]), y[seen], batch.domains[seen])
    return Losses(over_domains(errors, labelled), value, uncertainty, vat, mixup)


def train(
    network: Network,
    batches: Iterator[Batch],
    weights: Sequence[float],
    steps: int,
    objective: Objective,
    generator: Generator,
) -> Tensor:
    """Train `network` in place, with a weight for each domain. The result is (steps, `Losses`)."""
    device = next(network.train().parameters()).device
    critics = Critics(len(weights), network.width, network.classes, objective.critic).to(device)
    betas = objective.critic.momentum, 0.999
    optimiser = Adam(
        ParameterGroup(network, objective.lr),
        ParameterGroup(critics, objective.critic.lr, betas=betas, scheduled=False),
    )
    by_domain = torch.tensor(weights, device=device)
    history = torch.zeros(steps, len(Losses._fields), device=device)

    def rate(step: int) -> float:
        rise, fall = (step + 1) / (_WARM_UP * steps), math.cos(math.pi / 2 * step / steps) ** 2
        return objective.lr * min(1, rise) * fall if objective.anneal else objective.lr

    def loss(step: int) -> Tensor:
        terms = losses(network, critics, next(batches), by_domain, objective, generator)
        # The critics maximise their value, and the reversed gradient makes the encoder lower it.
        unsupervised = (
            objective.entropy * terms.entropy
            + objective.vat.weight * terms.vat
            + objective.mixup * terms.mixup
            - (objective.critic.weight or 0) * terms.critics
        )
        grown = min(1, (step + 1) / (objective.ramp * steps)) if objective.ramp else 1
        history[step] = torch.stack(terms).detach()
        return terms.classification + grown * unsupervised

    state: list[State] = [network, critics, history, generator, *global_generators(device)]
    minimise(loss, optimiser, steps, state=state, rate=rate)
    return history
