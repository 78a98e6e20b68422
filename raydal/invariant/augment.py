"""Shifts, colour jitter and RandAugment, drawn anew for each image of a batch."""

import math
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.settings import Settings

_HUE_BY_JITTER = 0.25
"""The most turn of the colour wheel, as a share of the whole, for a jitter of 1."""
_DARKEST_TINT = 0.3


class AugmentSettings(Settings):
    shift: NonNegativeInt = 2
    """The most pixels by which an image moves, across and down."""
    jitter: Annotated[float, Field(ge=0, le=1)] = 0.3
    """The most relative change in brightness, contrast and saturation. Hue moves with it."""
    tint: bool = True
    """Whether a grey domain among coloured ones gets random colours."""
    operations: NonNegativeInt = 0
    """RandAugment's n. 0 leaves it out."""
    magnitude: Annotated[int, Field(ge=0, le=30)] = 5
    """RandAugment's m."""


def augment(
    images: Tensor, settings: AugmentSettings, generator: Generator, *, grey: bool
) -> Tensor:
    """`grey` says that the images' channels are copies of one."""

    def uniform(low: float, high: float, channels: int = 1) -> Tensor:
        draws = torch.rand(len(images), channels, 1, 1, generator=generator, device=images.device)
        return low + (high - low) * draws

    if settings.operations:
        images = _rand_augment(images, settings.operations, settings.magnitude)
    if settings.shift:
        images = _shift(images, settings.shift, generator)
    if settings.tint and grey and images.shape[1] > 1:
        images = images * uniform(_DARKEST_TINT, 1, images.shape[1])
    if not (jitter := settings.jitter):
        return images
    brightness, contrast, saturation = (uniform(1 - jitter, 1 + jitter) for _ in range(3))
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, contrast) * brightness
    if images.shape[1] != 3:
        return images
    # Hue is the angle about the grey axis, which Rodrigues' formula turns.
    angle = uniform(-jitter, jitter) * _HUE_BY_JITTER * math.tau
    light, across = images.mean(1, keepdim=True), images.roll(1, 1) - images.roll(-1, 1)
    colour = (images - light) * angle.cos() + across * (angle.sin() / math.sqrt(3))
    return light.addcmul(colour, saturation)


def _shift(images: Tensor, most: int, generator: Generator) -> Tensor:
    """The edge is repeated into what comes into view."""
    count, _, height, width = images.shape
    windows = F.pad(images, [most] * 4, mode="replicate").unfold(2, height, 1).unfold(3, width, 1)
    down, across = torch.randint(
        2 * most + 1, (2, count), generator=generator, device=images.device
    )
    return windows[torch.arange(count, device=images.device), :, down, across]


def _rand_augment(images: Tensor, operations: int, magnitude: int) -> Tensor:
    """torchvision's, on bytes. It draws from the global generator."""
    from torchvision.transforms.v2 import RandAugment  # slow to import

    change = RandAugment(operations, magnitude)
    pixels = (images * 255).round().clamp(0, 255).byte()
    return torch.stack([change(image) for image in pixels]) / 255
