"""How far rows are from another class: what a bound is compared with (section 5.1 of the paper)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.nn.neighbours import nearest


def margins(queries: Tensor, query_labels: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """The distance from each query to the nearest row with another label, both at unit norm.

    It is infinite where there is no such row.
    """
    queries, rows = F.normalize(queries, dim=1), F.normalize(rows, dim=1)
    distances = queries.new_full((len(queries),), torch.inf)
    for label in query_labels.unique():
        asking, others = queries[query_labels == label], rows[labels != label]
        if len(others):
            gaps = asking - others[nearest(asking, others)]
            distances[query_labels == label] = torch.linalg.vector_norm(gaps, dim=1)
    return distances
