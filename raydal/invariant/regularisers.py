"""Losses that need no labels. Each gives a value for every row."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from raydal.nn.neighbours import several_nearest
from raydal.nn.training import in_chunks
from raydal.settings import Settings

_NEIGHBOUR, _SHARE_OF_DISTANCE = 10, 0.25
_MOST_NEIGHBOURS = 5000
_VALUES_A_CHUNK = 1 << 22


class VATSettings(Settings):
    """Virtual adversarial training (Miyato et al. 2018)."""

    weight: NonNegativeFloat = 0.0
    """The weight of its loss. 0 leaves it out."""
    radius: PositiveFloat | None = None
    """ε, the length of the change to a row, in pixels of 0 to 1 or a table's standard units. Unset,
    a quarter of the distance to the row's tenth neighbour."""
    xi: PositiveFloat | None = None
    """ξ, the length of the random change that finds the direction. Unset, the radius."""


def entropy(logits: Tensor) -> Tensor:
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
    """How far the worst change of length `radii` moves the prediction, by one power iteration."""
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
    """How far the logits of a blend of two rows are from the blend of theirs (Mao et al. 2019)."""
    shares = torch.rand(len(x), generator=generator, device=x.device)

    def blend(rows: Tensor) -> Tensor:
        return rows.lerp(rows[partners], shares.view(-1, *[1] * (rows.ndim - 1)))

    with _frozen_statistics(network):
        return _divergence(blend(logits), network(blend(x)))
