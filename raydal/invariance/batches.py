"""Draw the rows of each training step, equally many from every domain, and augment images."""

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
"""The largest change of hue at a jitter of 1, as a fraction of the colour wheel."""
_DARKEST_TINT = 0.3


class TrainingRows(NamedTuple):
    """One domain's training rows."""

    x: Tensor
    labels: Tensor
    """(rows,): class numbers, or −1 for a row without a label."""
    radii: Tensor
    """(rows,): the length of each row's perturbation in virtual adversarial training."""
    prepare: Callable[[Tensor], Tensor]
    """The function that turns some rows of `x` into network input, with any augmentation."""


class Batch(NamedTuple):
    """The rows of one step: every domain's labelled draw, then every domain's unsupervised draw."""

    x: Tensor
    labels: Tensor
    domains: Tensor
    """(rows,): the number of each row's domain."""
    row_weights: Tensor
    """(rows,): one over the size of each row's draw, so that a weighted sum is a sum of means."""
    labelled: slice
    """The rows that were drawn from the labelled rows, for the classification loss."""
    unsupervised: slice
    """The rows that were drawn from all rows, for the critics and the regularisers."""
    radii: Tensor
    """The perturbation length of each unsupervised row."""
    partners: Tensor
    """For each unsupervised row, the position of another from the same domain, for mixup."""


def batches(
    domains: Sequence[TrainingRows], unsupervised: int, labelled: int, generator: Generator
) -> Iterator[Batch]:
    """Yield batches without end, drawn with replacement.

    Each domain gives `unsupervised` rows out of all its rows, and, if it has labels, `labelled`
    more out of its labelled rows.
    """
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
    """The random changes that are made to training images."""

    shift: NonNegativeInt = 2
    """The largest shift of an image in pixels, horizontally and vertically."""
    jitter: Annotated[float, Field(ge=0, le=1)] = 0.3
    """The largest relative change in brightness, contrast and saturation. It also scales the change
    in hue."""
    tint: bool = True
    """Whether a grey domain among coloured ones gets random colours."""
    operations: NonNegativeInt = 0
    """The number of RandAugment operations applied to an image (its n). 0 turns RandAugment off."""
    magnitude: Annotated[int, Field(ge=0, le=30)] = 5
    """The strength of RandAugment's operations (its m)."""


def augment(
    images: Tensor, settings: AugmentSettings, generator: Generator, *, grey: bool
) -> Tensor:
    """Apply RandAugment, a shift, a tint and colour jitter, drawn anew for each image.

    `images` is (rows, channels, height, width), with pixels from 0 to 1. `grey` says that the
    channels are copies of one.
    """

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
    """Shift each image by up to `most` pixels, and fill the border by repeating its edge."""
    count, _, height, width = images.shape
    windows = F.pad(images, [most] * 4, mode="replicate").unfold(2, height, 1).unfold(3, width, 1)
    down, across = torch.randint(
        2 * most + 1, (2, count), generator=generator, device=images.device
    )
    return windows[torch.arange(count, device=images.device), :, down, across]


def _rand_augment(images: Tensor, operations: int, magnitude: int) -> Tensor:
    """Apply torchvision's RandAugment (Cubuk et al.

    2020), which draws from the global generator.
    """
    from torchvision.transforms.v2 import RandAugment  # slow to import

    change = RandAugment(operations, magnitude)
    pixels = (images * 255).round().clamp(0, 255).byte()
    return torch.stack([change(image) for image in pixels]) / 255
