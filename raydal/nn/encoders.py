"""The encoders of Gulrajani and Hashimoto (2022), B.2. Each gives (members, rows, latent)."""

import itertools
from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from raydal.nn.orthogonal import haar
from raydal.nn.stacked import StackedConv2d, StackedMLP

ORTHOGONALITY_WEIGHT = 0.1


class Encoder(nn.Module):
    """A stacked network with `latent` outputs."""

    latent: int

    def penalty(self) -> Tensor | float:
        """What each member adds to its loss to stay inside its family."""
        return 0.0


class OrthogonalEncoder(Encoder):
    """A linear map with no bias, which starts orthogonal and is held there by a penalty."""

    def __init__(self, inputs: int, latent: int, generators: Sequence[Generator]) -> None:
        super().__init__()
        self.latent = latent
        starts = [haar(max(inputs, latent), g)[:inputs, :latent] for g in generators]
        self.weight = nn.Parameter(torch.stack(starts).float())

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight

    def penalty(self) -> Tensor:
        tall = self.weight if self.weight.shape[1] >= self.latent else self.weight.mT
        identity = torch.eye(tall.shape[2], device=tall.device)
        return ORTHOGONALITY_WEIGHT * (tall.mT @ tall - identity).square().sum((1, 2))


class MLPEncoder(Encoder):
    """One hidden layer, as wide as the latent space."""

    def __init__(self, inputs: int, latent: int, generators: Sequence[Generator]) -> None:
        super().__init__()
        self.latent = latent
        self.network = StackedMLP([inputs, latent, latent], generators)

    def forward(self, x: Tensor) -> Tensor:
        z: Tensor = self.network(x)
        return z


class CNNEncoder(Encoder):
    """5 × 5 convolutions of stride 2 and widths 16, 32, 64, …, with no pooling or linear layer."""

    def __init__(self, shape: Sequence[int], layers: int, generators: Sequence[Generator]) -> None:
        super().__init__()
        channels, height, width = shape
        widths = [channels, *(16 << layer for layer in range(layers))]
        self.layers = nn.ModuleList(
            StackedConv2d(inputs, outputs, 5, 2, generators)
            for inputs, outputs in itertools.pairwise(widths)
        )
        shrink = 2**layers
        self.latent = widths[-1] * -(-height // shrink) * -(-width // shrink)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x).relu()
        return x.flatten(2)
