"""Tell apart maps whose third moments tie, by moments of ranks along the most skewed axes.

Where coordinates are nearly independent and alike in skew, every permutation of them is an optimum
of the third moments, and a mixture's likelihood is too coarse to choose. Their distributions still
differ in shape. Neyman's smooth test sees that: it compares Legendre polynomials of pooled ranks.
"""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from raydal.nn.neighbours import nearest

NEAR_ALIGNS_AT = 0.6
AS_GOOD_WITHIN = 0.03
COMPARISONS = 12_000
_MOST_ROUNDS = 8
_DEGREE, _PAIR_DEGREE = 10, 2
_MOST_ROWS = 12_000


def two_sample_accuracy(a: Tensor, b: Tensor) -> float:
    """The share of rows whose nearest other row is from their own sample: ½ if they are alike."""
    rows = torch.cat([a, b])
    from_a = torch.arange(len(rows), device=rows.device) < len(a)
    return float((from_a[nearest(rows, rows, skip_self=True)] == from_a).double().mean())


def held_out_accuracies(plain: Tensor, mapped: Sequence[Tensor], generator: Generator) -> Tensor:
    """How well each version of the rows in `mapped` can be told from the `plain` rows.

    No row is on both sides. Few rows are halved several times over, to steady the result.
    """
    rounds = min(math.ceil(COMPARISONS / len(plain)), _MOST_ROUNDS)
    half = min(len(plain), COMPARISONS) // 2
    accuracies = []
    for _ in range(rounds):
        order = torch.randperm(len(plain), generator=generator)
        left, right = order[:half], order[half : 2 * half]
        accuracies.append([two_sample_accuracy(plain[left], rows[right]) for rows in mapped])
    return torch.tensor(accuracies, dtype=torch.float64).mean(0)


def degrees_of_freedom(dim: int) -> int:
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
