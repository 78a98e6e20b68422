"""The encoders of Gulrajani and Hashimoto (2022), B.2. Each gives (members, rows, latent)."""

import itertools
from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from raydal.nn.orthogonal import haar
from raydal.nn.products import product
from raydal.nn.stacked import Backward, Chain, StackedConv2d, StackedMLP, set_gradient, where_active

ORTHOGONALITY_WEIGHT = 0.1


class Encoder(nn.Module):
    """A stacked network with `latent` outputs."""

    latent: int

    def manual_forward(self, x: Tensor) -> tuple[Tensor, Backward]:
        """The latents, and their backward pass, which adds the gradient of any penalty."""
        raise NotImplementedError


class OrthogonalEncoder(Encoder):
    """A linear map with no bias, which starts orthogonal and is held there by a penalty."""

    def __init__(self, inputs: int, latent: int, generators: Sequence[Generator]) -> None:
        super().__init__()
        self.latent = latent
        starts = [haar(max(inputs, latent), g)[:inputs, :latent] for g in generators]
        self.weight = nn.Parameter(torch.stack(starts).float())

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight

    def manual_forward(self, x: Tensor) -> tuple[Tensor, Backward]:
        def backward(gradient: Tensor) -> Tensor:
            # The gradient of ‖WᵀW − I‖², and of ‖WWᵀ − I‖² too, is 4 (WWᵀW − W).
            excess = self.weight.bmm(self.weight.mT.bmm(self.weight)) - self.weight
            set_gradient(
                self.weight, product(x.mT, gradient).add(excess, alpha=4 * ORTHOGONALITY_WEIGHT)
            )
            return gradient

        return product(x, self.weight), backward


class MLPEncoder(Encoder):
    """One hidden layer, as wide as the latent space."""

    def __init__(self, inputs: int, latent: int, generators: Sequence[Generator]) -> None:
        super().__init__()
        self.latent = latent
        self.network = StackedMLP([inputs, latent, latent], generators)

    def forward(self, x: Tensor) -> Tensor:
        z: Tensor = self.network(x)
        return z

    def manual_forward(self, x: Tensor) -> tuple[Tensor, Backward]:
        return self.network.manual_forward(x)


class CNNEncoder(Encoder):
    """5 × 5 convolutions of stride 2 and widths 16, 32, 64, …, with no pooling or linear layer."""

    def __init__(self, shape: Sequence[int], layers: int, generators: Sequence[Generator]) -> None:
        super().__init__()
        channels, height, width = shape
        widths = [channels, *(16 << layer for layer in range(layers))]
        self.network = Chain(
            StackedConv2d(inputs, outputs, 5, 2, generators)
            for inputs, outputs in itertools.pairwise(widths)
        )
        shrink = 2**layers
        self.latent = widths[-1] * -(-height // shrink) * -(-width // shrink)

    def forward(self, x: Tensor) -> Tensor:
        return _by_member(self.network(_grouped(x)).relu_(), len(x)).flatten(2)

    def manual_forward(self, x: Tensor) -> tuple[Tensor, Backward]:
        y, network_backward = self.network.manual_forward(_grouped(x))
        z = _by_member(y.relu_(), len(x))
        return z.flatten(2), lambda gradient: network_backward(
            where_active(y, _grouped(gradient.unflatten(2, z.shape[2:]).to(y.dtype)))
        )


def _grouped(x: Tensor) -> Tensor:
    """(members, rows, channels, ...) as the layers take it, with the channels last in memory.

    A single channel counts as contiguous in either order, so `contiguous` would leave it first.
    """
    return x.transpose(0, 1).flatten(1, 2).to(memory_format=torch.channels_last)


def _by_member(y: Tensor, members: int) -> Tensor:
    return y.unflatten(1, (members, -1)).transpose(0, 1)
