"""How many independent rows a sample is worth, when some belong together."""

import torch
from torch import Tensor


def effective_rows(groups: Tensor, weights: Tensor | None = None) -> float:
    """Kish's effective size, with each group as one draw: their number, if they weigh alike.

    `groups` numbers each row's group.
    """
    weights = torch.ones_like(groups) if weights is None else weights
    totals = groups.cpu().bincount(weights.cpu().double())
    return float(totals.sum() ** 2 / (totals @ totals))
