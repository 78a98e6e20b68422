"""Exact nearest neighbours, a block of distances at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

_DISTANCES_A_BLOCK = 1 << 21


def _closeness(
    queries: Tensor, rows: Tensor, skip_self: bool, handicaps: Tensor
) -> Iterator[Tensor]:
    """Blocks of −½ (squared distance + the row's handicap), up to a constant for each query."""
    offsets = (rows.square().sum(1) + handicaps) / 2
    size = max(32, _DISTANCES_A_BLOCK // len(rows))
    for start in range(0, len(queries), size):
        closeness = torch.addmm(offsets, queries[start : start + size], rows.T, beta=-1)
        if skip_self:
            closeness.diagonal(start).fill_(-torch.inf)
        yield closeness


def nearest(queries: Tensor, rows: Tensor, *, skip_self: bool = False) -> Tensor:
    """The number of the row nearest to each query. With `skip_self`, query i is row i."""
    blocks = _closeness(queries, rows, skip_self, rows.new_zeros(()))
    return torch.cat([block.argmax(1) for block in blocks])


def several_nearest(queries: Tensor, rows: Tensor, count: int) -> Tensor:
    """(queries, count) row numbers."""
    blocks = _closeness(queries, rows, False, rows.new_zeros(()))
    return torch.cat([block.topk(min(count, len(rows))).indices for block in blocks])


def neighbour_graph(x: Tensor, count: int) -> Tensor:
    """A sparse (rows, rows) matrix that averages over each row's neighbours, in both directions.

    In many dimensions a few central rows are near to all. They are handicapped for it, as in the
    local scaling of Conneau et al. (2018).
    """
    count = min(count, len(x) - 1)
    blocks = _closeness(x, x, True, x.new_zeros(()))
    radii = x.square().sum(1) - 2 * torch.cat([b.topk(count).values.mean(1) for b in blocks])
    ends = torch.cat([b.topk(count).indices for b in _closeness(x, x, True, -radii / 2)]).flatten()
    edges = torch.stack([torch.arange(len(x), device=x.device).repeat_interleave(count), ends])
    edges = torch.cat([edges, edges.flip(0)], dim=1)
    weights = 1 / edges[0].bincount()[edges[0]]
    return torch.sparse_coo_tensor(edges, weights, (len(x), len(x)), check_invariants=False)
