"""The network that tells two samples apart, and its adversarial game."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from raydal.nn.products import in_training_type, product
from raydal.nn.stacked import StackedLinear, set_gradient, where_active

ADAM_BETAS = (0.5, 0.99)
"""For every player of the game (Gulrajani and Hashimoto 2022, B.2)."""
_VALUES_A_CHUNK, _FEWEST_ROWS_A_CHUNK = 1 << 17, 256


class Discriminator(nn.Module):
    """A ReLU network with two hidden layers. A positive logit says "the first sample"."""

    def __init__(self, inputs: int, width: int, generators: Sequence[Generator]) -> None:
        super().__init__()
        self.first = StackedLinear(inputs, width, generators)
        self.second = StackedLinear(width, width, generators)
        self.last = StackedLinear(width, 1, generators)

    @staticmethod
    def values(inputs: int, width: int, batch: int) -> int:
        """About how many numbers a member's step touches: weights, Adam's state, and layers."""
        return 4 * width * (inputs + width) + 8 * batch * (inputs + width)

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
        gradient = (active2 * self.last.weight.mT) @ self.second.weight.mT * active1
        return loss + penalty_weight * (gradient @ self.first.weight.mT).square().sum(2).mean(1)

    def logits(self, x: Tensor) -> Tensor:
        """(members, rows, inputs) → (members, rows)."""
        logits: Tensor = self.last(self.second(self.first(x).relu_()).relu_())
        return logits.squeeze(2)

    def _layers(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden1 = self.first.manual_forward(x).relu_()
        hidden2 = self.second.manual_forward(hidden1).relu_()
        return hidden1, hidden2, self.last.manual_forward(hidden2)

    @torch.no_grad()
    def loss(self, a: Tensor, b: Tensor) -> Tensor:
        """`forward` without the penalty, on any number of rows."""
        size = max(_FEWEST_ROWS_A_CHUNK, _VALUES_A_CHUNK // self.second.bias.numel())

        def mean(x: Tensor, sign: int) -> Tensor:
            logits = torch.cat([self._layers(rows)[2] for rows in x.split(size, dim=1)], dim=1)
            return F.softplus(sign * logits).mean((1, 2))

        return (mean(a, -1) + mean(b, 1)) / 2

    def manual_backward(self, x: Tensor, penalty_weight: float = 0.0, *, inputs: bool) -> Tensor:
        """Set the gradients of `forward` on the two halves of the rows `x`, which it may change.

        With `inputs`, it returns the gradient of `x`. A row has one logit, so the loss and the
        penalty both pass back along ∂ logit / ∂ layer. What they bring to a layer is added before
        it meets that: three products with the middle matrix, where autograd takes four and a half.
        """
        first, second, last = self.first, self.second, self.last
        rows, outgoing, given_type = x.shape[1] // 2, last.weight.mT, x.dtype
        # The layers' values all keep one type: converting them would take as long as the products.
        x = in_training_type(x, outgoing.shape[2])
        incoming = first.weight.to(x.dtype)
        hidden1, hidden2, logits = self._layers(x)
        residual = logits.to(outgoing.dtype).sigmoid_()  # ∂ loss / ∂ logit
        residual[:, :rows].sub_(1)
        residual = residual.div_(2 * rows).to(x.dtype)

        active2 = hidden2.sign_()
        along1 = where_active(hidden1, product(active2, (second.weight * outgoing).to(x.dtype).mT))
        along0 = product(along1, incoming.mT) if inputs or penalty_weight else x
        x.mul_(residual)
        if penalty_weight:
            penalty = along0[:, :rows] * (2 * penalty_weight / rows)
            x[:, :rows].add_(penalty)
            penalty = where_active(hidden1[:, :rows], product(penalty, incoming))
            hidden1.mul_(residual)[:, :rows].add_(penalty)
        else:
            hidden1.mul_(residual)

        by_weight = product(hidden1.mT, active2).to(outgoing.dtype)
        by_bias = residual.mT.bmm(active2).to(outgoing.dtype)
        by_unit = (second.weight * by_weight).sum(1, keepdim=True).addcmul_(second.bias, by_bias)
        set_gradient(last.weight, by_unit.mT)
        set_gradient(last.bias, residual.sum(1, keepdim=True))
        set_gradient(second.weight, by_weight.mul_(outgoing))
        set_gradient(second.bias, by_bias.mul_(outgoing))
        set_gradient(first.weight, product(x.mT, along1))
        set_gradient(first.bias, residual.mT.bmm(along1))
        return along0.mul_(residual).to(given_type) if inputs else x


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: object, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: object, *gradients: Tensor) -> Tensor:
        return -gradients[0]


def reverse_gradient(x: Tensor) -> Tensor:
    """`x` itself, but whatever made it maximises the loss that the discriminator minimises."""
    same: Tensor = _Reversal.apply(x)
    return same
