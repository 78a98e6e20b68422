"""The objective of Andéol et al. (2021), equation 9, and the loop that minimises it.

One classifier is trained on all domains, while its encoder plays against the domain critics. Three
optional regularisers need no labels: entropy minimisation, virtual adversarial training (VAT) and
virtual mixup. Each returns a (rows,) loss.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from raydal.invariance.batches import Batch
from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.checkpoints import State
from raydal.nn.critics import Critics, CriticSettings
from raydal.nn.discriminator import reverse_gradient
from raydal.nn.neighbours import several_nearest
from raydal.nn.networks import Network, global_generators
from raydal.nn.training import in_chunks, minimise
from raydal.settings import Settings

_WARM_UP = 0.05
"""The share of the steps over which an annealed learning rate rises."""

_NEIGHBOUR, _SHARE_OF_DISTANCE = 10, 0.25
_MOST_NEIGHBOURS = 5000
_VALUES_A_CHUNK = 1 << 22


class VATSettings(Settings):
    """Virtual adversarial training (Miyato et al. 2018)."""

    weight: NonNegativeFloat = 0.0
    """The weight of the loss of virtual adversarial training. 0 turns it off."""
    radius: PositiveFloat | None = None
    """ε, the length of a row's perturbation, in pixels of 0 to 1 or a table's standard units.
    Unset, a quarter of the distance to the row's tenth neighbour."""
    xi: PositiveFloat | None = None
    """ξ, the length of the random perturbation that finds the direction. Unset, the radius."""


class Objective(Settings):
    """The settings of the loss and its optimiser."""

    critic: CriticSettings = CriticSettings()
    entropy: NonNegativeFloat = 0.0
    """Weight of entropy minimisation."""
    vat: VATSettings = VATSettings()
    mixup: NonNegativeFloat = 0.0
    """Weight of virtual mixup."""
    lr: PositiveFloat = 1e-4
    """Adam's learning rate for the encoder and the classifier."""
    anneal: bool = False
    """Whether the learning rate rises briefly, and then falls along a cosine."""
    ramp: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of the steps over which the critics and regularisers grow to their full weights."""
    batch: Annotated[int, Field(ge=2)] = 128
    """Rows of each domain in a step, drawn from all of its rows."""
    labelled_batch: PositiveInt = 32
    """Further rows of each domain in a step, drawn from its labelled rows."""

    def passes(self) -> int:
        """The number of times that a step passes the unsupervised rows through the network."""
        if self.critic.kind == "none" and not (self.entropy or self.vat.weight or self.mixup):
            return 0
        return 1 + (2 if self.vat.weight else 0) + (1 if self.mixup else 0)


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
    """The terms of equation 9 on one batch, with a weight for each domain in `weights`.

    All domains pass through the network together, or batch norm would hide their shift.
    """
    z = network.encoder(batch.x)
    logits = network.head(z)
    known = F.one_hot(batch.labels.clamp_min(0), network.classes)
    y = torch.where(batch.labels[:, None] >= 0, known, logits.softmax(1))

    def over_domains(values: Tensor, rows: slice) -> Tensor:
        return (values * weights[batch.domains[rows]] * batch.row_weights[rows]).sum()

    labelled, unsupervised, zero = batch.labelled, batch.unsupervised, z.new_zeros(())
    errors = F.cross_entropy(logits[labelled], batch.labels[labelled], reduction="none")
    x, logits = batch.x[unsupervised], logits[unsupervised]
    uncertainty = vat = mixup = zero
    if objective.entropy:
        uncertainty = over_domains(entropy(logits), unsupervised)
    if objective.vat.weight:
        moved = virtual_adversarial(network, x, logits, batch.radii, objective.vat.xi, generator)
        vat = over_domains(moved, unsupervised)
    if objective.mixup:
        mixup = over_domains(
            virtual_mixup(network, x, logits, batch.partners, generator), unsupervised
        )
    seen = slice(None) if objective.critic.labelled else unsupervised
    value = critics(reverse_gradient(z[seen]), y[seen], batch.domains[seen])
    return Losses(
        classification=over_domains(errors, labelled),
        critics=value,
        entropy=uncertainty,
        vat=vat,
        mixup=mixup,
    )


def train(
    network: Network,
    batches: Iterator[Batch],
    weights: Sequence[float],
    steps: int,
    objective: Objective,
    generator: Generator,
) -> Tensor:
    """Train `network` in place against new critics, with a weight for each domain.

    Returns the (steps, losses) history, in the order of the fields of `Losses`.
    """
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
        ramp_up = min(1, (step + 1) / (objective.ramp * steps)) if objective.ramp else 1
        history[step] = torch.stack(terms).detach()
        return terms.classification + ramp_up * unsupervised

    state: list[State] = [network, critics, history, generator, *global_generators(device)]
    minimise(loss, optimiser, steps, state=state, rate=rate)
    return history


def entropy(logits: Tensor) -> Tensor:
    """The entropy of each row's predicted distribution, in nats."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def _divergence(wanted: Tensor, logits: Tensor) -> Tensor:
    """KL(wanted ‖ logits), with no gradient to `wanted`."""
    target = wanted.detach().log_softmax(1)
    return F.kl_div(logits.log_softmax(1), target, reduction="none", log_target=True).sum(1)


