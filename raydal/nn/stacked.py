"""Layers that hold several independent members and run them in one product.

Inputs and outputs are (members, rows, ...). Each member is initialised from its own generator,
so it starts the same whichever group it is in.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F


def _uniform(shape: Sequence[int], fan_in: int, generators: Sequence[Generator]) -> nn.Parameter:
    """The initial law of torch.nn's linear and convolutional layers, once a member."""
    limit = 1 / math.sqrt(fan_in)
    draws = [torch.empty(*shape).uniform_(-limit, limit, generator=g) for g in generators]
    return nn.Parameter(torch.stack(draws))


class StackedLinear(nn.Module):
    """(members, rows, inputs) → (members, rows, outputs)."""

    def __init__(self, inputs: int, outputs: int, generators: Sequence[Generator]) -> None:
        super().__init__()
        self.weight = _uniform((inputs, outputs), inputs, generators)
        self.bias = _uniform((1, outputs), inputs, generators)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class StackedConv2d(nn.Module):
    """(members, rows, channels, height, width) → the same axes; padded by half the kernel."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int, generators: Sequence[Generator]
    ) -> None:
        super().__init__()
        fan_in = inputs * kernel**2
        self.weight = _uniform((outputs, inputs, kernel, kernel), fan_in, generators)
        self.bias = _uniform((outputs,), fan_in, generators)
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        members = len(x)
        # Members become channel groups. The result is a view that the next layer need not copy.
        grouped = x.transpose(0, 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)
        y = F.conv2d(
            grouped,
            self.weight.flatten(0, 1),
            self.bias.flatten(),
            stride=self.stride,
            padding=self.weight.shape[-1] // 2,
            groups=members,
        )
        return y.unflatten(1, (members, -1)).transpose(0, 1)


class StackedMLP(nn.Module):
    """Linear layers through `widths`, with a ReLU between each two. Images are flattened."""

    def __init__(self, widths: Sequence[int], generators: Sequence[Generator]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            StackedLinear(inputs, outputs, generators)
            for inputs, outputs in itertools.pairwise(widths)
        )

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        x = x.flatten(2)
        for layer in hidden:
            x = layer(x).relu_()
        logits: Tensor = last(x)
        return logits
