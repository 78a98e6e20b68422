"""Layers that hold several independent members and run them in one product.

Inputs and outputs are (members, rows, ...). Each member is initialised from its own generator,
so it starts the same whichever group it is in.

`forward` is the plain version. Training takes `manual_forward` and `manual_backward`, which need no
autograd: they work in place, and compute no gradient that nobody reads.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Generator, Tensor, nn

from raydal.nn.products import product

Backward = Callable[[Tensor], Tensor]
"""Given the gradient of an output, which it may change, it sets the weights' gradients."""

_VALUES_A_VECTOR = 16
"""A CPU's product is slow if its rows are shorter, so a layer with fewer outputs is transposed."""


def _uniform(shape: Sequence[int], fan_in: int, generators: Sequence[Generator]) -> Tensor:
    """The initial law of torch.nn's linear and convolutional layers, once a member."""
    limit = 1 / math.sqrt(fan_in)
    draws = [torch.empty(*shape).uniform_(-limit, limit, generator=g) for g in generators]
    return torch.stack(draws)


def set_gradient(weight: Tensor, gradient: Tensor) -> None:
    """Set `weight.grad`, in the type and layout of the weight, as the fused Adam needs."""
    if gradient.dtype != weight.dtype or gradient.stride() != weight.stride():
        gradient = gradient.to(weight.dtype).reshape(-1).view_as(weight)
    weight.grad = gradient


def where_active(hidden: Tensor, x: Tensor) -> Tensor:
    """`x`, changed in place to 0 wherever a ReLU's output `hidden` is."""
    masked: Tensor = torch.ops.aten.threshold_backward.grad_input(x, hidden, 0, grad_input=x)
    return masked


class StackedLinear(nn.Module):
    """(members, rows, inputs) → (members, rows, outputs)."""

    def __init__(self, inputs: int, outputs: int, generators: Sequence[Generator]) -> None:
        super().__init__()
        self.weight = nn.Parameter(_uniform((inputs, outputs), inputs, generators))
        self.bias = nn.Parameter(_uniform((1, outputs), inputs, generators))
        self._thin = outputs < _VALUES_A_VECTOR

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)

    def manual_forward(self, x: Tensor) -> Tensor:
        weight = self.weight.to(x.dtype)
        y = product(weight.mT, x.mT).mT if self._thin else product(x, weight)
        return y.add_(self.bias.to(y.dtype))

    def manual_backward(self, x: Tensor, gradient: Tensor, *, inputs: bool) -> Tensor:
        """Set the gradients. With `inputs`, the result is the gradient of `x`."""
        by_weight = product(gradient.mT, x).mT if self._thin else product(x.mT, gradient)
        set_gradient(self.weight, by_weight)
        set_gradient(self.bias, gradient.sum(1, keepdim=True))
        return product(gradient, self.weight.mT) if inputs else gradient


class StackedConv2d(nn.Module):
    """(rows, members × channels, height, width) → the same axes; padded by half the kernel.

    Members are groups of channels, which lie last in memory, as those of the weights do. No layer
    then copies either.
    """

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int, generators: Sequence[Generator]
    ) -> None:
        super().__init__()
        fan_in = inputs * kernel**2
        weight = _uniform((outputs, inputs, kernel, kernel), fan_in, generators)
        self.weight = nn.Parameter(weight.movedim(2, 4).contiguous())
        self.bias = nn.Parameter(_uniform((outputs,), fan_in, generators))
        self._form = [stride] * 2, [kernel // 2] * 2, [1, 1], False, [0, 0], len(generators)

    def _kernels(self) -> Tensor:
        return self.weight.flatten(0, 1).movedim(3, 1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.convolution(x, self._kernels(), self.bias.flatten(), *self._form)

    manual_forward = forward

    def manual_backward(self, x: Tensor, gradient: Tensor, *, inputs: bool) -> Tensor:
        given = (
            gradient,
            x.to(gradient.dtype),
            self._kernels().to(gradient.dtype),
            [self.bias.numel()],
        )
        before, kernels, bias = torch.ops.aten.convolution_backward(
            *given, *self._form, [inputs, True, True]
        )
        set_gradient(self.weight, kernels.movedim(1, 3))
        set_gradient(self.bias, bias.view_as(self.bias))
        return before if inputs else gradient


class Chain(nn.Module):
    """Layers with a ReLU between each two."""

    def __init__(self, layers: Iterable[StackedLinear | StackedConv2d]) -> None:
        super().__init__()
        self._order = list(layers)
        self.layers = nn.ModuleList(self._order)

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x).relu_()
        y: Tensor = last(x)
        return y

    def manual_forward(self, x: Tensor, *, inputs: bool = False) -> tuple[Tensor, Backward]:
        """The output, and its backward pass. With `inputs`, that returns the gradient of `x`."""
        *hidden, last = self._order
        seen = [x]
        for layer in hidden:
            seen.append(layer.manual_forward(seen[-1]).relu_())

        def backward(gradient: Tensor) -> Tensor:
            for layer, hidden in zip(self._order[:0:-1], seen[:0:-1], strict=True):
                gradient = where_active(
                    hidden, layer.manual_backward(hidden, gradient, inputs=True)
                )
            return self._order[0].manual_backward(x, gradient, inputs=inputs)

        return last.manual_forward(seen[-1]), backward


class StackedMLP(Chain):
    """Linear layers through `widths`. Images are flattened."""

    def __init__(self, widths: Sequence[int], generators: Sequence[Generator]) -> None:
        super().__init__(StackedLinear(*sizes, generators) for sizes in itertools.pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(2))
