"""Two tests of whether a map has aligned two samples.

`two_sample_accuracy` is the nearest-neighbour test (Schilling 1986), which works in any dimension.
`mismatch` is Neyman's smooth test on pooled ranks, which sees finer differences in the shapes of
columns.
"""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from raydal.nn.neighbours import nearest

NEAR_ALIGNS_AT = 0.6
"""A map aligns two samples if their two-sample accuracy is at most this."""
AS_GOOD_WITHIN = 0.03
"""Two maps align equally well if their two-sample accuracies differ by at most this."""
COMPARISONS = 12_000
"""The number of rows on which an accuracy is measured, where there are enough."""
_MOST_ROUNDS = 8
_DEGREE, _PAIR_DEGREE = 10, 2
"""The highest degree of the Legendre polynomials for one column, and for a pair of columns."""
_MOST_ROWS = 12_000


def two_sample_accuracy(a: Tensor, b: Tensor) -> float:
    """The share of rows whose nearest other row is from their own sample: ½ if they are alike."""
    rows = torch.cat([a, b])
    from_a = torch.arange(len(rows), device=rows.device) < len(a)
    return float((from_a[nearest(rows, rows, skip_self=True)] == from_a).double().mean())


def held_out_accuracies(plain: Tensor, mapped: Sequence[Tensor], generator: Generator) -> Tensor:
    """The two-sample accuracy between the rows `plain` and each version of them in `mapped`.

    The two sides use disjoint halves of the rows. With few rows, the result is a mean over several
    random halvings.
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
    """The degrees of freedom of `mismatch`: about its mean for samples of one distribution."""
    return _DEGREE * dim + _PAIR_DEGREE**2 * dim * (dim - 1) // 2


def mismatch(a: Tensor, b: Tensor) -> float:
    """The χ² statistic of Neyman's smooth test between two (rows, d) samples.

    It compares the means of Legendre polynomials of the pooled ranks, in every column and every
    pair of columns.
    """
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
