"""Exact nearest neighbours, a block of distances at a time."""

import numpy as np
import torch
from torch import Tensor

_DISTANCES_A_BLOCK = 1 << 21
_QUERIES_A_TILE, _ROWS_A_TILE = 256, 1024
"""So many distances stay in a core's cache between their product and their comparison."""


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
        if count == 1:
            torch.max(closeness, 1, keepdim=True, out=(values[part], numbers[part]))
        else:
            torch.topk(closeness, count, out=(values[part], numbers[part]))
    return numbers


@np.errstate(all="ignore")
def _nearest_by_numpy(queries: np.ndarray, rows: np.ndarray, skip_self: bool) -> np.ndarray:
    """NumPy's `argmax` is vectorised, and PyTorch's is not."""
    # With one more column, a single product gives q · r − |r|² / 2.
    queries = np.column_stack([queries, np.ones(len(queries), queries.dtype)])
    rows = np.column_stack([rows, np.square(rows).sum(1) / -2])
    best, numbers = np.full(len(queries), -np.inf), np.zeros(len(queries), np.int64)
    tile = np.empty(_QUERIES_A_TILE * _ROWS_A_TILE, rows.dtype)
    for first in range(0, len(rows), _ROWS_A_TILE):
        columns = rows[first : first + _ROWS_A_TILE].T.copy()
        for start in range(0, len(queries), _QUERIES_A_TILE):
            some = queries[part := slice(start, start + _QUERIES_A_TILE)]
            closeness = tile[: len(some) * columns.shape[1]].reshape(len(some), -1)
            np.matmul(some, columns, out=closeness)
            if skip_self and start >= first:
                np.fill_diagonal(closeness[:, start - first :], -np.inf)
            places = closeness.argmax(1)
            values = closeness[np.arange(len(some)), places]
            np.copyto(numbers[part], first + places, where=values > best[part])
            np.fmax(best[part], values, out=best[part])
    return numbers


def nearest(queries: Tensor, rows: Tensor, *, skip_self: bool = False) -> Tensor:
    """The number of the row nearest to each query. With `skip_self`, query i is row i."""
    if queries.is_cpu:
        arrays = queries.numpy(force=True), rows.numpy(force=True)
        return torch.from_numpy(_nearest_by_numpy(*arrays, skip_self))
    return _closest(queries, rows, 1, skip_self)[:, 0]


def several_nearest(queries: Tensor, rows: Tensor, count: int) -> Tensor:
    """(queries, count) row numbers."""
    return _closest(queries, rows, min(count, len(rows)), False)


def local_means(x: Tensor, means: int, rows: int) -> Tensor:
    """For each of the first `means` rows, the mean of the `rows` nearest distinct ones."""
    distinct = x.flatten(1).unique(dim=0)
    near = several_nearest(x[:means].flatten(1), distinct, rows)
    return distinct[near].mean(1).view(-1, *x.shape[1:])
