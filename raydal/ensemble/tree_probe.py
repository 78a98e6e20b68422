"""The held-out divergence of B.3, with a few small trees as its probe: many times as fast."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.learners.boosted import scores, train_booster

_MOST_ROWS, _ROUNDS = 2000, 15


def tree_divergence(a: Tensor, b: Tensor) -> Tensor:
    """log 2 minus the test loss, for each member of (members, rows, features) in random order."""
    return torch.stack([_of(x[:_MOST_ROWS], y[:_MOST_ROWS]) for x, y in zip(a, b, strict=True)])


def _of(a: Tensor, b: Tensor) -> Tensor:
    counts = torch.tensor([len(a[::2]), len(b[::2])])
    domains = torch.arange(2).repeat_interleave(counts)
    rows = torch.cat([a[::2], b[::2]]), domains, 1 / counts[domains]
    probe = train_booster(*rows, 2, _ROUNDS, learning_rate=0.3, num_leaves=4, lambda_l2=1)
    losses = F.softplus(scores(probe, a[1::2])), F.softplus(-scores(probe, b[1::2]))
    return math.log(2) - (losses[0].mean() + losses[1].mean()) / 2
