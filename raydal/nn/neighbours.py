"""Exact nearest neighbours, a block of distances at a time."""

import torch
from torch import Tensor

_DISTANCES_A_BLOCK = 1 << 21


def _closest(queries: Tensor, rows: Tensor, count: int, skip_self: bool) -> Tensor:
    """The (queries, count) numbers of the nearest rows.

    Nothing is allocated within the loop: small results between large blocks fragment the heap.
    """
    offsets = rows.square().sum(1) / 2
    size = max(32, _DISTANCES_A_BLOCK // len(rows))
    block = rows.new_empty(min(size, len(queries)), len(rows))
    values = rows.new_empty(len(queries), count)
    numbers = torch.empty_like(values, dtype=torch.int64)
    for start in range(0, len(queries), size):
        part = slice(start, start + size)
        closeness = block[: len(values[part])]
        torch.addmm(offsets, queries[part], rows.T, beta=-1, out=closeness)
        if skip_self:
            closeness.diagonal(start).fill_(-torch.inf)
        if count == 1 and closeness.is_cpu:
            # NumPy's is vectorised, and PyTorch's is not.
            closeness.numpy().argmax(1, keepdims=True, out=numbers[part].numpy())
        elif count == 1:
            torch.max(closeness, 1, keepdim=True, out=(values[part], numbers[part]))
        else:
            torch.topk(closeness, count, out=(values[part], numbers[part]))
    return numbers


def nearest(queries: Tensor, rows: Tensor, *, skip_self: bool = False) -> Tensor:
    """The number of the row nearest to each query. With `skip_self`, query i is row i."""
    return _closest(queries, rows, 1, skip_self)[:, 0]


def several_nearest(queries: Tensor, rows: Tensor, count: int) -> Tensor:
    """(queries, count) row numbers."""
    return _closest(queries, rows, min(count, len(rows)), False)


def local_means(x: Tensor, means: int, rows: int) -> Tensor:
    """For each of the first `means` rows, the mean of the `rows` nearest distinct ones."""
    distinct = x.flatten(1).unique(dim=0)
    near = several_nearest(x[:means].flatten(1), distinct, rows)
    return distinct[near].mean(1).view(-1, *x.shape[1:])
