"""Optimal-transport maps that move the source's rows onto the target's."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.nn.neighbours import several_nearest

RowMap = Callable[[Tensor], Tensor]
_SHRINKAGE = 1.0
"""Added to both covariances, in standard units, so that axes of little variance barely move."""
_MOST_AXES = 256
"""The linear map costs their cube, and further principal axes are mostly noise."""
_MOST_ANCHORS = 2000
"""The rows of each domain in the exact plan, whose cost grows faster than their square."""
_NEIGHBOURS = 20
"""A plan sends a row to an arbitrary one of its near equals, and their mean is smooth."""
_MOST_PIVOTS = 10**8


def linear_map(source: Tensor, weights: Tensor, target: Tensor, generator: Generator) -> RowMap:
    """The Monge map between Gaussians (Flamary et al. 2019), within the leading principal axes."""
    import ot  # slow to import

    pooled = torch.cat([source[:_MOST_ANCHORS], target[:_MOST_ANCHORS]])
    axes = torch.randn(source.shape[1], min(_MOST_AXES, *pooled.shape), generator=generator)
    axes = axes.to(source.device)
    for _ in range(3):
        axes = torch.linalg.qr(pooled.T @ (pooled @ axes)).Q
    a, b = (source @ axes).double(), (target @ axes).double()
    mass, shrinkage = (weights / weights.sum()).double(), _SHRINKAGE * torch.eye(len(axes.T))
    covariances = (a.T.cov(aweights=mass, correction=0), b.T.cov(correction=0))
    moments = mass @ a, b.mean(0), *(each + shrinkage.to(a) for each in covariances)
    # Given tensors, POT would open a GPU wherever there is one.
    found = ot.gaussian.bures_wasserstein_mapping(*(each.numpy(force=True) for each in moments))
    matrix, offset = (torch.from_numpy(each).to(a) for each in found)

    def moved(x: Tensor) -> Tensor:
        z = (x @ axes).double()
        return x + (z @ matrix + offset - z).float() @ axes.T

    return moved


def barycentric_map(
    source: Tensor, weights: Tensor, target: Tensor, generator: Generator
) -> RowMap:
    """The exact plan's barycentric map (Courty et al. 2017), averaged over neighbouring rows."""
    import ot  # slow to import

    count = min(len(source), _MOST_ANCHORS)
    drawn = torch.multinomial(weights.cpu(), count, True, generator=generator)
    rows, counts = drawn.unique(return_counts=True)
    anchors, ends, mass = source[rows], target[:_MOST_ANCHORS], counts.double() / count
    # Given tensors, POT would open a GPU wherever there is one.
    costs = torch.cdist(anchors, ends).square().double().numpy(force=True)
    plan, log = ot.emd(mass.numpy(), [], costs, numItermax=_MOST_PIVOTS, log=True)
    if log["warning"]:
        raise ArithmeticError(f"optimal transport did not converge: {log['warning']}")
    moves = (torch.from_numpy(plan) / mass[:, None]).to(ends) @ ends - anchors
    return lambda x: (
        x + F.embedding_bag(several_nearest(x, anchors, _NEIGHBOURS), moves, mode="mean")
    )


SOURCE_MAPS = {"linear": linear_map, "barycentric": barycentric_map}
"""Each takes the source's (rows, features), their weights, the target's rows and a generator."""