@contextlib.contextmanager
def _frozen_statistics(network: nn.Module) -> Iterator[None]:
    """Keep perturbed rows out of batch norm's running statistics."""
    norms = [layer for layer in network.modules() if getattr(layer, "track_running_stats", False)]
    for norm in norms:
        vars(norm)["track_running_stats"] = False
    try:
        yield
    finally:
        for norm in norms:
            vars(norm)["track_running_stats"] = True


def _of_length(x: Tensor, lengths: Tensor | float) -> Tensor:
    """Rescale each row of `x` to the given Euclidean length."""
    # A confident row's gradient can be so small that its square is 0.
    flat = x.flatten(1)
    flat = flat / flat.abs().amax(1, keepdim=True).clamp_min(torch.finfo(x.dtype).tiny)
    return (F.normalize(flat).T * lengths).T.reshape(x.shape)


def virtual_adversarial(
    network: nn.Module,
    x: Tensor,
    logits: Tensor,
    radii: Tensor,
    xi: float | None,
    generator: Generator,
) -> Tensor:
    """The VAT loss (Miyato et al. 2018): the KL divergence under the worst perturbation.

    Each row is perturbed by the length in `radii`. One power iteration finds the direction,
    starting from a random perturbation of length `xi`.
    """
    noise = torch.randn(x.shape, generator=generator, device=x.device)
    change = _of_length(noise, xi or radii).requires_grad_()
    with _frozen_statistics(network):
        (gradient,) = torch.autograd.grad(_divergence(logits, network(x + change)).sum(), change)
        return _divergence(logits, network(x + _of_length(gradient, radii)))


def adaptive_radii(x: Tensor, prepare: Callable[[Tensor], Tensor]) -> Tensor:
    """A quarter of the distance from each row to its tenth neighbour (Hu et al. 2017).

    The rows come in random order, and the neighbours are sought among the first 5,000.
    """
    known = prepare(x[:_MOST_NEIGHBOURS]).flatten(1)

    def radii(numbers: Tensor) -> Tensor:
        rows = prepare(x[numbers]).flatten(1)
        nearest = several_nearest(rows, known, _NEIGHBOUR + 1)
        # A row that is among the known ones is its own nearest.
        tenth = nearest[:, -1].where(numbers < len(known), nearest[:, -2:][:, 0])
        return _SHARE_OF_DISTANCE * (rows - known[tenth]).norm(dim=1)

    return in_chunks(radii, torch.arange(len(x), device=x.device), _VALUES_A_CHUNK // len(known[0]))


def virtual_mixup(
    network: nn.Module, x: Tensor, logits: Tensor, partners: Tensor, generator: Generator
) -> Tensor:
    """The virtual mixup loss (Mao et al. 2019), for blends of each row with its partner.

    It is the KL divergence between the blend of the two rows' logits and the logits of their blend.
    """
    fractions = torch.rand(len(x), generator=generator, device=x.device)

    def blend(rows: Tensor) -> Tensor:
        return rows.lerp(rows[partners], fractions.view(-1, *[1] * (rows.ndim - 1)))

    with _frozen_statistics(network):
        return _divergence(blend(logits), network(blend(x)))
