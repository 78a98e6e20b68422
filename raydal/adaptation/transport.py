"""Move the source's rows onto the target by optimal transport, without their labels.

Both domains are in standard units and in random order, and `weights` are the source rows'.
"""

import ot
import torch
from torch import Generator, Tensor

from raydal.nn.neighbours import several_nearest

_MOST_AXES = 256
_SHRINKAGE = 1.0
_MOST_ANCHORS = 2000
_SMOOTHING = 20
_MOST_PIVOTS = 10**8


def linear_map(source: Tensor, weights: Tensor, target: Tensor, generator: Generator) -> Tensor:
    """The Monge map between Gaussians (Flamary et al. 2019), within the leading principal axes.

    Both covariances are shrunk, so that axes of little variance barely move.
    """
    pooled = torch.cat([source[:_MOST_ANCHORS], target[:_MOST_ANCHORS]])
    axes = torch.randn(source.shape[1], min(_MOST_AXES, *pooled.shape), generator=generator)
    axes = axes.to(source.device)
    for _ in range(3):
        axes = torch.linalg.qr(pooled.T @ (pooled @ axes)).Q
    a, b = (source @ axes).double(), (target @ axes).double()
    shares, shrinkage = (weights / weights.sum()).double(), _SHRINKAGE * torch.eye(len(axes.T))
    covariances = (a.T.cov(aweights=shares, correction=0), b.T.cov(correction=0))
    matrix, offset = ot.gaussian.bures_wasserstein_mapping(
        shares @ a, b.mean(0), *(covariance + shrinkage.to(a) for covariance in covariances)
    )
    return source + (a @ matrix + offset - a).float() @ axes.T


def barycentric_map(
    source: Tensor, weights: Tensor, target: Tensor, generator: Generator
) -> Tensor:
    """The exact plan's barycentric map (Courty et al. 2017), averaged over neighbouring rows.

    A plan alone sends each row to an arbitrary one of its near equals. The average is smooth, and
    extends to rows that the plan did not see.
    """
    drawn = torch.multinomial(
        weights.cpu(), min(len(source), _MOST_ANCHORS), True, generator=generator
    )
    rows, counts = drawn.unique(return_counts=True)
    anchors, ends, mass = source[rows], target[:_MOST_ANCHORS], counts.double() / counts.sum()
    costs = torch.cdist(anchors, ends).square().double().cpu()
    even = mass.new_full((len(ends),), 1 / len(ends))
    plan, log = ot.emd(mass, even, costs, numItermax=_MOST_PIVOTS, log=True)
    if log["warning"]:
        raise ArithmeticError(f"optimal transport did not converge: {log['warning']}")
    moves = (plan / mass[:, None]).to(ends) @ ends - anchors
    neighbours = several_nearest(source, anchors, _SMOOTHING)
    return source + torch.nn.functional.embedding_bag(neighbours, moves, mode="mean")
