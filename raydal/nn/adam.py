"""PyTorch's fused Adam kernel, for steps that set their own gradients.

Around the kernel, `torch.optim.Adam` takes a tenth of a small step, and seconds to import.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

_kernel: Callable[..., None] = torch._fused_adam_


class ParameterGroup(NamedTuple):
    module: nn.Module
    lr: float
    decay: float = 0.0


class Adam:
    def __init__(self, *groups: ParameterGroup, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self._groups, self._betas = groups, betas
        self._weights = [list(group.module.parameters()) for group in groups]
        self._means, self._squares = (
            [list(map(torch.zeros_like, weights)) for weights in self._weights] for _ in range(2)
        )
        self._count = torch.zeros((), device=self._weights[0][0].device)
        self.state = [self._count, *(t for each in self._means + self._squares for t in each)]
        """All that a step changes but the weights."""

    def step(self, rate: Tensor | None = None) -> None:
        """One step. A `rate` that changes is a tensor, since a CUDA graph would freeze a number."""
        self._count.add_(1)
        parts = zip(self._groups, self._weights, self._means, self._squares, strict=True)
        for group, weights, means, squares in parts:
            _kernel(
                weights,
                [weight.grad for weight in weights],
                means,
                squares,
                [],
                [self._count] * len(weights),
                lr=group.lr if rate is None else rate,
                beta1=self._betas[0],
                beta2=self._betas[1],
                weight_decay=group.decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )


def falling(rate: float, steps: int, device: torch.device) -> Tensor:
    """A learning rate for each step, on a straight line from `rate` to 0."""
    return torch.linspace(rate, 0, steps + 1, device=device)[:-1]
