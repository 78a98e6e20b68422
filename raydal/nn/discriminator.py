"""The network that tells two samples apart, and its adversarial game."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from raydal.nn.stacked import StackedLinear

ADAM_BETAS = (0.5, 0.99)
"""For every player of the game (Gulrajani and Hashimoto 2022, B.2)."""


class Discriminator(nn.Module):
    """A ReLU network with two hidden layers. A positive logit says "the first sample"."""

    def __init__(self, inputs: int, width: int, generators: Sequence[Generator]) -> None:
        super().__init__()
        self.first = StackedLinear(inputs, width, generators)
        self.second = StackedLinear(width, width, generators)
        self.last = StackedLinear(width, 1, generators)

    def forward(self, a: Tensor, b: Tensor, penalty_weight: float = 0.0) -> Tensor:
        """Each member's balanced cross-entropy, plus `penalty_weight` × mean ‖∇ logit‖² over `a`.

        `a` and `b` are (members, rows, inputs); the result is (members,).
        """
        rows = a.shape[1]
        hidden1 = self.first(torch.cat([a, b], dim=1)).relu_()
        hidden2 = self.second(hidden1).relu_()
        logits = self.last(hidden2).squeeze(2)
        loss = (F.softplus(-logits[:, :rows]).mean(1) + F.softplus(logits[:, rows:]).mean(1)) / 2
        if not penalty_weight:
            return loss
        # The gradient of a ReLU network is a product of weights and masks: no double backward.
        active1, active2 = (h.detach()[:, :rows].sign() for h in (hidden1, hidden2))
        slope = (active2 * self.last.weight.mT) @ self.second.weight.mT * active1
        return loss + penalty_weight * (slope @ self.first.weight.mT).square().sum(2).mean(1)


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return -gradients[0]


def reverse_gradient(x: Tensor) -> Tensor:
    """`x` itself, but whatever made it climbs the loss that the discriminator descends."""
    same: Tensor = _Reversal.apply(x)
    return same
