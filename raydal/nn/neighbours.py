"""Exact nearest neighbours, a block of distances at a time."""

import torch
from torch import Tensor

_DISTANCES_A_BLOCK = 1 << 21


def nearest(queries: Tensor, rows: Tensor, *, skip_self: bool = False) -> Tensor:
    """The number of the row nearest to each query. With `skip_self`, query i is row i."""
    half_norms = rows.square().sum(1) / 2
    size = max(32, _DISTANCES_A_BLOCK // len(rows))
    found = []
    for start in range(0, len(queries), size):
        closeness = torch.addmm(half_norms, queries[start : start + size], rows.T, beta=-1)
        if skip_self:
            closeness.diagonal(start).fill_(-torch.inf)
        found.append(closeness.argmax(1))
    return torch.cat(found)
