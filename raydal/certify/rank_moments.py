"""Tell apart maps whose third moments tie, by moments of ranks along the most skewed axes.

Where coordinates are nearly independent and alike in skew, every permutation of them is an optimum
of the third moments, and a mixture's likelihood is too coarse to choose. Their distributions still
differ in shape. Neyman's smooth test sees that: it compares Legendre polynomials of pooled ranks.
"""

import itertools

import torch
from torch import Tensor

from raydal.certify.moments import Candidates, MomentObjective, axes
from raydal.nn.orthogonal import polar

MOST_UNTIED_DIM = 16
"""A round tries d² / 2 maps."""

_DEGREE, _PAIR_DEGREE = 10, 2
_AXIS_STEPS = 30
_TIED_WITHIN = 2.0
"""The factor by which a map may leave more of the third moments unmatched than the best."""
_MOST_ROWS = 12_000
_OTHER_OPTIMA = 16


def skewed_axes(moment: Tensor) -> Tensor:
    """Orthonormal columns along which the skews add up to the most: independent components."""
    basis = axes(moment)
    for _ in range(_AXIS_STEPS):
        basis = polar(torch.einsum("ijk,ja,ka->ia", moment, basis, basis))
    return basis


def swaps(moment: Tensor) -> Tensor:
    """(maps, d, d): the identity, and each exchange of two of the `skewed_axes`."""
    identity, pairs = (
        torch.eye(len(moment)).to(moment),
        itertools.combinations(skewed_axes(moment).T, 2),
    )
    return torch.stack([identity, *(identity - torch.outer(u - v, u - v) for u, v in pairs)])


def terms(dim: int) -> int:
    """The degrees of freedom of `mismatch`, which is about its mean for samples of one law."""
    return _DEGREE * dim + _PAIR_DEGREE**2 * dim * (dim - 1) // 2


def mismatch(a: Tensor, b: Tensor) -> float:
    """The χ² of the smooth test between two samples, over their columns and pairs of columns."""
    rows, dim = min(len(a), len(b), _MOST_ROWS), a.shape[1]
    order = torch.cat([a[:rows], b[:rows]]).T.contiguous().argsort(1)
    places = torch.arange(2 * rows, device=a.device)
    degrees = torch.arange(1, _DEGREE + 1).to(a)
    grid = (places.to(a)[:, None] + 0.5) / rows - 1
    polynomials = torch.special.legendre_polynomial_p(grid, degrees) * (2 * degrees + 1).sqrt()
    single = (1 - 2 * (order >= rows).to(a)) @ polynomials
    ranks = torch.empty_like(order).scatter_(1, order, places.expand_as(order))
    of_a, of_b = polynomials[:, :_PAIR_DEGREE][ranks.T].flatten(1).chunk(2)
    paired = (of_a.T @ of_a - of_b.T @ of_b).view(dim, _PAIR_DEGREE, dim, _PAIR_DEGREE)
    return float(single.square().sum() + paired.square().sum((1, 3)).triu(1).sum()) / (2 * rows)


def untied(
    objective: MomentObjective, a: Tensor, b: Tensor, t: Tensor, found: Candidates, steps: int
) -> Tensor:
    """`t`, or a map that ties with it and has less `mismatch`, reached by swapping axes."""
    basis, exchanges = skewed_axes(objective.a), swaps(objective.a)
    along = a @ basis
    best, least = t.to(a), mismatch(along, b @ t.to(a) @ basis)
    others, unmatched = found.distinct(_OTHER_OPTIMA), 1 - float(found.scores.max())
    for _ in range(objective.dim):
        tried = Candidates.joined([others, objective.ascend(best @ exchanges, steps)])
        others, unmatched = others.take([]), min(unmatched, 1 - float(tried.scores.max()))
        far = torch.linalg.matrix_norm(tried.maps - best, ord=2) > 1
        tied = tried.maps[far & (1 - tried.scores <= _TIED_WITHIN * unmatched)]
        values = [mismatch(along, b @ each @ basis) for each in tied]
        if not values or min(values) >= least:
            break
        best, least = tied[values.index(min(values))], min(values)
    return best
