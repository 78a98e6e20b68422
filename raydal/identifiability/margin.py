"""How far rows are from another class: the yardstick for a bound (section 5.1 of the paper)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.nn.neighbours import nearest


def margins(z: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
    """For the rows numbered `queries`, the distance to the nearest row with another label.

    All rows are first scaled to unit norm. There must be two labels or more.
    """
    unit = F.normalize(z, dim=1)
    distances = unit.new_empty(len(queries))
    for label in labels[queries].unique():
        asking = labels[queries] == label
        rows, others = unit[queries[asking]], unit[labels != label]
        distances[asking] = torch.linalg.vector_norm(rows - others[nearest(rows, others)], dim=1)
    return distances
