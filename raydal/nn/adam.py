"""Adam, by the functional form of PyTorch's fused one.

`torch.optim.Adam` adds a tenth to a small step, and takes seconds to import PyTorch's compiler.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_RISING_SHARE, _FIRST_RATE = 0.15, 1 / 25


class ParameterGroup(NamedTuple):
    weights: nn.Module | Iterable[Tensor]
    lr: float
    decay: float = 0.0
    betas: tuple[float, float] | None = None
    """If they are not the optimiser's."""
    scheduled: bool = True
    """Whether a step's `rate` takes the place of its `lr`."""
    factor: float = 1.0
    """What the learning rate is multiplied by."""


class _State(NamedTuple):
    weight: Tensor
    mean: Tensor
    square: Tensor
    steps: Tensor


class Adam:
    def __init__(self, *groups: ParameterGroup, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self._groups = [group._replace(betas=group.betas or betas) for group in groups]
        self._states = [[*map(_fresh, _weights(group))] for group in groups]
        self.state = [t for states in self._states for _, *each in states for t in each]
        """All that a step changes but the weights."""

    def zero_grad(self) -> None:
        for states in self._states:
            for state in states:
                state.weight.grad = None

    @torch.no_grad()
    def step(self, rate: Tensor | float | None = None) -> None:
        """Move the weights that have a gradient. In a CUDA graph, `rate` must be a tensor."""
        for group, states in zip(self._groups, self._states, strict=True):
            if not (moving := [state for state in states if state.weight.grad is not None]):
                continue
            weights, means, squares, counts = map(list, zip(*moving, strict=True))
            assert group.betas
            lr = rate if rate is not None and group.scheduled else group.lr
            adam(
                weights,
                [weight.grad for weight in weights],
                means,
                squares,
                [],
                counts,
                fused=True,
                lr=lr if group.factor == 1 else lr * group.factor,
                beta1=group.betas[0],
                beta2=group.betas[1],
                weight_decay=group.decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )


def _weights(group: ParameterGroup) -> Iterable[Tensor]:
    return group.weights.parameters() if isinstance(group.weights, nn.Module) else group.weights


def _fresh(weight: Tensor) -> _State:
    count = torch.zeros((), device=weight.device)
    return _State(weight, torch.zeros_like(weight), torch.zeros_like(weight), count)


def falling(rate: float, steps: int, device: torch.device) -> Tensor:
    """A learning rate for each step, on a straight line from `rate` to 0."""
    return torch.linspace(rate, 0, steps + 1, device=device)[:-1]


def one_cycle(highest: float, step: int, steps: int) -> float:
    """A learning rate that rises and then falls to 0, along two cosines (Smith and Topin 2019)."""
    peak = _RISING_SHARE * steps - 1
    if step <= peak:
        return highest * (1 - (1 - _FIRST_RATE) * math.cos(math.pi / 2 * step / peak) ** 2)
    return highest * math.cos(math.pi / 2 * (step - peak) / (steps - 1 - peak)) ** 2
