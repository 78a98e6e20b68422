"""Ordinary, unstacked networks: any encoder under a small head."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
import torch
from torch import Generator, Tensor, nn

from raydal.errors import InputError
from raydal.nn.devices import on_device
from raydal.nn.training import in_chunks

MakeEncoder = Callable[[tuple[int, ...]], nn.Module]
"""From the shape of one row to a fresh encoder."""

LARGEST_FINE_SIDE = 40
_VALUES_A_CHUNK = 1 << 18


def mlp(shape: Sequence[int], width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(shape[0], width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())


def block(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, *, slope: float = 0.0
) -> list[nn.Module]:
    """A convolution, batch norm, and a ReLU that leaks by `slope`."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    activation = nn.LeakyReLU(slope, inplace=True) if slope else nn.ReLU(inplace=True)
    return [convolution, nn.BatchNorm2d(outputs), activation]


def stem(shape: Sequence[int], channels: int, slope: float = 0.0) -> list[nn.Module]:
    """One block, and one more for each doubling past 40 pixels."""
    side = max(shape[1:])
    layers = block(shape[0], channels, 5, 2 if side > 16 else 1, slope=slope)
    while side > LARGEST_FINE_SIDE:
        layers, side = layers + block(channels, channels, 3, 2, slope=slope), side // 2
    return layers


class AdaptiveMaxPool(nn.AdaptiveMaxPool2d):
    """On a GPU, PyTorch's own adds the gradients of overlapping windows in no fixed order."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if x.is_cpu else self.by_slices(x)

    def by_slices(self, x: Tensor) -> Tensor:
        count = cast(int, self.output_size)
        for axis in (2, 3):
            edges = [place * x.shape[axis] / count for place in range(count + 1)]
            windows = (range(int(a), math.ceil(b)) for a, b in itertools.pairwise(edges))
            x = torch.stack([x.narrow(axis, w.start, len(w)).amax(axis) for w in windows], axis)
        return x


def small_cnn(shape: Sequence[int], width: int) -> nn.Module:
    thin = max(1, width // 8)
    return nn.Sequential(
        *stem(shape, thin),
        *block(thin, 2 * thin),
        nn.MaxPool2d(2, ceil_mode=True),
        *block(2 * thin, 4 * thin),
        AdaptiveMaxPool(3),
        nn.Flatten(),
        nn.Linear(4 * thin * 9, width),
        nn.ReLU(),
    ).to(memory_format=torch.channels_last)


def built_in(shape: Sequence[int], width: int) -> nn.Module:
    """The encoder for rows of this shape, with `width` outputs."""
    return (mlp if len(shape) == 1 else small_cnn)(shape, width)


class Network(nn.Module):
    """(rows, *shape) → (rows, classes). The head is linear, or has a layer of `hidden` units."""

    def __init__(
        self, make_encoder: MakeEncoder, shape: Sequence[int], classes: int, hidden: int = 0
    ) -> None:
        super().__init__()
        if isinstance(make_encoder, nn.Module):
            raise InputError(
                "give a function that makes the encoder: each member needs a fresh one"
            )
        encoder = make_encoder(tuple(shape))
        if not isinstance(encoder, nn.Module):
            raise InputError(f"the encoder must be a torch.nn.Module, not {type(encoder).__name__}")
        self.encoder = nn.Sequential(encoder, nn.Flatten())
        try:
            with torch.no_grad():
                latent = self.encoder.eval()(torch.zeros(2, *shape)).shape[1]
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
            raise InputError(
                f"the encoder fails on rows of shape {tuple(shape)}: {error}"
            ) from None
        self.width, self.classes = latent, classes
        self.head = (
            nn.Sequential(nn.Linear(latent, hidden), nn.ReLU(), nn.Linear(hidden, classes))
            if hidden
            else nn.Linear(latent, classes)
        )
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.encoder(x))
        return logits

    def latents(self, x: Tensor) -> Tensor:
        return in_chunks(self.eval().encoder, x, _VALUES_A_CHUNK)

    def features(self, x: Tensor) -> Tensor:
        """What neighbours are sought by: a table's rows as they are, and images' latents."""
        return x if x.ndim == 2 else self.latents(x)

    def logits(self, x: Tensor) -> Tensor:
        return in_chunks(self.eval(), x, _VALUES_A_CHUNK)


def global_generators(device: torch.device) -> list[Generator]:
    """The generators from which layers such as dropout draw."""
    on_gpu = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    return [torch.default_generator, *on_gpu]


@contextlib.contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators, from which torch.nn's layers draw, and restore them after.

    They are the CPU's and the `device`'s, which by default is that of the running unit.
    """
    device = device or on_device(np.zeros(1)).device
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        yield
