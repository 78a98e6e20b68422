"""PyTorch's fused Adam kernel, for steps that set their own gradients.

Around the kernel, `torch.optim.Adam` takes a tenth of a small step, and seconds to import.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_kernel: Any = torch._fused_adam_


class Player(NamedTuple):
    module: nn.Module
    lr: float
    decay: float = 0.0


class Adam:
    def __init__(self, *players: Player, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self._players, self._betas = players, betas
        self._weights = [list(player.module.parameters()) for player in players]
        self._means, self._squares = (
            [list(map(torch.zeros_like, weights)) for weights in self._weights] for _ in range(2)
        )
        self._count = torch.zeros((), device=self._weights[0][0].device)
        self.state = [self._count, *(t for each in self._means + self._squares for t in each)]
        """All that a step changes but the weights."""

    def step(self, rate: Tensor | None = None) -> None:
        """A `rate` that changes is a tensor, since a CUDA graph keeps a number as it first was."""
        self._count.add_(1)
        groups = zip(self._players, self._weights, self._means, self._squares, strict=True)
        for player, weights, means, squares in groups:
            _kernel(
                weights,
                [weight.grad for weight in weights],
                means,
                squares,
                [],
                [self._count] * len(weights),
                lr=player.lr if rate is None else rate,
                beta1=self._betas[0],
                beta2=self._betas[1],
                weight_decay=player.decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )


def falling(rate: float, steps: int, device: torch.device) -> Tensor:
    """A learning rate for each step, on a straight line from `rate` to 0."""
    return torch.linspace(rate, 0, steps + 1, device=device)[:-1]
