"""Draw each step's rows, equally many of every domain whatever its size."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, NonNegativeInt
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.settings import Settings

_HUE_BY_JITTER = 0.25
"""The most turn of the colour wheel, as a share of the whole, for a jitter of 1."""
_DARKEST_TINT = 0.3


class TrainingRows(NamedTuple):
    """One domain's training rows."""

    x: Tensor
    labels: Tensor
    """−1 where there is none."""
    radii: Tensor
    """For virtual adversarial training."""
    prepare: Callable[[Tensor], Tensor]
    """From some of `x` to what the network reads, with any augmentation."""


class Batch(NamedTuple):
    x: Tensor
    labels: Tensor
    domains: Tensor
    row_weights: Tensor
    """1 over the number of rows that were drawn with this one."""
    labelled: slice
    """The rows that were drawn from those with a label."""
    unsupervised: slice
    """The rows that were drawn from all. The last two fields are theirs alone."""
    radii: Tensor
    partners: Tensor
    """For each, the place of another from its domain."""


def batches(
    domains: Sequence[TrainingRows], unsupervised: int, labelled: int, generator: Generator
) -> Iterator[Batch]:
    """Endless batches, drawn with replacement. A domain without labels gives unsupervised rows alone."""
    device = domains[0].x.device
    known = [(rows.labels >= 0).nonzero()[:, 0] for rows in domains]
    sizes = [(labelled if len(numbers) else 0, unsupervised) for numbers in known]
    # Rows are prepared domain by domain, and then the labelled ones are moved to the front.
    counts = torch.tensor(sizes).flatten()
    draws = torch.arange(len(counts)).repeat_interleave(counts)
    order = (draws % 2).argsort(stable=True).to(device)
    numbering, row_weights = (draws // 2).to(device)[order], (1 / counts[draws]).to(device)[order]
    front = sum(size for size, _ in sizes)
    partners = (
        torch.arange(len(domains) * unsupervised)
        .view(len(domains), unsupervised)
        .roll(1, 1)
        .flatten()
    )
    partners, draw = partners.to(device), partial(torch.randint, generator=generator, device=device)
    while True:
        parts = []
        for rows, numbers, (size, _) in zip(domains, known, sizes, strict=True):
            chosen = numbers[draw(max(1, len(numbers)), (size,))]
            drawn = torch.cat([chosen, draw(len(rows.x), (unsupervised,))])
            parts.append((rows.prepare(rows.x[drawn]), rows.labels[drawn], rows.radii[drawn]))
        x, labels, radii = (torch.cat(pieces)[order] for pieces in zip(*parts, strict=True))
        yield Batch(
            x=x,
            labels=labels,
            domains=numbering,
            row_weights=row_weights,
            labelled=slice(front),
            unsupervised=slice(front, None),
            radii=radii[front:],
            partners=partners,
        )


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
